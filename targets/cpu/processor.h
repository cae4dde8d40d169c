// What schedules need to know about a processor.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "planish/dtype.h"

namespace planish::cpu {

// Multiplies `depth` neighbours of one operand by those of the other, and sums them exactly in a 32-bit lane.
struct DotInstruction {
  const char* intrinsic;
  DType lhs;  // the int8 right operand is extended to its width
  int depth;
  bool accumulates;
};

struct Processor {
  std::string name;
  std::vector<std::string> features;  // as LLVM spells them
  int vectorBytes = 0;
  int vectorRegisters = 0;
  int64_t l2Bytes = 0;
  DotInstruction dot{};

  // Narrow types are computed in, or mixed with, 32-bit lanes.
  int lanes(DType dtype) const { return vectorBytes / std::max(byteWidth(dtype), 4); }
};

// "cpu" is this machine. Fails for a name that is not known.
Processor processorNamed(const std::string& target);

}  // namespace planish::cpu
