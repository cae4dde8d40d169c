// Gives each kernel for one row its own copy of the little work before it, which costs less than a launch.
#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

constexpr size_t kMostCopied = 32;

class Prologues {
 public:
  explicit Prologues(const Constness& isConstant) : isConstant_(isConstant) {}

  // A norm and what follows it, or else the last step of a gate. That leaves the gate's two products
  // independent.
  void takeForProduct(mlir::OpOperand& row) {
    std::vector<mlir::Operation*> chain;
    mlir::Operation* op = row.get().getDefiningOp();
    for (; chain.size() < kMostCopied && (ir::isPermutation(op) || mlir::isa<ir::MapOp>(op));) {
      chain.push_back(op);
      const auto variable = llvm::filter_to_vector(op->getOperands(), [&](mlir::Value operand) {
        return !isConstant_.isStatic(operand) && !ir::knownSplat(operand);
      });
      if (variable.size() != 1) {
        if (asMap(op->getResult(0), ir::ScalarOp::mul)) taken.insert(op);
        return;
      }
      op = variable[0].getDefiningOp();
    }
    const ir::Shape& shape = ir::shapeOf(op->getResult(0));
    if (!mlir::isa<ir::NormalizeOp>(op) || shape.back() != ir::product(shape) ||
        ir::dtypeOf(op->getResult(0)) == DType::f64)
      return;
    chain.push_back(op);
    if (const ir::MapOp cast = asMap(op->getOperand(0), ir::ScalarOp::cast)) chain.push_back(cast);
    copy(row, chain);
  }

  // All elementwise work on the newest position, back to what is stored anyway or shared by the heads.
  void takeForAttention(mlir::OpOperand& newest) {
    llvm::SetVector<mlir::Operation*> found;
    const auto visit = [&](mlir::Value value) {
      mlir::Operation* op = value.getDefiningOp();
      if (!isConstant_.isStatic(value) && ir::typeOf(value).elements().isConstant() && !rereadsSource(op) &&
          (ir::isView(op) || mlir::isa<ir::MapOp, ir::ConcatOp>(op)))
        found.insert(op);
    };
    visit(newest.get());
    for (size_t next = 0; next < found.size() && found.size() <= kMostCopied; ++next)
      llvm::for_each(found[next]->getOperands(), visit);
    if (found.size() <= kMostCopied) copy(newest, found.takeVector());
  }

  llvm::DenseSet<mlir::Operation*> taken;

 private:
  void copy(mlir::OpOperand& use, llvm::ArrayRef<mlir::Operation*> ops) {
    auto ordered = llvm::to_vector(ops);
    llvm::sort(ordered,
               [](mlir::Operation* a, mlir::Operation* b) { return a != b && a->isBeforeInBlock(b); });
    mlir::OpBuilder builder(use.getOwner());
    mlir::IRMapping copies;
    for (mlir::Operation* op : ordered) taken.insert(builder.clone(*op, copies));
    use.set(copies.lookupOrDefault(use.get()));
  }

  const Constness& isConstant_;
};

}  // namespace

llvm::DenseSet<mlir::Operation*> copyPrologues(ir::Graph& graph) {
  const auto isOneRow = [](mlir::Operation& op) { return op.hasAttr(kOneRowAttribute); };
  if (llvm::none_of(graph.body(), isOneRow)) return {};
  const Constness isConstant(graph);
  Prologues prologues(isConstant);
  for (mlir::Operation& op : llvm::make_filter_range(graph.body(), isOneRow)) {
    if (mlir::isa<ir::ContractionOp>(op)) prologues.takeForProduct(op.getOpOperand(0));
    if (!op.hasAttr(kCachedAttribute)) continue;
    for (const mlir::Value operand : multiplicands(&op).drop_front())
      prologues.takeForAttention(operand.getDefiningOp()->getOpOperand(1));
  }
  dropUnused(graph.body());
  return std::move(prologues.taken);
}

}  // namespace planish::passes
