#include "targets/cpu/processor.h"

#include "planish/error.h"
#include "runtime/cpu/host.h"

namespace planish::cpu {

Processor processorNamed(const std::string& target) {
  constexpr int64_t kKiB = 1024;
  // The best comes first.
  const std::vector<Processor> known{
      {"cpu:avx512",
       {"avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl"},
       64,
       32,
       1024 * kKiB},
      {"cpu:avx2", {"avx2", "fma", "f16c"}, 32, 16, 512 * kKiB},
  };
  const HostCpu host = hostCpu();
  for (Processor processor : known) {
    if (target == processor.name) return processor;
    if (target != "cpu" ||
        !std::ranges::all_of(processor.features, [&](const auto& feature) { return host.has(feature); }))
      continue;
    if (host.l2Bytes > 0) processor.l2Bytes = host.l2Bytes;
    return processor;
  }
  if (target == "cpu")
    fail("this processor (", host.name, ") is not supported: planish needs AVX2, FMA and F16C");
  fail("unknown target '", target, "'. The CPU targets are cpu, cpu:avx2 and cpu:avx512");
}

}  // namespace planish::cpu
