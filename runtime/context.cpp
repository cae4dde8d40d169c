#include <algorithm>

#include "planish/text.h"
#include "runtime/executor.h"
#include "runtime/launch_plan.h"
#include "runtime/timing.h"

namespace planish {
namespace {

void viewAll(const std::vector<Tensor>& tensors, std::vector<TensorView>& views) {
  views.resize(tensors.size());
  std::ranges::transform(tensors, views.begin(), &Tensor::view);
}

bool overlap(const TensorView& a, const TensorView& b) {
  const auto aStart = reinterpret_cast<uintptr_t>(a.data);
  const auto bStart = reinterpret_cast<uintptr_t>(b.data);
  return std::max(aStart, bStart) < std::min(aStart + a.bytes(), bStart + b.bytes());
}

}  // namespace

// The caller's state, locked, or an empty one if the program needs one and the caller gave none.
class Context::Impl::StateInUse {
 public:
  StateInUse(const Program::Impl& program, State* given) {
    if (given != nullptr) {
      state_ = &given->impl();
      if (!state_->belongsTo(program)) fail("the state belongs to another program");
      lock_ = std::unique_lock(state_->mutex);
    } else if (!program.artifact.program().states.empty()) {
      state_ = &empty_.emplace(program.shared_from_this(), INT64_MAX, 1);
    }
  }

  State::Impl* get() const { return state_; }
  void commit() const {
    if (state_ != nullptr) state_->commit();
  }

 private:
  std::optional<State::Impl> empty_;
  State::Impl* state_ = nullptr;
  std::unique_lock<std::mutex> lock_;
};

// Inputs and outputs on the program's device that have been through one run, ready to be timed.
class Context::Impl::ResidentArguments {
 public:
  ResidentArguments(Context::Impl& context, std::span<const TensorView> inputs, int runs,
                    const StateInUse& state) {
    if (runs < 1) fail("the number of runs must be at least 1, not ", runs);
    const Device device = context.program_.device;
    context.prepare(inputs, state);
    outputs_ = context.allocateOutputs(device);
    for (const TensorView& input : inputs)
      inputs_.push_back(
          Tensor::wrap(input.dtype, {input.shape.begin(), input.shape.end()}, input.data, input.device)
              .to(device));
    viewAll(inputs_, inputViews_);
    viewAll(outputs_, outputViews_);
    context.execute(arguments(), state);
  }

  Arguments arguments() const { return {inputViews_, outputViews_}; }

 private:
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<TensorView> inputViews_;
  std::vector<TensorView> outputViews_;
};

Context::Impl::Impl(const Program::Impl& program, int threads)
    : program_(program), flow_(program.artifact, program.sites, threads) {}

void Context::Impl::prepare(std::span<const TensorView> inputs, const StateInUse& state) {
  flow_.begin(inputs, state.get());
  for (size_t index = 0; index < inputs.size(); ++index)
    checkMemory("input", program_.artifact.inputs()[index], inputs[index]);
  flow_.advance(inputs);
}

const std::vector<Shape>& Context::Impl::outputShapes(std::span<const TensorView> inputs, State* state) {
  const StateInUse used(program_, state);
  flow_.hasOneBlock() ? flow_.begin(inputs, used.get()) : prepare(inputs, used);
  return flow_.sizes().outputShapes();
}

Device Context::Impl::placeOfOutputs(std::span<const TensorView> inputs) const {
  return std::ranges::all_of(inputs, &Device::isHost, &TensorView::device) ? Device{} : program_.device;
}

std::vector<Tensor> Context::Impl::allocateOutputs(Device device) const {
  const std::vector<Shape>& shapes = flow_.sizes().outputShapes();
  std::vector<Tensor> outputs;
  outputs.reserve(shapes.size());
  for (size_t index = 0; index < shapes.size(); ++index)
    outputs.emplace_back(program_.artifact.outputs()[index].dtype, shapes[index], device);
  return outputs;
}

template <class Body>
void Context::Impl::onChosenDevice(const Arguments& arguments, bool isTracked, const Body& body) {
  if (!program_.selector) return body(*this);
  flow_.begin(arguments.inputs, nullptr);
  Work work = flow_.work();
  if (!flow_.hasOneBlock()) work.bytes += static_cast<double>(program_.sites[0].weightBytes);
  Device place;
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (arguments[index].device.isHost())
      work.hostBytes += static_cast<double>(arguments[index].bytes());
    else
      place = arguments[index].device;
  }
  if (arguments.outputs.empty() && place.isHost() && flow_.hasOneBlock())
    work.hostBytes += static_cast<double>(outputBytes());

  const Selector::Turn turn = program_.selector->choose(work, place);
  const double seconds =
      secondsTaken([&] { &turn.program == &program_ ? body(*this) : body(*turn.program.borrowContext()); });
  if (isTracked) program_.selector->record(turn, seconds);
}

