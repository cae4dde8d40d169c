#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

using Values = llvm::DenseSet<mlir::Value>;

// Whether the result is of the same order of magnitude as the operands, so that it fits where they do.
bool keepsMagnitude(mlir::Operation* op, const Constness& isConstant) {
  using enum ir::ScalarOp;
  if (auto map = mlir::dyn_cast<ir::MapOp>(op)) {
    if (map.getFunction() == mul) return map.getOperand(0) != map.getOperand(1);
    if (map.getFunction() == div) return ir::knownSplat(map.getOperand(1)).has_value();
    return llvm::is_contained({add, sub, minimum, maximum, neg, abs, tanh, erf, sigmoid, gelu, geluTanh},
                              map.getFunction());
  }
  if (auto reduce = mlir::dyn_cast<ir::ReduceOp>(op)) {
    ir::MapOp weighted = asMap(reduce.getSource(), mul);
    const bool isDepthwise = weighted && isConstant(beforeMoves(weighted.getOperand(1)));
    return reduce.getReduction() == ir::Reduction::sum ? isDepthwise
                                                       : reduce.getReduction() != ir::Reduction::product;
  }
  return onlyMoves(op) || mlir::isa<ir::ConcatOp>(op);
}

// The values that lead to a product. A softmax needs its source exact, so that ends the search.
Values feedingProducts(ir::Graph& graph) {
  Values feeding;
  for (mlir::Operation& op : llvm::reverse(graph.body())) {
    if (!multiplicands(&op).empty())
      feeding.insert_range(multiplicands(&op));
    else if (op.getNumResults() == 1 && feeding.contains(op.getResult(0)) && !mlir::isa<ir::SoftmaxOp>(op))
      feeding.insert_range(op.getOperands());
  }
  return feeding;
}

}  // namespace

void applyPrecision(ir::Graph& graph, Precision precision) {
  if (precision == Precision::f32) return;
  const Constness isConstant(graph);
  const char* name = precision == Precision::tf32 ? "tf32" : precision == Precision::f16 ? "f16" : "bf16";
  Values activations;
  Values exact;
  for (mlir::Operation& op : graph.body()) {
    if (mlir::isa<ir::OutputOp>(op)) exact.insert(beforeMoves(op.getOperand(0)));
    if (multiplicands(&op).empty() || ir::dtypeOf(op.getResult(0)) != DType::f32 ||
        isConstant(op.getResult(0)))
      continue;
    op.setAttr("precision", graph.builder().getStringAttr(name));
    activations.insert(op.getResult(0));
    for (mlir::Value operand : multiplicands(&op)) activations.insert(ir::operandRoot(operand));
  }
  if (precision == Precision::tf32) return;

  const Values feeding = feedingProducts(graph);
  const auto fits = [&](mlir::Value operand) {
    return activations.contains(operand) || isConstant(beforeMoves(operand)) || ir::knownSplat(operand);
  };
  for (mlir::Operation& op : graph.body()) {
    if (op.getNumResults() == 0 || op.getNumOperands() == 0) continue;
    mlir::Value value = op.getResult(0);
    if (ir::dtypeOf(value) != DType::f32 || isConstant(beforeMoves(value))) continue;
    if (mlir::isa<ir::NormalizeOp>(op) ||
        (keepsMagnitude(&op, isConstant) && llvm::all_of(op.getOperands(), fits)))
      activations.insert(value);
    if (onlyMoves(&op))
      value.setType(ir::typeOf(value).withStorage(ir::typeOf(op.getOperand(0)).storage()));
    else if (activations.contains(value) && feeding.contains(value) && !exact.contains(value))
      value.setType(ir::typeOf(value).withStorage(precision == Precision::f16 ? DType::f16 : DType::bf16));
  }
}

}  // namespace planish::passes
