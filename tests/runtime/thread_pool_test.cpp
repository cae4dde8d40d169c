// Every task runs exactly once, and a step's tasks have all ended when `run` returns.
#include "runtime/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>

namespace planish {
namespace {

void count(void* const* buffers, const int64_t* sizes, uint32_t* /*status*/, void* /*scratch*/,
           int64_t task) {
  if (task == sizes[0]) std::this_thread::sleep_for(std::chrono::milliseconds(3));
  ++static_cast<int*>(buffers[0])[task];
}

TEST(ThreadPoolTest, RunsEachTaskOnce) {
  for (const size_t threads : {2, 3, 8}) {
    ThreadPool pool(threads);
    for (uint32_t step = 0; step < 1000; ++step) {
      const uint32_t tasks = 1 + step * 7 % 61;
      std::vector<int> counts(tasks);
      void* const buffer = counts.data();
      // Now and then one task is slow enough for the other threads to fall asleep.
      const int64_t slowTask = step % 100 == 0 ? int64_t{tasks} - 1 : -1;
      pool.run({.kernel = count, .buffers = &buffer, .sizes = &slowTask}, tasks);
      ASSERT_EQ(std::ranges::count(counts, 1), tasks) << "step " << step << " on " << threads << " threads";
    }
  }
}

}  // namespace
}  // namespace planish
