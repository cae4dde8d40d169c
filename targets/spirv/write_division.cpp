// Division of integers, in the few forms that every driver gets right.
#include <mlir/IR/Matchers.h>

#include "targets/spirv/function_writer.h"

namespace planish::spirv {

using enum spv::Op;

Id FunctionWriter::divide(mlir::Operation& op, Op instruction, const Operands& operands) {
  const Id type = module_.typeOf(op.getResult(0).getType());
  const int bits = bitsOf(op.getResult(0).getType());
  llvm::APInt known;
  const bool isShift =
      mlir::matchPattern(op.getOperand(1), mlir::m_ConstantInt(&known)) && known.isPowerOf2();
  const auto divideSizes = [&](Op which, Id a, Id b) {
    if (bits < 64 || isShift || module_.profile().isOpenCl()) return compute(which, type, {a, b});
    return divideWide(a, b)[which == OpUDiv ? 0 : 1];
  };
  if (instruction == OpUMod || instruction == OpUDiv)
    return divideSizes(instruction, operands[0].value, operands[1].value);
  // Vulkan defines the remainder only for positive numbers, and NVIDIA's driver gets it wrong for the others
  // even when it is spelled as a signed division. So both work on magnitudes.
  const auto signOf = [&](Word x) {
    return compute(OpShiftRightArithmetic, type, {x, module_.integer(bits, bits - 1)});
  };
  const auto withSign = [&](Word x, Id sign) {
    return compute(OpISub, type, {compute(OpBitwiseXor, type, {x, sign}), sign});
  };
  const Id first = signOf(operands[0]);
  const Id second = signOf(operands[1]);
  const Id size = divideSizes(instruction == OpSRem ? OpUMod : OpUDiv, withSign(operands[0], first),
                              withSign(operands[1], second));
  return withSign(size, instruction == OpSRem ? first : compute(OpBitwiseXor, type, {first, second}));
}

// With the 64-bit instruction, NVIDIA's driver gave 2n + 1 the quotient of 2n. No GPU has it in hardware
// anyway.
Ids FunctionWriter::divideWide(Id dividend, Id divisor) {
  const Id wide = module_.integerType(64);
  const Id word = module_.integerType(32);
  const Id bit = module_.integerType(1);
  const Id zero = module_.integer(64, 0);
  const auto inWords = [&] {
    const Operands words{resize(dividend, 64, 32, false), resize(divisor, 64, 32, false)};
    return Ids{resize(compute(OpUDiv, word, words), 32, 64, false),
               resize(compute(OpUMod, word, words), 32, 64, false)};
  };
  // Each turn moves a bit of the dividend into the remainder, and puts one of the quotient in its place.
  const auto takeBit = [&](const Ids& state) {
    const auto doubled = [&](Id x, Id lowest) {
      return compute(
          OpBitwiseOr, wide,
          {compute(OpShiftLeftLogical, wide, {x, module_.integer(64, 1)}), resize(lowest, 1, 64, false)});
    };
    const auto highest = [&](Id x) { return compute(OpSLessThan, bit, {x, zero}); };
    const Id rest = doubled(state[1], highest(state[0]));
    const Id fits =
        compute(OpLogicalOr, bit, {highest(state[1]), compute(OpULessThanEqual, bit, {divisor, rest})});
    return Ids{doubled(state[0], fits),
               compute(OpISub, wide, {rest, compute(OpSelect, wide, {fits, divisor, zero})}),
               compute(OpIAdd, word, {state[2], u32(1)})};
  };
  const auto bitByBit = [&] {
    const auto goesOn = [&](const Ids& state) { return compute(OpULessThan, bit, {state[2], u32(64)}); };
    const Ids last = loop({wide, wide, word}, {dividend, zero, u32(0)}, goesOn, takeBit);
    return Ids{last[0], last[1]};
  };
  const Id high = compute(OpShiftRightLogical, wide,
                          {compute(OpBitwiseOr, wide, {dividend, divisor}), module_.integer(64, 32)});
  return branch(compute(OpIEqual, bit, {high, zero}), {wide, wide}, inWords, bitByBit);
}

}  // namespace planish::spirv
