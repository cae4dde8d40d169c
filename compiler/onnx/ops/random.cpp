// Random numbers. Each is a hash of a key and its own position, so no order of computing changes them.
#include <llvm/Support/xxhash.h>

#include <bit>
#include <cmath>
#include <numbers>

#include "compiler/onnx/operators.h"

namespace planish::importer {
namespace {

// SplitMix64's number at a position of the stream that starts at `key`.
Value hashed(Value key, Value position) {
  const auto folded = [](Value x, int bits) { return x ^ apply(ScalarOp::shiftRight, {x, bits}); };
  const Value state = key + (cast(position, DType::u64) + 1) * 0x9E3779B97F4A7C15U;
  return folded(folded(folded(state, 30) * 0xBF58476D1CE4E5B9U, 27) * 0x94D049BB133111EBU, 31);
}

Value keyOf(const Node& node) {
  Graph& graph = node.graph();
  if (!node.has("seed"))
    return hashed(graph.create<EntropyOp>({}, DType::u64),
                  full(graph, {}, DType::u64, llvm::xxh3_64bits(node.outputName(0))));
  // Dropout's seed is an integer.
  const int64_t seed =
      node.type() == "Dropout" ? node.integer("seed") : std::bit_cast<int64_t>(node.real("seed"));
  Value key = hashed(full(graph, {}, DType::u64, seed), scalarOf(graph, 0));
  for (const Expr& counter : node.loopCounters()) key = hashed(key, scalarOf(graph, counter));
  return key;
}

// In [0, 1), as float64 if `dtype` is that, and else as float32.
Value uniform(const Node& node, const Shape& shape, DType dtype) {
  const DType real = dtype == DType::f64 ? dtype : DType::f32;
  const int digits = dtype == DType::f64 ? 53 : 24;
  const Value positions =
      iota(node.graph(), shape, [&](const Coordinates& at) { return linearize(at, shape); });
  return cast(apply(ScalarOp::shiftRight, {hashed(keyOf(node), positions), 64 - digits}), real) *
         std::ldexp(1.0, -digits);
}

Value uniformBetween(const Node& node, const Shape& shape, DType dtype) {
  const double low = node.real("low", 0);
  return uniform(node, shape, dtype) * (node.real("high", 1) - low) + low;
}

// By Box and Muller's method.
Value normal(const Node& node, Shape shape, DType dtype) {
  shape.insert(shape.begin(), 2);
  const Values pair = split(uniform(node, shape, dtype), 0, {1, 1});
  const Value standard = sqrt(log(1 - pair[0]) * -2) * cos(pair[1] * (2 * std::numbers::pi));
  return squeeze(standard, {0}) * node.real("scale", 1) + node.real("mean", 0);
}

template <auto Draw>
Results drawn(const Node& node) {
  const Value like = node.has("shape") ? Value() : node.input(0);
  const DType dtype = node.dtype("dtype", like ? like.dtype() : DType::f32);
  if (!isFloat(dtype)) node.fail("it cannot draw numbers of the type ", dtype);
  const Integers sizes = node.integers("shape", Integers());
  for (const int64_t size : sizes) node.graph().requireAtMost(0, size, "a size cannot be negative");
  return cast(Draw(node, like ? like.shape() : Shape(sizes.begin(), sizes.end()), dtype), dtype);
}

Results importBernoulli(const Node& node) {
  const Value chance = widened(node.input(0));
  return cast(less(uniform(node, chance.shape(), chance.dtype()), chance),
              node.dtype("dtype", node.input(0).dtype()));
}

Results importMultinomial(const Node& node) {
  const Value bounds = scan(Reduction::sum, softmax(cast(node.input(0, 2, 2), DType::f64), 1), 1);
  const int64_t samples = node.integer("sample_size", 1);
  if (samples < 0) node.fail("attribute 'sample_size' cannot be ", samples);
  const Value points =
      uniform(node, {bounds.size(0), samples}, DType::f64) * reduce(Reduction::maximum, bounds, {1}, true);
  const Value passed = lessEqual(unsqueeze(bounds, {1}), unsqueeze(points, {2}));
  return reduce(Reduction::sum, cast(passed, node.dtype("dtype", DType::i32)), {2});
}

Results importDropout(const Node& node) {
  Graph& graph = node.graph();
  const Value x = node.input(0);
  const Value trains = node.optionalInput(2);
  const auto known = trains ? knownNumbers(trains) : std::vector<Scalar>{0};
  if (known && known->size() == 1 && known->front().integer() == 0)
    return {x, full(graph, x.shape(), node.opset() < 10 ? x.dtype() : DType::boolean, 1)};
  const DType wide = widened(x).dtype();
  const Value stated = node.optionalInput(1) ? cast(node.input(1), wide) : full(graph, {}, wide, 0.5);
  const Value ratio = where(reshape(trains, {}), reshape(stated, {}), 0);
  const Value kept = lessEqual(ratio, uniform(node, x.shape(), wide));
  return {cast(widened(x) * cast(kept, wide) / (1 - ratio), x.dtype()), kept};
}

}  // namespace

Operators randomOperators() {
  return {
      {"Bernoulli", 15, 1, "dtype seed", importBernoulli},
      {"Dropout", 7, 3, "ratio seed", importDropout},
      {"Multinomial", 7, 1, "dtype sample_size seed", importMultinomial},
      {"RandomNormal", 1, 0, "dtype mean scale seed shape", drawn<normal>},
      {"RandomNormalLike", 1, 1, "dtype mean scale seed", drawn<normal>},
      {"RandomUniform", 1, 0, "dtype high low seed shape", drawn<uniformBetween>},
      {"RandomUniformLike", 1, 1, "dtype high low seed", drawn<uniformBetween>},
  };
}

}  // namespace planish::importer
