// Records the operations that only move elements.
#include <numeric>

#include "ir/builder.h"
#include "ir/index_maps.h"
#include "ir/known_elements.h"

namespace planish::ir {
namespace {

// Sorts the axes, after making them count from the front of `rank` axes.
std::vector<int> distinctAxes(Graph& graph, const std::vector<int64_t>& axes, int rank) {
  std::vector<int> result;
  for (const int64_t axis : axes) {
    if (axis < -rank || axis >= rank) graph.fail("axis ", axis, " is out of range for ", rank, " axes");
    result.push_back(static_cast<int>(axis < 0 ? axis + rank : axis));
  }
  llvm::sort(result);
  if (std::ranges::adjacent_find(result) != result.end()) graph.fail("an axis is named twice");
  return result;
}

// If `indices` counts up from zero or more, as a range does, checks that it stays below `size` and returns
// its formula.
std::optional<Expr> checkedRange(Value indices, const Expr& size) {
  auto formula = knownFormula(indices);
  if (!formula || !provablyNonNegative(*formula) || formula->constantTerm() > kMaxSize) return std::nullopt;
  Coordinates last;
  for (const auto [index, extent] : llvm::zip(indicesOver(indices.shape()), indices.shape())) {
    const auto stride = strideAlong(*formula, index);
    if (!stride || !provablyNonNegative(*stride)) return std::nullopt;
    last.push_back(extent - 1);
  }
  indices.graph().requireAtMost(min(product(indices.shape()), 1) * (formula->at(last) + 1), size,
                                "the indices run past the end of their axis");
  return formula;
}

}  // namespace

Value reshape(Value x, Shape shape) {
  Graph& graph = x.graph();
  shape = graph.simplify(shape);
  if (shape == x.shape()) return x;
  const std::string what =
      toText("cannot reshape ", graph.describe(x.shape()), " to ", graph.describe(shape));
  if (const auto rest = std::ranges::find(shape, Expr(-1)); rest != shape.end()) {
    *rest = 1;
    if (product(shape).bounds().high <= 0) graph.fail(what, ": the -1 could stand for any size");
    // Exporters take a size from any input that has its name. If that is all that keeps the -1 from being
    // known, it is checked rather than allowed for.
    const auto quotient = [&] { return floorDiv(product(x.shape()), graph.simplify(product(shape))); };
    for (int axis = 0; axis < std::min<int64_t>(rest - shape.begin(), x.rank()); ++axis)
      if (graph.describe(shape[axis]) == graph.describe(x.size(axis)) &&
          quotient() * graph.simplify(product(shape)) != product(x.shape()))
        graph.requireEqual(x.size(axis), shape[axis], what);
    *rest = quotient();
  }
  for (const Expr& size : shape) graph.requireAtMost(0, size, what);
  graph.requireEqual(product(x.shape()), product(shape), what);
  if (auto inner = x.definedBy<ReshapeOp>()) x = graph(inner.getSource());
  return graph.simplify(shape) == x.shape() ? x
                                            : evaluated(graph.create<ReshapeOp>(shape, x.dtype(), x.mlir()));
}

Value transpose(Value x, std::vector<int> permutation) {
  Graph& graph = x.graph();
  Shape shape;
  for (int& axis : permutation) shape.push_back(x.shape()[axis = x.axis(axis)]);
  if (std::ssize(distinctAxes(graph, {permutation.begin(), permutation.end()}, x.rank())) != x.rank())
    graph.fail("a permutation of ", permutation.size(), " axes does not fit ", graph.describe(x.shape()));
  if (auto inner = x.definedBy<TransposeOp>()) {
    for (int& axis : permutation) axis = inner.getPermutation()[axis];
    x = graph(inner.getSource());
  }
  if (llvm::is_sorted(permutation)) return x;
  return evaluated(graph.create<TransposeOp>(shape, x.dtype(), x.mlir(), llvm::ArrayRef(permutation)));
}

Value moveAxis(Value x, int64_t from, int64_t to) {
  std::vector<int> permutation(x.rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  std::erase(permutation, x.axis(from));
  permutation.insert(permutation.begin() + x.axis(to), x.axis(from));
  return transpose(x, permutation);
}

Value unsqueeze(Value x, const std::vector<int64_t>& axes) {
  Shape shape = x.shape();
  for (const int axis : distinctAxes(x.graph(), axes, x.rank() + static_cast<int>(axes.size())))
    shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Value squeeze(Value x, const std::vector<int64_t>& axes) {
  Graph& graph = x.graph();
  Shape shape = x.shape();
  const std::vector<int> sorted = distinctAxes(graph, axes, x.rank());
  for (const int axis : llvm::reverse(sorted)) {
    graph.requireEqual(shape[axis], 1,
                       toText("cannot squeeze axis ", axis, " of ", graph.describe(x.shape())));
    shape.erase(shape.begin() + axis);
  }
  return reshape(x, shape);
}

Value view(Value x, const Shape& shape, const IndexMap& map) {
  Graph& graph = x.graph();
  const Shape sizes = graph.simplify(shape);
  const Coordinates indices = indicesOver(sizes);
  Coordinates coordinates = graph.simplify(map(indices));
  assert(std::ssize(coordinates) == x.rank());
  // A reshape can be undone, so a producer can write through it.
  if (product(sizes) == product(x.shape()) && linearize(coordinates, x.shape()) == linearize(indices, sizes))
    return reshape(x, sizes);
  if (auto inner = x.definedBy<ViewOp>()) {
    if (Coordinates merged = sourceCoordinates(inner, coordinates); !isUnwieldy(merged)) {
      coordinates = std::move(merged);
      x = graph(inner.getSource());
    }
  }
  return evaluated(graph.create<ViewOp>(sizes, x.dtype(), x.mlir(), storedForm(graph, coordinates)));
}

Shape broadcastShapes(Graph& graph, const Shape& a, const Shape& b) {
  if (a == b || b.empty()) return a;
  if (a.size() < b.size()) return broadcastShapes(graph, b, a);
  const std::string what = toText("cannot broadcast ", graph.describe(a), " with ", graph.describe(b));
  Shape shape = a;
  const size_t lead = a.size() - b.size();
  for (size_t i = 0; i < b.size(); ++i) shape[lead + i] = graph.requireBroadcast(a[lead + i], b[i], what);
  return graph.simplify(shape);
}

Value broadcastTo(Value x, const Shape& shape) {
  Graph& graph = x.graph();
  if (x.shape() == shape) return x;
  const auto what = [&] {
    return toText("cannot broadcast ", graph.describe(x.shape()), " to ", graph.describe(shape));
  };
  const int lead = static_cast<int>(shape.size()) - x.rank();
  if (lead < 0) graph.fail(what());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr& size = shape[lead + axis];
    if (x.size(axis) != 1 && x.size(axis) != size)
      graph.requireEqual(graph.requireBroadcast(size, x.size(axis), what()), size, what());
  }
  return view(x, shape, [&](const Coordinates& at) {
    Coordinates source;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Expr& size = x.size(axis);
      // The stride is 0 or 1, at run time if need be.
      source.push_back(at[lead + axis] *
                       (size == graph.simplify(shape[lead + axis]) ? 1 : isAtMost(2, size)));
    }
    return source;
  });
}

Value slice(Value x, int64_t axis, const Expr& start, const Expr& count, int64_t step) {
  const int along = x.axis(axis);
  Shape shape = x.shape();
  shape[along] = count;
  return view(x, shape, [&](Coordinates at) {
    at[along] = start + at[along] * step;
    return at;
  });
}

Value pad(Value x, const Shape& before, const Shape& after, Scalar fill) {
  Graph& graph = x.graph();
  if (std::ssize(before) != x.rank() || std::ssize(after) != x.rank())
    graph.fail("the padding does not have one pair of amounts for each axis of ", graph.describe(x.shape()));
  const auto isZero = [](const Expr& amount) { return amount == 0; };
  if (llvm::all_of(before, isZero) && llvm::all_of(after, isZero)) return x;
  Shape shape = x.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    graph.requireAtMost(-before[axis] - after[axis], shape[axis], "the padding cuts off more than there is");
    shape[axis] = before[axis] + shape[axis] + after[axis];
  }
  if (product(x.shape()) == 0) return full(graph, shape, x.dtype(), fill);
  return evaluated(graph.create<PadOp>(shape, x.dtype(), x.mlir(), graph.simplify(before),
                                       fill.attribute(graph.context(), x.dtype())));
}

