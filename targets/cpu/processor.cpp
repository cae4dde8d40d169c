#include "targets/cpu/processor.h"

#include "planish/error.h"
#include "planish/text.h"
#include "runtime/cpu/host.h"

namespace planish::cpu {
namespace {

// The best of each architecture comes first.
std::vector<Processor> knownProcessors() {
  using enum Architecture;
  using Features = std::vector<std::string>;
  const auto plus = [](Features features, const Features& more) {
    features.insert(features.end(), more.begin(), more.end());
    return features;
  };
  const Features avx2{"avx2", "fma", "f16c"};
  const Features avx512 = plus(avx2, {"avx512f", "avx512bw", "avx512dq", "avx512vl"});
  const Features bf16 = plus(avx512, {"avx512vnni", "avx512bf16"});
  const Features amx = plus(bf16, {"amx-tile", "amx-int8", "amx-bf16"});
  const Features i8mm{"neon", "dotprod", "i8mm"};
  const auto pairs = [](const char* intrinsic, const char* narrow = nullptr) {
    return DotInstruction{.intrinsic = intrinsic, .lhs = DType::i16, .depth = 2, .narrowIntrinsic = narrow};
  };
  const auto quads = [](const char* intrinsic, DType lhs) { return DotInstruction{intrinsic, lhs, 4, true}; };
  const auto halves = [](const char* intrinsic) { return DotInstruction{intrinsic, DType::bf16, 2, true}; };
  const DotInstruction wideQuads = quads("llvm.x86.avx512.vpdpbusd.512", DType::u8);
  const DotInstruction wideHalves = halves("llvm.x86.avx512bf16.dpbf16ps.512");
  const DotInstruction blocks{"llvm.aarch64.neon.usmmla", DType::u8, 8, true, 2};
  constexpr Missing kBeforeAvx2{.multiplyAdd = true, .halfConversion = true};
  constexpr Missing kBeforeSse4{.multiplyAdd = true, .halfConversion = true, .rounding = true};
  constexpr int64_t kKiB = 1024;
  // clang-format off
  return {
    // name            architecture, features            vector bytes, registers, L2, product of bytes
    {"cpu:amx",        x86, amx,                          64, 32, 2048 * kKiB, wideQuads, {}, true, wideHalves, Tiles::real},
    {"cpu:avx512bf16", x86, bf16,                         64, 32, 1024 * kKiB, wideQuads, {}, true, wideHalves},
    {"cpu:avx512vnni", x86, plus(avx512, {"avx512vnni"}), 64, 32, 1024 * kKiB, wideQuads},
    {"cpu:avx512",     x86, avx512,                       64, 32, 1024 * kKiB, pairs("llvm.x86.avx512.pmaddw.d.512", "llvm.x86.avx512.pmaddubs.w.512")},
    {"cpu:avxvnni",    x86, plus(avx2, {"avxvnni"}),      32, 16, 1024 * kKiB, quads("llvm.x86.avx512.vpdpbusd.256", DType::u8)},
    {"cpu:avx2",       x86, avx2,                         32, 16,  512 * kKiB, pairs("llvm.x86.avx2.pmadd.wd", "llvm.x86.avx2.pmadd.ub.sw")},
    {"cpu:sse4.2",     x86, {"sse4.2"},                   16, 16,  256 * kKiB, pairs("llvm.x86.sse2.pmadd.wd"), kBeforeAvx2, false},
    {"cpu:sse2",       x86, {"sse2"},                     16, 16,  256 * kKiB, pairs("llvm.x86.sse2.pmadd.wd"), kBeforeSse4},
    {"cpu:scalar",     x86, {"sse2"},                      4, 16,  256 * kKiB, pairs(nullptr), kBeforeSse4, false},
    {"cpu:amx-emulated", x86, avx2,                       64, 32, 2048 * kKiB, quads(nullptr, DType::u8), {}, false, halves(nullptr), Tiles::emulated},
    // SVE2 adds masked loads and stores. It uses the first 128 bits of a register, whatever its length.
    {"cpu:sve2",       aarch64, plus(i8mm, {"sve2"}),     16, 32, 1024 * kKiB, blocks},
    {"cpu:i8mm",       aarch64, i8mm,                     16, 32, 1024 * kKiB, blocks},
    {"cpu:dotprod",    aarch64, {"neon", "dotprod"},      16, 32,  512 * kKiB, quads("llvm.aarch64.neon.sdot", DType::i8)},
    {"cpu:neon",       aarch64, {"neon"},                 16, 32,  512 * kKiB, pairs(nullptr)},
    {"wasm",           wasm, {"simd128"},                 16, 16,  512 * kKiB, pairs("llvm.wasm.dot"), kBeforeAvx2},
  };
  // clang-format on
}

bool isNamed(const Processor& processor, const std::string& target) {
  const auto isFamily = [&](const char* name, Architecture architecture) {
    return target == name && processor.architecture == architecture && processor.isCommon;
  };
  return target == processor.name || isFamily("cpu:x86-64", Architecture::x86) ||
         isFamily("cpu:aarch64", Architecture::aarch64);
}

Processor& hostsBest(std::vector<Processor>& known, const std::string& limit) {
  const auto first =
      limit.empty() ? known.begin() : std::ranges::find(known, "cpu:" + limit, &Processor::name);
  if (first == known.end())
    fail("unknown instruction set '", limit, "': expected one such as avx2, sse2 or scalar");
  const HostCpu host = hostCpu();
  const auto best = std::find_if(first, known.end(), [&](const Processor& processor) {
    return std::ranges::all_of(processor.features, [&](const auto& feature) { return host.has(feature); });
  });
  if (best == known.end())
    fail("this processor (", host.name, ") has no instruction set up to '", limit, "'");
  if (host.l2Bytes > 0) best->l2Bytes = host.l2Bytes;
  return *best;
}

}  // namespace

std::vector<Processor> processorsNamed(const std::vector<std::string>& targets, const std::string& limit) {
  std::vector<Processor> known = knownProcessors();
  std::vector<std::string> wanted;
  for (const std::string& target : targets) {
    wanted.push_back(target == "cpu" ? hostsBest(known, limit).name : target);
    if (std::ranges::none_of(known, [&](const Processor& row) { return isNamed(row, wanted.back()); }))
      fail("unknown target '", target, "'. The CPU targets are cpu, cpu:x86-64, cpu:aarch64, ",
           joined(known, [](const Processor& row) { return row.name; }));
  }
  std::erase_if(known, [&](const Processor& row) {
    return std::ranges::none_of(wanted, [&](const std::string& target) { return isNamed(row, target); });
  });
  return known;
}

}  // namespace planish::cpu
