// Exponentials, logarithms and what is made of them.
#include "targets/common/math.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace planish::codegen {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

int mantissaBits(Val x) { return isDouble(x) ? 52 : 23; }
Val bitsOf(Val x) { return bitcast(x, x.code().integerType(x.bits())); }
Val powerOfTwo(Val exponent, Val like) {
  return bitcast((exponent + (isDouble(like) ? 1023 : 127)) << mantissaBits(like), like.elementType());
}

// To 2^x between -1/2 and 1/2.
constexpr std::array kExp2Fit{1.0, 0.693146978, 0.24022242, 0.0555073375, 0.00967151667, 0.00132647387};

// ln 2 in two parts, the first so short that its product with any exponent is exact.
double ln2High(Val x) { return isDouble(x) ? 0x1.62e42feep-1 : 0x1.63p-1; }
double ln2Low(Val x) { return isDouble(x) ? 0x1.a39ef35793c76p-33 : std::numbers::ln2 - 0x1.63p-1; }

// e^(x + tail), where `tail` is tiny or null.
Val expOfSum(Val x, Val tail) {
  x = isDouble(x) ? min(max(x, -746), 710) : min(max(x, -104), 89);
  // Adding this leaves the nearest integer in the low bits.
  const Val shifter = x.like(std::ldexp(1.5, mantissaBits(x)));
  const Val shifted = fma(x, std::numbers::log2e, shifter);
  const Val whole = shifted - shifter;
  const Val head = fma(whole, -ln2High(x), x);
  const Val correction = tail ? fma(whole, -ln2Low(x), tail) : whole * -ln2Low(x);
  const Val rest = head + correction;
  const Val higher = series(rest, isDouble(x) ? 12 : 6, [](int n) { return 1 / factorial(n + 2); });
  const Val fraction = 1 + (head + fma(rest * rest, higher, correction));
  // Two steps reach the subnormal numbers and infinity.
  const Val exponent = bitsOf(shifted) - bitsOf(shifter);
  const Val half = exponent >> 1;
  // A plain product could be fused into a user's sum, and then never overflow.
  return fma(fraction * powerOfTwo(half, x), powerOfTwo(exponent - half, x), 0);
}

// For float32 from 0 to 20, where no step can overflow.
Val expm1OfTwice(Val x) {
  const Val shifter = x.like(0x1.8p23 + 127);
  const Val shifted = fma(x, 2 * std::numbers::log2e, shifter);
  const Val whole = shifted - shifter;
  const Val half = fma(whole, -std::numbers::ln2 / 2, x);
  const Val scale = bitcast(bitsOf(shifted) << 23, x.elementType());
  const Val higher = series(half, 6, [](int n) { return std::ldexp(1, n + 1) / factorial(n + 2); });
  return fma(scale + scale, fma(half * half, higher, half), scale - 1);
}

// For x <= 0. The product with log2(e) rounds, which costs a unit in the last place for each unit of x.
Val roughExp(Val x) { return isDouble(x) ? exp(x) : x.code().exp2NonPositive(x * std::numbers::log2e); }

// For x <= 0. Makes up for that rounding.
Val expOfNonPositive(Val x) {
  if (isDouble(x)) return exp(x);
  constexpr double kLn2Head = std::numbers::ln2_v<float>;
  x = max(x, -100);
  const Val power = fma(x, std::numbers::log2e, 0);
  const Val value = x.code().exp2NonPositive(power);
  return fma(value, fma(power, kLn2Head - std::numbers::ln2, exactFma(power, -kLn2Head, x)), value);
}

// `small` is exp(-|x|).
Val logistic(Val x, Val small) { return x.code().moderateQuotient(select(x < 0, small, 1), small + 1); }

// The logarithm of a positive finite number, to nearly twice the precision.
Sum preciseLog(Val x) {
  const int bits = mantissaBits(x);
  const Val isSubnormal = x < (isDouble(x) ? 0x1p-1022 : 0x1p-126);
  x = select(isSubnormal, x * std::ldexp(1, bits), x);
  const Val exponent = (bitsOf(x) - bitsOf(x.like(std::numbers::sqrt2 / 2))) >> bits;
  const Val f = bitcast(bitsOf(x) - (exponent << bits), x.elementType()) - 1;
  const Val whole = convert(select(isSubnormal, exponent - bits, exponent), x.elementType());
  // log(1 + f) is 2 atanh(s).
  const Val reciprocal = 1 / (f + 2);
  const Val s = f * reciprocal;
  const Val sError = exactFma(-s, f, fma(s, -2, f)) * reciprocal;
  const Val square = s * s;
  const Val higher =
      s * square * series(square, isDouble(x) ? 11 : 4, [](int n) { return 2.0 / (2 * n + 3); });
  const Sum head = exactSum(whole * ln2High(x), s * 2);
  return exactSum(head.rounded, head.error + fma(whole, ln2Low(x), fma(sError, 2, higher)));
}

// `value` where the logarithm of `x` is finite.
Val withLogLimits(Val x, Val value) {
  return select(equal(x, 0), -kInfinity, select(x < 0, kNan, select(x < kInfinity, value, x)));
}

// The share of a standard normal distribution that lies above `x`, for float32 x >= 0.
Val normalTail(Val x) {
  // A fit to its base-2 logarithm, which keeps falling however large x gets.
  return x.code().exp2NonPositive(
      polynomial(x, {-1.0, -1.15110669, -0.459190743, -0.0525615622, 0.00717368882, -0.000231938397,
                     -0.000142982492, 2.95602245e-05, -1.96053767e-06}));
}

struct ErrorFunction {
  Val value;
  Val complement;
};