Value concat(std::vector<Value> parts, int64_t axis) {
  // Each part may be a buffer, of which one kernel can take only so many.
  constexpr size_t kMostParts = 64;
  if (parts.size() > kMostParts) {
    const auto middle = parts.begin() + std::ssize(parts) / 2;
    return concat({concat({parts.begin(), middle}, axis), concat({middle, parts.end()}, axis)}, axis);
  }
  const Value first = parts.at(0);
  Graph& graph = first.graph();
  const int along = first.axis(axis);
  Shape shape = first.shape();
  shape[along] = 0;
  std::vector<mlir::Value> operands;
  for (const Value& part : parts) {
    const auto what = [&] {
      return toText("cannot concatenate ", first.dtype(), graph.describe(first.shape()), " and ",
                    part.dtype(), graph.describe(part.shape()), " along axis ", along);
    };
    if (part.rank() != first.rank() || part.dtype() != first.dtype()) graph.fail(what());
    for (int i = 0; i < first.rank(); ++i)
      if (i != along && shape[i] != part.size(i))
        shape[i] = graph.requireEqual(shape[i], part.size(i), what());
    shape[along] = shape[along] + part.size(along);
    if (part.size(along) != 0) operands.push_back(part.mlir());
  }
  if (operands.size() <= 1) return operands.empty() ? first : graph(operands[0]);
  return evaluated(graph.create<ConcatOp>(shape, first.dtype(), operands, along));
}

