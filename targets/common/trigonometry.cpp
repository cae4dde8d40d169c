// The circular functions, and the remainder.
#include <cmath>
#include <limits>
#include <numbers>
#include <string_view>

#include "targets/common/math.h"

namespace planish::codegen {
namespace {

constexpr double kHalfPi = std::numbers::pi / 2;
// The digits of 2 / pi after the point, in hexadecimal.
constexpr std::string_view kTwoOverPi =
    "a2f9836e4e441529fc2757d1f534ddc0db6295993c439041fe5163abdebbc561b7246e3a424dd2e006492eea09d1921cfe1d"
    "eb1cb129a73ee88235f52ebb4484e99c7026b45f7e413991d639835339f49c845f8bbdf9283b1ff897ffde05980fef2f118b"
    "5a0a6d1f6d367ecf27cb09b74f463f669e5fea2d7527bac7ebe5f17b3d0739f78a5292ea6bfb5fb11f8d5d0856033046fc7";

// An angle as whole quarter turns, right modulo 4, and what is left in [-pi / 4, pi / 4].
struct Reduced {
  Val quarters;
  Val rest;
};

Val moduloFour(Val x) { return fma(roundToEven(x * 0.25), -4, x); }

Reduced reduceModerate(Val x) {
  const Val quarters = roundToEven(x * (1 / kHalfPi));
  Val rest = x;
  const std::array<double, 3> doubleParts{kHalfPi, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
  const std::array<double, 3> floatParts{0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50};
  for (const double part : isDouble(x) ? doubleParts : floatParts) rest = exactFma(quarters, -part, rest);
  return {quarters, rest};
}

// Multiplies by 2 / pi a few digits at a time, and drops whole turns from each exact product.
Reduced reduceHuge(Val x) {
  constexpr int kDigits = 13;
  const Val wide = convert(x, x.code().storageType(DType::f64));
  Val sum = wide.like(0);
  Val error = sum;
  for (int chunk = 0; chunk < (isDouble(x) ? 22 : 4); ++chunk) {
    uint64_t digits = 0;
    llvm::StringRef(kTwoOverPi.substr(chunk * kDigits, kDigits)).getAsInteger(16, digits);
    // The last chunks are too small for a double unless x gives them some of its scale.
    const int shift = chunk < 10 ? 0 : 400;
    const Val scaled = wide * std::ldexp(1, -shift);
    const double factor = std::ldexp(static_cast<double>(digits), shift - 4 * kDigits * (chunk + 1));
    const Val product = fma(scaled, factor, 0);
    for (const Val part : {product, exactFma(scaled, factor, -product)}) {
      const Sum next = exactSum(sum, moduloFour(part));
      sum = next.rounded;
      error = error + next.error;
    }
  }
  const Val quarters = roundToEven(sum);
  return {convert(quarters, x.elementType()), convert((sum - quarters + error) * kHalfPi, x.elementType())};
}

// For float32 with no float64 to help. Its mantissa times the 96 digits of 2 / pi that its exponent picks is
// the angle as a fixed-point number, from which whole turns overflow.
Reduced reduceHugeInIntegers(Val x) {
  const mlir::Type wide = x.code().integerType(64);
  const Val bits = convertUnsigned(bitcast(abs(x), x.code().integerType(32)), wide);
  const Val mantissa = (bits & 0x7FFFFF) | 0x800000;
  // Counted from 32 places before the point, so that the first digit taken is worth two quarter turns.
  const Val skipped = max((bits >> 23) - 120, 0);
  const auto wordAt = [&](int number) {
    Val word = bits.like(0);
    for (int first = std::max(1 - number, 0); first < 5; ++first) {
      uint64_t digits = 0;
      llvm::StringRef(kTwoOverPi.substr((first + number - 1) * 8, 8)).getAsInteger(16, digits);
      word = select(equal(skipped >> 5, first), digits, word);
    }
    return word;
  };
  const Vals words{wordAt(0), wordAt(1), wordAt(2), wordAt(3)};
  const auto part = [&](int i) {
    return mantissa * shiftRightUnsigned((words[i] << 32 | words[i + 1]) << (skipped & 31), 32);
  };
  const Val angle = (part(0) << 32) + part(1) + (part(2) >> 32);
  const Val quarters = (angle + (int64_t{1} << 61)) >> 62;
  const Val rest = convert(angle - (quarters << 62), x.elementType()) * (kHalfPi * 0x1p-62);
  // An infinity has no angle.
  const Val sign = copySign(1, x) + x * 0;
  return {convert(quarters, x.elementType()) * sign, rest * sign};
}

Val sineAfter(int quarterTurns, Val x) {
  Code& code = x.code();
  const Reduced moderate = reduceModerate(x);
  const Val isHuge = abs(x) > (isDouble(x) ? 1e9 : 1e4);
  const auto withHuge = [&] {
    const Reduced huge = isDouble(x) || code.hasDoubles() ? reduceHuge(x) : reduceHugeInIntegers(x);
    return Vals{select(isHuge, huge.quarters, moderate.quarters), select(isHuge, huge.rest, moderate.rest)};
  };
  const Vals reduced =
      code.ifElse(anyLane(isHuge), withHuge, [&] { return Vals{moderate.quarters, moderate.rest}; });
  const Val quarter = moduloFour(reduced[0] + quarterTurns);
  const Val square = reduced[1] * reduced[1];
  const int terms = isDouble(x) ? 9 : 5;
  const Val sine =
      reduced[1] * series(square, terms, [](int n) { return alternating(n) / factorial(2 * n + 1); });
  const Val cosine = series(square, terms + 1, [](int n) { return alternating(n) / factorial(2 * n); });
  return select(equal(abs(quarter), 1), cosine * quarter, select(equal(quarter, 0), sine, -sine));
}

}  // namespace

Val sin(Val x) { return select(equal(x, 0), x, sineAfter(0, x)); }
Val cos(Val x) { return sineAfter(1, x); }

Val atan(Val x) {
  const Val a = abs(x);
  const Val isLarge = a > std::numbers::sqrt2 + 1;
  const Val isSmall = a < std::numbers::sqrt2 - 1;
  const Val z =
      select(isSmall, a, select(isLarge, -1, a - 1)) / select(isSmall, 1, select(isLarge, a, a + 1));
  const Val angle =
      z * series(z * z, isDouble(x) ? 21 : 9, [](int n) { return alternating(n) / (2 * n + 1); });
  return copySign(select(isSmall, angle, angle + select(isLarge, kHalfPi, x.like(kHalfPi / 2))), x);
}

Val fmod(Val x, Val y) {
  // A quotient below this is exact in either type.
  constexpr double kStep = 0x1p20;
  Code& code = x.code();
  const Val isDefined = (abs(x) < std::numeric_limits<double>::infinity()) & (abs(y) > 0);
  const Val divisor = select(isDefined, abs(y), 1);
  const auto reduceOnce = [&](const Vals& rest) {
    const auto fits = [&](const Vals& multiple) { return multiple[0] * kStep <= rest[0]; };
    const Val multiple = code.whileLoop(
        {divisor}, [&](const Vals& m) { return anyLane(fits(m)); },
        [&](const Vals& m) { return Vals{select(fits(m), m[0] * kStep, m[0])}; })[0];
    const Val less = exactFma(-trunc(rest[0] / multiple), multiple, rest[0]);
    return Vals{select(rest[0] < divisor, rest[0], select(less < 0, less + multiple, less))};
  };
  const Val rest = code.whileLoop(
      {select(isDefined, abs(x), 0)}, [&](const Vals& r) { return anyLane(r[0] >= divisor); }, reduceOnce)[0];
  return select(isDefined, copySign(rest, x), std::numeric_limits<double>::quiet_NaN());
}

}  // namespace planish::codegen
