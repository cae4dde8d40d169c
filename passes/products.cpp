// Brings products and convolutions into the form that kernels want.
#include "ir/composites.h"
#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

using ir::Coordinates;
using ir::Expr;
using ir::Shape;

// A contraction with constant weights, and the constant row added to its result, if any.
struct Projection {
  ir::ContractionOp contraction;
  mlir::Value bias;
  mlir::Value result;
};

Projection withBias(ir::ContractionOp contraction, const Constness& isConstant) {
  const Projection plain{contraction, nullptr, contraction};
  mlir::Value value = contraction;
  if (mlir::isa_and_nonnull<ir::ReshapeOp>(onlyUser(value))) value = onlyUser(value)->getResult(0);
  auto add = mlir::dyn_cast_or_null<ir::MapOp>(onlyUser(value));
  const Shape& shape = ir::shapeOf(value);
  if (!add || add.getFunction() != ir::ScalarOp::add || shape.empty() ||
      shape.back() != ir::shapeOf(contraction)[2])
    return plain;
  const Coordinates at = ir::indicesOver(shape);
  const ir::Access bias = ir::traceViews(add.getOperand(add.getOperand(0) == value ? 1 : 0), at);
  const bool isRow = isConstant(bias.root) && bias.coordinates == Coordinates{at.back()} &&
                     ir::shapeOf(bias.root)[0] == shape.back();
  return isRow || ir::knownSplat(bias.root) ? Projection{contraction, bias.root, add} : plain;
}

// Merging would cost such a product its epilogue.
bool hasEpilogue(mlir::Value value) {
  while (ir::isPermutation(onlyUser(value))) value = onlyUser(value)->getResult(0);
  return mlir::isa_and_nonnull<ir::MapOp>(onlyUser(value));
}

void merge(ir::Graph& graph, std::span<Projection> projections) {
  graph.insertBefore(projections[0].contraction);
  std::vector<ir::Value> weights;
  std::vector<ir::Value> biases;
  for (Projection& projection : projections) {
    const ir::Value matrix = weights.emplace_back(graph(projection.contraction.getRhs()));
    const auto number = projection.bias ? ir::knownSplat(projection.bias) : ir::Scalar(-0.0);
    biases.push_back(number ? full(graph, {matrix.size(2)}, matrix.dtype(), *number)
                            : graph(projection.bias));
  }
  ir::Value merged = contraction(graph(projections[0].contraction.getLhs()), concat(weights, 2));
  // It is named after the first, but computes them all.
  if (const auto first = mlir::dyn_cast<mlir::NameLoc>(merged.mlir().getLoc())) {
    const auto all =
        llvm::map_to_vector(projections, [](Projection& each) { return each.contraction.getLoc(); });
    merged.mlir().getDefiningOp()->setLoc(
        mlir::NameLoc::get(first.getName(), mlir::FusedLoc::get(graph.context(), all)));
  }
  if (llvm::any_of(projections, [](const Projection& projection) { return !!projection.bias; }))
    merged = merged + concat(biases, 0);
  Expr start;
  for (const auto [projection, matrix] : llvm::zip(projections, weights)) {
    projection.result.replaceAllUsesWith(
        reshape(slice(merged, 2, start, matrix.size(2)), ir::shapeOf(projection.result)).mlir());
    start = start + matrix.size(2);
  }
}

}  // namespace

void mergeProducts(ir::Graph& graph) {
  const Constness isConstant(graph);
  // The merged product stands where the first one did, and needs the weights of all.
  mlir::Operation* firstVariable = nullptr;
  for (mlir::Operation& op : llvm::make_early_inc_range(graph.body())) {
    if (op.getNumResults() == 0 || !isConstant.isStatic(op.getResult(0)))
      firstVariable = firstVariable ? firstVariable : &op;
    else if (firstVariable)
      op.moveBefore(firstVariable);
  }
  llvm::MapVector<mlir::Value, std::vector<Projection>> bySource;
  for (ir::ContractionOp contraction : graph.body().getOps<ir::ContractionOp>()) {
    if (!isConstant(contraction.getRhs()) || isConstant(contraction.getLhs())) continue;
    const Projection projection = withBias(contraction, isConstant);
    if (!hasEpilogue(projection.result)) bySource[contraction.getLhs()].push_back(projection);
  }
  for (auto& [source, projections] : bySource)
    if (projections.size() > 1) merge(graph, projections);
  dropUnused(graph.body());
}

void lowerConvolutions(ir::Graph& graph) {
  for (ir::ConvolutionOp convolution : llvm::to_vector(graph.body().getOps<ir::ConvolutionOp>()))
    ir::decompose(graph, convolution);
  dropUnused(graph.body());
}

}  // namespace planish::passes
