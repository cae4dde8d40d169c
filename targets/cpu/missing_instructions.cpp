#include "targets/cpu/missing_instructions.h"

#include <cmath>

#include "targets/common/math.h"

namespace planish::cpu {
namespace {

using codegen::copySign;
using codegen::Sum;

Val bitsOf(Val x) { return bitcast(x, x.code().integerType(x.bits())); }

// Two halves of a float64, whose products are exact.
Sum halves(Val x) {
  const Val high = bitcast((bitsOf(x) + (1 << 26)) & -(1 << 27), x.elementType());
  return {high, x - high};
}

// Elementary functions rely on the product not being rounded.
Val multiplyAdd(Val a, Val b, Val c) {
  if (!codegen::isDouble(a)) {
    const mlir::Type wide = a.code().builder().getF64Type();
    return convert(convert(a, wide) * convert(b, wide) + convert(c, wide), a.elementType());
  }
  const Sum x = halves(a);
  const Sum y = halves(b);
  const Val product = a * b;
  const Val lost =
      x.rounded * y.rounded - product + x.rounded * y.error + x.error * y.rounded + x.error * y.error;
  const Sum sum = codegen::exactSum(product, c);
  // It is NaN where something is infinite.
  const Val correction = sum.error + lost;
  return select(abs(correction) > 0, sum.rounded + correction, sum.rounded);
}

Val widenedHalf(Val half) {
  codegen::Code& code = half.code();
  const Val bits = convertUnsigned(bitsOf(half), code.integerType(32));
  const Val magnitude = (bits & 0x7FFF) << 13;
  const Val finite = bitsOf(bitcast(magnitude, code.f32Type()) * 0x1p112);
  const Val wide = select(magnitude < (0x7C00 << 13), finite, magnitude | 0x7F800000);
  return bitcast(wide | ((bits & 0x8000) << 16), code.f32Type());
}

Val narrowedToHalf(Val x) {
  codegen::Code& code = x.code();
  const Val size = abs(x);
  const Val bits = bitsOf(size);
  // Adding a half leaves a subnormal's rounded digits in the low bits.
  const Val subnormal = bitsOf(size + 0.5) - bitsOf(size.like(0.5));
  const Val normal = (bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13;
  const Val special = select(codegen::isNan(x), bits.like(0x7E00), 0x7C00);
  const Val half = select(size < 0x1p-14, subnormal, select(size < 65536, normal, special));
  const Val sign = shiftRightUnsigned(bitsOf(x), 16) & 0x8000;
  return bitcast(convert(half | sign, code.integerType(16)), code.builder().getF16Type());
}

// Null for any other intrinsic.
Val rounded(llvm::StringRef intrinsic, Val x) {
  if (!llvm::is_contained<llvm::StringRef>({"llvm.roundeven", "llvm.floor", "llvm.ceil", "llvm.trunc"},
                                           intrinsic))
    return {};
  const double whole = codegen::isDouble(x) ? 0x1p52 : 0x1p23;
  const Val size = abs(x);
  Val result = select(size < whole, (size + whole) - whole, size);
  if (intrinsic != "llvm.roundeven") {
    const Val inward = select(result > size, result - 1, result);
    const Val outward = select(result < size, result + 1, result);
    result = intrinsic == "llvm.trunc" ? inward
                                       : select(intrinsic == "llvm.floor" ? x < 0 : x > 0, outward, inward);
  }
  return copySign(result, x);
}

// Null if `op` can stay.
Val replacementOf(Task& task, mlir::Operation* op) {
  const Missing& missing = task.processor().missing;
  const auto operand = [&](int position) { return Val(task, op->getOperand(position)); };
  if (missing.multiplyAdd && mlir::isa<mlir::LLVM::FMAOp>(op))
    return multiplyAdd(operand(0), operand(1), operand(2));
  if (missing.halfConversion && mlir::isa<mlir::arith::ExtFOp>(op) && operand(0).bits() == 16)
    return widenedHalf(operand(0));
  if (missing.halfConversion && mlir::isa<mlir::arith::TruncFOp>(op) &&
      Val(task, op->getResult(0)).bits() == 16)
    return narrowedToHalf(operand(0));
  auto call = mlir::dyn_cast<mlir::LLVM::CallIntrinsicOp>(op);
  if (!call) return {};
  if (call.getIntrin() == "llvm.readcyclecounter" && task.processor().architecture == Architecture::wasm)
    fail(ir::nodeOf(task.fusion().op()), ": WebAssembly has no source of entropy, so it needs a seed");
  return missing.rounding && op->getNumOperands() == 1 ? rounded(call.getIntrin(), operand(0)) : Val();
}

// With AVX-512, LLVM folds a masked load into an instruction that has the same mask, and may later unfold it
// without one. That would read past a tensor's end.
void keepApart(Task& task, mlir::LLVM::MaskedLoadOp load) {
  const Val loaded(task, load);
  const int bits = loaded.bits() * loaded.lanes();
  if (bits % 32 != 0) return;
  task.builder().setInsertionPointAfter(load);
  const auto uses = llvm::to_vector(llvm::make_pointer_range(load->getUses()));
  const Val floats = reinterpret(loaded, Task::vectorType(task.f32Type(), bits / 32));
  const Val fenced = reinterpret(codegen::intrinsic("llvm.arithmetic.fence", {floats}), loaded.type());
  for (mlir::OpOperand* use : uses) use->set(fenced.mlir());
}

}  // namespace

void replaceMissingInstructions(Task& task, mlir::Operation* function) {
  std::vector<mlir::Operation*> all;
  function->walk([&](mlir::Operation* op) {
    if (op->getNumResults() == 1) all.push_back(op);
  });
  for (mlir::Operation* op : all) {
    if (auto load = mlir::dyn_cast<mlir::LLVM::MaskedLoadOp>(op);
        load && task.processor().lanes(DType::f32) == 16)
      keepApart(task, load);
    task.builder().setInsertionPoint(op);
    if (const Val replacement = replacementOf(task, op)) {
      op->getResult(0).replaceAllUsesWith(replacement.mlir());
      op->erase();
    }
  }
}

}  // namespace planish::cpu
