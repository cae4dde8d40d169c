#include "targets/common/scalar_ops.h"

#include "ir/builder.h"
#include "targets/common/math.h"
#include "targets/common/small_floats.h"

namespace planish::codegen {
namespace {

using ir::ScalarOp;

Val less(DType dtype, Val a, Val b) {
  return isFloat(dtype) || isSignedInteger(dtype) ? a < b : lessUnsigned(a, b);
}

Val extreme(bool largest, DType dtype, Val a, Val b) {
  // With a constant second, the test for NaN folds away.
  if (a.mlir().getDefiningOp<mlir::arith::ConstantOp>()) std::swap(a, b);
  const Val chosen = select(largest ? less(dtype, a, b) : less(dtype, b, a), b, a);
  return isFloat(dtype) ? select(isNan(b), b, chosen) : chosen;
}

// Never fused with a product. In x * c - max(x * c) that would round only one side, and the largest element's
// difference would be far from 0.
Val plainDifference(Val a, Val b) {
  const Vals x = Operand::unify({a, b});
  return a.code().make<mlir::arith::SubFOp>(x[0].mlir(), x[1].mlir());
}

Val divideIntegers(bool wantsRemainder, DType dtype, Val a, Val b) {
  // Dividing by 0, or the lowest number by -1, would raise a signal.
  const Val byMinusOne = isSignedInteger(dtype) ? equal(b, -1) : equal(b, 0).like(0);
  const Val safe = select(equal(b, 0) | byMinusOne, 1, b);
  if (wantsRemainder) return isSignedInteger(dtype) ? a % safe : remainderUnsigned(a, safe);
  const Val quotient = isSignedInteger(dtype) ? a / safe : divideUnsigned(a, safe);
  return select(equal(b, 0), 0, select(byMinusOne, -quotient, quotient));
}

Val remainder(DType dtype, Val a, Val b) {
  return isFloat(dtype) ? fmod(a, b) : divideIntegers(true, dtype, a, b);
}

Val modulo(DType dtype, Val a, Val b) {
  const Val rest = remainder(dtype, a, b);
  if (!isFloat(dtype) && !isSignedInteger(dtype)) return rest;
  const Val result = select(notEqual(rest, 0) & ((rest < 0) ^ (b < 0)), rest + b, rest);
  return isFloat(dtype) ? copySign(result, b) : result;
}

Val integerPower(DType dtype, Val base, Val exponent) {
  Code& code = base.code();
  const Vals start = Operand::unify({1, base, exponent});
  const Val power = code.forRange(0, code.i32(base.bits()), 1, start, [](Val, const Vals& x) {
    return Vals{select(notEqual(x[2] & 1, 0), x[0] * x[1], x[0]), x[1] * x[1], shiftRightUnsigned(x[2], 1)};
  })[0];
  return isSignedInteger(dtype) ? select((exponent < 0) & notEqual(abs(base), 1), 0, power) : power;
}

Val shift(bool left, DType dtype, Val x, Val amount) {
  const Val inRange = lessUnsigned(amount, x.bits());
  const Val safe = select(inRange, amount, x.bits() - 1);
  if (!left && isSignedInteger(dtype)) return x >> safe;
  // LLVM would leave a choice of the result to PTX, whose shifts see only 32 bits of the amount.
  const Val kept = select(inRange, x, 0);
  return left ? kept << safe : shiftRightUnsigned(kept, safe);
}

// Rounds to odd, so that rounding again to half precision gives what rounding once would.
Val narrowedToOdd(Val x) {
  Code& code = x.code();
  const Val nearest = convert(x, code.f32Type());
  const Val back = convert(nearest, x.elementType());
  const Val bits = bitcast(nearest, code.integerType(32));
  const Val towardZero = select(abs(back) > abs(x), bits - 1, bits);
  return bitcast(select(notEqual(back, x), towardZero | 1, bits), code.f32Type());
}

// Keeps the low bits of 32 that a small integer has.
Val wrapped(Val x, DType dtype) {
  const int spare = x.bits() - bitWidth(dtype);
  return isSignedInteger(dtype) ? (x << spare) >> spare : x & ((1 << bitWidth(dtype)) - 1);
}

// Saturates at 32 or 64 bits. On x86, LLVM's own saturating conversion takes a vector apart.
Val truncatedToInteger(Val x, DType to) {
  Code& code = x.code();
  if (byteWidth(to) == 8 || to == DType::u32)
    return code.call(to == DType::u64 ? "llvm.fptoui.sat" : "llvm.fptosi.sat",
                     x.typeWith(code.integerType(64)), {x});
  const Val inRange = convert(max(x, -0x1p31), code.integerType(32));
  return select(x < 0x1p31, inRange, select(isNan(x), inRange.like(0), INT32_MAX));
}

}  // namespace

Val applyScalarOp(ScalarOp function, DType dtype, const Vals& operands) {
  const Val a = operands.front();
  const Val b = operands.back();
  switch (function) {
    case ScalarOp::add: return a + b;
    case ScalarOp::sub: return isFloat(dtype) ? plainDifference(a, b) : a - b;
    case ScalarOp::mul: return a * b;
    case ScalarOp::div:
      return isFloat(dtype) ? a.code().roundedQuotient(a, b) : divideIntegers(false, dtype, a, b);
    case ScalarOp::rem: return remainder(dtype, a, b);
    case ScalarOp::mod: return modulo(dtype, a, b);
    case ScalarOp::pow: return isFloat(dtype) ? pow(a, b) : integerPower(dtype, a, b);
    case ScalarOp::minimum: return extreme(false, dtype, a, b);
    case ScalarOp::maximum: return extreme(true, dtype, a, b);
    case ScalarOp::bitAnd: return a & b;
    case ScalarOp::bitOr: return a | b;
    case ScalarOp::bitXor: return a ^ b;
    case ScalarOp::shiftLeft: return shift(true, dtype, a, b);
    case ScalarOp::shiftRight: return shift(false, dtype, a, b);
    case ScalarOp::equal: return equal(a, b);
    case ScalarOp::less: return less(dtype, a, b);
    case ScalarOp::lessEqual: return isFloat(dtype) ? a <= b : ~less(dtype, b, a);
    case ScalarOp::neg: return -a;
    case ScalarOp::abs: return isFloat(dtype) || isSignedInteger(dtype) ? abs(a) : a;
    case ScalarOp::bitNot: return ~a;
    case ScalarOp::floor: return floor(a);
    case ScalarOp::ceil: return ceil(a);
    case ScalarOp::round: return roundToEven(a);
    case ScalarOp::sqrt: return sqrt(a);
    case ScalarOp::exp: return exp(a);
    case ScalarOp::expm1: return expm1(a);
    case ScalarOp::log: return log(a);
    case ScalarOp::log1p: return log1p(a);
    case ScalarOp::sin: return sin(a);
    case ScalarOp::cos: return cos(a);
    case ScalarOp::atan: return atan(a);
    case ScalarOp::tanh: return tanh(a);
    case ScalarOp::erf: return erf(a);
    case ScalarOp::sigmoid: return sigmoid(a);
    case ScalarOp::gelu: return gelu(a);
    case ScalarOp::geluTanh: return geluTanh(a);
    case ScalarOp::select: return select(a, operands[1], b);
    case ScalarOp::cast:
    case ScalarOp::bitcast: break;
  }
  llvm_unreachable("a cast needs two types");
}

Val cast(Val x, DType from, DType to) {
  Code& code = x.code();
  const mlir::Type type = code.computeType(to);
  if (to == DType::boolean) return notEqual(x, 0);
  const Val converted = isFloat(from) && !isFloat(to)             ? convert(truncatedToInteger(x, to), type)
                        : from == DType::f64 && isNarrowFloat(to) ? narrowedToOdd(x)
                        : isFloat(from) || isSignedInteger(from)  ? convert(x, type)
                                                                  : convertUnsigned(x, type);
  if (isSmallInteger(to)) return wrapped(converted, to);
  const bool isExact = isHalf(to) && !isFloat(from) && byteWidth(from) == 1;
  return isNarrowFloat(to) && !isExact ? fromStorage(toStorage(converted, to), to) : converted;
}

Val combine(ir::Reduction reduction, DType dtype, Val a, Val b) {
  if (reduction == ir::Reduction::sum) return dtype == DType::boolean ? a | b : a + b;
  if (reduction == ir::Reduction::product) return a * b;
  return extreme(reduction == ir::Reduction::maximum, dtype, a, b);
}

Val identityOf(Code& code, ir::Reduction reduction, DType dtype) {
  return constantOf(code, ir::identityOf(reduction, dtype).attribute(code.builder().getContext(), dtype),
                    dtype);
}

Val constantOf(Code& code, mlir::TypedAttr number, DType dtype) {
  const ir::Scalar scalar(number);
  const mlir::Type type = code.computeType(dtype);
  return isFloat(dtype) ? code.real(type, scalar.real()) : code.integer(type, scalar.integer());
}

Val fromStorage(Val stored, DType storage) {
  if (storage == DType::boolean) return notEqual(stored, 0);
  Code& code = stored.code();
  if (storage == DType::f16) return code.fromF16(stored);
  if (storage == DType::bf16)
    return bitcast(convertUnsigned(stored, code.integerType(32)) << 16, code.f32Type());
  if (isSmallFloat(storage)) return decodeSmallFloat(stored, storage);
  const Val x = convert(stored, code.computeType(storage));
  return isSmallInteger(storage) ? wrapped(x, storage) : x;
}

Val toStorage(Val x, DType storage) {
  if (storage == DType::f16) return x.code().roundToF16(x);
  if (storage == DType::bf16) return x.code().roundToBf16(x);
  if (isSmallFloat(storage)) return encodeSmallFloat(x, storage);
  if (isSmallInteger(storage)) x = x & ((1 << bitWidth(storage)) - 1);
  return convertUnsigned(x, x.code().storageType(storage));
}

Val Code::roundToBf16(Val x) {
  const Val bits = bitcast(x, integerType(32));
  const Val rounded = select(isNan(x), bits | 0x400000, bits + 0x7FFF + (shiftRightUnsigned(bits, 16) & 1));
  return convert(shiftRightUnsigned(rounded, 16), storageType(DType::bf16));
}

}  // namespace planish::codegen
