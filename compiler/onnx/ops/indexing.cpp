// The operators that pick, join and pad parts of tensors.
#include "compiler/onnx/operators.h"

namespace planish::importer {
namespace {

// A slice's bound, which may count from the end, clamped to [low, high].
Expr clampedBound(const Expr& bound, const Expr& size, const Expr& low, const Expr& high) {
  if (bound.bounds().low >= kMaxSize) return high;
  if (bound.bounds().high <= -kMaxSize) return min(low, high);
  return min(max(bound + size * isAtMost(bound, -1), low), high);
}

Value sliced(Value x, int64_t axis, const Expr& start, const Expr& end, int64_t step) {
  if (step == 0) x.graph().fail("a step cannot be 0");
  step = std::clamp(step, -kMaxSize, kMaxSize);
  const Expr& size = x.size(axis);
  const Expr last = step > 0 ? size : size - 1;
  const Expr from = clampedBound(start, size, 0, last);
  const Expr to = clampedBound(end, size, step > 0 ? 0 : -1, last);
  return slice(x, axis, from, max(ceilDiv(step > 0 ? to - from : from - to, std::abs(step)), 0), step);
}

Results importSlice(const Node& node) {
  Value x = node.input(0);
  const auto starts = node.sizes("starts", 1);
  const auto ends = node.sizes("ends", 2);
  if (!starts || !ends) node.fail("its starts or its ends are missing");
  const size_t count = starts->size();
  const Integers axes = node.axes(3).value_or(countUp(0, std::ssize(*starts)));
  const Integers steps = node.optionalInput(4) ? node.integersInput(4) : Integers(count, 1);
  if (ends->size() != count || axes.size() != count || steps.size() != count)
    node.fail("its starts, ends, axes and steps differ in length");
  for (size_t i = 0; i < count; ++i) x = sliced(x, axes[i], (*starts)[i], (*ends)[i], steps[i]);
  return x;
}

Results importSplit(const Node& node) {
  const Value x = node.input(0);
  const int64_t axis = node.integer("axis", 0);
  const int64_t count = node.outputCount();
  Shape lengths = node.plausible(node.sizes("split", 1).value_or(Shape()));
  if (lengths.empty()) {
    // Only since `num_outputs` may the last part be shorter.
    const Expr length =
        node.has("num_outputs") ? ceilDiv(x.size(axis), count) : floorDiv(x.size(axis), count);
    lengths.assign(count, length);
    if (node.has("num_outputs")) lengths.back() = x.size(axis) - length * (count - 1);
  }
  if (std::ssize(lengths) != count || node.integer("num_outputs", count) != count)
    node.fail("the number of parts is not the number of its outputs, ", count);
  const std::vector<Value> parts = split(x, axis, lengths);
  return std::vector<Binding>(parts.begin(), parts.end());
}

// `x` along `axis`, continued past its ends as the mode says.
Value extended(Value x, int axis, const Expr& before, const Expr& after, std::string_view mode) {
  if (before == 0 && after == 0) return x;
  const Expr& size = x.size(axis);
  x.graph().requireAtMost(min(before + after, 1), size, "an empty axis has nothing to pad with");
  Shape shape = x.shape();
  shape[axis] = before + size + after;
  return view(x, shape, [&](Coordinates at) {
    const Expr i = at[axis] - before;
    const Expr last = size - 1;
    if (mode == "edge") {
      at[axis] = min(max(i, 0), last);
    } else if (mode == "wrap") {
      at[axis] = mod(i, max(size, 1));
    } else {
      const Expr phase = mod(i, max(last * 2, 1));
      at[axis] = min(phase, last * 2 - phase);
    }
    return at;
  });
}

Results importPad(const Node& node) {
  Value x = node.input(0);
  const Shape amounts = node.plausible(node.sizes("pads", 1).value_or(Shape()));
  const Integers axes = node.axes(3).value_or(countUp(0, x.rank()));
  if (amounts.size() != 2 * axes.size()) node.fail("it needs two pads for each of ", axes.size(), " axes");
  Shape before(x.rank());
  Shape after(x.rank());
  for (const auto [i, axis] : llvm::enumerate(axes)) {
    before[x.axis(axis)] = amounts[i];
    after[x.axis(axis)] = amounts[axes.size() + i];
  }
  const std::string_view mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode != "constant") {
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Expr cutBefore = max(-before[axis], 0);
      const Expr cutAfter = max(-after[axis], 0);
      node.graph().requireAtMost(cutBefore + cutAfter, x.size(axis),
                                 "the padding cuts off more than there is");
      x = slice(x, axis, cutBefore, x.size(axis) - cutBefore - cutAfter);
      x = extended(x, axis, max(before[axis], 0), max(after[axis], 0), mode);
    }
    return x;
  }
  const Value fill = node.optionalInput(2);
  if (!fill) return pad(x, before, after, node.real("value", 0));
  if (const auto number = knownSplat(fill.mlir())) return pad(x, before, after, *number);
  const Value inside = pad(full(node.graph(), x.shape(), DType::boolean, 1), before, after);
  return where(inside, pad(x, before, after), reshape(fill, {}));
}

Results importCenterCropPad(const Node& node) {
  const Value x = node.input(0);
  const Shape sizes = node.sizesInput(1);
  const Integers axes = node.integers("axes", countUp(0, x.rank()));
  if (sizes.size() != axes.size()) node.fail("it has ", sizes.size(), " sizes for ", axes.size(), " axes");
  Shape before(x.rank());
  Shape after(x.rank());
  for (const auto [axis, size] : llvm::zip(axes, sizes)) {
    const Expr growth = size - x.size(axis);
    before[x.axis(axis)] = floorDiv(max(growth, 0), 2) - floorDiv(max(-growth, 0), 2);
    after[x.axis(axis)] = growth - before[x.axis(axis)];
  }
  return pad(x, before, after);
}

