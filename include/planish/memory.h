// How much memory planish holds on each device, and a limit to that.
#pragma once

#include <cstdint>
#include <optional>

#include "planish/device.h"

namespace planish {

// Of this process's tensors, weights, states and working memory, without what drivers round up or cache.
struct MemoryUse {
  int64_t usedBytes = 0;
  int64_t peakBytes = 0;
  // What all processes have left, if the device tells.
  std::optional<int64_t> freeBytes;
  std::optional<int64_t> limitBytes;
};

PLANISH_EXPORT MemoryUse memoryUse(Device device);
PLANISH_EXPORT void resetPeakMemory(Device device);
// Whatever would take `usedBytes` beyond the limit then fails before it allocates, and leaves programs and
// states usable.
PLANISH_EXPORT void setMemoryLimit(Device device, std::optional<int64_t> bytes);

// What one run needs, beside its inputs.
struct MemoryEstimate {
  int64_t weightBytes = 0;
  int64_t workingBytes = 0;
  int64_t outputBytes = 0;
  // If not, the program has a state, branches, loops or sizes that depend on data, and may need more.
  bool isComplete = true;

  int64_t totalBytes() const { return weightBytes + workingBytes + outputBytes; }
};

}  // namespace planish
