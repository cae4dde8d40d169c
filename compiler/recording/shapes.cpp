// The operations that make elements, or move them in a fixed pattern.
#include "compiler/recording/recorder.h"

namespace planish {
namespace {

using ir::Value;

Array moved(const char* name, const Array& x, llvm::function_ref<Value(Recorder&, Value)> move) {
  Recorder& recorder = Recorder::begin(name);
  return recorder.array(move(recorder, recorder(x)), x.isWeak());
}

Value listOf(ir::Graph& graph, const ir::Shape& sizes) {
  return fromElements(graph, {std::ssize(sizes)}, sizes);
}

Array triangle(const char* name, const Array& array, int64_t diagonal, bool isUpper) {
  return moved(name, array, [&](const Recorder& recorder, Value x) {
    return recorder.onnx("Trilu", {x, fromElements(x.graph(), {}, {diagonal})},
                         {{"upper", int64_t{isUpper}}});
  });
}

}  // namespace

Array full(const Extents& shape, const Array& value, std::optional<DType> dtype) {
  const Recorder& recorder = Recorder::begin("full");
  for (const ir::Expr& size : recorder(shape))
    recorder.graph().requireAtMost(0, size, "a size cannot be negative");
  return recorder.array(ir::broadcastTo(recorder.as(value, dtype.value_or(value.dtype())), recorder(shape)));
}

Array arange(const Size& start, const Size& stop, int64_t step) {
  const Recorder& recorder = Recorder::begin("arange");
  if (step == 0 || step < -ir::kMaxSize || step > ir::kMaxSize)
    recorder.graph().fail("the step cannot be ", step);
  const ir::Expr distance = (recorder(stop) - recorder(start)) * (step < 0 ? -1 : 1);
  return recorder.array(iota(recorder.graph(), {ir::max(ceilDiv(distance, std::abs(step)), 0)},
                             [&](const ir::Coordinates& at) { return recorder(start) + at[0] * step; }));
}

Array reshape(const Array& array, const Extents& shape) {
  return moved("reshape", array,
               [&](const Recorder& recorder, Value x) { return ir::reshape(x, recorder(shape)); });
}

Array transpose(const Array& array, const Axes& order) {
  return moved("transpose", array, [&](const Recorder& recorder, Value x) {
    std::vector<int64_t> axes = recorder.axesOf(x, order);
    if (!order) std::ranges::reverse(axes);
    return ir::transpose(x, {axes.begin(), axes.end()});
  });
}

Array moveaxis(const Array& array, int64_t from, int64_t to) {
  return moved("moveaxis", array, [&](const Recorder&, Value x) { return moveAxis(x, from, to); });
}

Array swapaxes(const Array& array, int64_t a, int64_t b) {
  return moved("swapaxes", array, [&](const Recorder& recorder, Value x) {
    std::vector<int64_t> axes = recorder.axesOf(x, {});
    std::swap(axes[x.axis(a)], axes[x.axis(b)]);
    return ir::transpose(x, {axes.begin(), axes.end()});
  });
}

Array expandDims(const Array& array, const std::vector<int64_t>& axes) {
  return moved("expand_dims", array, [&](const Recorder&, Value x) { return unsqueeze(x, axes); });
}

Array squeeze(const Array& array, const Axes& axes) {
  return moved("squeeze", array, [&](Recorder& recorder, Value x) {
    std::vector<int64_t> ones = recorder.axesOf(x, axes);
    if (!axes)
      std::erase_if(ones, [&](int64_t axis) { return recorder.decide(isEqual(x.size(axis), 1)) == 0; });
    return ir::squeeze(x, ones);
  });
}

Array broadcastTo(const Array& x, const Extents& shape) { return full(shape, x); }

Array flip(const Array& array, const Axes& axes) {
  return moved("flip", array, [&](const Recorder& recorder, Value x) {
    for (const int64_t axis : recorder.axesOf(x, axes))
      x = slice(x, axis, x.size(axis) - 1, x.size(axis), -1);
    return x;
  });
}

Array tile(const Array& array, const Extents& repeats) {
  return moved("tile", array, [&](const Recorder& recorder, Value x) {
    ir::Shape counts = recorder(repeats);
    while (x.rank() < std::ssize(counts)) x = unsqueeze(x, {0});
    counts.insert(counts.begin(), x.rank() - counts.size(), 1);
    return recorder.onnx("Tile", {x, listOf(x.graph(), counts)});
  });
}

Array concatenate(const Arrays& parts, int64_t axis) {
  const Recorder& recorder = Recorder::begin("concatenate");
  if (parts.empty()) recorder.graph().fail("there are no arrays");
  return recorder.array(concat(recorder.promoted(parts), axis));
}

Array stack(const Arrays& parts, int64_t axis) {
  Arrays layers;
  for (const Array& part : parts) layers.push_back(expandDims(part, {axis}));
  return concatenate(layers, axis);
}

Arrays split(const Array& array, int64_t parts, int64_t axis) {
  const Recorder& recorder = Recorder::begin("split");
  const Value x = recorder(array);
  const std::string what = toText("cannot split ", array.typeText(), " into ", parts, " equal parts");
  if (parts < 1 || parts > UINT16_MAX) recorder.graph().fail(what);
  const ir::Expr length = floorDiv(x.size(axis), parts);
  recorder.graph().requireEqual(length * parts, x.size(axis), what);
  Arrays pieces;
  for (int64_t part = 0; part < parts; ++part)
    pieces.push_back(recorder.array(slice(x, axis, length * part, length)));
  return pieces;
}

Array pad(const Array& array, const Extents& before, const Extents& after, const std::string& mode,
          const Array& value) {
  return moved("pad", array, [&](const Recorder& recorder, Value x) {
    ir::Shape amounts = recorder(before);
    llvm::append_range(amounts, recorder(after));
    return recorder.onnx("Pad", {x, listOf(x.graph(), amounts), recorder.as(value, x.dtype())},
                         {{"mode", mode}});
  });
}

Array tril(const Array& x, int64_t diagonal) { return triangle("tril", x, diagonal, false); }

Array triu(const Array& x, int64_t diagonal) { return triangle("triu", x, diagonal, true); }

}  // namespace planish