// Of |x|: a series of positive terms near zero, and a continued fraction for the complement further out.
ErrorFunction erfOfDouble(Val x) {
  constexpr int kTerms = 100;
  const Val a = min(abs(x), 30);
  const Val twiceSquare = a * a * 2;
  Code& code = x.code();
  const Vals sums = code.forRange(0, code.i32(kTerms), 1, {a.like(1), a}, [&](Val step, const Vals& inner) {
    const Val n = convert(kTerms - step, a.elementType());
    return Vals{fma(inner[0], twiceSquare / fma(n, 2, 1), 1), a + n * 0.5 / inner[1]};
  });
  const Val density = exp(twiceSquare * -0.5) * std::numbers::inv_sqrtpi;
  const Val near = sums[0] * a * density * 2;
  const Val far = density / sums[1];
  return {select(a < 1.5, near, 1 - far), select(a < 1.5, 1 - near, far)};
}

}  // namespace

Val polynomial(Val x, llvm::ArrayRef<double> coefficients) {
  Val sum = x.like(coefficients.back());
  for (const double coefficient : llvm::reverse(coefficients.drop_back())) sum = fma(sum, x, coefficient);
  return sum;
}

Val series(Val x, int count, const std::function<double(int)>& coefficient) {
  return polynomial(x, llvm::map_to_vector(llvm::seq(count), coefficient));
}

Sum exactSum(Val a, Val b) {
  const Val rounded = a + b;
  const Val fromB = rounded - a;
  return {rounded, (a - (rounded - fromB)) + (b - fromB)};
}

Val Code::exp2NonPositive(Val x) {
  // Adding this leaves the nearest integer, with the exponent's bias, in the low bits.
  constexpr double kShifter = 0x1.8p23 + 127;
  x = max(x, -127);
  const Val shifted = x + kShifter;
  const Val fraction = polynomial(x - (shifted - kShifter), kExp2Fit);
  return fraction * bitcast(bitsOf(shifted) << 23, f32Type());
}

Val exp(Val x) { return expOfSum(x, {}); }

Val expOfDifference(Val x) {
  // The power of two is 2^32 too large, and the polynomial as much too small, which reaches the subnormal
  // numbers.
  constexpr double kShifter = 0x1.8p23 + 127 + 32;
  x = max(x, -104);
  const Val shifted = fma(x, std::numbers::log2e, kShifter);
  const Val whole = shifted - kShifter;
  const Val rest = fma(whole, -ln2Low(x), fma(whole, -ln2High(x), x));
  const auto coefficient = [](int n) { return kExp2Fit[n] * std::pow(std::numbers::log2e, n) * 0x1p-32; };
  return series(rest, kExp2Fit.size(), coefficient) * bitcast(bitsOf(shifted) << 23, x.elementType());
}

Val expm1(Val x) {
  const Val small = x * series(x, isDouble(x) ? 15 : 8, [](int n) { return 1 / factorial(n + 1); });
  return select(abs(x) < 0.5, small, exp(x) - 1);
}

Val log(Val x) { return withLogLimits(x, preciseLog(x).rounded); }

Val log1p(Val x) {
  const Sum sum = exactSum(x.like(1), x);
  const Sum logarithm = preciseLog(sum.rounded);
  const Val value = logarithm.rounded + (logarithm.error + sum.error / sum.rounded);
  return select(equal(x, 0), x, withLogLimits(sum.rounded, value));
}

Val pow(Val x, Val y) {
  const Vals operands = Operand::unify({x, y});
  x = operands[0];
  y = operands[1];
  const Val base = abs(x);
  const Sum logarithm = preciseLog(base);
  const Val head = withLogLimits(base, logarithm.rounded);
  // An explicit multiply-add, which unlike a product cannot be fused into its users.
  const Val power = fma(y, head, 0);
  const Val tail = select(abs(power) < 1000, fma(y, logarithm.error, exactFma(y, head, -power)), 0);
  const Val magnitude =
      select(equal(y, 0) | (equal(base, 1) & (equal(x, 1) | ~isNan(y))), 1, expOfSum(power, tail));
  const Val isWhole = equal(trunc(y), y);
  const Val isOdd = isWhole & notEqual(trunc(y * 0.5), y * 0.5);
  return select((x < 0) & (x > -kInfinity) & ~isWhole, kNan,
                select(isOdd, copySign(magnitude, x), magnitude));
}

Val tanh(Val x) {
  const Val t = isDouble(x) ? expm1(min(abs(x), 20) * 2) : expm1OfTwice(min(abs(x), 20));
  return copySign(x.code().moderateQuotient(t, t + 2), x);
}

Val sigmoid(Val x) { return logistic(x, expOfNonPositive(-abs(x))); }

Val erf(Val x) {
  if (isDouble(x)) return copySign(erfOfDouble(x).value, x);
  const Val nearZero = x * series(x * x, 6, [](int n) {
                         return 2 * std::numbers::inv_sqrtpi * alternating(n) / (factorial(n) * (2 * n + 1));
                       });
  return select(abs(x) < 0.5, nearZero, copySign(fma(normalTail(abs(x) * std::numbers::sqrt2), -2, 1), x));
}

Val gelu(Val x) {
  const Val tail = isDouble(x) ? erfOfDouble(x / std::numbers::sqrt2).complement * 0.5 : normalTail(abs(x));
  return x * select(x > 0, 1 - tail, tail);
}

Val geluTanh(Val x) {
  constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Val inner = x * fma(x * x, 0.044715 * kScale, kScale);
  return x * logistic(inner, roughExp(-abs(inner)));
}

}  // namespace planish::codegen
