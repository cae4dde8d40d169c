// Element types. The numbers are ONNX's, and artifacts store them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <ostream>
#include <string_view>

namespace planish {

enum class DType : uint8_t {
  f32 = 1,
  u8 = 2,
  i8 = 3,
  u16 = 4,
  i16 = 5,
  i32 = 6,
  i64 = 7,
  boolean = 9,
  f16 = 10,
  f64 = 11,
  u32 = 12,
  u64 = 13,
  bf16 = 16,
};

enum class DTypeKind : uint8_t { boolean, signedInteger, unsignedInteger, floating };

struct DTypeInfo {
  DType dtype;
  std::string_view name;  // as in NumPy
  DTypeKind kind;
  int bytes;
};

inline constexpr std::array<DTypeInfo, 13> kDTypes{{
    {DType::f32, "float32", DTypeKind::floating, 4},
    {DType::f16, "float16", DTypeKind::floating, 2},
    {DType::bf16, "bfloat16", DTypeKind::floating, 2},
    {DType::f64, "float64", DTypeKind::floating, 8},
    {DType::i64, "int64", DTypeKind::signedInteger, 8},
    {DType::i32, "int32", DTypeKind::signedInteger, 4},
    {DType::i16, "int16", DTypeKind::signedInteger, 2},
    {DType::i8, "int8", DTypeKind::signedInteger, 1},
    {DType::u64, "uint64", DTypeKind::unsignedInteger, 8},
    {DType::u32, "uint32", DTypeKind::unsignedInteger, 4},
    {DType::u16, "uint16", DTypeKind::unsignedInteger, 2},
    {DType::u8, "uint8", DTypeKind::unsignedInteger, 1},
    {DType::boolean, "bool", DTypeKind::boolean, 1},
}};

constexpr std::optional<DType> dtypeFromNumber(int number) {
  for (const DTypeInfo& entry : kDTypes)
    if (static_cast<int>(entry.dtype) == number) return entry.dtype;
  return std::nullopt;
}

constexpr std::optional<DType> dtypeFromName(std::string_view name) {
  for (const DTypeInfo& entry : kDTypes)
    if (entry.name == name) return entry.dtype;
  return std::nullopt;
}

constexpr const DTypeInfo& info(DType dtype) {
  for (const DTypeInfo& entry : kDTypes)
    if (entry.dtype == dtype) return entry;
  __builtin_unreachable();
}

constexpr int byteWidth(DType dtype) { return info(dtype).bytes; }
constexpr bool isFloat(DType dtype) { return info(dtype).kind == DTypeKind::floating; }
constexpr bool isHalf(DType dtype) { return isFloat(dtype) && byteWidth(dtype) == 2; }
constexpr bool isSignedInteger(DType dtype) { return info(dtype).kind == DTypeKind::signedInteger; }
constexpr bool isInteger(DType dtype) { return !isFloat(dtype) && dtype != DType::boolean; }

inline std::ostream& operator<<(std::ostream& out, DType dtype) { return out << info(dtype).name; }

}  // namespace planish
