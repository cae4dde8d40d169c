// Moves a slice ahead of the operations that feed only it, so that they compute only what is kept.
#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

using ir::Coordinates;

// Null if the slice has to stay where it is.
ir::Value computeSliceOnly(ir::Graph& graph, mlir::Operation* slice,
                           llvm::SmallVectorImpl<mlir::Operation*>& newSlices) {
  const mlir::Value result = slice->getResult(0);
  mlir::Value source = result;
  do {
    source = source.getDefiningOp()->getOperand(0);
    if (!source.hasOneUse()) return {};
  } while (ir::isView(source.getDefiningOp()));
  const ir::Shape& shape = ir::shapeOf(result);
  if (shape.empty() || typicalSize(ir::product(shape)) * 2 > typicalSize(ir::typeOf(source).elements()))
    return {};

  const Coordinates at = ir::indicesOver(shape);
  Coordinates where = ir::traceViews(result, at).coordinates;
  const auto sliced = [&](mlir::Value operand, const ir::Shape& sizes, const ir::IndexMap& map) {
    const ir::Value part = view(graph(operand), sizes, map);
    if (part.definedBy<ir::ViewOp>()) newSlices.push_back(part.mlir().getDefiningOp());
    return part;
  };
  const auto alike = [&](mlir::Value operand) {
    return sliced(operand, shape, [&](const Coordinates&) { return where; });
  };
  mlir::Operation* op = source.getDefiningOp();
  const bool keepsRows =
      !where.empty() && where.back() == at.back() && shape.back() == ir::shapeOf(source).back() &&
      llvm::none_of(llvm::drop_end(where), [&](const ir::Expr& e) { return e.dependsOn(at.back()); });
  if (mlir::isa<ir::MapOp>(op) || (keepsRows && mlir::isa<ir::NormalizeOp, ir::SoftmaxOp>(op))) {
    const auto operands =
        llvm::map_to_vector(op->getOperands(), [&](mlir::Value operand) { return alike(operand).mlir(); });
    mlir::Operation* smaller = graph.builder().clone(*op);
    smaller->setOperands(operands);
    smaller->getResult(0).setType(result.getType());
    return graph(smaller->getResult(0));
  }
  auto product = mlir::dyn_cast<ir::ContractionOp>(op);
  if (!product || !keepsRows || ir::shapeOf(product)[0] != 1) return {};
  ir::Shape rows = shape;
  rows.back() = ir::shapeOf(product.getLhs())[2];
  const ir::Value lhs = sliced(product.getLhs(), rows,
                               [&](const Coordinates& i) { return Coordinates{0, where[1], i.back()}; });
  return reshape(matmul(lhs, graph(product.getRhs())), shape);
}

}  // namespace

void hoistSlices(ir::Graph& graph) {
  auto slices = llvm::map_to_vector(graph.body().getOps<ir::ViewOp>(),
                                    [](ir::ViewOp view) { return view.getOperation(); });
  std::vector<mlir::Operation*> unused;
  while (!slices.empty()) {
    mlir::Operation* slice = slices.pop_back_val();
    if (slice->use_empty()) continue;
    graph.insertBefore(slice);
    const ir::Value smaller = computeSliceOnly(graph, slice, slices);
    if (!smaller) continue;
    slice->replaceAllUsesWith(mlir::ValueRange{smaller.mlir()});
    // What was replaced must stop counting as a user.
    for (std::vector<mlir::Operation*> dead{slice}; !dead.empty();) {
      mlir::Operation* op = dead.back();
      dead.pop_back();
      const auto operands = llvm::to_vector(op->getOperands());
      op->dropAllReferences();
      unused.push_back(op);
      for (mlir::Value operand : llvm::SetVector<mlir::Value>(operands.begin(), operands.end()))
        if (mlir::isOpTriviallyDead(operand.getDefiningOp())) dead.push_back(operand.getDefiningOp());
    }
  }
  for (mlir::Operation* op : unused) op->erase();
}

}  // namespace planish::passes
