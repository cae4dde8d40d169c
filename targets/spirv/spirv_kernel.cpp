#include "targets/spirv/spirv_kernel.h"

#include <mlir/IR/Matchers.h>

#include "runtime/kernel_abi.h"
#include "targets/common/llvm_backend.h"
#include "targets/common/math.h"
#include "targets/common/small_floats.h"
#include "targets/spirv/calls.h"

namespace planish::spirv {
namespace {

using codegen::exactFma;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Below this the error of a product may be subnormal, which a device may flush. So smaller numbers are
// lifted.
constexpr double kSmall = 0x1p-60;
constexpr double kLift = 0x1p48;
constexpr double kTiny = kSmall / kLift;

Val bitsOf(Val x) { return bitcast(x, x.code().integerType(x.bits())); }
Val isFinite(Val x) { return abs(x) < kInfinity; }

Val withSignOf(Val magnitude, Val sign) {
  const int64_t bit = INT64_MIN >> (64 - sign.bits());
  return bitcast((bitsOf(magnitude) & ~bit) | (bitsOf(sign) & bit), sign.elementType());
}

// To 64 bits, with NaN as 0.
Val saturated(Val x, bool isSigned) {
  const mlir::Type wide = x.code().integerType(64);
  const Val inRange = isSigned ? convert(max(x, -0x1p63), wide) : convertUnsigned(max(x, 0), wide);
  return select(x < (isSigned ? 0x1p63 : 0x1p64), inRange,
                select(isNan(x), inRange.like(0), isSigned ? INT64_MAX : -1));
}

// Of float64, which lavapipe's instruction leaves as it is from 2^24 on.
Val nearestWhole(Val x) { return select(abs(x) < 0x1p52, withSignOf(abs(x) + 0x1p52 - 0x1p52, x), x); }

Val halvesInIntegers(Val x) {
  return bitcast(encodeSmallFloat(x, DType::f16), x.code().storageType(DType::f16));
}

// A device's own root may be a few units off, so one step of Newton's method follows.
Val roundedRoot(Val x, Val rough) {
  const Val isSmall = x < kSmall;
  const Val up = select(isSmall, x.like(kLift), 1);
  const Val lifted = rough * up;
  const Val better = (lifted + exactFma(-lifted, lifted, x * up * up) / (lifted + lifted)) *
                     select(isSmall, x.like(1 / kLift), 1);
  return select(x < 0, std::numeric_limits<double>::quiet_NaN(),
                select((x > kTiny) & isFinite(better), better, rough));
}

}  // namespace

void SpirvKernel::define(mlir::ModuleOp module, const std::string& symbol, const gpu::Plan& plan) {
  const std::vector<mlir::Type> direct = parameterTypes();
  const mlir::Type pointer = direct[0];
  const std::vector<mlir::Type> pushed{pointer, pointer, pointer, integerType(32)};
  codegen::defineFunction(*this, module, symbol, profile_.isOpenCl() ? direct : pushed,
                          [&](const Vals& arguments) {
                            Vals parameters = arguments;
                            if (!profile_.isOpenCl()) {
                              parameters.clear();
                              for (int64_t buffer = 0; buffer < std::ssize(direct) - 2; ++buffer)
                                parameters.push_back((Pointer(arguments[0], pointer, 8) + buffer).load());
                              llvm::append_values(parameters, arguments[1], arguments[2]);
                              firstBlock_ = arguments[3];
                            }
                            status_ = parameters.back();
                            beginWith(parameters);
                            plan.emit(*this);
                          });
}

// Nothing ties a thread's own number to its place in a subgroup, so the latter makes the number.
Val SpirvKernel::thread() {
  if (profile_.subgroup() == 0) return number(calls::kThread);
  const Val subgroup = number(calls::kSubgroup);
  return subgroup * profile_.subgroup() + number(calls::kLane);
}

Val SpirvKernel::block() { return firstBlock_ ? firstBlock_ + number(calls::kBlock) : number(calls::kBlock); }

void SpirvKernel::barrier() { call(calls::kBarrier, {}, {}); }

Pointer SpirvKernel::shared(mlir::Type element, int64_t byteOffset) {
  const Pointer start(call(calls::kShared, pointerType(gpu::kSharedSpace), {}), element, gpu::kChunkBytes);
  return start + byteOffset / start.elementBytes();
}

Val SpirvKernel::exchange(Val word, int distance) {
  return call(calls::kShuffle, word.type(), {word, i32(distance)});
}

Val SpirvKernel::call(llvm::StringRef name, mlir::Type result, const Vals& arguments) {
  if (name == "llvm.copysign") return withSignOf(arguments[0], arguments[1]);
  if (name == "llvm.fptosi.sat" || name == "llvm.fptoui.sat")
    return saturated(arguments[0], name == "llvm.fptosi.sat");
  if (name == "llvm.readcyclecounter")
    return (Pointer(status_, result, alignof(GpuStatus)) + offsetof(GpuStatus, entropy) / 8).load();
  if (name == "llvm.roundeven" && isDouble(arguments[0])) return nearestWhole(arguments[0]);
  const Val value = Code::call(name, result, arguments);
  return name == "llvm.sqrt" ? roundedRoot(arguments[0], value) : value;
}

// Vulkan's may round the product. Halves of the factors have exact products, which give what that loses.
Val SpirvKernel::fusedMultiplyAdd(Val a, Val b, Val c) {
  if (profile_.isOpenCl()) return fma(a, b, c);
  const auto head = [](Val x) {
    return bitcast(bitsOf(x) & -(int64_t{1} << (isDouble(x) ? 27 : 12)), x.elementType());
  };
  const Val aHead = head(a);
  const Val bHead = head(b);
  const Val product = a * b;
  Val lost = fma(aHead, bHead, -product);
  lost = fma(aHead, b - bHead, lost);
  lost = fma(a - aHead, bHead, lost);
  lost = fma(a - aHead, b - bHead, lost);
  const codegen::Sum sum = codegen::exactSum(product, c);
  const Val whole = sum.rounded + (sum.error + lost);
  return select(isFinite(whole), whole, sum.rounded);
}

// A device's own may be 2.5 units off, and then the floor of 6 / 3 could be 1.
Val SpirvKernel::roundedQuotient(Val a, Val b) {
  // lavapipe takes a division by a constant 0 to be undefined.
  if (mlir::matchPattern(b.mlir(), mlir::m_PosZeroFloat())) return a * kInfinity;
  const Val rough = a / b;
  const Val isSmall = min(abs(rough), abs(a)) < kSmall;
  const Val up = select(isSmall, rough.like(kLift), 1);
  const Val better =
      (rough * up + exactFma(-rough * up, b, a * up) / b) * select(isSmall, rough.like(1 / kLift), 1);
  return select((min(abs(rough), abs(a)) > kTiny) & (abs(b) > kSmall) & isFinite(better), better, rough);
}

Val SpirvKernel::fromF16(Val stored) {
  // A driver may drop a conversion that the next one undoes.
  if (auto narrowing = stored.mlir().getDefiningOp<mlir::arith::TruncFOp>())
    stored = halvesInIntegers({*this, narrowing.getIn()});
  return hasHalves() ? Code::fromF16(stored) : decodeSmallFloat(bitsOf(stored), DType::f16);
}

Val SpirvKernel::roundToF16(Val x) {
  if (hasHalves() && profile_.has(feature::kRounding)) return Code::roundToF16(x);
  return halvesInIntegers(x);
}

Val SpirvKernel::anyOf(Val mask) {
  return reduceLanes(mask, [](Val a, Val b) { return a | b; });
}

}  // namespace planish::spirv
