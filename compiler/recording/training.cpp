// Holds a training's state on its device. A step overwrites it, once nothing more can fail.
#include "planish/training.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <mutex>
#include <set>

#include "compiler/recording/safetensors.h"
#include "compiler/recording/training_step.h"

namespace planish {

class Trainer::Impl {
 public:
  Impl(NamedTensors given, TrainingStep step, const TrainingOptions& options)
      : state(std::move(given)), device(options.load.device.value_or(state[0].second.device())), step_(step) {
    if (device.kind == DeviceKind::automatic)
      fail("a trainer's state stays on one device, so that cannot be auto");
    LoadOptions load = options.load;
    load.device = device;
    cache_ = JitCache(options.compile, load);
    step.addOptimizerState(state);
    std::set<std::string> names;
    for (auto& [name, tensor] : state) {
      if (!names.insert(name).second) fail("two tensors are named '", name, "'");
      tensor = tensor.device() == device ? Tensor::copyOf(tensor.view()) : tensor.to(device);
    }
  }

  // Also leaves the arguments ready.
  std::shared_ptr<const JitCache::Entry> entryFor(const Loss& loss, std::span<const JitArgument> batch) {
    // Scalars are as wide as the parameters, since a device may lack float64.
    const bool isWide = state[0].second.dtype() == DType::f64;
    narrowRate_ = static_cast<float>(rate);
    arguments_.clear();
    for (const auto& [name, tensor] : state) arguments_.push_back({tensor.view()});
    arguments_.push_back(
        {isWide ? TensorView{DType::f64, {}, &rate} : TensorView{DType::f32, {}, &narrowRate_}});
    arguments_.insert(arguments_.end(), batch.begin(), batch.end());
    inputs.resize(arguments_.size());
    std::ranges::transform(arguments_, inputs.begin(), &JitArgument::view);
    const auto record = [&](const Arrays& x) {
      const auto end = x.begin() + std::ssize(state);
      return JitResults{.arrays = step_.record(loss, {x.begin(), end}, *end, {end + 1, x.end()}),
                        .overwritten = state.size()};
    };
    const auto entry = cache_.find(arguments_);
    return entry ? entry : cache_.findOrCompile(arguments_, {record});
  }

  double run(const std::shared_ptr<const JitCache::Entry>& entry) {
    auto context = std::ranges::find(contexts_, entry, [](const auto& kept) { return kept.first; });
    if (context == contexts_.end()) {
      if (contexts_.size() == kKeptContexts) contexts_.pop_front();
      context = contexts_.emplace(contexts_.end(), entry, Context(entry->program));
    }
    outputs_.assign(inputs.begin(), inputs.begin() + std::ssize(state));
    const Tensor loss(state[0].second.dtype(), {});
    outputs_.push_back(loss.view());
    context->second.run(inputs, outputs_);
    return loss.dtype() == DType::f64 ? loss.elements<double>()[0] : loss.elements<float>()[0];
  }

  NamedTensors state;
  const Device device;
  double rate = 0;
  std::vector<TensorView> inputs;
  std::recursive_mutex mutex;

 private:
  static constexpr size_t kKeptContexts = 4;

  TrainingStep step_;
  JitCache cache_;
  float narrowRate_ = 0;
  std::vector<JitArgument> arguments_;
  std::vector<TensorView> outputs_;
  std::list<std::pair<std::shared_ptr<const JitCache::Entry>, Context>> contexts_;
};

Trainer::Trainer(const NamedTensors& parameters, const NamedTensors& buffers, const Optimizer& optimizer,
                 const TrainingOptions& options) {
  const TrainingStep step(parameters.size(), buffers.size(), optimizer, options);
  NamedTensors given = parameters;
  given.insert(given.end(), buffers.begin(), buffers.end());
  impl_ = std::make_unique<Impl>(std::move(given), step, options);
  setLearningRate(optimizer.learningRate);
}

Trainer::Trainer(Trainer&& other) noexcept = default;
Trainer& Trainer::operator=(Trainer&& other) noexcept = default;
Trainer::~Trainer() = default;

double Trainer::step(const Loss& loss, std::span<const JitArgument> batch) {
  const std::scoped_lock lock(impl_->mutex);
  return impl_->run(impl_->entryFor(loss, batch));
}

Program Trainer::program(const Loss& loss, std::span<const JitArgument> batch) {
  const std::scoped_lock lock(impl_->mutex);
  return impl_->entryFor(loss, batch)->program;
}

int64_t Trainer::estimateMemory(const Loss& loss, std::span<const JitArgument> batch) {
  const std::scoped_lock lock(impl_->mutex);
  const Program step = program(loss, batch);
  std::vector<Shape> shapes;
  for (const TensorView& input : impl_->inputs) shapes.emplace_back(input.shape.begin(), input.shape.end());
  const MemoryEstimate estimate = step.estimateMemory(shapes);
  int64_t bytes = estimate.weightBytes + estimate.workingBytes;
  for (const auto& [name, tensor] : impl_->state) bytes += static_cast<int64_t>(tensor.bytes());
  return bytes;
}

double Trainer::learningRate() const {
  const std::scoped_lock lock(impl_->mutex);
  return impl_->rate;
}

void Trainer::setLearningRate(double rate) {
  if (!std::isfinite(rate) || rate < 0) fail("the learning rate cannot be ", rate);
  const std::scoped_lock lock(impl_->mutex);
  impl_->rate = rate;
}

NamedTensors Trainer::state() const {
  const std::scoped_lock lock(impl_->mutex);
  NamedTensors copies = impl_->state;
  for (auto& [name, tensor] : copies)
    tensor = impl_->device.isHost() ? Tensor::copyOf(tensor.view()) : tensor.to({});
  return copies;
}

void Trainer::save(const std::filesystem::path& path) const { writeSafetensors(path, state()); }

void Trainer::load(const std::filesystem::path& path) {
  const std::scoped_lock lock(impl_->mutex);
  std::vector<Tensor> tensors = readSafetensors(path, impl_->state);
  for (Tensor& tensor : tensors) tensor = tensor.to(impl_->device);
  for (size_t index = 0; index < tensors.size(); ++index) impl_->state[index].second = tensors[index];
}

}  // namespace planish
