#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

bool dependsOnSizes(mlir::Operation& op) {
  const auto hasSymbols = [](const ir::Expr& e) {
    return e.contains([](const ir::Atom& atom) { return atom.kind == ir::Atom::Kind::symbol; });
  };
  for (const mlir::NamedAttribute& attribute : op.getAttrDictionary())
    if (auto exprs = mlir::dyn_cast<ir::ExprsAttr>(attribute.getValue());
        exprs && llvm::any_of(exprs.value(), hasSymbols))
      return true;
  return llvm::any_of(ir::shapeOf(op.getResult(0)), hasSymbols);
}

// Storing what is much larger than its sources would trade a little arithmetic for much memory.
bool grows(mlir::Operation& op) {
  constexpr double kNegligibleBytes = 1 << 20;
  constexpr double kMostGrowth = 8;
  if (op.getNumOperands() == 0 || onlyMoves(&op) || mlir::isa<ir::CopyOp>(op)) return false;
  const auto bytesOf = [](mlir::Value value) {
    return static_cast<double>(ir::typeOf(value).storedBytes().constantTerm());
  };
  double sourceBytes = 0;
  for (mlir::Value operand : op.getOperands())
    if (const mlir::Value root = beforeMoves(operand);
        !mlir::isa<ir::SplatOp, ir::IotaOp>(root.getDefiningOp()))
      sourceBytes += bytesOf(root);
  return bytesOf(op.getResult(0)) > kNegligibleBytes + kMostGrowth * sourceBytes;
}

}  // namespace

Constness::Constness(ir::Graph& graph) {
  for (mlir::Operation& op : graph.body()) {
    if (mlir::isa<ir::InputOp, ir::OutputOp>(op) || !llvm::all_of(op.getOperands(), std::cref(*this)))
      continue;
    // The caller's buffer is filled on every run.
    const bool fillsOutput =
        mlir::isa<ir::CopyOp>(op) && llvm::any_of(op.getUsers(), llvm::IsaPred<ir::OutputOp>);
    if (!fillsOutput && !dependsOnSizes(op) && !grows(op)) constants_.insert(op.getResult(0));
  }
}

}  // namespace planish::passes
