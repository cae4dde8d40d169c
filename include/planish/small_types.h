// What the bits of the floats of up to 8 bits, and of the integers of fewer, stand for.
#pragma once

#include <cmath>

#include "planish/dtype.h"

namespace planish {

// Codes are without their sign. Those above `largest` are NaN, but for `overflow` if it differs from `nan`.
struct SmallFloat {
  int mantissaBits;
  int bias;
  int largest;
  int overflow;  // what a larger number becomes: infinity, NaN or the largest
  int nan;       // the sign alone if there is no negative zero, and 0 if there is no NaN

  bool hasInfinity() const { return overflow != largest && overflow != nan; }
};

// float8_e8m0fnu has no sign and no zero.
constexpr SmallFloat formatOf(DType dtype) {
  switch (dtype) {
    case DType::f8e4m3fn: return {3, 7, 0x7E, 0x7F, 0x7F};
    case DType::f8e4m3fnuz: return {3, 8, 0x7F, 0x80, 0x80};
    case DType::f8e5m2: return {2, 15, 0x7B, 0x7C, 0x7E};
    case DType::f8e5m2fnuz: return {2, 16, 0x7F, 0x80, 0x80};
    case DType::f8e8m0: return {0, 127, 0xFE, 0xFF, 0xFF};
    case DType::f6e2m3: return {3, 1, 0x1F, 0x1F, 0};
    case DType::f6e3m2: return {2, 3, 0x1F, 0x1F, 0};
    case DType::f4e2m1: return {1, 1, 0x7, 0x7, 0};
    default: __builtin_unreachable();
  }
}

// For a type that `isSmallType`.
inline double valueOfCode(DType dtype, int code) {
  const int sign = 1 << (bitWidth(dtype) - 1);
  const int magnitude = code & (sign - 1);
  if (!isFloat(dtype)) return magnitude + (code & sign) * (isSignedInteger(dtype) ? -1 : 1);
  const SmallFloat format = formatOf(dtype);
  if (format.nan != 0 && code == format.nan) return NAN;
  if (dtype == DType::f8e8m0) return std::ldexp(1.0, code - format.bias);
  const int exponent = magnitude < 1 << format.mantissaBits ? 1 : magnitude >> format.mantissaBits;
  double value = std::ldexp(magnitude - ((exponent - 1) << format.mantissaBits),
                            exponent - format.bias - format.mantissaBits);
  if (magnitude > format.largest)
    value = format.hasInfinity() && magnitude == format.overflow ? INFINITY : NAN;
  return (code & sign) != 0 ? -value : value;
}

inline double largestOf(DType smallFloat) { return valueOfCode(smallFloat, formatOf(smallFloat).largest); }

}  // namespace planish
