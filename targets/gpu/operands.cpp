#include "targets/gpu/operands.h"

#include "ir/builder.h"

namespace planish::gpu {
namespace {

bool isFetchable(mlir::Value operand, Arithmetic arithmetic) {
  const int width = chunkElements(arithmetic);
  const Shape& shape = ir::shapeOf(operand);
  if (shape.back().knownDivisor() % width != 0) return false;
  Coordinates at = ir::indicesOver(shape);
  const Expr lane = Expr::index(shape.size(), width);
  at.back() = Expr::index(shape.size() + 1, floorDiv(shape.back(), width)) * width + lane;
  const ir::Access access = ir::traceOperand(operand, at);
  const Expr start = access.offset() - lane;
  return ir::typeOf(access.root).storage() == storageOf(arithmetic) && !start.dependsOn(lane) &&
         start.knownDivisor() % width == 0 &&
         llvm::none_of(access.guards, [&](const Expr& guard) { return guard.dependsOn(lane); });
}

// The views and pads that lead to `operand`, over another root.
mlir::Value rebased(ir::Graph& graph, mlir::Value operand, mlir::Value root) {
  if (operand == ir::operandRoot(operand)) return root;
  mlir::Operation* view = operand.getDefiningOp();
  const mlir::Value source = rebased(graph, view->getOperand(0), root);
  mlir::Operation* twin = graph.builder().clone(*view);
  twin->setOperand(0, source);
  return twin->getResult(0);
}

// Erases `value` and the views and the copy before it, back to `root`.
void discard(mlir::Value value, mlir::Value root) {
  while (value != root) {
    mlir::Operation* op = value.getDefiningOp();
    value = op->getOperand(0);
    op->erase();
  }
}

mlir::Value fetchable(ir::Graph& graph, mlir::Value operand, Arithmetic arithmetic) {
  if (isFetchable(operand, arithmetic)) return operand;
  // Windows repeat their source's elements, so a copy of the source is the smaller one, if some order will
  // do.
  const mlir::Value root = ir::operandRoot(operand);
  const ir::TensorType type = ir::typeOf(root);
  if (type.elements().estimate(kTypicalSize) < ir::typeOf(operand).elements().estimate(kTypicalSize)) {
    for (const int innermost : type.layout().order(type.rank())) {
      std::vector<int> order = type.layout().order(type.rank());
      std::erase(order, innermost);
      order.push_back(innermost);
      const ir::Value copy = ir::copy(graph(root), ir::Layout::ordered(order), storageOf(arithmetic));
      const mlir::Value candidate = rebased(graph, operand, copy.mlir());
      if (isFetchable(candidate, arithmetic)) return candidate;
      discard(candidate, root);
    }
  }
  const Shape& shape = ir::shapeOf(operand);
  const int last = static_cast<int>(shape.size()) - 1;
  const int width = chunkElements(arithmetic);
  std::vector<ir::LayoutAxis> axes = ir::Layout().axes(shape.size());
  if (shape.back().knownDivisor() % width != 0) {
    axes.back().divisor = width;
    axes.push_back({last, 1, width});
  }
  return ir::copy(graph(operand), ir::Layout(axes), storageOf(arithmetic)).mlir();
}

mlir::Value packed(ir::Graph& graph, mlir::Value operand, Arithmetic arithmetic) {
  const int width = chunkElements(arithmetic);
  const ir::Layout layout({{0},
                           {1, kStepChunks * width},
                           {2, kPackedColumns},
                           {1, width, kStepChunks},
                           {2, 1, kPackedColumns},
                           {1, 1, width}});
  return ir::copy(graph(operand), layout, storageOf(arithmetic)).mlir();
}

}  // namespace

std::optional<Arithmetic> arithmeticOf(mlir::Operation* hero) {
  if (!mlir::isa_and_nonnull<ir::ContractionOp, ir::AttentionOp>(hero)) return std::nullopt;
  const auto isEmpty = [](mlir::Value operand) { return ir::typeOf(operand).elements() == 0; };
  if (llvm::any_of(hero->getOperands(), isEmpty)) return std::nullopt;
  const DType dtype = ir::dtypeOf(hero->getResult(0));
  if (isHalf(dtype)) return dtype == DType::f16 ? Arithmetic::f16 : Arithmetic::bf16;
  if (dtype != DType::f32) return std::nullopt;
  const auto precision = hero->getAttrOfType<mlir::StringAttr>("precision");
  if (!precision) return Arithmetic::splitTf32;
  return precision == "f16" ? Arithmetic::f16 : precision == "bf16" ? Arithmetic::bf16 : Arithmetic::tf32;
}

void layOutOperands(ir::Graph& graph) {
  for (mlir::Operation& op : graph.body()) {
    const auto arithmetic = arithmeticOf(&op);
    if (!arithmetic) continue;
    graph.insertBefore(&op);
    const bool isProduct = mlir::isa<ir::ContractionOp>(op);
    for (int i = 0; i < (isProduct ? 1 : 3); ++i)
      op.setOperand(i, fetchable(graph, op.getOperand(i), *arithmetic));
    if (isProduct) op.setOperand(1, packed(graph, op.getOperand(1), *arithmetic));
  }
}

Chunk chunkAt(BlockKernel& kernel, mlir::Value operand, const Coordinates& at, Val isInRange) {
  const ir::Access access = ir::traceOperand(operand, at);
  const Val isInSource = kernel.allHold(access.guards);
  return {kernel.at(kernel.input(access.root), access.offset()),
          isInSource ? isInRange & isInSource : isInRange};
}

}  // namespace planish::gpu
