#include "runtime/cpu/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <system_error>

#include "planish/error.h"
#include "runtime/os.h"

namespace planish {
namespace {

// Longer than a task, so that no thread sleeps during a run, yet short enough to share cores with other work.
constexpr std::chrono::microseconds kSpinTime{400};
// After this long, the thread that is awaited may well be queued on the same core.
constexpr std::chrono::microseconds kTimeBeforeYields{50};
constexpr int kSpinsBetweenClockReads = 64;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  __builtin_arm_yield();
#endif
}

}  // namespace

template <class Condition>
uint32_t ThreadPool::Signal::waitUntil(const Condition& holds) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point start{};
  for (bool first = true;; first = false) {
    for (int spin = 0; spin < kSpinsBetweenClockReads; ++spin) {
      if (const uint32_t seen = value.load(); holds(seen)) return seen;
      relax();
    }
    const Clock::time_point now = Clock::now();
    if (first) start = now;
    if (now - start >= kSpinTime) break;
    if (now - start >= kTimeBeforeYields) std::this_thread::yield();
  }
  ++sleepers;
  uint32_t seen = value.load();
  for (; !holds(seen); seen = value.load()) sleepWhileEqual(value, seen);
  --sleepers;
  return seen;
}

void ThreadPool::Signal::wake() const {
  if (sleepers.load() != 0) wakeSleepers(value);
}

ThreadPool::ThreadPool(size_t threads) : shares_(threads) {
  try {
    for (size_t thread = 1; thread < threads; ++thread)
      workers_.emplace_back(&ThreadPool::serve, this, thread);
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start ", threads, " threads: ", error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++stepNumber_.value;
  stepNumber_.wake();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(const Job& job, uint32_t tasks) {
  job_ = job;
  unfinished_.value.store(tasks, std::memory_order_relaxed);
  const size_t threads = shares_.size();
  const auto boundary = [&](size_t thread) {
    return static_cast<uint32_t>((thread * tasks + threads - 1) / threads);
  };
  // The caller's share goes last, or a worker still looking for work would take from it before its own is
  // there.
  for (size_t thread = threads; thread-- > 0;)
    shares_[thread].tasks.store({boundary(thread), boundary(thread + 1)}, std::memory_order_release);
  ++stepNumber_.value;
  stepNumber_.wake();
  work(0);
  unfinished_.waitUntil([](uint32_t count) { return count == 0; });
}

void ThreadPool::serve(size_t thread) {
  for (uint32_t step = 0;;) {
    step = stepNumber_.waitUntil([&](uint32_t number) { return number != step; });
    if (stopping_) return;
    work(thread);
  }
}

void ThreadPool::work(size_t thread) {
  std::atomic<TaskRange>& own = shares_[thread].tasks;
  do {
    uint32_t done = 0;
    for (TaskRange range = own.load(); range.begin < range.end;) {
      if (!own.compare_exchange_weak(range, {range.begin + 1, range.end})) continue;
      job_.run(range.begin, range.begin + 1, thread);
      ++done;
      range = own.load();
    }
    finish(done);
  } while (steal(thread));
}

bool ThreadPool::steal(size_t thread) {
  for (size_t distance = 1; distance < shares_.size(); ++distance) {
    std::atomic<TaskRange>& victim = shares_[(thread + distance) % shares_.size()].tasks;
    for (TaskRange range = victim.load(); range.begin < range.end;) {
      // A stolen run keeps the kernels' prefetching useful, but nobody can steal it back, so it is kept
      // short.
      const uint32_t count = std::max(1U, (range.end - range.begin) / 4);
      if (!victim.compare_exchange_weak(range, {range.begin, range.end - count})) continue;
      job_.run(range.end - count, range.end, thread);
      finish(count);
      return true;
    }
  }
  return false;
}

void ThreadPool::finish(uint32_t tasks) {
  if (tasks != 0 && unfinished_.value.fetch_sub(tasks) == tasks) unfinished_.wake();
}

}  // namespace planish
