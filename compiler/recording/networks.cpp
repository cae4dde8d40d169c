// The layers of neural networks, in PyTorch's terms.
#include <cmath>

#include "compiler/onnx/operators.h"
#include "compiler/recording/recorder.h"
#include "planish/transforms.h"

namespace planish {
namespace {

using ir::Value;
using Attributes = std::map<std::string, Attribute>;

PerAxis forEachAxis(Value x, const PerAxis& numbers) {
  if (x.rank() < 3)
    x.graph().fail(x.graph().describe(x.shape()), " needs a batch axis, a channel axis and spatial ones");
  return numbers.size() == 1 ? PerAxis(x.rank() - 2, numbers[0]) : numbers;
}

Attributes attributesOf(Value x, const Windows& windows) {
  PerAxis pads = forEachAxis(x, windows.padding);
  if (std::ssize(pads) == x.rank() - 2) llvm::append_range(pads, PerAxis(pads));
  return {{"strides", forEachAxis(x, windows.stride)},
          {"pads", pads},
          {"dilations", forEachAxis(x, windows.dilation)}};
}

Array convolved(const char* name, const char* onnxName, Arrays operands, const std::optional<Array>& bias,
                const Windows& windows, int64_t groups) {
  const Recorder& recorder = Recorder::begin(name);
  if (bias) operands.push_back(*bias);
  const ir::Values values = recorder.promoted(operands);
  Attributes attributes = attributesOf(values[0], windows);
  attributes["group"] = groups;
  return recorder.array(recorder.onnx(onnxName, values, attributes));
}

Array pooled(const char* name, const char* onnxName, const Array& x, const PerAxis& window,
             const Windows& windows, Attributes attributes) {
  const Recorder& recorder = Recorder::begin(name);
  attributes.merge(attributesOf(recorder(x), windows));
  attributes["kernel_shape"] = forEachAxis(recorder(x), window);
  return recorder.array(recorder.onnx(onnxName, {recorder(x)}, attributes));
}

Array normalized(const char* name, const Array& x, const std::optional<Array>& weight, double epsilon,
                 bool centered) {
  const Recorder& recorder = Recorder::begin(name);
  const int axes = weight ? std::max(weight->rank(), 1) : 1;
  const Array y = recorder.array(normalize(recorder(x), -axes, epsilon, centered));
  return weight ? y * *weight : y;
}

// As [batch, heads, tokens, size].
Value byBatchAndHead(Value x) {
  while (x.rank() < 4) x = unsqueeze(x, {0});
  return ir::reshape(x,
                     {product(std::span(x.shape()).first(x.rank() - 3)), x.size(-3), x.size(-2), x.size(-1)});
}

}  // namespace

Array conv(const Array& x, const Array& filter, const std::optional<Array>& bias, const Windows& windows,
           int64_t groups) {
  return convolved("conv", "Conv", {x, filter}, bias, windows, groups);
}

Array convTranspose(const Array& x, const Array& filter, const std::optional<Array>& bias,
                    const Windows& windows, int64_t groups) {
  return convolved("conv_transpose", "ConvTranspose", {x, filter}, bias, windows, groups);
}

Array maxPool(const Array& x, const PerAxis& window, const Windows& windows) {
  return pooled("max_pool", "MaxPool", x, window, windows, {});
}

Array avgPool(const Array& x, const PerAxis& window, const Windows& windows) {
  return pooled("avg_pool", "AveragePool", x, window, windows, {{"count_include_pad", 1}});
}

Array softmax(const Array& x, int64_t axis) {
  const Recorder& recorder = Recorder::begin("softmax");
  return recorder.array(ir::softmax(recorder.as(x, realType(x.dtype())), axis));
}

Array logSoftmax(const Array& x, int64_t axis) {
  const Recorder& recorder = Recorder::begin("log_softmax");
  return recorder.array(recorder.onnx("LogSoftmax", {recorder.as(x, realType(x.dtype()))}, {{"axis", axis}}));
}

Array crossEntropy(const Array& logits, const Array& labels) {
  const Recorder& recorder = Recorder::begin("cross_entropy");
  if (!isInteger(labels.dtype())) recorder.graph().fail("the labels must be integers, not ", labels.dtype());
  // PyTorch's mark for a label that does not count.
  constexpr int64_t kIgnored = -100;
  return recorder.array(recorder.onnx("SoftmaxCrossEntropyLoss", recorder(Arrays{logits, labels}),
                                      {{"ignore_index", kIgnored}}));
}

Array layerNorm(const Array& x, const std::optional<Array>& weight, const std::optional<Array>& bias,
                double epsilon) {
  const Array y = normalized("layer_norm", x, weight, epsilon, true);
  return bias ? y + *bias : y;
}

Array rmsNorm(const Array& x, const std::optional<Array>& weight, double epsilon) {
  return normalized("rms_norm", x, weight, epsilon, false);
}

Array groupNorm(const Array& x, int64_t groups, const Array& weight, const Array& bias, double epsilon) {
  const Recorder& recorder = Recorder::begin("group_norm");
  return recorder.array(recorder.onnx("GroupNormalization", recorder.promoted({x, weight, bias}),
                                      {{"num_groups", groups}, {"epsilon", epsilon}}));
}

Array batchNorm(const Array& x, const Array& mean, const Array& variance, const Array& weight,
                const Array& bias, double epsilon) {
  const Recorder& recorder = Recorder::begin("batch_norm");
  return recorder.array(recorder.onnx("BatchNormalization", recorder(Arrays{x, weight, bias, mean, variance}),
                                      {{"epsilon", epsilon}}));
}

Arrays batchNormTraining(const Array& x, const Array& runningMean, const Array& runningVariance,
                         const Array& weight, const Array& bias, double momentum, double epsilon) {
  const Recorder& recorder = Recorder::begin("batch_norm");
  if (x.rank() < 2) recorder.graph().fail(x.typeText(), " has no channel axis");
  const Array wide = recorder.array(widened(recorder(x)));
  std::vector<int64_t> axes = importer::countUp(0, x.rank());
  std::erase(axes, 1);
  const Array centre = mean(wide, axes);
  const auto moved = [&](const Array& running, const Array& now) {
    return astype(running + (stopGradient(now) - running) * momentum, running.dtype());
  };
  return {batchNorm(x, centre, variance(wide, axes), weight, bias, epsilon), moved(runningMean, centre),
          moved(runningVariance, variance(wide, axes, false, 1))};
}

Array attention(const Array& query, const Array& key, const Array& value, const std::optional<Array>& mask,
                bool isCausal, std::optional<double> scale) {
  const Recorder& recorder = Recorder::begin("attention");
  ir::Values operands = recorder.promoted({query, key, value});
  if (query.rank() < 2 || key.rank() != query.rank() || value.rank() != query.rank())
    recorder.graph().fail("the query ", query.typeText(), ", key ", key.typeText(), " and value ",
                          value.typeText(), " need the same number of axes, at least two");
  const double factor = scale ? *scale : 1 / std::sqrt(static_cast<double>(query.size(-1).value()));
  ir::Shape shape = operands[0].shape();
  if (mask) {
    shape.back() = operands[1].size(-2);
    operands.push_back(ir::broadcastTo(recorder(*mask), shape));
  }
  llvm::transform(operands, operands.begin(), byBatchAndHead);
  shape.back() = operands[2].size(-1);
  return recorder.array(ir::reshape(
      recorder.onnx("Attention", operands, {{"is_causal", int64_t{isCausal}}, {"scale", factor}}), shape));
}

}  // namespace planish
