// Questions that several passes ask about operations.
#pragma once

#include "ir/builder.h"
#include "ir/index_maps.h"
#include "passes/passes.h"

namespace planish::passes {

// Null unless `value` is the result of this function.
inline ir::MapOp asMap(mlir::Value value, ir::ScalarOp function) {
  auto map = value.getDefiningOp<ir::MapOp>();
  return map && map.getFunction() == function ? map : nullptr;
}

inline bool isSplatOf(mlir::Value value, double number) {
  const auto splat = ir::knownSplat(value);
  return splat && splat->real() == number;
}

// A view or a pad.
inline bool onlyMoves(mlir::Operation* op) { return ir::isView(op) || mlir::isa_and_nonnull<ir::PadOp>(op); }

inline mlir::Value beforeMoves(mlir::Value value) {
  while (onlyMoves(value.getDefiningOp())) value = value.getDefiningOp()->getOperand(0);
  return value;
}

inline mlir::Value beforeReshape(mlir::Value value) {
  auto reshape = value.getDefiningOp<ir::ReshapeOp>();
  return reshape ? reshape.getSource() : value;
}

// Null unless there is exactly one.
inline mlir::Operation* onlyUser(mlir::Value value) {
  return !value.use_empty() && llvm::all_equal(value.getUsers()) ? *value.getUsers().begin() : nullptr;
}

// The operands that a contraction or an attention multiplies. None for other operations.
inline mlir::OperandRange multiplicands(mlir::Operation* op) {
  return op->getOperands().take_front(mlir::isa<ir::ContractionOp>(op) ? 2
                                      : mlir::isa<ir::AttentionOp>(op) ? 3
                                                                       : 0);
}

// A gather as ir::lookUp makes it, whose indices cannot be out of range.
inline constexpr int kTableEntries = 16;
inline bool isLookUp(mlir::Operation* op) {
  auto gather = mlir::dyn_cast_or_null<ir::GatherOp>(op);
  return gather && ir::shapeOf(gather.getSource()) == ir::Shape{kTableEntries} &&
         ir::dtypeOf(gather.getIndices()[0]) == DType::u4;
}

// For comparing sizes that may be symbolic.
// What strided windows leave of a short signal may come out as nothing, so that one must be longer.
inline int64_t typicalSize(const ir::Expr& size) {
  const int64_t usual = size.estimate(64);
  return usual > 0 ? usual : size.estimate(4096);
}

inline bool rereadsSource(mlir::Operation* op) {
  return mlir::isa<ir::GatherOp, ir::SortOp>(op) ||
         (mlir::isa<ir::ViewOp>(op) && !op->hasAttr(kRecomputesAttribute) &&
          typicalSize(ir::typeOf(op->getResult(0)).elements()) >
              typicalSize(ir::typeOf(op->getOperand(0)).elements()));
}

}  // namespace planish::passes
