// Records the reverse of a view or a gather, as gradients and indexed updates need it. Broadcasts, slices and
// windows turn into sums and pads, which fuse and run in parallel. Only the rest scatters.
#include <numeric>

#include "ir/builder.h"
#include "ir/index_maps.h"
#include "ir/known_elements.h"

namespace planish::ir {
namespace {

// One axis of a view's result, as a part of a coordinate of its source.
struct Stride {
  int axis = -1;  // none for a stride that no axis takes
  Expr count = 1;
  int64_t step = 1;
};

// A source coordinate of `offset + position * position.step + tap * tap.step`.
struct AxisRead {
  Expr offset;
  Stride position;
  Stride tap;
};

// Where a stride is 0 or 1 only at run time, the positions that are read more than once.
struct Repeat {
  int axis;
  Expr count;
};

struct AffineView {
  std::vector<AxisRead> reads;
  std::vector<Repeat> repeats;
};

std::vector<int> axesIn(const Expr& coordinate, int rank) {
  std::vector<int> axes;
  for (int axis = 0; axis < rank; ++axis)
    if (coordinate.dependsOn(Expr::index(axis))) axes.push_back(axis);
  return axes;
}

std::optional<AffineView> asAffine(const Shape& viewed, const Shape& source, const Coordinates& coordinates) {
  const int rank = static_cast<int>(viewed.size());
  AffineView affine;
  std::vector<bool> isUsed(rank);
  for (const auto [coordinate, size] : llvm::zip(coordinates, source)) {
    AxisRead& read = affine.reads.emplace_back(AxisRead{coordinate.at(Coordinates(rank))});
    const std::vector<int> axes = axesIn(coordinate, rank);
    if (axes.size() > 2) return std::nullopt;
    for (const int axis : axes) {
      const auto step = strideAlong(coordinate, Expr::index(axis));
      if (!step || step->hasIndices() || isUsed[axis]) return std::nullopt;
      isUsed[axis] = true;
      const Expr& count = viewed[axis];
      Stride& stride = axis == axes[0] ? read.position : read.tap;
      if (step->isConstant()) {
        stride = {axis, count, step->constantTerm()};
        if (stride.step < 0) read.offset = read.offset + (count - 1) * stride.step;
      } else if (axes.size() == 1 && *step == isAtMost(2, size) && read.offset == 0) {
        stride = {axis, min(count, size)};
        affine.repeats.push_back({axis, max(count - size, 0) + 1});
      } else {
        return std::nullopt;
      }
    }
  }
  for (int axis = 0; axis < rank; ++axis)
    if (!isUsed[axis]) affine.repeats.push_back({axis, viewed[axis]});
  return affine;
}

std::vector<int64_t> axesAfter(size_t count, Value x) {
  std::vector<int64_t> axes(x.rank() - count);
  std::iota(axes.begin(), axes.end(), count);
  return axes;
}

// [position, tap] for each axis of the source, both counting upwards.
Value sumRepeats(Value x, const AffineView& affine) {
  std::vector<Stride> strides;
  for (const AxisRead& read : affine.reads) strides.insert(strides.end(), {read.position, read.tap});
  for (const Repeat& repeat : affine.repeats) strides.push_back({repeat.axis, repeat.count});
  Shape shape;
  for (const Stride& stride : strides) shape.push_back(stride.count);
  const Value ordered = view(x, shape, [&](const Coordinates& at) {
    Coordinates source(x.rank());
    for (const auto [stride, i] : llvm::zip(strides, at))
      if (stride.axis >= 0)
        source[stride.axis] = source[stride.axis] + (stride.step < 0 ? stride.count - 1 - i : i);
    return source;
  });
  return reduce(Reduction::sum, ordered, axesAfter(2 * affine.reads.size(), ordered));
}

// The source's element `p * step + r` gets tap `r` of position `p`, tap `step + r` of position `p - 1`, and
// so on.
Value overlapWindows(Value x, const Shape& shape, std::span<const AxisRead> reads) {
  const size_t rank = reads.size();
  Shape before(2 * rank);
  Shape after(2 * rank);
  Shape phased;
  Shape overlaps;
  Shape lengths;
  for (const auto [axis, read] : llvm::enumerate(reads)) {
    const int tap = static_cast<int>(2 * axis + 1);
    x = spreadOut(x, tap, std::abs(read.tap.step));
    const int64_t step = std::abs(read.position.step);
    const Expr& overlap = overlaps.emplace_back(ceilDiv(x.size(tap), step));
    before[tap - 1] = after[tap - 1] = overlap - 1;
    after[tap] = overlap * step - x.size(tap);
    phased.insert(phased.end(), {read.position.count + overlap - 1, step});
    lengths.push_back((read.position.count + overlap - 1) * step);
  }
  llvm::append_range(phased, overlaps);
  const Value terms = view(pad(x, before, after), phased, [&](const Coordinates& at) {
    Coordinates source;
    for (size_t axis = 0; axis < rank; ++axis) {
      const Expr& back = at[2 * rank + axis];
      source.insert(source.end(), {at[2 * axis] - back + overlaps[axis] - 1,
                                   back * phased[2 * axis + 1] + at[2 * axis + 1]});
    }
    return source;
  });
  Shape offsets;
  Shape rests;
  for (const auto [read, length, size] : llvm::zip(reads, lengths, shape)) {
    offsets.push_back(read.offset);
    rests.push_back(size - read.offset - length);
  }
  return pad(reshape(reduce(Reduction::sum, terms, axesAfter(2 * rank, terms)), lengths), offsets, rests);
}

Value flat(Value x) { return reshape(x, {product(x.shape())}); }

Value rowMajorPositions(Graph& graph, const Shape& shape) {
  return iota(graph, shape, [&](const Coordinates& at) { return linearize(at, shape); });
}

IndexMap storedMap(const Coordinates& coordinates) {
  return [&](const Coordinates& at) {
    Coordinates source;
    for (const Expr& coordinate : coordinates) source.push_back(coordinate.at(at));
    return source;
  };
}

// Checks indices before they are broadcast, which does it once for each, and leaves their repeats visible.
Value checkedPositions(Value indices, const Expr& size) {
  Graph& graph = indices.graph();
  const Coordinates at = indicesOver(indices.shape());
  const Access access = traceViews(indices.mlir(), at);
  const Value all = rowMajorPositions(graph, {size});
  for (const auto [coordinate, extent] : llvm::zip(access.coordinates, shapeOf(access.root))) {
    const auto axis = llvm::find(at, coordinate);
    const bool isReadWhole = axis != at.end() && indices.size(axis - at.begin()) == extent &&
                             llvm::count(access.coordinates, coordinate) == 1;
    if (extent != 1 && !isReadWhole) return take(all, indices, 0);
  }
  return view(take(all, graph(access.root), 0), indices.shape(), storedMap(access.coordinates));
}

// Where a gather moves along one axis only, each line along that axis can be written by itself.
Value writeBackInLines(Value x, GatherOp read, Value updates, std::optional<Reduction> reduction) {
  Graph& graph = x.graph();
  if (read.getAxes().size() != 1) return {};
  const int gathered = read.getAxes()[0];
  std::vector<int> order;
  for (const auto [axis, coordinate] : llvm::enumerate(read.getCoordinates())) {
    if (std::cmp_equal(axis, gathered)) continue;
    const std::vector<int> axes = axesIn(coordinate, updates.rank());
    if (axes.size() != 1 || coordinate != Expr::index(axes[0]) || llvm::is_contained(order, axes[0]) ||
        graph.simplify(updates.size(axes[0]) - x.size(axis)) != 0)
      return {};
    order.push_back(axes[0]);
  }
  for (int axis = 0; axis < updates.rank(); ++axis)
    if (!llvm::is_contained(order, axis)) order.push_back(axis);
  const auto asLines = [&](Value values) {
    values = transpose(values, order);
    Shape shape(values.shape().begin(), values.shape().begin() + x.rank() - 1);
    shape.push_back(product(std::span(values.shape()).subspan(shape.size())));
    return moveAxis(reshape(values, shape), -1, gathered);
  };
  const Value positions = checkedPositions(graph(read.getIndices()[0]), x.size(gathered));
  return scatter(x, gathered, asLines(positions), asLines(updates), reduction);
}

}  // namespace

Value unview(Value x, const Shape& shape, const Coordinates& coordinates) {
  Graph& graph = x.graph();
  if (const auto affine =
          asAffine(graph.simplify(x.shape()), graph.simplify(shape), graph.simplify(coordinates)))
    return overlapWindows(sumRepeats(x, *affine), shape, affine->reads);
  const Value positions = view(rowMajorPositions(graph, shape), x.shape(), storedMap(coordinates));
  const Value zeros = full(graph, {product(shape)}, x.dtype(), 0);
  return reshape(scatter(zeros, 0, flat(positions), flat(x), Reduction::sum), shape);
}

Value writeBack(Value x, GatherOp op, Value updates, std::optional<Reduction> reduction) {
  Graph& graph = x.graph();
  if (const Value written = writeBackInLines(x, op, updates, reduction)) return written;
  const auto indices = llvm::map_to_vector(op.getIndices(), std::ref(graph));
  const Value positions =
      gather(rowMajorPositions(graph, x.shape()), updates.shape(), storedMap(op.getCoordinates()),
             {indices.begin(), indices.end()}, op.getAxes());
  return reshape(scatter(flat(x), 0, flat(positions), flat(updates), reduction), x.shape());
}

}  // namespace planish::ir
