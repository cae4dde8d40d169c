#include "targets/cpu/processor.h"

#include "planish/error.h"
#include "runtime/cpu/host.h"

namespace planish::cpu {

Processor processorNamed(const std::string& target) {
  constexpr int64_t kKiB = 1024;
  // The best comes first. Without VNNI bytes are multiplied as 16-bit numbers, since `pmaddubsw` saturates.
  const std::vector<Processor> known{
      {"cpu:avx512vnni",
       {"avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"},
       64,
       32,
       1024 * kKiB,
       {"llvm.x86.avx512.vpdpbusd.512", DType::u8, 4, true}},
      {"cpu:avx512",
       {"avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl"},
       64,
       32,
       1024 * kKiB,
       {"llvm.x86.avx512.pmaddw.d.512", DType::i16, 2, false}},
      {"cpu:avx2",
       {"avx2", "fma", "f16c"},
       32,
       16,
       512 * kKiB,
       {"llvm.x86.avx2.pmadd.wd", DType::i16, 2, false}},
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
  fail("unknown target '", target, "'. The CPU targets are cpu, cpu:avx2, cpu:avx512 and cpu:avx512vnni");
}

}  // namespace planish::cpu
