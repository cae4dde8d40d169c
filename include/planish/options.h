// What a caller can ask of the compiler.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "planish/error.h"

namespace planish {

// How far float32 contraction operands and stored activations may be narrowed.
enum class Precision : uint8_t { f32, tf32, bf16, f16 };

inline Precision parsePrecision(std::string_view text) {
  if (text == "f32") return Precision::f32;
  if (text == "tf32") return Precision::tf32;
  if (text == "bf16") return Precision::bf16;
  if (text == "f16") return Precision::f16;
  fail("unknown precision '", text, "': expected f32, tf32, bf16 or f16");
}

// Where compiled programs are kept for later processes.
struct CacheOptions {
  bool enabled = true;
  // By default $PLANISH_CACHE_DIR, or else planish/ in $XDG_CACHE_HOME or ~/.cache.
  std::filesystem::path directory;
  // Beyond this, the entries that have gone unused for longest are removed.
  int64_t maxBytes = int64_t{4} << 30;
};

struct CompileOptions {
  // "cpu" (this machine), "cpu:avx2", "cpu:avx512", "cuda" (this machine's GPU, else sm_80), "cuda:sm_90".
  std::vector<std::string> targets{"cpu"};
  // Fixed shapes by input name. A size of -1 stays dynamic.
  std::map<std::string, std::vector<int64_t>> shapes;
  Precision precision = Precision::f32;
  // The best instruction set that the target "cpu" may use, such as "avx2". Empty is no limit.
  std::string maxInstructionSet;
  // Whether GPU kernels may use subgroup operations, and matrix instructions.
  bool subgroups = true;
  bool tensorCores = true;
  // Times several schedules for each product on this machine's GPU, and keeps the fastest. Needs fixed
  // shapes.
  bool tune = false;
  // The outputs to compute, if not all.
  std::vector<std::string> outputs;
  // Inputs, and the outputs that become them in the next run. Both leave the signature and live in a State. A
  // "*" stands for the same text in both, as in {"past_key_values.*", "present.*"}.
  std::map<std::string, std::string> state;
  // Outputs of which only the last position along the second axis is wanted, such as a decoder's logits.
  std::vector<std::string> lastPositionOnly;
  // If set, receives the IR after each stage and each kernel's code.
  std::filesystem::path dumpDirectory;
  CacheOptions cache;
  // Called one call at a time, possibly from the compiler's threads. `total` is 0 when unknown.
  std::function<void(std::string_view stage, int64_t done, int64_t total)> progress;
};

}  // namespace planish
