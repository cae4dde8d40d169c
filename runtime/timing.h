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

// Steps are timed within whole runs, so that each finds the caches as it would in use.
template <class Step>
std::vector<double> medianOfEachStep(size_t steps, int runs, const Step& step) {
  std::vector<std::vector<double>> samples(steps);
  for (int round = 0; round < runs; ++round)
    for (size_t index = 0; index < steps; ++index)
      samples[index].push_back(secondsTaken([&] { step(index); }));
  std::vector<double> medians(steps);
  std::ranges::transform(samples, medians.begin(), median);
  return medians;
}

}  // namespace planish
