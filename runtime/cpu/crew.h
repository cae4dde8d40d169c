// The helper threads of all contexts that want the same number. A run borrows a pool of them, so one
// program's do not spin while the next one runs, and a server's many calling threads do not each start their
// own.
#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>

#include "runtime/cpu/thread_pool.h"
#include "runtime/os.h"

namespace planish {

class Crew {
 public:
  struct Size {
    size_t threads;
    // Whether that is the machine's number, for all runs together, rather than each run's.
    bool isShared;

    auto operator<=>(const Size&) const = default;
  };

  explicit Crew(Size size) : size_(size) {}
  // Makes `crew` this process's of that size, unless it is that already.
  static void find(Size size, std::shared_ptr<Crew>& crew);

  // The threads of one run. Where they are shared, long runs beyond one for each thread wait in order of
  // arrival, which is kinder to the caches and to the slowest request than taking turns on the cores.
  class Shift {
   public:
    Shift(Crew& crew, bool isLong);
    Shift(Shift&&) = delete;
    ~Shift();

    void run(const Job& job, uint32_t tasks);

   private:
    void returnPool();

    Crew& crew_;
    bool hasSeat_;
    std::unique_ptr<ThreadPool> pool_;
  };

 private:
  void takeSeat();
  void leaveSeat();
  size_t threadsForEachRun() const;
  std::unique_ptr<ThreadPool> borrowPool(size_t threads);

  Size size_;
  uint32_t forks_ = forkCount();
  // Those that wait included.
  std::atomic<size_t> runs_ = 0;
  std::mutex mutex_;
  std::vector<std::unique_ptr<ThreadPool>> idle_;
  size_t seated_ = 0;
  std::list<std::condition_variable> waiting_;
};

}  // namespace planish
