// Follows coordinates through the operations that only move elements.
#pragma once

#include "ir/dialects.h"

namespace planish::ir {

// Reshape, transpose and view.
bool isView(mlir::Operation* op);
// Reshape and transpose: each element of the source is in the result exactly once.
bool isPermutation(mlir::Operation* op);
// Scan, sort and scatter.
bool worksOnLines(mlir::Operation* op);
// Those, reduce, contraction, softmax, normalize and attention. A kernel has at most one.
bool isHero(mlir::Operation* op);

// How often the formula that names its indices most often does so.
int indexUses(std::span<const Expr> formulas);
// Whether a size or a coordinate has grown so long that more should not be built on it.
bool isUnwieldy(std::span<const Expr> formulas);

// Where a view, a pad or a gather reads its source for its result's element `at`. For a pad that may be out
// of range, and for a gather the gathered axes are 0.
Coordinates sourceCoordinates(mlir::Operation* op, std::span<const Expr> at);
// Where a reshape or a transpose puts its source's element `at`.
Coordinates resultCoordinates(mlir::Operation* op, std::span<const Expr> at);

// Expressions that are all non-negative exactly when `at` lies within the pad's source. Omits the proven
// ones.
std::vector<Expr> padGuards(PadOp pad, std::span<const Expr> at);

// An element of `root`, or the fill of a pad if any guard is negative.
struct Access {
  mlir::Value root;
  Coordinates coordinates;
  std::vector<Expr> guards;

  // In elements, by the root's layout.
  Expr offset() const { return typeOf(root).layout().offset(coordinates, shapeOf(root)); }
};

// Follows views back to the value that they read.
Access traceViews(mlir::Value value, std::span<const Expr> at);
// Also goes through pads with zeros. This is how contractions and attention read their operands.
Access traceOperand(mlir::Value value, std::span<const Expr> at);
// The root that `traceOperand` finds.
mlir::Value operandRoot(mlir::Value value);

// The longest run that divides the extent of `axis` and within which the offset of `traceOperand` moves by a
// constant stride and the guards do not change. For a convolution's patches it is the channel count.
struct Run {
  Expr length;
  Expr stride;
};
Run longestRun(mlir::Value value, size_t axis);

}  // namespace planish::ir
