#include <algorithm>

#include "planish/text.h"
#include "runtime/executor.h"
#include "runtime/launch_plan.h"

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

// Inputs and outputs on the program's device that have been through one run, ready to be timed.
class Context::Impl::ResidentArguments {
 public:
  ResidentArguments(Context::Impl& context, std::span<const TensorView> inputs, int runs) {
    if (runs < 1) fail("the number of runs must be at least 1, not ", runs);
    const Device device = context.program_.device;
    outputs_ = context.allocateOutputs(inputs, device);
    for (const TensorView& input : inputs)
      inputs_.push_back(
          Tensor::wrap(input.dtype, {input.shape.begin(), input.shape.end()}, input.data, input.device)
              .to(device));
    viewAll(inputs_, inputViews_);
    viewAll(outputs_, outputViews_);
    context.runInto(arguments());
  }

  Arguments arguments() const { return {inputViews_, outputViews_}; }

 private:
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<TensorView> inputViews_;
  std::vector<TensorView> outputViews_;
};

Context::Impl::Impl(const Program::Impl& program)
    : program_(program), sizes_(program.artifact), runner_(program.loaded->makeRunner()) {}

const std::vector<Shape>& Context::Impl::outputShapes(std::span<const TensorView> inputs) {
  if (sizes_.bind(inputs)) runnerFitsSizes_ = false;
  return sizes_.outputShapes();
}

std::vector<Tensor> Context::Impl::allocateOutputs(std::span<const TensorView> inputs, Device device) {
  const std::vector<Shape>& shapes = outputShapes(inputs);
  std::vector<Tensor> outputs;
  outputs.reserve(shapes.size());
  for (size_t index = 0; index < shapes.size(); ++index)
    outputs.emplace_back(program_.artifact.outputs()[index].dtype, shapes[index], device);
  return outputs;
}

std::vector<Tensor> Context::Impl::run(std::span<const TensorView> inputs) {
  const bool onHost = std::ranges::all_of(inputs, &Device::isHost, &TensorView::device);
  std::vector<Tensor> outputs = allocateOutputs(inputs, onHost ? Device{} : program_.device);
  viewAll(outputs, outputViews_);
  checkArguments({inputs, outputViews_});
  execute({inputs, outputViews_});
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
  for (size_t output = inputs; output < arguments.size(); ++output)
    for (size_t earlier = 0; earlier < output; ++earlier)
      if (overlap(arguments[output], arguments[earlier])) fail(title(output), " overlaps ", title(earlier));
}

void Context::Impl::runInto(const Arguments& arguments) {
  checkArguments(arguments);
  checkDisjoint(arguments);
  execute(arguments);
}

void Context::Impl::checkArguments(const Arguments& arguments) {
  const std::vector<Shape>& shapes = outputShapes(arguments.inputs);
  for (size_t index = 0; index < arguments.inputs.size(); ++index)
    checkMemory("input", program_.artifact.inputs()[index], arguments.inputs[index]);

  const std::vector<TensorSpec>& specs = program_.artifact.outputs();
  if (arguments.outputs.size() != specs.size())
    fail("got ", arguments.outputs.size(), " outputs, but the model gives ", specs.size(), ": ",
         quotedNames(specs));
  for (size_t index = 0; index < specs.size(); ++index) {
    const TensorView& output = arguments.outputs[index];
    if (output.dtype != specs[index].dtype || !std::ranges::equal(output.shape, shapes[index]))
      fail("output '", specs[index].name, "': expected ", specs[index].dtype, " ", shapeText(shapes[index]),
           ", got ", output.dtype, " ", shapeText(output.shape));
    checkMemory("output", specs[index], output);
  }
}

void Context::Impl::execute(const Arguments& arguments) {
  if (!runnerFitsSizes_) runner_->resize(sizes_.slots());
  runnerFitsSizes_ = true;
  if (const uint32_t status = runner_->run(arguments); status != 0) {
    const std::vector<std::string>& faults = program_.executable.faults;
    fail(status <= faults.size() ? faults[status - 1]
                                 : toText("a kernel reported the unknown fault ", status));
  }
}

double Context::Impl::time(std::span<const TensorView> inputs, int runs) {
  return runner_->timeRun(ResidentArguments(*this, inputs, runs).arguments(), runs);
}

std::vector<StepProfile> Context::Impl::profile(std::span<const TensorView> inputs, int runs) {
  const std::vector<double> seconds =
      runner_->timeSteps(ResidentArguments(*this, inputs, runs).arguments(), runs);
  const std::span<const int64_t> slots = sizes_.slots();
  std::vector<StepProfile> steps;
  for (const auto& step : program_.executable.steps) {
    if (isSkipped(*step, slots)) continue;
    const format::KernelT& kernel = *program_.executable.kernels[step->kernel];
    steps.push_back({.label = step->label,
                     .kernel = kernel.symbol,
                     .description = kernel.description,
                     .seconds = seconds[steps.size()],
                     .flops = slots[step->flops],
                     .bytes = slots[step->bytes]});
  }
  return steps;
}

Context::Context(const Program& program)
    : program_(program.impl_), impl_(std::make_unique<Impl>(*program_)) {}
Context::Context(Context&& other) noexcept = default;
Context::~Context() = default;

// Swapping keeps each program alive for as long as the state that refers to it.
Context& Context::operator=(Context&& other) noexcept {
  program_.swap(other.program_);
  impl_.swap(other.impl_);
  return *this;
}

const std::vector<Shape>& Context::outputShapes(std::span<const TensorView> inputs) {
  return impl_->outputShapes(inputs);
}

std::vector<Tensor> Context::run(std::span<const TensorView> inputs) { return impl_->run(inputs); }

void Context::run(std::span<const TensorView> inputs, std::span<const TensorView> outputs) {
  impl_->runInto({inputs, outputs});
}

}  // namespace planish
