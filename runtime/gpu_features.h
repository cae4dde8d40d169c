// The words in which a Vulkan, Metal or OpenCL device says what it has, and an executable what it needs.
#pragma once

#include <cstdlib>
#include <span>
#include <string>
#include <string_view>

namespace planish::feature {

// Arithmetic on a type, and buffers of it. Every device has float32, int32 and int64.
inline constexpr const char* kInt8 = "int8";
inline constexpr const char* kInt16 = "int16";
inline constexpr const char* kFloat16 = "float16";
inline constexpr const char* kFloat64 = "float64";
// Vulkan rounds to nearest even when told to.
inline constexpr const char* kRounding = "rounding";
// With a number of bits after it: Vulkan keeps such subnormal numbers when told to.
inline constexpr const char* kSubnormals = "subnormals";
// OpenCL takes PTX in place of SPIR-V.
inline constexpr const char* kPtx = "ptx";

// These are followed by "=" and a value.
inline constexpr const char* kSubgroup = "subgroup";      // the exact size, and shuffles
inline constexpr const char* kMatrix = "matrix";          // MxNxK, from float16 to float32
inline constexpr const char* kThreads = "threads";        // the most in a block
inline constexpr const char* kShared = "shared";          // the most bytes for a block
inline constexpr const char* kProcessors = "processors";  // only for schedules

// What follows "name=", or nothing.
inline std::string valueOf(std::span<const std::string> features, std::string_view name) {
  const std::string prefix = std::string(name) + "=";
  for (const std::string& feature : features)
    if (feature.starts_with(prefix)) return feature.substr(prefix.size());
  return {};
}

// 0 if there is none.
inline int numberOf(std::span<const std::string> features, std::string_view name) {
  return static_cast<int>(std::strtol(valueOf(features, name).c_str(), nullptr, 10));
}

}  // namespace planish::feature
