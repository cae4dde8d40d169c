// Runs one step's tasks after another's on threads that stay awake in between.
//
// Each thread starts on its own contiguous share of the tasks, in ascending order, and then steals from the
// ends of the others'. A step ends when its tasks have, so a thread that is asleep or descheduled holds up
// nobody unless it is in the middle of a task.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <vector>

#include "runtime/kernel_abi.h"

namespace planish {

struct Job {
  CpuKernel kernel = nullptr;
  void* const* buffers = nullptr;
  const int64_t* sizes = nullptr;
  uint32_t* status = nullptr;
  std::byte* scratch = nullptr;
  size_t scratchStride = 0;

  void run(uint32_t begin, uint32_t end, size_t thread) const {
    for (uint32_t task = begin; task < end; ++task)
      kernel(buffers, sizes, status, scratch + thread * scratchStride, task);
  }
};

class ThreadPool {
 public:
  // The thread that calls `run` is one of them, with index 0.
  explicit ThreadPool(size_t threads);
  ThreadPool(ThreadPool&&) = delete;
  ~ThreadPool();

  size_t threads() const { return shares_.size(); }
  void run(const Job& job, uint32_t tasks);

 private:
  // Processors fetch cache lines in pairs.
  static constexpr size_t kApart = 128;

  struct alignas(8) TaskRange {
    uint32_t begin;
    uint32_t end;
  };
  struct alignas(kApart) Share {
    std::atomic<TaskRange> tasks;
  };

  // A word that threads can wait on: they spin briefly, then sleep.
  struct alignas(kApart) Signal {
    std::atomic<uint32_t> value = 0;
    std::atomic<uint32_t> sleepers = 0;

    template <class Condition>
    uint32_t waitUntil(const Condition& holds);
    void wake() const;
  };

  void serve(size_t thread);
  void work(size_t thread);
  bool steal(size_t thread);
  void finish(uint32_t tasks);
  void stop();

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  std::atomic<bool> stopping_ = false;
  // Read only by a thread that holds an unfinished task, during which it cannot change.
  alignas(kApart) Job job_;
  Signal stepNumber_;
  Signal unfinished_;
};

}  // namespace planish
