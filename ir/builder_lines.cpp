// Records the operations that go step by step along an axis.
#include "ir/segments.h"

namespace planish::ir {

Value scan(Reduction reduction, Value x, int64_t axis, bool logarithmic) {
  const Value lines = moveAxis(x, axis, -1);
  if (lines.size(-1) == 1 || product(x.shape()) == 0) return x;
  return moveAxis(x.graph().create<ScanOp>(lines.shape(), x.dtype(), reduction, lines.mlir(), logarithmic),
                  -1, axis);
}

Value argsort(Value x, int64_t axis, const Expr& count, bool descending) {
  Graph& graph = x.graph();
  graph.requireAtMost(count, x.size(axis), "the axis has too few elements");
  const Value lines = moveAxis(x, axis, -1);
  Shape shape = lines.shape();
  shape.back() = count;
  return moveAxis(product(shape) == 0 || lines.size(-1) == 1
                      ? full(graph, shape, DType::i64, 0)
                      : graph.create<SortOp>(shape, DType::i64, lines.mlir(), descending),
                  -1, axis);
}

Value scatter(Value x, int64_t axis, Value positions, Value updates, std::optional<Reduction> reduction) {
  Graph& graph = x.graph();
  const std::string what = toText("the updates ", updates.dtype(), graph.describe(updates.shape()),
                                  " do not fit ", x.dtype(), graph.describe(x.shape()));
  if (updates.dtype() != x.dtype() || updates.rank() != x.rank()) graph.fail(what);
  for (int other = 0; other < x.rank(); ++other)
    if (other != x.axis(axis)) graph.requireEqual(updates.size(other), x.size(other), what);
  if (product(updates.shape()) == 0) return x;
  const Value lines = moveAxis(x, axis, -1);
  const Value places = cast(moveAxis(broadcastTo(positions, updates.shape()), axis, -1), DType::i64);
  return moveAxis(
      graph.create<ScatterOp>(lines.shape(), x.dtype(), lines.mlir(), places.mlir(),
                              moveAxis(updates, axis, -1).mlir(),
                              reduction ? ReductionAttr::get(graph.context(), *reduction) : ReductionAttr()),
      -1, axis);
}

Value sumSegments(Value terms, Value offsets) {
  Graph& graph = terms.graph();
  const Value lines = moveAxis(terms, 0, -1);
  Shape shape = lines.shape();
  shape.back() = offsets.size(0);
  const Value bounds = broadcastTo(offsets, shape);
  shape.back() = offsets.size(0) - 1;
  Value sums = full(graph, shape, terms.dtype(), 0);
  if (product(shape) != 0 && lines.size(-1) != 0) {
    sums = graph.create<ScatterOp>(shape, terms.dtype(), sums.mlir(), bounds.mlir(), lines.mlir(),
                                   ReductionAttr::get(graph.context(), Reduction::sum));
    sums.mlir().getDefiningOp()->setAttr(kSegmentsAttribute, graph.builder().getUnitAttr());
  }
  return moveAxis(sums, -1, 0);
}

Value segmentOfEach(Value offsets, const Expr& count) {
  Graph& graph = offsets.graph();
  Shape shape = offsets.shape();
  shape.back() = count + 1;
  const Value begun =
      scatter(full(graph, shape, DType::i64, 0), -1, offsets, fullLike(offsets, 1), Reduction::sum);
  shape.back() = count;
  // Offsets that were refused are all 0, and must not lead beyond the segments.
  return minimum(scan(Reduction::sum, view(begun, shape, std::identity()), -1) - 1,
                 iota(graph, shape, [&](const Coordinates&) { return offsets.size(-1) - 2; }));
}

}  // namespace planish::ir
