// Constants, shape arithmetic, and the operators that only rearrange a tensor.
#include <cmath>
#include <numbers>
#include <numeric>

#include "compiler/onnx/operators.h"

namespace planish::importer {
namespace {

Results importConstant(const Node& node) {
  if (node.has("value_float")) return full(node.graph(), {}, DType::f32, node.real("value_float"));
  if (node.has("value_int")) return scalarOf(node.graph(), node.integer("value_int"));
  if (node.has("value_floats")) return node.realTensor("value_floats");
  if (node.has("value_ints")) return node.integerTensor("value_ints");
  return node.tensor("value");
}

Results importConstantOfShape(const Node& node) {
  if (!node.has("value")) return full(node.graph(), node.sizesInput(0), DType::f32, 0);
  const Value value = node.tensor("value");
  const auto number = knownSplat(value.mlir());
  if (!number) node.fail("attribute 'value' must hold one number");
  return full(node.graph(), node.sizesInput(0), value.dtype(), *number);
}

Results importShape(const Node& node) {
  const Value x = node.input(0);
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  Shape sizes;
  for (const int64_t axis : countUp(bound(node.integer("start", 0)), bound(node.integer("end", x.rank()))))
    sizes.push_back(x.size(axis));
  return fromElements(node.graph(), {std::ssize(sizes)}, sizes);
}

// A float that is a size, or a whole constant.
std::optional<Expr> wholeNumber(Value x) {
  const auto numbers = knownNumbers(x);
  auto conversion = x.definedBy<MapOp>();
  const bool whole = numbers
                         ? numbers->size() == 1 && (*numbers)[0].real() == std::trunc((*numbers)[0].real())
                         : conversion && conversion.getFunction() == ScalarOp::cast &&
                               isInteger(dtypeOf(conversion.getArguments()[0]));
  const auto elements = whole ? knownElements(cast(x, DType::i64)) : std::nullopt;
  return elements && elements->size() == 1 ? std::optional((*elements)[0]) : std::nullopt;
}

Value countingUp(Graph& graph, const Expr& count, DType dtype) {
  graph.requireAtMost(0, count, "a size cannot be negative");
  return cast(iota(graph, {count}, [](const Coordinates& at) { return at[0]; }), dtype);
}

Results importRange(const Node& node) {
  Graph& graph = node.graph();
  const DType dtype = node.input(0).dtype();
  const Value start = reshape(widened(node.input(0)), {});
  const Value span = reshape(widened(node.input(1)), {}) - start;
  const Value step = reshape(widened(node.input(2)), {});
  const auto knownStep = knownSplat(step.mlir());
  if (knownStep && knownStep->real() == 0) node.fail("its step is 0");
  const auto exact = [&](size_t position) -> std::optional<Expr> {
    if (isFloat(dtype)) return wholeNumber(node.input(position));
    const auto elements = knownElements(node.input(position));
    return elements ? std::optional(elements->at(0)) : std::nullopt;
  };
  if (const auto first = exact(0), limit = exact(1), stride = exact(2);
      first && limit && stride && knownStep) {
    const int64_t sign = knownStep->real() < 0 ? -1 : 1;
    const Expr count = max(ceilDiv((*limit - *first) * sign, *stride * sign), 0);
    return cast(iota(graph, {count}, [&](const Coordinates& at) { return *first + at[0] * *stride; }), dtype);
  }
  const Value steps =
      isFloat(dtype) ? ceil(span / step) : (span + step - where(less(step, 0), fullLike(step, -1), 1)) / step;
  const Expr count = readSizes(maximum(cast(steps, DType::i64), 0))[0];
  return cast(countingUp(graph, count, step.dtype()) * step + start, dtype);
}

// The sum over k of `coefficients[k] * cos(2 pi k n / period)`.
Value cosineWindow(const Node& node, std::initializer_list<double> coefficients) {
  const Expr size = node.sizeInput(0);
  const Value period = scalarOf(node.graph(), node.flag("periodic", true) ? size : size - 1, DType::f64);
  const Value angle = countingUp(node.graph(), size, DType::f64) * (2 * std::numbers::pi) / period;
  Value window = fullLike(angle, 0);
  for (const auto [k, coefficient] : llvm::enumerate(coefficients))
    window = window + cos(angle * k) * coefficient;
  return cast(window, node.dtype("output_datatype", DType::f32));
}

Results importHammingWindow(const Node& node) {
  if (node.opset() < 29) return cosineWindow(node, {25.0 / 46, -21.0 / 46});
  return cosineWindow(node, {node.real("alpha", 0.54F), -node.real("beta", 0.46F)});
}

Results importEyeLike(const Node& node) {
  const Value x = node.input(0, 2, 2);
  return cast(equal(positionsAlong(x, 1) - positionsAlong(x, 0), node.integer("k", 0)),
              node.dtype("dtype", x.dtype()));
}

// Any of these sizes may turn out to be 0 or -1.
Shape resolvedAtRunTime(const Node& node, Value x) {
  Graph& graph = node.graph();
  Shape shape = node.plausible(node.offsetsInput(1));
  Shape isRest;
  for (const auto [axis, size] : llvm::enumerate(shape)) {
    graph.requireAtMost(-1, size, "a size cannot be below -1");
    isRest.push_back(isAtMost(size, -1));
    const bool copies = !node.flag("allowzero") && axis < x.shape().size();
    size = max(size, -size) + (copies ? isEqual(size, 0) * x.size(axis) : 0);
  }
  graph.requireAtMost(std::accumulate(isRest.begin(), isRest.end(), Expr()), 1, "only one size can be -1");
  shape = asSymbols(graph, shape);
  const Expr rest = floorDiv(product(x.shape()), product(shape));
  for (const auto [size, takesRest] : llvm::zip(shape, isRest)) size = size + takesRest * (rest - 1);
  return asSymbols(graph, shape);
}

Results importReshape(const Node& node) {
  const Value x = node.input(0);
  if (!knownElements(node.input(1))) return reshape(x, resolvedAtRunTime(node, x));
  Shape shape = node.sizesInput(1);
  if (node.flag("allowzero")) return reshape(x, shape);
  // A 0 copies the input's size.
  for (const auto [axis, size] : llvm::enumerate(shape)) {
    if (size == 0) size = x.size(axis);
    // Allowing for that in every computed size would hide which sizes are equal.
    if (!size.isConstant() && axis < x.shape().size())
      node.graph().requireAtMost(min(x.size(axis), 1), size,
                                 toText("axis ", axis, " is computed, so it cannot be 0 or -1 at run time"));
  }
  return reshape(x, shape);
}

Results importFlatten(const Node& node) {
  const Value x = node.input(0);
  const int64_t axis = node.integer("axis", 1);
  return flatten(x, axis == x.rank() ? x.rank() : x.axis(axis));
}

Results importSqueeze(const Node& node) {
  const Value x = node.input(0);
  Integers axes = node.axes(1).value_or(Integers());
  if (!axes.empty()) return squeeze(x, axes);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) == 1)
      axes.push_back(axis);
    else if (!x.size(axis).isConstant())
      node.graph().requireAtMost(
          isEqual(x.size(axis), 1), 0,
          toText("without 'axes', axis ", axis, " can be 1 only if that shape is fixed when compiling"));
  }
  return squeeze(x, axes);
}

