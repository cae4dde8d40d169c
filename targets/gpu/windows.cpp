// A reduction over windows that overlap, as in pooling and depthwise convolution. A thread computes several
// neighbouring results, so that it loads what they share only once.
#include <llvm/Support/FormatVariadic.h>

#include "targets/common/scalar_ops.h"
#include "targets/gpu/sweeps.h"

namespace planish::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int64_t kWidestWindow = 11;
// A window with no more elements is loaded all at once.
constexpr int64_t kMostUnrolled = 9;

struct Windows {
  // The result's axes in memory, outermost first. Lanes go along the last.
  std::vector<int> order;
  int lanes;
  int neighbours;
  // Whether a term reads so much that registers hold only one row of a window.
  bool hasLargeTerms;

  // Along which windows slide.
  int axis() const { return order.end()[-2]; }
  Shape gridOf(Shape result) const {
    result[order.back()] = floorDiv(result[order.back()], lanes);
    result[axis()] = ceilDiv(result[axis()], neighbours);
    Shape grid;
    for (const int each : order) grid.push_back(result[each]);
    return grid;
  }
};

void emit(BlockKernel& kernel, const Windows& windows) {
  auto op = mlir::cast<ir::ReduceOp>(kernel.fusion().hero());
  const Shape& shape = ir::shapeOf(op);
  const Shape& source = ir::shapeOf(op.getSource());
  const Shape grid = windows.gridOf(shape);
  const Val number = kernel.index(kernel.block()) * kThreads + kernel.index(kernel.thread());
  const Lanes lanes = kernel.makeLanes(windows.lanes);
  Coordinates first(shape.size());
  for (const auto [axis, size, coordinate] :
       llvm::zip(windows.order, grid, ir::delinearize(kernel.bindClamped(number, ir::product(grid)), grid)))
    first[axis] = kernel.bind(kernel.value(coordinate), size);
  first[windows.order.back()] = first[windows.order.back()] * windows.lanes + lanes.index;
  // The last thread of a row moves back, and repeats some of its neighbour's results.
  const Expr lastStart = shape[windows.axis()] - windows.neighbours;
  first[windows.axis()] =
      kernel.bindClamped(kernel.value(first[windows.axis()]) * windows.neighbours, lastStart + 1);
  const auto resultAt = [&](int neighbour) {
    Coordinates at = first;
    at[windows.axis()] = at[windows.axis()] + neighbour;
    return at;
  };

  const Shape rows(source.begin() + std::ssize(shape), source.end() - 1);
  const auto addRow = [&](const Expr& row, Vals totals) {
    Elements elements(kernel, lanes);
    for (int64_t column = 0; column < source.back().constantTerm(); ++column) {
      for (int neighbour = 0; neighbour < windows.neighbours; ++neighbour) {
        Coordinates at = resultAt(neighbour);
        llvm::append_range(at, ir::delinearize(row, rows));
        at.emplace_back(column);
        totals[neighbour] = codegen::combine(op.getReduction(), ir::dtypeOf(op), totals[neighbour],
                                             elements.read(op.getSource(), at).spread(lanes.count));
      }
    }
    return totals;
  };
  kernel.awaitInputs();
  Vals totals(windows.neighbours,
              codegen::identityOf(kernel, op.getReduction(), ir::dtypeOf(op)).spread(lanes.count));
  if (!windows.hasLargeTerms && ir::provablyAtMost(ir::product(rows) * source.back(), kMostUnrolled)) {
    for (int64_t row = 0; row < ir::product(rows).constantTerm(); ++row) totals = addRow(row, totals);
  } else {
    totals = kernel.fold(ir::product(rows), totals, addRow);
  }
  kernel.ifThen(number < kernel.value(ir::product(grid)), [&] {
    Elements elements(kernel, lanes);
    for (const auto [neighbour, total] : llvm::enumerate(totals)) elements.finish(resultAt(neighbour), total);
  });
}

// Whether the next result's window starts within this one's last axis.
bool overlaps(ir::ReduceOp op, int axis) {
  const Coordinates at = ir::indicesOver(ir::shapeOf(op.getSource()));
  return llvm::any_of(codegen::footprintOf(op.getSource(), at).inputs, [&](const ir::Access& input) {
    const auto between = ir::strideAlong(input.offset(), at[axis]);
    const auto within = ir::strideAlong(input.offset(), at.back());
    return between && within && *within != 0 && (*between == *within || *between == 2 * *within);
  });
}

}  // namespace

std::optional<Plan> planWindows(const Fusion& fusion, const Hardware& hardware) {
  auto op = mlir::dyn_cast<ir::ReduceOp>(fusion.hero());
  if (!op || fusion.isRowProgram()) return std::nullopt;
  const ir::TensorType type = ir::typeOf(op);
  const Shape& source = ir::shapeOf(op.getSource());
  const int64_t width = source.back().asConstant().value_or(0);
  if (type.rank() < 2 || source.size() == type.rank() || width < 3 || width > kWidestWindow ||
      !ir::product(std::span(source).subspan(type.rank())).isConstant())
    return std::nullopt;
  Windows windows{type.layout().order(type.rank())};
  if (!type.shape()[windows.axis()].isConstant() || !overlaps(op, windows.axis())) return std::nullopt;
  const int64_t elements = type.elements().estimate(8);
  const int64_t enoughThreads = hardware.multiprocessors * kThreads * 4;
  const int64_t length = type.shape()[windows.axis()].constantTerm();
  windows.lanes = lanesDividing(type.shape()[windows.order.back()], ir::typeOf(fusion.result()).storage());
  windows.hasLargeTerms = codegen::footprintOf(op.getSource(), ir::indicesOver(source)).inputs.size() > 4;
  if (windows.hasLargeTerms) windows.lanes = std::min(windows.lanes, 4);
  windows.neighbours = std::min<int64_t>(length, 4);
  const auto isTooFew = [&] { return elements / (windows.lanes * windows.neighbours) < enoughThreads; };
  while (isTooFew() && windows.lanes > 2) windows.lanes /= 2;
  if (isTooFew()) windows.neighbours /= 2;
  if (isTooFew() || windows.neighbours < 2) return std::nullopt;
  return Plan{
      .description = llvm::formatv("windows, {0} neighbours, {1} lanes", windows.neighbours, windows.lanes),
      .blocks = ceilDiv(ir::product(windows.gridOf(type.shape())), kThreads),
      .threads = kThreads,
      .emit = [=](BlockKernel& kernel) { emit(kernel, windows); }};
}

}  // namespace planish::gpu
