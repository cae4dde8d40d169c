// Arithmetic, conversions, and moving lanes about.
#include <spirv/unified1/GLSL.std.450.h>
#include <spirv/unified1/OpenCL.std.h>

#include "planish/error.h"
#include "targets/spirv/function_writer.h"

namespace planish::spirv {
namespace {

namespace arith = mlir::arith;
namespace vector = mlir::vector;
using enum spv::Op;

Op instructionFor(arith::CmpIPredicate predicate) {
  using enum arith::CmpIPredicate;
  switch (predicate) {
    case eq: return OpIEqual;
    case ne: return OpINotEqual;
    case slt: return OpSLessThan;
    case sle: return OpSLessThanEqual;
    case ult: return OpULessThan;
    default: return OpNop;
  }
}

Op instructionFor(arith::CmpFPredicate predicate) {
  using enum arith::CmpFPredicate;
  switch (predicate) {
    case OEQ: return OpFOrdEqual;
    case UNE: return OpFUnordNotEqual;
    case OLT: return OpFOrdLessThan;
    case OLE: return OpFOrdLessThanEqual;
    default: return OpNop;
  }
}

// OpNop if there is none.
Op instructionFor(mlir::Operation& op) {
  if (auto comparison = mlir::dyn_cast<arith::CmpIOp>(op)) return instructionFor(comparison.getPredicate());
  if (auto comparison = mlir::dyn_cast<arith::CmpFOp>(op)) return instructionFor(comparison.getPredicate());
  static const llvm::StringMap<Op> kInstructions{
      {"arith.addf", OpFAdd},
      {"arith.subf", OpFSub},
      {"arith.mulf", OpFMul},
      {"arith.divf", OpFDiv},
      {"arith.negf", OpFNegate},
      {"arith.addi", OpIAdd},
      {"arith.subi", OpISub},
      {"arith.muli", OpIMul},
      {"arith.divsi", OpSDiv},
      {"arith.divui", OpUDiv},
      {"arith.remsi", OpSRem},
      {"arith.remui", OpUMod},
      {"arith.andi", OpBitwiseAnd},
      {"arith.ori", OpBitwiseOr},
      {"arith.xori", OpBitwiseXor},
      {"arith.shli", OpShiftLeftLogical},
      {"arith.shrsi", OpShiftRightArithmetic},
      {"arith.shrui", OpShiftRightLogical},
      {"arith.select", OpSelect},
      {"arith.extf", OpFConvert},
      {"arith.truncf", OpFConvert},
      {"arith.extsi", OpSConvert},
      {"arith.extui", OpUConvert},
      {"arith.trunci", OpUConvert},
      {"arith.sitofp", OpConvertSToF},
      {"arith.uitofp", OpConvertUToF},
      {"arith.fptosi", OpConvertFToS},
      {"arith.fptoui", OpConvertFToU},
  };
  return kInstructions.lookup(op.getName().getStringRef());
}

// What an instruction on integers is on single bits. OpNop if it has no such twin.
Op logicalTwin(Op instruction) {
  switch (instruction) {
    case OpBitwiseAnd:
    case OpIMul: return OpLogicalAnd;
    case OpBitwiseOr: return OpLogicalOr;
    case OpBitwiseXor:
    case OpIAdd:
    case OpISub:
    case OpINotEqual: return OpLogicalNotEqual;
    case OpIEqual: return OpLogicalEqual;
    default: return OpNop;
  }
}

// The operands of each lane of `op`, of which scalars stand for all.
std::vector<Operands> byLane(const std::vector<Ids>& operands) {
  std::vector<Operands> lanes(operands.back().size());
  for (const auto [lane, own] : llvm::enumerate(lanes))
    for (const Ids& operand : operands) own.emplace_back(operand[operand.size() == 1 ? 0 : lane]);
  return lanes;
}

}  // namespace

Id FunctionWriter::resize(Id integer, int from, int to, bool isSigned) {
  if (from == to) return integer;
  const Id type = module_.integerType(to);
  if (from == 1)
    return compute(OpSelect, type, {integer, module_.integer(to, isSigned ? -1 : 1), module_.integer(to, 0)});
  if (to > 1) return compute(isSigned ? OpSConvert : OpUConvert, type, {integer});
  const Id one = module_.integer(from, 1);
  return compute(OpIEqual, type, {compute(OpBitwiseAnd, module_.integerType(from), {integer, one}), one});
}

Id FunctionWriter::scalar(mlir::Operation& op, Op instruction, Operands operands) {
  const Id type = module_.typeOf(op.getResult(0).getType());
  const int from = bitsOf(op.getOperands().back().getType());
  if (instruction == OpSConvert || instruction == OpUConvert)
    return resize(operands[0].value, from, bitsOf(op.getResult(0).getType()), instruction == OpSConvert);
  if (from == 1 && logicalTwin(instruction) != OpNop)
    return compute(logicalTwin(instruction), type, operands);
  if (from == 1 && instruction != OpSelect)
    for (Word& bit : operands)
      bit = resize(
          bit.value, 1, 32,
          instruction == OpSLessThan || instruction == OpSLessThanEqual || instruction == OpConvertSToF);
  const bool divides = llvm::is_contained({OpSRem, OpSDiv, OpUMod, OpUDiv}, instruction);
  return divides ? divide(op, instruction, operands) : compute(instruction, type, operands);
}

std::optional<Ids> FunctionWriter::arithmetic(mlir::Operation& op) {
  if (mlir::isa<mlir::LLVM::FMAOp>(op)) return mathematics(op, "llvm.fma");
  const Op instruction = instructionFor(op);
  if (instruction == OpNop) return std::nullopt;
  std::vector<Ids> operands;
  for (const mlir::Value operand : op.getOperands()) operands.push_back(lanesOf(operand));
  Ids results;
  for (const Operands& lane : byLane(operands)) results.push_back(scalar(op, instruction, lane));
  return results;
}

Ids FunctionWriter::mathematics(mlir::Operation& op, llvm::StringRef name) {
  static const llvm::StringMap<std::pair<GLSLstd450, OpenCLLIB::Entrypoints>> kFunctions{
      {"llvm.fma", {GLSLstd450Fma, OpenCLLIB::Fma}},
      {"llvm.sqrt", {GLSLstd450Sqrt, OpenCLLIB::Sqrt}},
      {"llvm.fabs", {GLSLstd450FAbs, OpenCLLIB::Fabs}},
      {"llvm.floor", {GLSLstd450Floor, OpenCLLIB::Floor}},
      {"llvm.ceil", {GLSLstd450Ceil, OpenCLLIB::Ceil}},
      {"llvm.trunc", {GLSLstd450Trunc, OpenCLLIB::Trunc}},
      {"llvm.roundeven", {GLSLstd450RoundEven, OpenCLLIB::Rint}}};
  const auto found = kFunctions.find(name);
  if (found == kFunctions.end()) fail("internal error: ", name.str(), " has no form in SPIR-V");
  const bool isOpenCl = module_.profile().isOpenCl();
  std::vector<Ids> operands{{module_.mathematics()},
                            {(isOpenCl ? Word(found->second.second) : Word(found->second.first)).value}};
  for (const mlir::Value operand : op.getOperands()) operands.push_back(lanesOf(operand));
  Ids results;
  for (const Operands& lane : byLane(operands))
    results.push_back(compute(OpExtInst, module_.typeOf(op.getResult(0).getType()), lane));
  return results;
}

Id FunctionWriter::pack(Id element, llvm::ArrayRef<Id> lanes) {
  if (lanes.size() == 1) return lanes[0];
  return compute(OpCompositeConstruct, module_.vectorType(element, lanes.size()),
                 {lanes.begin(), lanes.end()});
}

Ids FunctionWriter::unpack(Id vector, Id element, int lanes) {
  if (lanes == 1) return {vector};
  Ids parts;
  for (int lane = 0; lane < lanes; ++lane)
    parts.push_back(compute(OpCompositeExtract, element, {vector, lane}));
  return parts;
}

Ids FunctionWriter::regroup(const Ids& lanes, mlir::Type from, mlir::Type to) {
  const Id before = module_.typeOf(from);
  const Id after = module_.typeOf(to);
  if (before == after) return lanes;
  const int joined = std::max(bitsOf(to) / bitsOf(from), 1);
  const int split = std::max(bitsOf(from) / bitsOf(to), 1);
  if (joined * split > 4) return regroup(regroup(lanes, from, word_), word_, to);
  Ids results;
  for (size_t first = 0; first < lanes.size(); first += joined) {
    const Id group = pack(before, llvm::ArrayRef(lanes).slice(first, joined));
    llvm::append_range(results,
                       unpack(compute(OpBitcast, module_.vectorType(after, split), {group}), after, split));
  }
  return results;
}

std::optional<Ids> FunctionWriter::rearrangement(mlir::Operation& op) {
  return llvm::TypeSwitch<mlir::Operation*, std::optional<Ids>>(&op)
      .Case([&](mlir::LLVM::BitcastOp cast) {
        return regroup(lanesOf(cast.getArg()), cast.getArg().getType(), cast.getType());
      })
      .Case([&](vector::BroadcastOp spread) {
        return Ids(spread.getType().getNumElements(), idOf(spread.getSource()));
      })
      .Case([&](vector::ExtractOp extract) {
        return Ids{lanesOf(extract.getSource())[extract.getStaticPosition()[0]]};
      })
      .Case([&](vector::InsertOp insert) {
        Ids lanes = lanesOf(insert.getDest());
        lanes[insert.getStaticPosition()[0]] = idOf(insert.getValueToStore());
        return lanes;
      })
      .Case([&](vector::ShuffleOp shuffle) {
        const Ids both = flatten(op.getOperands());
        Ids lanes;
        for (const int64_t lane : shuffle.getMask()) lanes.push_back(both[lane]);
        return lanes;
      })
      .Default(std::nullopt);
}

}  // namespace planish::spirv
