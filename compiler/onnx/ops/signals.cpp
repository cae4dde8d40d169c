// Fourier transforms, as products in float64, and the mel scale.
#include <cmath>
#include <limits>
#include <numbers>

#include "compiler/onnx/operators.h"

namespace planish::importer {
namespace {

// Complex tensors have a last axis of 2. A real one may have 1 there.

// exp(-2 pi i j k / length) as the real matrix that multiplies by it: [j, parts, k, 2].
Value rotations(Graph& graph, const Expr& rows, const Expr& parts, const Expr& columns, const Expr& length) {
  // In quarters of a step, so that sines are cosines too. Whole turns are taken off exactly.
  const Value quarters = iota(graph, {rows, parts, columns, 2}, [&](const Coordinates& at) {
    return 4 * mod(at[0] * at[2], max(length, 1)) + (at[3] - at[1]) * length;
  });
  const Value size = scalarOf(graph, length, DType::f64);
  const Value turns = abs(cast(quarters, DType::f64) / size);
  const Value phase = turns - floor(turns / 4) * 4;
  // This form gives exact zeros and ones.
  return sin((abs(phase - 2) - 1) * (std::numbers::pi / 2));
}

// The largest divisor that is not above the square root, or 1 if splitting does not pay.
int64_t splitOf(const Expr& length) {
  constexpr int64_t kLongestUnsplit = 64;
  const int64_t n = length.asConstant().value_or(0);
  if (n <= kLongestUnsplit) return 1;
  auto divisor = static_cast<int64_t>(std::sqrt(n));
  while (n % divisor != 0) --divisor;
  return divisor;
}

// The first `count` frequencies of [signals, length, parts].
Value fourier(Value x, const Expr& count) {
  Graph& graph = x.graph();
  const Expr& signals = x.size(0);
  const Expr& length = x.size(1);
  const Expr& parts = x.size(2);
  const int64_t inner = splitOf(length);
  if (inner == 1)
    return reshape(matmul(flatten(x, 1), flatten(rotations(graph, length, parts, count, length), 2)),
                   {signals, count, 2});
  // Cooley and Tukey's step.
  const Expr outer = floorDiv(length, inner);
  const Value strided =
      reshape(moveAxis(reshape(x, {signals, outer, inner, parts}), 2, 1), {signals * inner, outer, parts});
  const Value first = reshape(fourier(strided, outer), {signals, inner, outer, 2, 1});
  const Value turned =
      reduce(Reduction::sum, first * moveAxis(rotations(graph, inner, 2, outer, length), 1, 2), {3});
  const Value second = fourier(reshape(moveAxis(turned, 1, 2), {signals * outer, inner, 2}), inner);
  return slice(reshape(moveAxis(reshape(second, {signals, outer, inner, 2}), 2, 1), {signals, length, 2}), 1,
               0, count);
}

// The first and the middle frequency of a real signal are real, whatever rounding leaves there.
Value spectrum(const Node& node, Value x, const Expr& count) {
  const Value y = fourier(x, count);
  if (x.size(2) != 1) return y;
  const Value doubled = positionsAlong(y, 1) * 2;
  const Value isReal = equal(doubled, 0) | equal(doubled, scalarOf(x.graph(), x.size(1)));
  const Value isZero = isReal & equal(positionsAlong(y, 2), 1);
  const Value exact = where(isZero, 0, y);
  if (!node.modelUses("Atan")) return exact;
  // A negative real number has the angle pi, but exporters write `angle` with a test of `imaginary > 0`,
  // which makes it -pi. Such models work elsewhere by rounding errors, so here the number goes just above the
  // axis.
  return where(isZero & less(slice(y, 2, 0, 1), 0), std::numeric_limits<float>::min(), exact);
}

Value conjugate(Value x) { return where(equal(positionsAlong(x, -1), 0), x, -x); }

Value signalInput(const Node& node, int mostRank) {
  const Value x = node.input(0, 2, mostRank);
  node.graph().requireEqual(floorDiv(x.size(-1) + 1, 2), 1, "the last axis must be 1 or 2 long");
  return cast(x, DType::f64);
}

Results importDft(const Node& node) {
  const Value input = signalInput(node, INT_MAX);
  const int axis = input.axis(node.optionalInput(2) ? node.numberInput(2).integer()
                                                    : node.integer("axis", node.opset() < 20 ? 1 : -2));
  if (axis == input.rank() - 1) node.fail("the last axis holds real and imaginary parts, not the signal");
  const bool inverts = node.flag("inverse");
  const bool givesReal = inverts && node.flag("onesided");
  const Expr& given = input.size(axis);
  const Expr length = node.optionalInput(1) ? node.sizeInput(1) : givesReal ? 2 * (given - 1) : given;
  node.graph().requireAtMost(1, length, "the transform cannot be empty");
  const Expr count = node.flag("onesided") && !inverts ? floorDiv(length, 2) + 1 : length;

  const Value moved = moveAxis(input, axis, -2);
  Shape shape(moved.shape().begin(), moved.shape().end() - 2);
  Value x = pad(reshape(moved, {product(shape), given, input.size(-1)}), {0, 0, 0}, {0, length - given, 0});
  if (givesReal) {
    // A frequency stands for its mirror image too, unless it is its own.
    const Value doubled = positionsAlong(x, 1) * 2;
    const Value size = scalarOf(node.graph(), length);
    x = where(less(size, doubled), 0, where(equal(doubled, 0) | equal(doubled, size), x, x * 2));
  }
  Value y = inverts ? conjugate(fourier(conjugate(x), count)) / scalarOf(node.graph(), length, DType::f64)
                    : spectrum(node, x, count);
  if (givesReal) y = slice(y, 2, 0, 1);
  shape.insert(shape.end(), {count, y.size(2)});
  return cast(moveAxis(reshape(y, shape), -2, axis), node.input(0).dtype());
}

Results importStft(const Node& node) {
  Graph& graph = node.graph();
  // Exporters leave out a real signal's last axis.
  const Value x =
      node.input(0).rank() == 2 ? unsqueeze(cast(node.input(0), DType::f64), {2}) : signalInput(node, 3);
  const Value window = node.optionalInput(2) ? cast(node.input(2, 1, 1), DType::f64) : Value();
  const Expr step = node.sizeInput(1);
  const Expr length = window ? window.size(0) : node.optionalInput(3) ? node.sizeInput(3) : x.size(1);
  if (window && node.optionalInput(3))
    graph.requireEqual(node.sizeInput(3), length, "the window does not fit the frames");
  graph.requireAtMost(1, min(step, length), "the frames' step and length must be positive");
  graph.requireAtMost(length, x.size(1), "the signal is shorter than a frame");
  const Expr frames = floorDiv(x.size(1) - length, max(step, 1)) + 1;
  Value framed = view(x, {x.size(0), frames, length, x.size(2)},
                      [&](const Coordinates& at) { return Coordinates{at[0], at[1] * step + at[2], at[3]}; });
  if (window) framed = framed * unsqueeze(window, {1});
  const Expr count = node.flag("onesided", true) ? floorDiv(length, 2) + 1 : length;
  const Value y = spectrum(node, reshape(framed, {x.size(0) * frames, length, x.size(2)}), count);
  return cast(reshape(y, {x.size(0), frames, count, 2}), node.input(0).dtype());
}

Results importMelWeightMatrix(const Node& node) {
  Graph& graph = node.graph();
  const Expr bands = node.sizeInput(0);
  const Expr length = node.sizeInput(1);
  const auto number = [&](size_t position) { return cast(reshape(node.input(position), {}), DType::f64); };
  const auto countedTo = [&](const Expr& end) { return cast(countTo(graph, end), DType::f64); };
  const Value low = log1p(number(3) / 700);
  const Value mels = low + countedTo(bands + 2) * (log1p(number(4) / 700) - low) / (number(0) + 2);
  const Value edges = floor((number(1) + 1) * (expm1(mels) * 700) / number(2));
  const Value left = slice(edges, 0, 0, bands);
  const Value centre = slice(edges, 0, 1, bands);
  const Value right = slice(edges, 0, 2, bands);
  const Value bins = unsqueeze(countedTo(floorDiv(length, 2) + 1), {1});
  const Value slope =
      where(less(bins, centre), (bins - left) / (centre - left), (right - bins) / (right - centre));
  return cast(where(equal(bins, centre), 1, maximum(slope, 0)), node.dtype("output_datatype", DType::f32));
}

}  // namespace

Operators signalOperators() {
  constexpr std::string_view kCost =
      "A length that is dynamic, or a large prime, costs its square in time and memory";
  return {
      {"DFT", 17, 3, "axis inverse onesided", importDft, kCost},
      {"MelWeightMatrix", 17, 5, "output_datatype", importMelWeightMatrix},
      {"STFT", 17, 4, "onesided", importStft, kCost},
  };
}

}  // namespace planish::importer
