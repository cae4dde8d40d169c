#include <mlir/IR/Dominance.h>
#include <mlir/IR/PatternMatch.h>
#include <mlir/Transforms/CSE.h>

#include "passes/passes.h"

namespace planish::passes {

void dropUnused(mlir::Block& block) {
  for (mlir::Operation& op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (mlir::isOpTriviallyDead(&op)) op.erase();
}

void simplify(ir::Graph& graph) {
  dropUnused(graph.body());
  mlir::IRRewriter rewriter(graph.context());
  mlir::DominanceInfo dominance;
  mlir::eliminateCommonSubExpressions(rewriter, dominance, graph.module());
}

}  // namespace planish::passes
