// A parallel loop for one-off work, such as loading. Runs use the CPU driver's pool instead.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <functional>
#include <future>
#include <vector>

#include "runtime/os.h"

namespace planish {

// After an exception from `body` nothing more starts, and it is rethrown once every thread has stopped.
inline void forEachInParallel(size_t count, const std::function<void(size_t)>& body) {
  constexpr size_t kMaxThreads = 16;
  const size_t threads = std::min({count, kMaxThreads, static_cast<size_t>(usableProcessorCount())});
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < count; index = next++) {
      try {
        body(index);
      } catch (...) {
        next = count;
        throw;
      }
    }
  };
  std::vector<std::future<void>> helpers;
  for (size_t thread = 1; thread < threads; ++thread) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace planish
