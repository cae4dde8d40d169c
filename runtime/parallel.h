// A parallel loop for one-off work, such as loading. Runs use the CPU driver's pool instead.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>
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

// One thread takes several times as long as a GPU's link, above all where pages are touched for the first
// time.
inline void copyInParallel(void* to, const void* from, size_t bytes) {
  constexpr size_t kPart = 2 << 20;
  const size_t parts = bytes / kPart;
  if (parts < 2) return static_cast<void>(std::memcpy(to, from, bytes));
  forEachInParallel(parts, [&](size_t part) {
    const size_t first = part * kPart;
    std::memcpy(static_cast<std::byte*>(to) + first, static_cast<const std::byte*>(from) + first,
                part + 1 < parts ? kPart : bytes - first);
  });
}

}  // namespace planish
