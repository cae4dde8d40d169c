// What a GPU needs of `balanceLongWork`, and the tools that such rewrites share.
#pragma once

#include "ir/builder.h"
#include "passes/passes.h"

namespace planish::passes {

// Splits the reductions and products that would leave a few blocks all the work, and sums the parts.
void spreadOverBlocks(ir::Graph& graph);

// What a size is likely to be.
int64_t expected(const ir::Graph& graph, const ir::Expr& size);

// Near `wanted`, and a divisor of `size` if one is, which spares the padding.
int64_t partLength(const ir::Expr& size, int64_t wanted);

// Splits an axis into [parts, length], and moves the parts to the front.
ir::Value inParts(ir::Value x, int axis, int64_t length, ir::Scalar fill);

// Adds updates to lines of zeros, of which each `length` of them have a copy of their own.
ir::Value sumOfParts(ir::Value positions, ir::Value updates, const ir::Expr& places, int64_t length);

// Before their cast to int64, which a broadcast would store in full.
ir::Value positionsOf(ir::Graph& graph, ir::ScatterOp op);

// Whether `x` is known to be only repeated along an axis.
bool repeatsAlong(mlir::Value x, int axis);
// Those axes, but for the last and those of one element.
std::vector<int> repeatingAxes(mlir::Value x);
// With just one element along those.
ir::Value withoutRepeats(ir::Value x);

// Replaces each operation for which `rewrite` gives a value, and says whether there was one.
template <class Op>
bool rewriteAll(ir::Graph& graph, llvm::function_ref<ir::Value(Op)> rewrite) {
  bool hasChanged = false;
  for (Op op : llvm::to_vector(graph.body().getOps<Op>())) {
    graph.insertBefore(op);
    if (const ir::Value result = rewrite(op)) {
      op.replaceAllUsesWith(result.mlir());
      hasChanged = true;
    }
  }
  dropUnused(graph.body());
  return hasChanged;
}

}  // namespace planish::passes