int64_t Context::Impl::outputBytes() const {
  int64_t bytes = 0;
  for (size_t index = 0; index < program_.artifact.outputs().size(); ++index)
    bytes += static_cast<int64_t>(
        TensorView{program_.artifact.outputs()[index].dtype, flow_.sizes().outputShapes()[index]}.bytes());
  return bytes;
}

MemoryEstimate Context::Impl::estimateMemory(std::span<const TensorView> inputs) {
  flow_.begin(inputs, nullptr);
  const auto [workingBytes, isComplete] = flow_.rehearse(inputs);
  MemoryEstimate estimate{0, workingBytes, isComplete ? outputBytes() : 0,
                          isComplete && program_.artifact.program().states.empty()};
  for (const Site& site : program_.sites)
    if (site.device == program_.device) estimate.weightBytes += site.weightBytes;
  return estimate;
}

std::vector<Tensor> Context::Impl::run(std::span<const TensorView> inputs, State* state) {
  std::vector<Tensor> outputs;
  onChosenDevice({inputs, {}}, true, [&](Impl& chosen) { outputs = chosen.runHere(inputs, state); });
  return outputs;
}

std::vector<Tensor> Context::Impl::runHere(std::span<const TensorView> inputs, State* state) {
  const StateInUse used(program_, state);
  prepare(inputs, used);
  std::vector<Tensor> outputs = allocateOutputs(placeOfOutputs(inputs));
  viewAll(outputs, outputViews_);
  flow_.finish({inputs, outputViews_});
  used.commit();
  return outputs;
}

void Context::Impl::checkMemory(const char* role, const TensorSpec& spec, const TensorView& tensor) const {
  if (!tensor.device.isHost() && tensor.device != program_.device)
    fail(role, " '", spec.name, "' is on ", tensor.device.name(), ", but the program runs on ",
         program_.device.name());
  if (tensor.data == nullptr && tensor.bytes() != 0) fail(role, " '", spec.name, "' has a null data pointer");
  if ((reinterpret_cast<uintptr_t>(tensor.data) & (byteWidth(tensor.dtype) - 1)) != 0)
    fail(role, " '", spec.name, "' is not aligned to its ", byteWidth(tensor.dtype), "-byte elements");
}

void Context::Impl::checkDisjoint(const Arguments& arguments) const {
  const Artifact& artifact = program_.artifact;
  const size_t inputs = arguments.inputs.size();
  const auto title = [&](size_t index) {
    return index < inputs ? toText("input '", artifact.inputs()[index].name, "'")
                          : toText("output '", artifact.outputs()[index - inputs].name, "'");
  };
  const auto replaces = [&](size_t output, size_t input) {
    return input < artifact.program().overwritten_count && output == inputs + input &&
           arguments[output].data == arguments[input].data;
  };
  for (size_t output = inputs; output < arguments.size(); ++output)
    for (size_t earlier = 0; earlier < output; ++earlier)
      if (overlap(arguments[output], arguments[earlier]) && !replaces(output, earlier))
        fail(title(output), " overlaps ", title(earlier));
}

void Context::Impl::runInto(const Arguments& arguments, State* state) {
  onChosenDevice(arguments, true, [&](Impl& chosen) {
    const StateInUse used(chosen.program_, state);
    chosen.execute(arguments, used);
    used.commit();
  });
}

bool Context::Impl::isQueued(void* stream) const {
  if (program_.selector) fail("a stream belongs to one device, so a program on \"auto\" cannot use one");
  if (flow_.hasOneBlock() && program_.artifact.program().states.empty()) return true;
  driverFor(program_.device).synchronize(stream);
  return false;
}

void Context::Impl::start(const Arguments& arguments, void* stream) {
  if (!isQueued(stream)) return runInto(arguments, nullptr);
  prepare(arguments.inputs, StateInUse(program_, nullptr));
  checkOutputs(arguments.outputs);
  checkDisjoint(arguments);
  flow_.start(arguments, stream);
}

std::vector<Tensor> Context::Impl::start(std::span<const TensorView> inputs, void* stream) {
  if (!isQueued(stream)) return run(inputs, nullptr);
  prepare(inputs, StateInUse(program_, nullptr));
  std::vector<Tensor> outputs = allocateOutputs(placeOfOutputs(inputs));
  viewAll(outputs, outputViews_);
  flow_.start({inputs, outputViews_}, stream);
  return outputs;
}

void Context::Impl::execute(const Arguments& arguments, const StateInUse& state) {
  prepare(arguments.inputs, state);
  checkOutputs(arguments.outputs);
  checkDisjoint(arguments);
  flow_.finish(arguments);
}

