// Wall-clock timing and its summary.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <vector>

namespace planish {

template <class Work>
double secondsTaken(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double median(std::vector<double> samples) {
  const auto middle = samples.begin() + static_cast<std::ptrdiff_t>(samples.size() / 2);
  std::ranges::nth_element(samples, middle);
  return *middle;
}

}  // namespace planish
