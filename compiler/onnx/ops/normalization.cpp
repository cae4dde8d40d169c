// Normalisation by stored statistics, and by those of the input.
#include "compiler/onnx/operators.h"

namespace planish::importer {
namespace {

double epsilonOf(const Node& node) { return node.real("epsilon", 1e-5F); }

// Both keep their axes.
struct Moments {
  Value mean;
  Value variance;
};

Moments momentsOf(Value x, const Integers& axes) {
  const Value centre = mean(x, axes, true);
  const Value deviation = x - centre;
  return {centre, mean(deviation * deviation, axes, true)};
}

Results importBatchNormalization(const Node& node) {
  const Value x = node.input(0, 1);
  const DType wide = widened(x).dtype();
  if (node.opset() < 14 && node.wantsOutput(1)) node.fail("training mode is not supported before opset 14");
  const auto parameter = [&](size_t position) {
    const Value given = cast(node.input(position), wide);
    if (x.rank() == 1) return reshape(given, {});
    return node.flag("spatial", true) ? alongAxis(given, x, 1)
                                      : reshape(given, {x.shape().begin() + 1, x.shape().end()});
  };
  const Moments stored{parameter(3), parameter(4)};
  const auto normalized = [&](const Moments& moments) {
    const Value scale = parameter(1) / sqrt(moments.variance + epsilonOf(node));
    return cast(widened(x) * scale + (parameter(2) - moments.mean * scale), x.dtype());
  };
  if (!node.flag("training_mode")) return normalized(stored);

  Integers axes = countUp(0, x.rank());
  std::erase(axes, 1);
  const Moments batch = momentsOf(widened(x), axes);
  const double momentum = node.real("momentum", 0.9F);
  const auto running = [&](Value before, Value now) {
    return cast(reshape(before * momentum + now * (1 - momentum), node.input(3).shape()),
                node.input(3).dtype());
  };
  return {normalized(batch), running(stored.mean, batch.mean), running(stored.variance, batch.variance)};
}

Results importLayerNormalization(const Node& node) {
  const Value x = node.input(0);
  const int axis = x.axis(node.integer("axis", -1));
  Value y = normalize(x, axis, epsilonOf(node), true) * broadcastTo(node.input(1), x.shape());
  if (const Value bias = node.optionalInput(2)) y = y + broadcastTo(bias, x.shape());
  if (node.outputCount() == 1) return y;
  const Moments moments = momentsOf(widened(x), countUp(axis, x.rank()));
  const DType stash = node.dtype("stash_type", DType::f32);
  return {y, cast(moments.mean, stash), cast(1 / sqrt(moments.variance + epsilonOf(node)), stash)};
}

Results importRmsNormalization(const Node& node) {
  const Value x = node.input(0);
  const Value scale = node.input(1);
  return cast(normalize(x, node.integer("axis", -1), epsilonOf(node), false), scale.dtype()) *
         broadcastTo(scale, x.shape());
}

Results importInstanceNormalization(const Node& node) {
  const Value x = node.input(0, 3);
  return normalize(x, 2, epsilonOf(node), true) * alongAxis(node.input(1), x, 1) +
         alongAxis(node.input(2), x, 1);
}

Results importGroupNormalization(const Node& node) {
  const Value x = node.input(0, 2);
  const int64_t groups = node.integer("num_groups");
  if (groups < 1) node.fail("attribute 'num_groups' cannot be ", groups);
  Shape grouped = x.shape();
  grouped[1] = floorDiv(x.size(1), groups);
  grouped.insert(grouped.begin() + 1, groups);
  Value y = normalize(reshape(x, grouped), 2, epsilonOf(node), true);
  // Opset 18 has a scale and a bias for each group, not for each channel.
  if (node.opset() >= 21) y = reshape(y, x.shape());
  return reshape(y * alongAxis(node.input(1), y, 1) + alongAxis(node.input(2), y, 1), x.shape());
}

Results importMeanVarianceNormalization(const Node& node) {
  const Value x = widened(node.input(0));
  const Integers axes = node.integers("axes", Integers{0, 2, 3});
  const Moments moments = momentsOf(x, axes.empty() ? countUp(0, x.rank()) : axes);
  return cast((x - moments.mean) / (sqrt(moments.variance) + node.real("epsilon", 1e-9F)),
              node.input(0).dtype());
}

Results importLpNormalization(const Node& node) {
  const Value x = widened(node.input(0));
  const int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) node.fail("attribute 'p' must be 1 or 2, not ", p);
  const Value total = reduce(Reduction::sum, p == 1 ? abs(x) : x * x, {node.integer("axis", -1)}, true);
  return cast(where(equal(total, 0), 0, x / (p == 1 ? total : sqrt(total))), node.input(0).dtype());
}

Results importLrn(const Node& node) {
  const Value x = moveAxis(widened(node.input(0, 2)), 1, -1);
  const int64_t size = node.integer("size");
  if (size < 1 || size > INT_MAX) node.fail("attribute 'size' cannot be ", size);
  Shape before(x.rank());
  Shape after(x.rank());
  before.back() = (size - 1) / 2;
  after.back() = size / 2;
  const Integers one{1};
  const Value near = windows(pad(x, before, after), {size}, one, one);
  const Value energy =
      reduce(Reduction::sum, near * near, {-1}) * (node.real("alpha", 1e-4F) / static_cast<double>(size));
  const Value y = x / pow(energy + node.real("bias", 1), node.real("beta", 0.75));
  return cast(moveAxis(y, -1, 1), node.input(0).dtype());
}

}  // namespace

Operators normalizationOperators() {
  return {
      {"BatchNormalization", 7, 5, "epsilon momentum spatial training_mode", importBatchNormalization,
       "Training mode only from opset 14"},
      {"GroupNormalization", 18, 3, "epsilon num_groups stash_type", importGroupNormalization},
      {"InstanceNormalization", 6, 3, "epsilon", importInstanceNormalization},
      {"LRN", 1, 1, "alpha beta bias size", importLrn},
      // ONNX Runtime has it in older opsets too, and its optimiser writes it there.
      {"LayerNormalization", 1, 3, "axis epsilon stash_type", importLayerNormalization},
      {"LpNormalization", 1, 1, "axis p", importLpNormalization},
      {"MeanVarianceNormalization", 9, 1, "axes epsilon", importMeanVarianceNormalization},
      {"RMSNormalization", 23, 2, "axis epsilon stash_type", importRmsNormalization},
      // ONNX Runtime's older name for it, which files have in either domain.
      {"SimplifiedLayerNormalization", 1, 2, "axis epsilon stash_type", importRmsNormalization},
      {"com.microsoft.SimplifiedLayerNormalization", 1, 2, "axis epsilon stash_type", importRmsNormalization},
  };
}

}  // namespace planish::importer