Results importUnsqueeze(const Node& node) {
  return unsqueeze(node.input(0), node.has("axes") ? node.integers("axes") : node.integersInput(1));
}

Value permuted(Value x, const Integers& order) {
  std::vector<int> permutation;
  for (const int64_t axis : order) permutation.push_back(x.axis(axis));
  return transpose(x, permutation);
}

Results importTranspose(const Node& node) {
  const Value x = node.input(0);
  Integers reversed = countUp(0, x.rank());
  std::ranges::reverse(reversed);
  return permuted(x, node.integers("perm", reversed));
}

Results importExpand(const Node& node) {
  const Value x = node.input(0);
  const Shape shape = node.sizesInput(1);
  for (const Expr& size : shape) node.graph().requireAtMost(0, size, "a size cannot be negative");
  return broadcastTo(x, broadcastShapes(node.graph(), x.shape(), shape));
}

Results importTile(const Node& node) {
  const Value x = node.input(0);
  const Shape repeats = node.sizesInput(1);
  if (std::ssize(repeats) != x.rank())
    node.fail("it has ", repeats.size(), " repeats for ", x.rank(), " axes");
  Shape once;
  Shape repeated;
  Shape merged;
  for (const auto [size, times] : llvm::zip(x.shape(), repeats)) {
    node.graph().requireAtMost(0, times, "repeats cannot be negative");
    once.insert(once.end(), {1, size});
    repeated.insert(repeated.end(), {times, size});
    merged.push_back(times * size);
  }
  return reshape(broadcastTo(reshape(x, once), repeated), merged);
}

