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
  f8e4m3fn = 17,
  f8e4m3fnuz = 18,
  f8e5m2 = 19,
  f8e5m2fnuz = 20,
  u4 = 21,
  i4 = 22,
  f4e2m1 = 23,
  f8e8m0 = 24,
  u2 = 25,
  i2 = 26,
  f6e2m3 = 27,
  f6e3m2 = 28,
};

enum class DTypeKind : uint8_t { boolean, signedInteger, unsignedInteger, floating };

struct DTypeInfo {
  DType dtype;
  std::string_view name;  // as in NumPy and ml_dtypes
  DTypeKind kind;
  int bits;
};

inline constexpr std::array<DTypeInfo, 25> kDTypes{{
    {DType::f32, "float32", DTypeKind::floating, 32},
    {DType::f16, "float16", DTypeKind::floating, 16},
    {DType::bf16, "bfloat16", DTypeKind::floating, 16},
    {DType::f64, "float64", DTypeKind::floating, 64},
    {DType::i64, "int64", DTypeKind::signedInteger, 64},
    {DType::i32, "int32", DTypeKind::signedInteger, 32},
    {DType::i16, "int16", DTypeKind::signedInteger, 16},
    {DType::i8, "int8", DTypeKind::signedInteger, 8},
    {DType::u64, "uint64", DTypeKind::unsignedInteger, 64},
    {DType::u32, "uint32", DTypeKind::unsignedInteger, 32},
    {DType::u16, "uint16", DTypeKind::unsignedInteger, 16},
    {DType::u8, "uint8", DTypeKind::unsignedInteger, 8},
    {DType::boolean, "bool", DTypeKind::boolean, 8},
    {DType::f8e4m3fn, "float8_e4m3fn", DTypeKind::floating, 8},
    {DType::f8e4m3fnuz, "float8_e4m3fnuz", DTypeKind::floating, 8},
    {DType::f8e5m2, "float8_e5m2", DTypeKind::floating, 8},
    {DType::f8e5m2fnuz, "float8_e5m2fnuz", DTypeKind::floating, 8},
    {DType::f8e8m0, "float8_e8m0fnu", DTypeKind::floating, 8},
    {DType::f6e2m3, "float6_e2m3fn", DTypeKind::floating, 6},
    {DType::f6e3m2, "float6_e3m2fn", DTypeKind::floating, 6},
    {DType::f4e2m1, "float4_e2m1fn", DTypeKind::floating, 4},
    {DType::i4, "int4", DTypeKind::signedInteger, 4},
    {DType::i2, "int2", DTypeKind::signedInteger, 2},
    {DType::u4, "uint4", DTypeKind::unsignedInteger, 4},
    {DType::u2, "uint2", DTypeKind::unsignedInteger, 2},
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

constexpr int bitWidth(DType dtype) { return info(dtype).bits; }
// In a tensor, an element of fewer than 8 bits is the low bits of a byte of its own.
constexpr int byteWidth(DType dtype) { return (bitWidth(dtype) + 7) / 8; }
constexpr bool isFloat(DType dtype) { return info(dtype).kind == DTypeKind::floating; }
constexpr bool isHalf(DType dtype) { return isFloat(dtype) && byteWidth(dtype) == 2; }
constexpr bool isSignedInteger(DType dtype) { return info(dtype).kind == DTypeKind::signedInteger; }
constexpr bool isInteger(DType dtype) { return !isFloat(dtype) && dtype != DType::boolean; }
constexpr bool isSmallFloat(DType dtype) { return isFloat(dtype) && byteWidth(dtype) == 1; }
constexpr bool isSmallInteger(DType dtype) { return !isFloat(dtype) && bitWidth(dtype) < 8; }
// These are computed in float32.
constexpr bool isNarrowFloat(DType dtype) { return isHalf(dtype) || isSmallFloat(dtype); }
// Neither C++ nor NumPy has these.
constexpr bool isSmallType(DType dtype) { return isSmallFloat(dtype) || isSmallInteger(dtype); }

inline std::ostream& operator<<(std::ostream& out, DType dtype) { return out << info(dtype).name; }

}  // namespace planish