Value gather(Value x, const Shape& shape, const IndexMap& map, const std::vector<Value>& indices,
             const std::vector<int>& axes) {
  Graph& graph = x.graph();
  Coordinates coordinates = map(indicesOver(graph.simplify(shape)));
  std::vector<mlir::Value> operands;
  std::vector<int> gathered;
  for (const auto [index, axis] : llvm::zip_equal(indices, axes)) {
    if (!isInteger(index.dtype())) graph.fail("indices must be integers, not ", index.dtype());
    graph.requireAtMost(min(product(shape), 1), x.size(axis), "cannot gather from an empty axis");
    const Value spread = broadcastTo(index, shape);
    const auto range = checkedRange(spread, x.size(axis));
    coordinates[axis] = range.value_or(0);
    if (range) continue;
    operands.push_back(spread.mlir());
    gathered.push_back(axis);
  }
  if (gathered.empty()) return view(x, shape, [&](const Coordinates&) { return coordinates; });
  return evaluated(graph.create<GatherOp>(shape, x.dtype(), x.mlir(), operands, llvm::ArrayRef(gathered),
                                          storedForm(graph, coordinates)));
}

Value take(Value x, Value indices, int64_t axis) {
  Graph& graph = x.graph();
  const int along = x.axis(axis);
  Shape shape(x.shape().begin(), x.shape().begin() + along);
  llvm::append_range(shape, indices.shape());
  shape.insert(shape.end(), x.shape().begin() + along + 1, x.shape().end());
  const auto readAt = [&](const Expr& position) {
    return [&, position](Coordinates at) {
      at.erase(at.begin() + along, at.begin() + along + indices.rank());
      at.insert(at.begin() + along, position);
      return at;
    };
  };
  if (const auto index = knownSplat(indices.mlir());
      index && isInteger(indices.dtype()) && product(shape) != 0) {
    const int64_t i = std::clamp(index->integer(), -kMaxSize - 1, kMaxSize);
    graph.requireAtMost(min(product(indices.shape()), 1) * (i < 0 ? -i : i + 1), x.size(along),
                        toText("index ", index->integer(), " is out of range for axis ", along, " of ",
                               graph.describe(x.shape())));
    return view(x, shape, readAt(i < 0 ? x.size(along) + i : i));
  }
  const Value spread = view(indices, shape, [&](const Coordinates& at) {
    return Coordinates(at.begin() + along, at.begin() + along + indices.rank());
  });
  return gather(x, shape, readAt(0), {spread}, {along});
}

Value windows(Value x, const Shape& window, std::span<const int64_t> strides,
              std::span<const int64_t> dilations) {
  Graph& graph = x.graph();
  if (std::ssize(window) > x.rank() || strides.size() != window.size() || dilations.size() != window.size())
    graph.fail("the window, its strides and its dilations do not fit ", graph.describe(x.shape()));
  const size_t lead = x.rank() - window.size();
  Shape shape = x.shape();
  for (size_t i = 0; i < window.size(); ++i) {
    if (strides[i] < 1 || dilations[i] < 1 || window[i].bounds().high < 1)
      graph.fail("window sizes, strides and dilations must be positive");
    const Expr span = (window[i] - 1) * dilations[i] + 1;
    graph.requireAtMost(span, shape[lead + i], "the window is larger than the padded input");
    shape[lead + i] = floorDiv(shape[lead + i] - span, strides[i]) + 1;
    // This follows, but lets later slices and ranges of this size drop their clamps.
    graph.requireAtMost(0, shape[lead + i], "the window is larger than the padded input");
  }
  llvm::append_range(shape, window);
  return view(x, shape, [&](const Coordinates& at) {
    Coordinates source(at.begin(), at.begin() + x.rank());
    for (size_t i = 0; i < window.size(); ++i)
      source[lead + i] = at[lead + i] * strides[i] + at[x.rank() + i] * dilations[i];
    return source;
  });
}

Value spreadOut(Value x, int axis, int64_t factor) {
  if (factor == 1) return x;
  Shape shape = x.shape();
  shape[axis] = shape[axis] * factor;
  Shape after(x.rank() + 1);
  after[axis + 1] = factor - 1;
  return reshape(pad(unsqueeze(x, {axis + 1}), Shape(x.rank() + 1), after), shape);
}

Value copy(Value x, const Layout& layout, DType storage) {
  const Value result = x.graph().create<CopyOp>(x.shape(), x.dtype(), x.mlir());
  result.mlir().setType(typeOf(result.mlir()).withLayout(layout).withStorage(storage));
  return result;
}

}  // namespace planish::ir
