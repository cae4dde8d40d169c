// What schedules and emitters need to know about a processor.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "planish/dtype.h"

namespace planish::cpu {

// Multiplies `depth` neighbours of one operand by those of the other, and sums them in a 32-bit lane.
struct DotInstruction {
  const char* intrinsic = nullptr;  // null for plain arithmetic
  DType lhs = DType::f32;           // an int8 right operand is extended to its width
  int depth = 1;
  bool accumulates = false;
  // With 2, it multiplies two rows by two columns.
  int rows = 1;
  // One that multiplies twice as many bytes, but sums each pair in only 16 bits.
  const char* narrowIntrinsic = nullptr;
};

// What is made of other instructions, since generated code calls no library.
struct Missing {
  bool multiplyAdd = false;
  bool halfConversion = false;
  bool rounding = false;
};

enum class Architecture : uint8_t { x86, aarch64, wasm };

// AMX. The emulation lets any machine test all of that code but the instructions themselves.
enum class Tiles : uint8_t { none, real, emulated };
inline constexpr int kTileRows = 16;
inline constexpr int kTileRowBytes = 64;

struct Processor {
  std::string name;
  Architecture architecture = Architecture::x86;
  std::vector<std::string> features;  // as LLVM spells them
  int vectorBytes = 0;
  int vectorRegisters = 0;
  int64_t l2Bytes = 0;
  DotInstruction dot;
  Missing missing;
  // Whether the architecture's name, as a target, includes it.
  bool isCommon = true;
  // For bfloat16. Its depth is 1 if there is none.
  DotInstruction halfDot;
  Tiles tiles = Tiles::none;

  // Whether an operand can be one lane of a register. Spreading a number from memory then costs more.
  bool multipliesByLane() const { return architecture == Architecture::aarch64; }
  // Narrow types are computed in, or mixed with, 32-bit lanes.
  int lanes(DType dtype) const { return std::max(vectorBytes / std::max(byteWidth(dtype), 4), 1); }
};

// Without repeats, and the best of an architecture first. "cpu" is the best for this machine, up to the
// instruction set `limit` if there is one. Fails for a name that is not known.
std::vector<Processor> processorsNamed(const std::vector<std::string>& targets,
                                       const std::string& limit = "");

}  // namespace planish::cpu
