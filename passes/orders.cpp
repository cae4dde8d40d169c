#include <numeric>

#include "passes/long_work.h"
#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

// Axes, outermost first.
using Order = std::vector<int>;

Order orderOf(mlir::Value value) { return ir::typeOf(value).layout().order(ir::shapeOf(value).size()); }

class Orders {
 public:
  explicit Orders(ir::Graph& graph) : isConstant_(graph) {}
  void assign(mlir::Operation* op) {
    mlir::Value value = op->getResult(0);
    if (mlir::isa<ir::InputOp>(op)) guides_.insert(value);
    if (op->getNumOperands() == 0 || mlir::isa<ir::CopyOp>(op)) return;
    Order order = orderOf(value);
    if (ir::isView(op)) {
      if (sortByStrides(op, order) && guides_.contains(op->getOperand(0))) guides_.insert(value);
    } else if (mlir::isa<ir::ContractionOp, ir::GatherOp, ir::AttentionOp>(op)) {
      // Heads are nearly always joined next.
      if (mlir::isa<ir::AttentionOp>(op)) order = {0, 2, 1, 3};
      guides_.insert(value);
    } else if (mlir::isa<ir::ScatterOp>(op) && !guides_.contains(op->getOperand(0))) {
      // Elements that move together then lie side by side.
      if (const std::vector<int> axes = repeatingAxes(op->getOperand(1)); !axes.empty())
        std::rotate(order.begin() + axes.back(), order.begin() + axes.back() + 1, order.end());
      guides_.insert(value);
    } else if (const mlir::Value guide = ir::worksOnLines(op) ? op->getOperand(0) : latestGuide(op)) {
      const int rank = static_cast<int>(order.size());
      order = orderOf(guide);
      std::erase_if(order, [&](int axis) { return axis >= rank; });
      guides_.insert(value);
    }
    if (mlir::isa<ir::ReduceOp>(op) && !isConstant_(value)) guides_.insert(value);
    value.setType(ir::typeOf(value).withLayout(ir::Layout::ordered(order)));
  }

 private:
  // The latest is the one most likely to be computed in the same kernel.
  mlir::Value latestGuide(mlir::Operation* op) const {
    mlir::Value latest;
    for (mlir::Value operand : op->getOperands())
      if (guides_.contains(operand) &&
          (!latest || latest.getDefiningOp()->isBeforeInBlock(operand.getDefiningOp())))
        latest = operand;
    return latest;
  }

  // Returns false for a broadcast. Axes without a stride keep their places.
  static bool sortByStrides(mlir::Operation* view, Order& order) {
    const ir::TensorType source = ir::typeOf(view->getOperand(0));
    const ir::Shape& shape = ir::shapeOf(view->getResult(0));
    const auto offsetOf = [&](const ir::Coordinates& at) {
      return typicalSize(source.layout().offset(ir::sourceCoordinates(view, at), source.shape()));
    };
    const int64_t origin = offsetOf(ir::Coordinates(shape.size()));
    std::vector<int> places;
    std::vector<std::pair<int64_t, int>> strided;
    bool broadcasts = false;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == 1) continue;
      ir::Coordinates step(shape.size());
      step[axis] = 1;
      int64_t stride = std::abs(offsetOf(step) - origin);
      // An axis that repeats each element a few times has its mean stride.
      if (const int64_t last = shape[axis].asConstant().value_or(0) - 1; stride == 0 && last > 0) {
        step[axis] = last;
        stride = llvm::divideCeil(std::abs(offsetOf(step) - origin), last);
      }
      broadcasts |= stride == 0;
      if (stride == 0) continue;
      places.push_back(axis);
      strided.emplace_back(-stride, axis);
    }
    llvm::sort(strided);
    for (const auto [place, axis] : llvm::zip(places, llvm::make_second_range(strided))) order[place] = axis;
    return !broadcasts;
  }

  Constness isConstant_;
  // The values whose order others follow: not constants or broadcasts.
  llvm::DenseSet<mlir::Value> guides_;
};

bool canBeTheOutputBuffer(mlir::Value value, const Constness& isConstant) {
  const ir::TensorType type = ir::typeOf(value);
  mlir::Operation* op = value.getDefiningOp();
  // Kernels must be able to read through a view, so one that has other users is never stored.
  const bool isShared =
      onlyMoves(op) ? !value.hasOneUse() : llvm::count_if(value.getUsers(), llvm::IsaPred<ir::OutputOp>) > 1;
  return !isShared && type.layout().isRowMajor() && type.storage() == type.dtype() &&
         !mlir::isa<ir::InputOp>(op) && !isConstant(value);
}

}  // namespace

void assignOrders(ir::Graph& graph) {
  Orders orders(graph);
  for (mlir::Operation& op : graph.body())
    if (op.getNumResults() == 1) orders.assign(&op);
}

void separateOutputs(ir::Graph& graph) {
  const Constness isConstant(graph);
  for (ir::OutputOp output : graph.body().getOps<ir::OutputOp>()) {
    const ir::Value source = graph(output.getSource());
    if (canBeTheOutputBuffer(source.mlir(), isConstant)) continue;
    graph.insertBefore(output);
    output->setOperand(0, copy(source, {}, source.dtype()).mlir());
  }
}

}  // namespace planish::passes
