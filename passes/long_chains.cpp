// Index arithmetic can double with each view that it passes through, so a long chain of them is cut.
#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

bool endsLongChain(mlir::Value value) {
  constexpr int kMostMoves = 64;
  ir::Coordinates at = ir::indicesOver(ir::shapeOf(value));
  for (int moves = 0; onlyMoves(value.getDefiningOp()); ++moves) {
    at = ir::sourceCoordinates(value.getDefiningOp(), at);
    if (moves > 0 && (moves == kMostMoves || ir::isUnwieldy(at))) return true;
    value = value.getDefiningOp()->getOperand(0);
  }
  return false;
}

}  // namespace

void cutLongChains(ir::Graph& graph) {
  for (mlir::Operation& op : graph.body()) {
    if (!onlyMoves(&op) || !onlyMoves(op.getOperand(0).getDefiningOp()) || !endsLongChain(op.getResult(0)))
      continue;
    graph.insertBefore(&op);
    const ir::TensorType type = ir::typeOf(op.getOperand(0));
    op.setOperand(0, copy(graph(op.getOperand(0)), type.layout(), type.storage()).mlir());
  }
}

}  // namespace planish::passes
