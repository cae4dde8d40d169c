#include "compiler/recording/training_step.h"

#include <cmath>
#include <cstring>

#include "compiler/recording/recorder.h"
#include "planish/distributed.h"
#include "planish/operations.h"
#include "planish/transforms.h"

namespace planish {
namespace {

constexpr float kFirstLossScale = 65536;
// After this many steps without an overflow, the scale doubles.
constexpr int64_t kStepsBeforeGrowth = 2000;

Tensor zeros(DType dtype, const Shape& shape) {
  Tensor tensor(dtype, shape);
  std::memset(tensor.data(), 0, tensor.bytes());
  return tensor;
}

Arrays part(const Arrays& all, size_t first, size_t count) {
  const auto some = std::span(all).subspan(first, count);
  return {some.begin(), some.end()};
}

// In one exchange.
Arrays averagedOverProcesses(Arrays arrays) {
  Arrays flat;
  for (const Array& array : arrays)
    if (isFloat(array.dtype())) flat.push_back(reshape(array, {-1}));
  const Array all = allReduce(concatenate(flat) / processCount());
  Size start = 0;
  auto next = flat.begin();
  for (Array& array : arrays) {
    if (!isFloat(array.dtype())) continue;
    const Size end = start + (next++)->size(0);
    array = astype(reshape(subscript(all, {Slice{std::exchange(start, end), end}}), array.shape()),
                   array.dtype());
  }
  return arrays;
}

}  // namespace

TrainingStep::TrainingStep(size_t parameters, size_t buffers, const Optimizer& optimizer,
                           const TrainingOptions& options)
    : parameters_(parameters),
      buffers_(buffers),
      optimizer_(optimizer),
      mixedPrecision_(options.mixedPrecision),
      isDistributed_(options.distributed) {
  if (parameters == 0) fail("there are no parameters to train");
  if (mixedPrecision_ && !isHalf(*mixedPrecision_))
    fail("mixed precision takes float16 or bfloat16, not ", *mixedPrecision_);
  for (const double beta : {optimizer.beta1, optimizer.beta2})
    if (std::isnan(beta) || beta < 0 || beta >= 1) fail("a beta must be at least 0 and below 1, not ", beta);
  for (const double amount : {optimizer.momentum, optimizer.weightDecay, optimizer.epsilon})
    if (!std::isfinite(amount) || amount < 0) fail("momentum, weight decay and epsilon cannot be ", amount);
}

size_t TrainingStep::momentCount() const {
  return optimizer_.kind != Optimizer::Kind::sgd ? 2 : optimizer_.momentum != 0 ? 1 : 0;
}

void TrainingStep::addOptimizerState(NamedTensors& state) const {
  for (size_t parameter = 0; parameter < parameters_; ++parameter) {
    const auto [name, tensor] = state[parameter];
    if (tensor.dtype() != DType::f32 && tensor.dtype() != DType::f64)
      fail("parameter '", name, "' is ", tensor.dtype(), ", but must be float32 or float64");
    for (size_t moment = 1; moment <= momentCount(); ++moment)
      state.emplace_back(toText("optimizer/moment", moment, "/", name),
                         zeros(tensor.dtype(), tensor.shape()));
  }
  state.emplace_back("optimizer/steps", zeros(DType::i64, {}));
  if (!mixedPrecision_) return;
  state.emplace_back("optimizer/steps_since_overflow", zeros(DType::i64, {}));
  state.emplace_back("optimizer/loss_scale",
                     Tensor::copyOf(Tensor::wrap(DType::f32, {}, &kFirstLossScale).view()));
}

Arrays TrainingStep::updated(const Array& parameter, Array gradient, const Arrays& moments, const Array& rate,
                             const Array& step, const std::optional<Array>& isKept) const {
  const Optimizer& o = optimizer_;
  const auto typed = [&](const Array& scalar) { return astype(scalar, parameter.dtype()); };
  const bool decaysWeights = o.kind == Optimizer::Kind::adamw;
  if (o.weightDecay != 0 && !decaysWeights) gradient = gradient + o.weightDecay * parameter;
  // The parameter follows from the moments as they are stored, so that one kernel computes them all.
  const auto kept = [&](const Array& after, const Array& before) {
    return isKept ? where(*isKept, after, before) : after;
  };
  if (moments.empty()) return {kept(parameter - typed(rate) * gradient, parameter)};
  if (o.kind == Optimizer::Kind::sgd) {
    const Array velocity = kept(o.momentum * moments[0] + gradient, moments[0]);
    return {kept(parameter - typed(rate) * velocity, parameter), velocity};
  }
  const auto correction = [&](double beta) { return -expm1(astype(step, rate.dtype()) * std::log(beta)); };
  const Array first = kept(o.beta1 * moments[0] + (1 - o.beta1) * gradient, moments[0]);
  const Array second = kept(o.beta2 * moments[1] + (1 - o.beta2) * square(gradient), moments[1]);
  const Array decayed = decaysWeights ? parameter * typed(1 - rate * o.weightDecay) : parameter;
  const Array spread = sqrt(second) * typed(rsqrt(correction(o.beta2))) + o.epsilon;
  return {kept(decayed - typed(rate / correction(o.beta1)) * first / spread, parameter), first, second};
}

Arrays TrainingStep::record(const Trainer::Loss& loss, const Arrays& state, const Array& rate,
                            const Arrays& batch) const {
  const auto narrowed = [&](Arrays arrays) {
    for (Array& array : arrays)
      if (mixedPrecision_ && array.dtype() == DType::f32) array = astype(array, *mixedPrecision_);
    return arrays;
  };
  const Array scale = mixedPrecision_ ? state.back() : Array(1.0);
  Arrays given;
  const auto scaledLoss = [&](const Arrays& parameters) {
    given = loss(narrowed(parameters), part(state, parameters_, buffers_), narrowed(batch));
    if (given.size() != 1 + buffers_)
      fail("the loss must come with ", buffers_, " buffers, not ", std::ssize(given) - 1);
    return Arrays{given[0] * scale};
  };
  Arrays results = valueAndGrad(scaledLoss, part(state, 0, parameters_)).gradients;
  for (size_t buffer = 0; buffer < buffers_; ++buffer) {
    const Array& before = state[parameters_ + buffer];
    results.push_back(full(before.shape(), given[1 + buffer], before.dtype()));
  }
  results.push_back(astype(given[0], rate.dtype()));
  if (isDistributed_) results = averagedOverProcesses(results);
  // The host sees any fault here, before the state is touched.
  Recorder::current().graph().endBlock();

  const size_t firstMoment = parameters_ + buffers_;
  const size_t steps = firstMoment + parameters_ * momentCount();
  Arrays next = state;
  next[steps] = state[steps] + 1;
  std::ranges::copy(part(results, parameters_, buffers_), next.begin() + static_cast<ptrdiff_t>(parameters_));
  std::optional<Array> isFinite;
  for (size_t index = 0; mixedPrecision_ && index < parameters_; ++index)
    isFinite = isFinite.value_or(true) & all(elementwise("isfinite", {results[index]}));
  for (size_t index = 0; index < parameters_; ++index) {
    const size_t moments = firstMoment + index * momentCount();
    const Arrays after = updated(state[index], mixedPrecision_ ? results[index] / scale : results[index],
                                 part(state, moments, momentCount()), rate, next[steps], isFinite);
    next[index] = after[0];
    std::copy(after.begin() + 1, after.end(), next.begin() + static_cast<ptrdiff_t>(moments));
  }
  if (isFinite) {
    for (size_t index = parameters_; index < firstMoment; ++index)
      next[index] = where(*isFinite, next[index], state[index]);
    next[steps] = where(*isFinite, next[steps], state[steps]);
    next[steps + 1] = where(*isFinite, (state[steps + 1] + 1) % kStepsBeforeGrowth, 0);
    next.back() = where(*isFinite, where(next[steps + 1] == 0, scale * 2, scale), scale / 2);
  }
  next.push_back(results.back());
  return next;
}

}  // namespace planish
