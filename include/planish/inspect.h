// What an artifact holds, read without loading its code or needing its device.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "planish/program.h"

namespace planish {

struct KernelInfo {
  std::string symbol;
  std::string description;
  int64_t steps = 0;
};

struct TargetInfo {
  std::string name;
  std::vector<std::string> features;
  std::vector<KernelInfo> kernels;
  int64_t steps = 0;
  int64_t codeBytes = 0;
};

struct ArtifactInfo {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::vector<TargetInfo> targets;
  int64_t weightBytes = 0;
};

// What one context needs beside the weights, inputs and outputs, up to the first branch, loop or size that
// depends on data.
struct PlannedMemory {
  int64_t arenaBytes = 0;
  int64_t scratchBytesPerThread = 0;
};

PLANISH_EXPORT ArtifactInfo inspect(const std::filesystem::path& artifact);

// One entry for each target, given the inputs' shapes in the program's order.
PLANISH_EXPORT std::vector<PlannedMemory> plannedMemory(const std::filesystem::path& artifact,
                                                        std::span<const Shape> inputShapes);

}  // namespace planish
