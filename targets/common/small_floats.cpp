#include "targets/common/small_floats.h"

#include "planish/small_types.h"
#include "targets/common/math.h"

namespace planish::codegen {
namespace {

// Of float32.
constexpr int kMantissaBits = 23;
constexpr int kBias = 127;
// 2^-127, the least float8_e8m0fnu, is a subnormal float32.
constexpr int kLeastPowerBits = 1 << (kMantissaBits - 1);

SmallFloat bitsOf(DType dtype) {
  return dtype == DType::f16 ? SmallFloat{10, 15, 0x7BFF, 0x7C00, 0x7E00} : formatOf(dtype);
}

double leastSubnormal(const SmallFloat& format) {
  return std::ldexp(1.0, 1 - format.bias - format.mantissaBits);
}
// What a normal number's code gains with float32's exponent.
int rebias(const SmallFloat& format) { return (kBias - format.bias) << format.mantissaBits; }

}  // namespace

Val decodeSmallFloat(Val bytes, DType dtype) {
  const mlir::Type f32 = bytes.code().f32Type();
  const SmallFloat format = bitsOf(dtype);
  const Val code = convertUnsigned(bytes, bytes.code().integerType(32));
  if (dtype == DType::f8e8m0)
    return select(equal(code, format.nan), NAN, bitcast(max(code << kMantissaBits, kLeastPowerBits), f32));
  const int sign = 1 << (bitWidth(dtype) - 1);
  const Val magnitude = code & (sign - 1);
  Val value = select(magnitude < (1 << format.mantissaBits), convert(magnitude, f32) * leastSubnormal(format),
                     bitcast((magnitude + rebias(format)) << (kMantissaBits - format.mantissaBits), f32));
  value = select(format.nan == sign ? equal(code, sign) : magnitude > format.largest, NAN, value);
  if (format.hasInfinity()) value = select(equal(magnitude, format.overflow), INFINITY, value);
  return select(equal(code & sign, 0), value, -value);
}

Val encodeSmallFloat(Val x, DType dtype) {
  const mlir::Type i32 = x.code().integerType(32);
  const mlir::Type byte = x.code().integerType(8 * byteWidth(dtype));
  const SmallFloat format = bitsOf(dtype);
  const Val bits = bitcast(abs(x), i32);
  const int dropped = kMantissaBits - format.mantissaBits;
  const int half = 1 << (dropped - 1);
  if (dtype == DType::f8e8m0) {
    const Val exponent = min(shiftRightUnsigned(bits + half, dropped), format.nan);
    return convert(select(bits < kLeastPowerBits * 3 / 2, 0, exponent), byte);
  }
  const Val normal =
      shiftRightUnsigned(bits + (half - 1) + ((bits >> dropped) & 1), dropped) - rebias(format);
  const Val units = abs(x) * (1 / leastSubnormal(format));
  const Val magnitude = select(units < (1 << format.mantissaBits), convert(roundToEven(units), i32), normal);
  const Val code =
      select(isNan(x), format.nan, select(magnitude > format.largest, format.overflow, magnitude));
  const int sign = 1 << (bitWidth(dtype) - 1);
  Val isNegative = bitcast(x, i32) < 0;
  if (format.nan == sign) isNegative = isNegative & notEqual(code, 0);
  return convert(select(isNegative, code | sign, code), byte);
}

}  // namespace planish::codegen
