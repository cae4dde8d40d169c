// Prints what a warm call of a tiny recorded function costs from C++.
#include <planish/planish.h>

#include <algorithm>
#include <chrono>
#include <iostream>

int main() try {
  constexpr int kCalls = 20000;
  const auto function = planish::jit([](const planish::Array& x) { return x + 1; });
  const std::array<float, 4> elements{};
  const auto x = planish::Tensor::wrap(planish::DType::f32, {4}, elements.data());
  std::array<double, 15> samples{};
  for (double& sample : samples) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) function(x);
    sample =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / kCalls;
  }
  std::ranges::sort(samples);
  std::cout.precision(2);
  std::cout << "A warm call of a tiny function from C++: " << samples[samples.size() / 2] << " µs\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
