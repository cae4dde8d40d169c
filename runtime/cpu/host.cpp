#include "runtime/cpu/host.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <cpuinfo.h>
#else
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#include <initializer_list>
#include <utility>

#include "planish/error.h"
#include "runtime/os.h"

namespace planish {
namespace {

std::vector<std::string> namesOfPresent(std::initializer_list<std::pair<const char*, bool>> known) {
  std::vector<std::string> features;
  for (const auto& [name, present] : known)
    if (present) features.emplace_back(name);
  return features;
}

#ifdef __x86_64__

void initialiseCpuinfo() {
  if (!cpuinfo_initialize()) fail("cannot identify this machine's processor");
}

// Debian 12's cpuinfo is older than this extension.
bool hasAvxVnni() {
  unsigned flags = 0;
  unsigned other = 0;
  return cpuinfo_has_x86_avx2() && __get_cpuid_count(7, 1, &flags, &other, &other, &other) != 0 &&
         (flags & bit_AVXVNNI) != 0;
}

bool mayUseAmx() {
  constexpr unsigned kBf16TileAndInt8 = 1U << 22 | 1U << 24 | 1U << 25;
  unsigned flags = 0;
  unsigned other = 0;
  return __get_cpuid_count(7, 0, &other, &other, &other, &flags) != 0 &&
         (flags & kBf16TileAndInt8) == kBf16TileAndInt8 && permitTileRegisters();
}

std::vector<std::string> hostFeatures() {
  static const bool hasAmx = mayUseAmx();
  return namesOfPresent({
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
      {"avxvnni", hasAvxVnni()},
      {"avx512f", cpuinfo_has_x86_avx512f()},
      {"avx512cd", cpuinfo_has_x86_avx512cd()},
      {"avx512vl", cpuinfo_has_x86_avx512vl()},
      {"avx512bw", cpuinfo_has_x86_avx512bw()},
      {"avx512dq", cpuinfo_has_x86_avx512dq()},
      {"avx512vbmi", cpuinfo_has_x86_avx512vbmi()},
      {"avx512vnni", cpuinfo_has_x86_avx512vnni()},
      {"avx512bf16", cpuinfo_has_x86_avx512bf16()},
      {"amx-tile", hasAmx},
      {"amx-int8", hasAmx},
      {"amx-bf16", hasAmx},
  });
}

// Some virtual machines hide their caches.
int64_t cacheBytes(const cpuinfo_cache* cache, int64_t typical) {
  return cache != nullptr ? cache->size : typical;
}

HostCpu identify() {
  initialiseCpuinfo();
  return {.name = cpuinfo_get_package(0)->name,
          .features = hostFeatures(),
          .l1Bytes = cacheBytes(cpuinfo_get_l1d_cache(0), 32 << 10),
          .l2Bytes = cacheBytes(cpuinfo_get_l2_cache(0), 512 << 10)};
}

int coreCount() {
  initialiseCpuinfo();
  return static_cast<int>(cpuinfo_get_cores_count());
}

#else

HostCpu identify() {
  const auto has = [](int kind, uint64_t bit) { return (getauxval(kind) & bit) != 0; };
  return {.name = "AArch64",
          .features = namesOfPresent({{"neon", has(AT_HWCAP, HWCAP_ASIMD)},
                                      {"dotprod", has(AT_HWCAP, HWCAP_ASIMDDP)},
                                      {"i8mm", has(AT_HWCAP2, HWCAP2_I8MM)},
                                      {"sve2", has(AT_HWCAP2, HWCAP2_SVE2)}})};
}

int coreCount() { return usableProcessorCount(); }

#endif

}  // namespace

std::string HostCpu::simdLevel() const {
  if (has("avx512bw")) return "avx512";
  for (const char* level : {"avx2", "sse4.2", "sse2", "neon"})
    if (has(level)) return level;
  return "scalar";
}

HostCpu hostCpu() { return identify(); }

int defaultThreadCount() {
  // Two threads on one core share its vector units, and small machines gain from any that they have.
  return std::min(usableProcessorCount(), std::max(2, coreCount()));
}

}  // namespace planish