Results importGatherElements(const Node& node) {
  const Value x = node.input(0);
  const Value indices = node.input(1, x.rank(), x.rank());
  const int axis = x.axis(node.integer("axis", 0));
  for (int other = 0; other < x.rank(); ++other)
    if (other != axis)
      node.graph().requireAtMost(indices.size(other), x.size(other),
                                 toText("the indices are too long along axis ", other));
  return gather(x, indices.shape(), [](const Coordinates& at) { return at; }, {indices}, {axis});
}

Results importGatherND(const Node& node) {
  const Value x = node.input(0, 1);
  const Value indices = node.input(1, 1);
  const int64_t batch = node.integer("batch_dims", 0);
  const int outer = indices.rank() - 1;
  const int64_t depth = indices.size(-1).asConstant().value_or(0);
  if (batch < 0 || batch > outer || depth < 1 || batch + depth > x.rank())
    node.fail("the indices ", node.graph().describe(indices.shape()), " do not fit ",
              node.graph().describe(x.shape()), " with ", batch, " batch axes");
  for (int axis = 0; axis < batch; ++axis)
    node.graph().requireEqual(x.size(axis), indices.size(axis), "the batch axes differ");
  Shape shape(indices.shape().begin(), indices.shape().end() - 1);
  shape.insert(shape.end(), x.shape().begin() + batch + depth, x.shape().end());
  std::vector<Value> coordinates;
  std::vector<int> axes;
  for (int i = 0; i < depth; ++i) {
    coordinates.push_back(view(indices, shape, [&](Coordinates at) {
      at.resize(outer);
      at.emplace_back(i);
      return at;
    }));
    axes.push_back(static_cast<int>(batch + i));
  }
  const auto source = [&](Coordinates at) {
    at.erase(at.begin() + batch, at.begin() + outer);
    at.insert(at.begin() + batch, depth, 0);
    return at;
  };
  return gather(x, shape, source, coordinates, axes);
}

Results importTrilu(const Node& node) {
  const Value x = node.input(0, 2);
  const Value diagonal = positionsAlong(x, -1) - positionsAlong(x, -2);
  const Value k = node.optionalInput(1) ? reshape(node.input(1), {}) : scalarOf(node.graph(), 0);
  return where(node.flag("upper", true) ? lessEqual(k, diagonal) : lessEqual(diagonal, k), x, 0);
}

Results importOneHot(const Node& node) {
  const Expr depth = isFloat(node.input(1).dtype()) ? node.numberInput(1).integer() : node.sizeInput(1);
  const int64_t axis = node.integer("axis", -1);
  Value indices = unsqueeze(cast(node.input(0), DType::i64), {axis});
  if (node.opset() >= 11) indices = where(less(indices, 0), indices + scalarOf(node.graph(), depth), indices);
  Shape shape = indices.shape();
  shape[indices.axis(axis)] = depth;
  node.graph().requireAtMost(0, depth, "the depth cannot be negative");
  indices = broadcastTo(indices, shape);
  const std::vector<Value> offAndOn = split(reshape(node.input(2), {2}), 0, {1, 1});
  return where(equal(indices, positionsAlong(indices, axis)), offAndOn[1], offAndOn[0]);
}

Results importReverseSequence(const Node& node) {
  const Value x = node.input(0, 2);
  const int time = x.axis(node.integer("time_axis", 0));
  const int batch = x.axis(node.integer("batch_axis", 1));
  if (batch == time) node.fail("its batch axis is also its time axis");
  const Value lengths = alongAxis(node.input(1), x, batch);
  const Value steps = positionsAlong(x, time);
  const Value source = where(less(steps, lengths), lengths - 1 - steps, steps);
  return gather(x, x.shape(), [](const Coordinates& at) { return at; }, {source}, {time});
}

}  // namespace

std::vector<Value> split(Value x, int64_t axis, const Shape& lengths) {
  Graph& graph = x.graph();
  const std::string what = toText("cannot split axis ", axis, " of ", graph.describe(x.shape()), " into ",
                                  graph.describe(lengths));
  Shape starts{0};
  for (const Expr& length : lengths) {
    graph.requireAtMost(0, length, what);
    starts.push_back(starts.back() + length);
  }
  graph.requireEqual(starts.back(), x.size(axis), what);
  std::vector<Value> parts;
  for (const auto [start, length] : llvm::zip(starts, lengths))
    parts.push_back(slice(x, axis, start, length));
  return parts;
}

Operators indexingOperators() {
  return {
      {"CenterCropPad", 18, 2, "axes", importCenterCropPad},
      {"Concat", 4, kVariadic, "axis",
       [](const Node& node) -> Results { return concat(node.inputs(), node.integer("axis")); }},
      {"Gather", 1, 2, "axis",
       [](const Node& node) -> Results {
         return take(node.input(0), node.input(1), node.integer("axis", 0));
       }},
      {"GatherElements", 11, 2, "axis", importGatherElements},
      {"GatherND", 11, 2, "batch_dims", importGatherND},
      {"OneHot", 9, 3, "axis", importOneHot},
      {"Pad", 2, 4, "mode pads value", importPad},
      {"ReverseSequence", 10, 2, "batch_axis time_axis", importReverseSequence},
      {"Slice", 1, 5, "axes ends starts", importSlice},
      {"Split", 2, 2, "axis num_outputs split", importSplit},
      {"Trilu", 14, 2, "upper", importTrilu},
  };
}

}  // namespace planish::importer