void Context::Impl::checkOutputs(std::span<const TensorView> outputs) const {
  const std::vector<Shape>& shapes = flow_.sizes().outputShapes();
  const std::vector<TensorSpec>& specs = program_.artifact.outputs();
  if (outputs.size() != specs.size())
    fail("got ", outputs.size(), " outputs, but the model gives ", specs.size(), ": ", quotedNames(specs));
  for (size_t index = 0; index < specs.size(); ++index) {
    const TensorView& output = outputs[index];
    if (output.dtype != specs[index].dtype || !std::ranges::equal(output.shape, shapes[index]))
      fail("output '", specs[index].name, "': expected ", specs[index].dtype, " ", shapeText(shapes[index]),
           ", got ", output.dtype, " ", shapeText(output.shape));
    checkMemory("output", specs[index], output);
  }
}

double Context::Impl::time(std::span<const TensorView> inputs, int runs, State* state) {
  double seconds = 0;
  onChosenDevice({inputs, {}}, false, [&](Impl& chosen) { seconds = chosen.timeHere(inputs, runs, state); });
  return seconds;
}

std::vector<StepProfile> Context::Impl::profile(std::span<const TensorView> inputs, int runs, State* state) {
  std::vector<StepProfile> steps;
  onChosenDevice({inputs, {}}, false, [&](Impl& chosen) { steps = chosen.profileHere(inputs, runs, state); });
  return steps;
}

double Context::Impl::timeHere(std::span<const TensorView> inputs, int runs, State* state) {
  const StateInUse used(program_, state);
  const ResidentArguments resident(*this, inputs, runs, used);
  if (flow_.hasOneBlock()) {
    double seconds = 0;
    flow_.finish(resident.arguments(),
                 [&](size_t, Runner& runner, const Arguments& own) { seconds = runner.timeRun(own, runs); });
    return seconds;
  }
  std::vector<double> samples(runs);
  for (double& sample : samples) sample = secondsTaken([&] { execute(resident.arguments(), used); });
  return median(samples);
}

// A block that runs many times is timed once, and counted each time.
std::vector<StepProfile> Context::Impl::profileHere(std::span<const TensorView> inputs, int runs,
                                                    State* state) {
  const StateInUse used(program_, state);
  const ResidentArguments resident(*this, inputs, runs, used);
  std::map<size_t, std::pair<int64_t, std::vector<StepProfile>>> blocks;
  const Flow::Observer observe = [&](size_t block, Runner& runner, const Arguments& own) {
    auto& [visits, steps] = blocks[block];
    if (visits++ > 0) return;
    const std::vector<double> seconds = runner.timeSteps(own, runs);
    const std::span<const int64_t> slots = flow_.sizes().slots();
    const format::ExecutableT& executable = flow_.siteOf(block).executable;
    for (const auto& step : executable.routines[block]->steps) {
      if (isSkipped(*step, slots)) continue;
      const format::KernelT& kernel = *executable.kernels[step->kernel];
      steps.push_back({step->label, kernel.symbol, kernel.description, seconds[steps.size()],
                       slots[step->flops], slots[step->bytes]});
    }
  };
  flow_.begin(resident.arguments().inputs, used.get());
  flow_.advance(resident.arguments().inputs, observe);
  flow_.finish(resident.arguments(), observe);

  std::vector<StepProfile> all;
  for (auto& [block, timed] : blocks) {
    for (StepProfile& step : timed.second) {
      step.seconds *= static_cast<double>(timed.first);
      step.flops *= timed.first;
      step.bytes *= timed.first;
      all.push_back(std::move(step));
    }
  }
  return all;
}

Context::Context(const Program& program, int threads) : program_(program.impl_) {
  checkOptions({.threads = threads});
  impl_ = std::make_unique<Impl>(*program_, threads);
}

Context::Context(Context&& other) noexcept = default;
Context::~Context() = default;

// Swapping keeps each program alive for as long as the state that refers to it.
Context& Context::operator=(Context&& other) noexcept {
  program_.swap(other.program_);
  impl_.swap(other.impl_);
  return *this;
}

const std::vector<Shape>& Context::outputShapes(std::span<const TensorView> inputs, State* state) {
  return impl_->outputShapes(inputs, state);
}

std::vector<Tensor> Context::run(std::span<const TensorView> inputs, State* state) {
  return impl_->run(inputs, state);
}

void Context::run(std::span<const TensorView> inputs, std::span<const TensorView> outputs, State* state) {
  impl_->runInto({inputs, outputs}, state);
}

void Context::start(std::span<const TensorView> inputs, std::span<const TensorView> outputs, void* stream) {
  impl_->start({inputs, outputs}, stream);
}

void Context::synchronize() { impl_->synchronize(); }

}  // namespace planish
