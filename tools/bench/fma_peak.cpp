// Prints the float32 operations per second that THREADS threads reach with nothing but fused multiply-adds.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <thread>
#include <vector>

namespace {

// Enough independent sums to hide the latency of two FMA units, and few enough for AVX2's registers.
constexpr int kSums = 12;
constexpr int kSteps = 10'000'000;
constexpr int kTrials = 7;

template <int Lanes>
[[gnu::always_inline]] inline void multiplyAndAdd() {
  using Vector [[gnu::vector_size(Lanes * sizeof(float))]] = float;
  // Volatile values keep the compiler from merging the sums or working them out.
  volatile float opaque = 0.5F;
  const Vector half = Vector{} + opaque;
  std::array<Vector, kSums> sums{};
  for (Vector& sum : sums) sum += opaque;
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll kSums
    for (Vector& sum : sums) sum = sum * half + half;
  }
  for (const Vector& sum : sums) {
    for (int lane = 0; lane < Lanes; ++lane) opaque = sum[lane];
  }
}

[[gnu::target("avx2,fma")]] void runAvx2() { multiplyAndAdd<8>(); }
[[gnu::target("avx512f")]] void runAvx512() { multiplyAndAdd<16>(); }

double measureFlops(int threads) {
  const bool wide = __builtin_cpu_supports("avx512f");
  const auto start = std::chrono::steady_clock::now();
  {
    std::vector<std::jthread> workers(threads);
    for (std::jthread& worker : workers) worker = std::jthread(wide ? runAvx512 : runAvx2);
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return 2.0 * (wide ? 16 : 8) * kSums * kSteps * threads / elapsed.count();
}

}  // namespace

int main(int argc, char** argv) {
  const auto threads = argc == 2 ? static_cast<int>(std::strtol(argv[1], nullptr, 10)) : 0;
  if (threads < 1) {
    std::cerr << "usage: planish-fma-peak THREADS\n";
    return EXIT_FAILURE;
  }
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) best = std::max(best, measureFlops(threads));
  std::cout << best << '\n';
}
