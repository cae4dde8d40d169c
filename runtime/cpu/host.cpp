#include "runtime/cpu/host.h"

#include <cpuinfo.h>

#include <initializer_list>
#include <utility>

#include "planish/error.h"
#include "runtime/os.h"

namespace planish {
namespace {

void initialiseCpuinfo() {
  if (!cpuinfo_initialize()) fail("cannot identify this machine's processor");
}

std::vector<std::string> hostFeatures() {
  const std::initializer_list<std::pair<const char*, bool>> known{
      {"sse2", cpuinfo_has_x86_sse2()},
      {"sse3", cpuinfo_has_x86_sse3()},
      {"ssse3", cpuinfo_has_x86_ssse3()},
      {"sse4.1", cpuinfo_has_x86_sse4_1()},
      {"sse4.2", cpuinfo_has_x86_sse4_2()},
      {"popcnt", cpuinfo_has_x86_popcnt()},
      {"lzcnt", cpuinfo_has_x86_lzcnt()},
      {"movbe", cpuinfo_has_x86_movbe()},
      {"bmi", cpuinfo_has_x86_bmi()},
      {"bmi2", cpuinfo_has_x86_bmi2()},
      {"avx", cpuinfo_has_x86_avx()},
      {"avx2", cpuinfo_has_x86_avx2()},
      {"fma", cpuinfo_has_x86_fma3()},
      {"f16c", cpuinfo_has_x86_f16c()},
      {"avx512f", cpuinfo_has_x86_avx512f()},
      {"avx512cd", cpuinfo_has_x86_avx512cd()},
      {"avx512vl", cpuinfo_has_x86_avx512vl()},
      {"avx512bw", cpuinfo_has_x86_avx512bw()},
      {"avx512dq", cpuinfo_has_x86_avx512dq()},
      {"avx512vbmi", cpuinfo_has_x86_avx512vbmi()},
      {"avx512vnni", cpuinfo_has_x86_avx512vnni()},
      {"avx512bf16", cpuinfo_has_x86_avx512bf16()},
  };
  std::vector<std::string> features;
  for (const auto& [name, present] : known)
    if (present) features.emplace_back(name);
  return features;
}

// Some virtual machines hide their caches.
int64_t cacheBytes(const cpuinfo_cache* cache, int64_t typical) {
  return cache != nullptr ? cache->size : typical;
}

}  // namespace

std::string HostCpu::simdLevel() const {
  if (has("avx512bw")) return "avx512";
  for (const char* level : {"avx2", "sse4.2", "sse2", "neon"})
    if (has(level)) return level;
  return "scalar";
}

HostCpu hostCpu() {
  initialiseCpuinfo();
  return {.name = cpuinfo_get_package(0)->name,
          .features = hostFeatures(),
          .l1Bytes = cacheBytes(cpuinfo_get_l1d_cache(0), 32 << 10),
          .l2Bytes = cacheBytes(cpuinfo_get_l2_cache(0), 512 << 10)};
}

int defaultThreadCount() {
  initialiseCpuinfo();
  // Two threads on one core share its vector units, and small machines gain from any that they have.
  const int cores = std::max(2, static_cast<int>(cpuinfo_get_cores_count()));
  return std::min(usableProcessorCount(), cores);
}

}  // namespace planish