int64_t blockSize(const Node& node) {
  const int64_t block = node.integer("blocksize");
  if (block < 1 || block > INT_MAX) node.fail("attribute 'blocksize' cannot be ", block);
  return block;
}

bool hasDepthFirst(const Node& node) { return node.choice("mode", {"DCR", "CRD"}) == "DCR"; }

Results importDepthToSpace(const Node& node) {
  const Value x = node.input(0, 4, 4);
  const int64_t block = blockSize(node);
  const Shape& s = x.shape();
  const Expr channels = floorDiv(s[1], block * block);
  const Value blocks =
      hasDepthFirst(node)
          ? permuted(reshape(x, {s[0], block, block, channels, s[2], s[3]}), {0, 3, 4, 1, 5, 2})
          : permuted(reshape(x, {s[0], channels, block, block, s[2], s[3]}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {s[0], channels, s[2] * block, s[3] * block});
}

Results importSpaceToDepth(const Node& node) {
  const Value x = node.input(0, 4, 4);
  const int64_t block = blockSize(node);
  const Shape& s = x.shape();
  const Expr rows = floorDiv(s[2], block);
  const Expr columns = floorDiv(s[3], block);
  const Value blocks =
      permuted(reshape(x, {s[0], s[1], rows, block, columns, block}),
               hasDepthFirst(node) ? Integers{0, 3, 5, 1, 2, 4} : Integers{0, 1, 3, 5, 2, 4});
  return reshape(blocks, {s[0], s[1] * block * block, rows, columns});
}

}  // namespace

Operators shapeOperators() {
  return {
      {"BlackmanWindow", 17, 1, "output_datatype periodic",
       [](const Node& node) -> Results { return cosineWindow(node, {0.42, -0.5, 0.08}); }},
      {"Constant", 1, 0, "value value_float value_floats value_int value_ints", importConstant, "Not sparse"},
      {"ConstantOfShape", 9, 1, "value", importConstantOfShape},
      {"DepthToSpace", 1, 1, "blocksize mode", importDepthToSpace},
      {"Expand", 8, 2, "", importExpand},
      {"EyeLike", 9, 1, "dtype k", importEyeLike},
      {"Flatten", 1, 1, "axis", importFlatten},
      {"HammingWindow", 17, 1, "alpha beta output_datatype periodic", importHammingWindow},
      {"HannWindow", 17, 1, "output_datatype periodic",
       [](const Node& node) -> Results { return cosineWindow(node, {0.5, -0.5}); }},
      {"Identity", 1, 1, "", [](const Node& node) -> Results { return {node.binding(0)}; }},
      {"Range", 11, 3, "stash_type", importRange},
      {"Reshape", 5, 2, "allowzero", importReshape},
      {"Shape", 1, 1, "start end", importShape},
      {"Size", 1, 1, "",
       [](const Node& node) -> Results { return scalarOf(node.graph(), product(node.input(0).shape())); }},
      {"SpaceToDepth", 1, 1, "blocksize mode", importSpaceToDepth},
      {"Squeeze", 1, 2, "axes", importSqueeze, "Without `axes`, a dynamic size must not be 1"},
      {"Tile", 6, 2, "", importTile},
      {"Transpose", 1, 1, "perm", importTranspose},
      {"Unsqueeze", 1, 2, "axes", importUnsqueeze},
  };
}

}  // namespace planish::importer
