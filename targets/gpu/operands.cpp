#include "targets/gpu/operands.h"

#include "ir/builder.h"
#include "targets/common/encoded_weights.h"
#include "targets/gpu/one_row.h"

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

// As [columns / 8][runs][8 columns][run], where a run of codes is one chunk.
bool packNarrow(ir::Graph& graph, ir::ContractionOp product, const passes::Constness& isConstant) {
  // The run of the narrowest codes.
  constexpr int kLongestRun = 64;
  const auto layoutOf = [](DType dtype, int64_t block) {
    const int run = block == 1 ? kChunkBytes / byteWidth(dtype) : 1;
    return ir::Layout({{0}, {2, kGroupColumns}, {1, run}, {2, 1, kGroupColumns}, {1, 1, run}});
  };
  return isConstant.isEncoded(product.getRhs()) &&
         ir::shapeOf(product.getRhs())[1].knownDivisor() % kLongestRun == 0 &&
         codegen::packEncodedWeights(graph, product, {layoutOf}, isConstant);
}

void layOut(ir::Graph& graph, ir::ContractionOp product, const Hardware& hardware,
            const passes::Constness& isConstant) {
  const Arithmetic arithmetic = *arithmeticOf(product);
  // Products of any number of rows pack their weights alike, so that a program holds them once.
  const bool isFloat = arithmetic != Arithmetic::i8;
  const bool isNarrow = isFloat && packNarrow(graph, product, isConstant);
  const bool isOneRow = isFloat && (isNarrow || isConstant(product.getRhs())) &&
                        !isConstant.isStatic(product.getLhs()) && fitsOneRow(product, hardware);
  if (isOneRow)
    product->setAttr(passes::kOneRowAttribute, graph.builder().getUnitAttr());
  else
    product.getLhsMutable().set(fetchable(graph, product.getLhs(), arithmetic));
  if (!isOneRow || !isNarrow) product.getRhsMutable().set(packed(graph, product.getRhs(), arithmetic));
}

void layOut(ir::Graph& graph, ir::AttentionOp attention, const Hardware& hardware) {
  if (fitsOneRow(attention, hardware)) {
    attention->setAttr(passes::kOneRowAttribute, graph.builder().getUnitAttr());
    return passes::readCacheApart(graph, attention);
  }
  for (mlir::OpOperand& operand : attention->getOpOperands().take_front(3))
    operand.set(fetchable(graph, operand.get(), *arithmeticOf(attention)));
}

}  // namespace

std::optional<Arithmetic> arithmeticOf(mlir::Operation* hero) {
  if (!mlir::isa_and_nonnull<ir::ContractionOp, ir::AttentionOp>(hero)) return std::nullopt;
  const auto isEmpty = [](mlir::Value operand) { return ir::typeOf(operand).elements() == 0; };
  if (llvm::any_of(hero->getOperands(), isEmpty)) return std::nullopt;
  const DType dtype = ir::dtypeOf(hero->getResult(0));
  if (isHalf(dtype)) return dtype == DType::f16 ? Arithmetic::f16 : Arithmetic::bf16;
  if (dtype == DType::i32 && ir::dtypeOf(hero->getOperand(0)) == DType::i8) return Arithmetic::i8;
  if (dtype != DType::f32) return std::nullopt;
  const auto precision = hero->getAttrOfType<mlir::StringAttr>("precision");
  if (!precision) return Arithmetic::splitTf32;
  return precision == "f16" ? Arithmetic::f16 : precision == "bf16" ? Arithmetic::bf16 : Arithmetic::tf32;
}

void layOutOperands(ir::Graph& graph, const Hardware& hardware) {
  const passes::Constness isConstant(graph);
  for (mlir::Operation& op : graph.body()) {
    if (!arithmeticOf(&op)) continue;
    graph.insertBefore(&op);
    if (auto product = mlir::dyn_cast<ir::ContractionOp>(op))
      layOut(graph, product, hardware, isConstant);
    else
      layOut(graph, mlir::cast<ir::AttentionOp>(op), hardware);
  }
  shareTiedWeights(graph);
}

Chunk chunkAt(BlockKernel& kernel, mlir::Value operand, const Coordinates& at, Val isInRange) {
  const ir::Access access = ir::traceOperand(operand, at);
  const Val isInSource = kernel.allHold(access.guards);
  return {kernel.at(kernel.input(access.root), access.offset()),
          isInSource ? isInRange & isInSource : isInRange};
}

}  // namespace planish::gpu
