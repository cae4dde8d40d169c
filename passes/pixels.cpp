#include "passes/pixels.h"

#include <numeric>

#include "passes/long_work.h"
#include "passes/matching.h"

namespace planish::passes {
namespace {

ir::Layout withInnermost(size_t rank, int axis) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return ir::Layout::ordered(order);
}

// The first axis along which all indices repeat. Nothing if they follow one axis alone, as those of a resize
// do.
std::optional<int> channelAxisOf(const ir::Graph& graph, ir::GatherOp gather) {
  constexpr int64_t kFewestChannels = 8;
  const ir::Shape& shape = ir::shapeOf(gather);
  const auto repeats = [&](int axis) {
    return llvm::all_of(gather.getIndices(), [&](mlir::Value index) { return repeatsAlong(index, axis); });
  };
  const auto varying = llvm::filter_to_vector(llvm::seq<int>(shape.size()), std::not_fn(repeats));
  if (varying.size() < 2 || varying.back() + 1 != std::ssize(shape)) return std::nullopt;
  for (const int axis : llvm::seq<int>(shape.size()))
    if (repeats(axis) && expected(graph, shape[axis]) >= kFewestChannels) return axis;
  return std::nullopt;
}

}  // namespace

void gatherWholePixels(ir::Graph& graph) {
  const Constness isConstant(graph);
  for (ir::GatherOp gather : graph.body().getOps<ir::GatherOp>()) {
    const std::optional<int> axis = channelAxisOf(graph, gather);
    const ir::Value source = graph(gather.getSource());
    // A few pixels are not worth a copy of all.
    if (!axis || isConstant.isStatic(source.mlir()) ||
        provablyAtMost(4 * ir::typeOf(gather).elements(), product(source.shape())))
      continue;
    const auto& coordinates = gather.getCoordinates();
    const auto channels = std::ranges::find(coordinates, ir::Expr::index(*axis));
    if (channels == coordinates.end()) continue;
    graph.insertBefore(gather);
    const ir::Layout layout = withInnermost(source.rank(), static_cast<int>(channels - coordinates.begin()));
    gather.getSourceMutable().set(copy(source, layout, source.dtype()).mlir());
    gather.getResult().setType(
        ir::typeOf(gather).withLayout(withInnermost(ir::shapeOf(gather).size(), *axis)));
  }
}

void storeGatheredPixels(ir::Graph& graph) {
  llvm::DenseSet<mlir::Value> pixels;
  for (mlir::Operation& op : graph.body()) {
    const bool follows = llvm::any_of(op.getOperands(), [&](mlir::Value x) { return pixels.contains(x); });
    if (mlir::isa<ir::GatherOp>(op) ? !ir::typeOf(op.getResult(0)).layout().isRowMajor()
                                    : follows && mlir::isa<ir::MapOp>(op))
      pixels.insert(op.getResult(0));
    if (!follows || !mlir::isa<ir::OutputOp>(op)) continue;
    const ir::TensorType type = ir::typeOf(op.getOperand(0));
    graph.insertBefore(&op);
    op.setOperand(0, copy(graph(op.getOperand(0)), type.layout(), type.dtype()).mlir());
  }
}

}  // namespace planish::passes
