// The operators that write elements at given places, and those that find places: selecting and sorting.
#include "compiler/onnx/operators.h"

namespace planish::importer {
namespace {

Value flat(Value x) { return reshape(x, {product(x.shape())}); }

// The row-major positions in `whole` that a gather would read, which also checks the indices.
Value checkedPositions(Graph& graph, const Shape& whole, const Shape& shape, const IndexMap& map,
                       const Values& indices, const std::vector<int>& axes) {
  return gather(iota(graph, whole, [&](const Coordinates& at) { return linearize(at, whole); }), shape, map,
                indices, axes);
}

// Of each element and its updates. Integers round down. Dividing before adding keeps the sums in range.
Value scatterMean(Value x, int axis, Value positions, Value updates) {
  const DType wide = isFloat(x.dtype()) ? DType::f64 : isSignedInteger(x.dtype()) ? DType::i64 : DType::u64;
  const Value own = cast(x, wide);
  const Value added = cast(updates, wide);
  const Value counts = scatter(fullLike(own, 1), axis, positions, fullLike(added, 1), Reduction::sum);
  const Value countsThere = gather(counts, added.shape(), std::identity(), {positions}, {axis});
  const auto sumOf = [&](const std::function<Value(Value, Value)>& part) {
    return scatter(part(own, counts), axis, positions, part(added, countsThere), Reduction::sum);
  };
  if (isFloat(wide)) return cast(sumOf(std::divides<>()), x.dtype());
  const auto remainder = [](Value a, Value b) { return apply(ScalarOp::mod, {a, b}); };
  const auto quotient = [&](Value a, Value b) {
    return a / b - cast(less(apply(ScalarOp::rem, {a, b}), 0), wide);
  };
  return cast(sumOf(quotient) + sumOf(remainder) / counts, x.dtype());
}

Value scatterAsAsked(const Node& node, Value x, int axis, Value positions, Value updates) {
  const std::string_view kind = node.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (kind == "none") return scatter(x, axis, positions, updates);
  if (kind == "mean") return scatterMean(x, axis, positions, updates);
  return scatter(x, axis, positions, updates,
                 kind == "add"   ? Reduction::sum
                 : kind == "mul" ? Reduction::product
                 : kind == "max" ? Reduction::maximum
                                 : Reduction::minimum);
}

Results importScatterElements(const Node& node) {
  Graph& graph = node.graph();
  const Value x = node.input(0, 1);
  const Value indices = node.input(1, x.rank(), x.rank());
  const Value updates = node.input(2);
  const int axis = x.axis(node.integer("axis", 0));
  requireShape(updates, indices.shape(), "the updates");
  bool coversLines = true;
  for (int other = 0; other < x.rank(); ++other) {
    if (other == axis) continue;
    graph.requireAtMost(indices.size(other), x.size(other),
                        toText("the indices are too long along axis ", other));
    coversLines &= indices.size(other) == x.size(other);
  }
  if (coversLines)
    return scatterAsAsked(node, x, axis, take(countTo(graph, x.size(axis)), indices, 0), updates);
  const Value positions =
      checkedPositions(graph, x.shape(), indices.shape(), std::identity(), {indices}, {axis});
  return reshape(scatterAsAsked(node, flat(x), 0, flat(positions), flat(updates)), x.shape());
}

Results importScatterND(const Node& node) {
  Graph& graph = node.graph();
  const Value x = node.input(0);
  const Value indices = node.input(1, 1);
  const int64_t depth =
      indices.size(-1).asConstant().value_or(x.rank() + indices.rank() - 1 - node.input(2).rank());
  if (depth < 0 || depth > x.rank())
    node.fail("the indices ", graph.describe(indices.shape()), " do not fit ", graph.describe(x.shape()));
  graph.requireEqual(indices.size(-1), depth, "the indices do not fit the updates");
  const Shape indexed(x.shape().begin(), x.shape().begin() + depth);
  Shape shape(indices.shape().begin(), indices.shape().end() - 1);
  shape.insert(shape.end(), x.shape().begin() + depth, x.shape().end());
  requireShape(node.input(2), shape, "the updates");

  const Value tuples = flatten(indices, indices.rank() - 1);
  const Integers axes = countUp(0, depth);
  const Value positions = checkedPositions(graph, indexed, {tuples.size(0), 1},
                                           [&](const Coordinates&) { return Coordinates(depth); },
                                           split(tuples, 1, Shape(depth, 1)), {axes.begin(), axes.end()});
  const Value updates = flatten(node.input(2), indices.rank() - 1);
  return reshape(scatterAsAsked(node, flatten(x, static_cast<int>(depth)), 0, positions, updates), x.shape());
}

Results importTensorScatter(const Node& node) {
  Graph& graph = node.graph();
  const Value cache = node.input(0, 2);
  const Value update = node.input(1, cache.rank(), cache.rank());
  const int axis = cache.axis(node.integer("axis", -2));
  if (axis == 0) node.fail("it cannot write along the batch axis");
  graph.requireAtMost(update.size(axis), cache.size(axis), "the update is longer than the cache");
  Value positions = positionsAlong(update, axis);
  if (const Value starts = node.optionalInput(2)) positions = positions + alongAxis(starts, update, 0);
  if (node.choice("mode", {"linear", "circular"}) == "circular")
    positions = apply(ScalarOp::mod, {positions, scalarOf(graph, cache.size(axis))});
  return scatter(cache, axis, take(countTo(graph, cache.size(axis)), positions, 0), update);
}

Results importCompress(const Node& node) {
  const Value positions = positionsOfTrue(node.input(1, 1, 1));
  return node.has("axis") ? take(node.input(0), positions, node.integer("axis"))
                          : take(flat(node.input(0)), positions, 0);
}

Results importTopK(const Node& node) {
  const Value x = node.input(0, 1);
  const int axis = x.axis(node.integer("axis", -1));
  const Expr count = node.opset() < 10 ? node.integer("k") : node.sizeInput(1);
  node.graph().requireAtMost(0, count, "k cannot be negative");
  const Value positions = argsort(x, axis, count, node.flag("largest", true));
  return {gather(x, positions.shape(), std::identity(), {positions}, {axis}), positions};
}

// Stable sorts by each column, from the last to the first.
Value lexicographicOrder(Value rows) {
  const Expr& count = rows.size(0);
  if (rows.size(1) == 1) return argsort(flat(rows), 0, count);
  return loop(rows.graph(), rows.size(1), {countTo(rows.graph(), count)},
              [&](const Expr& done, const Values& order) {
                const Value column = flat(slice(rows, 1, rows.size(1) - 1 - done, 1));
                return Iteration{{take(order[0], argsort(take(column, order[0], 0), 0, count), 0)}};
              })[0];
}

Results importUnique(const Node& node) {
  Graph& graph = node.graph();
  const Value x = node.has("axis") ? node.input(0) : flat(node.input(0));
  const int64_t axis = node.integer("axis", 0);
  const Expr& count = x.size(axis);
  const Value rows = flatten(moveAxis(x, axis, 0), 1);
  const Value order = lexicographicOrder(rows);
  const Value sorted = take(rows, order, 0);
  const Value previous = pad(sorted, {1, 0}, {-1, 0});
  const Value differs = ~(equal(sorted, previous) | (isNan(sorted) & isNan(previous)));
  const Value isFirst = reduce(Reduction::maximum, differs, {1}) | equal(countTo(graph, count), 0);

  const Value starts = positionsOfTrue(isFirst);
  const Expr& groups = starts.size(0);
  Value firsts = take(order, starts, 0);
  Value counts = slice(concat({starts, fromElements(graph, {1}, {count})}, 0), 0, 1, groups) - starts;
  Value inverse =
      scatter(fullLike(order, 0), 0, order, scan(Reduction::sum, cast(isFirst, DType::i64), 0) - 1);
  if (!node.flag("sorted", true)) {
    const Value byAppearance = argsort(firsts, 0, groups);
    firsts = take(firsts, byAppearance, 0);
    counts = take(counts, byAppearance, 0);
    inverse = take(argsort(byAppearance, 0, groups), inverse, 0);
  }
  return {take(x, firsts, axis), firsts, inverse, counts};
}

}  // namespace

Value positionsOfTrue(Value mask) {
  Graph& graph = mask.graph();
  mask = flat(cast(mask, DType::boolean));
  const Expr& size = mask.size(0);
  const DType counter = provablyAtMost(size, INT32_MAX) ? DType::i32 : DType::i64;
  const Value before = pad(scan(Reduction::sum, cast(mask, counter), 0), {1}, {0});
  // The others add nothing to the next one's place.
  const Value packed = scatter(full(graph, {size}, counter, 0), 0, slice(before, 0, 0, size),
                               cast(where(mask, countTo(graph, size), 0), counter), Reduction::sum);
  return cast(slice(packed, 0, 0, readSizes(cast(slice(before, 0, size, 1), DType::i64))[0]), DType::i64);
}

Value coordinatesOfTrue(Value mask) {
  Graph& graph = mask.graph();
  const Value positions = positionsOfTrue(mask);
  if (mask.rank() == 0) return full(graph, {0, positions.size(0)}, DType::i64, 0);
  const Value table = iota(graph, {mask.rank(), product(mask.shape())}, [&](const Coordinates& at) {
    Expr chosen;
    for (const auto [axis, coordinate] : llvm::enumerate(delinearize(at[1], mask.shape())))
      chosen = chosen + isEqual(at[0], static_cast<int64_t>(axis)) * coordinate;
    return chosen;
  });
  return take(table, positions, 1);
}

Operators scatteringOperators() {
  return {
      {"Compress", 9, 2, "axis", importCompress},
      {"NonZero", 9, 1, "", [](const Node& node) -> Results { return coordinatesOfTrue(node.input(0)); }},
      {"Scatter", 9, 3, "axis", importScatterElements},
      {"ScatterElements", 11, 3, "axis reduction", importScatterElements},
      {"ScatterND", 11, 3, "reduction", importScatterND},
      {"TensorScatter", 24, 3, "axis mode", importTensorScatter},
      {"TopK", 1, 2, "axis k largest sorted", importTopK},
      {"Unique", 11, 1, "axis sorted", importUnique},
  };
}

}  // namespace planish::importer
