#include "planish/program.h"

#include <algorithm>

#include "planish/text.h"
#include "runtime/artifact_layout.h"
#include "runtime/executor.h"
#include "runtime/log.h"

namespace planish {
namespace {

Device defaultDevice(const Artifact& artifact) {
  for (const auto& executable : artifact.program().executables)
    if (executable->device == format::DeviceKind::Cpu) return {};
  return {static_cast<DeviceKind>(artifact.program().executables.front()->device)};
}

const format::ExecutableT& chooseExecutable(const Artifact& artifact, Device device) {
  const Driver& driver = driverFor(device);
  std::string reasons;
  for (const auto& executable : artifact.program().executables) {
    const std::optional<std::string> reason = driver.whyCannotRun(*executable);
    if (!reason) return *executable;
    reasons += toText("Its target '", executable->target, "' ", *reason, ". ");
  }
  fail("cannot run '", artifact.file().name(), "' on ", device.name(), ". ", reasons,
       "Choose another device, or compile the model for this one");
}

std::unique_ptr<LoadedExecutable> loadExecutable(const Artifact& artifact,
                                                 const format::ExecutableT& executable, Device device,
                                                 const LoadOptions& options) {
  if (options.threads < 0 || options.threads > kMaxThreads)
    fail("the number of threads must be from 1 to ", kMaxThreads, ", or 0 for the default, not ",
         options.threads);
  if (options.verifyWeights) artifact.verifyWeights();
  log(LogLevel::info, "loading target ", executable.target, " on ", device.name());
  return driverFor(device).load(artifact, executable, options);
}

}  // namespace

std::string TensorSpec::typeText() const { return toText(dtype, " [", joined(axisNames), "]"); }

Program::Impl::Impl(MappedFile file, const LoadOptions& options)
    : artifact(std::move(file)),
      device(options.device.value_or(defaultDevice(artifact))),
      executable(chooseExecutable(artifact, device)),
      loaded(loadExecutable(artifact, executable, device, options)) {}

std::unique_ptr<Context::Impl, Program::Impl::GiveBack> Program::Impl::borrowContext() {
  Context::Impl* context = idle_.take();
  return {context != nullptr ? context : new Context::Impl(*this), {&idle_}};
}

const std::vector<TensorSpec>& Program::inputs() const { return impl_->artifact.inputs(); }
const std::vector<TensorSpec>& Program::outputs() const { return impl_->artifact.outputs(); }
Device Program::device() const { return impl_->device; }
const std::string& Program::target() const { return impl_->executable.target; }

std::vector<TensorView> Program::order(const Feeds& feeds) const {
  for (const auto& [name, tensor] : feeds) inputIndex(inputs(), name);
  std::vector<TensorView> views;
  views.reserve(inputs().size());
  for (const TensorSpec& spec : inputs()) {
    const auto feed = feeds.find(spec.name);
    if (feed == feeds.end()) fail("input '", spec.name, "' is missing: expected ", spec.typeText());
    views.push_back(feed->second.view());
  }
  return views;
}

std::vector<Tensor> Program::run(const Feeds& feeds, State* state) const { return run(order(feeds), state); }

std::vector<Tensor> Program::run(std::span<const TensorView> inputs, State* state) const {
  return impl_->borrowContext()->run(inputs, state);
}

double Program::time(const Feeds& feeds, int runs, State* state) const {
  return impl_->borrowContext()->time(order(feeds), runs, state);
}

std::vector<StepProfile> Program::profile(const Feeds& feeds, int runs, State* state) const {
  return impl_->borrowContext()->profile(order(feeds), runs, state);
}

void Program::save(const std::filesystem::path& path) const {
  refuseToReplaceModel(path);
  writeFileAtomically(path, impl_->artifact.file().bytes());
}

size_t inputIndex(const std::vector<TensorSpec>& inputs, std::string_view name) {
  const auto found = std::ranges::find(inputs, name, &TensorSpec::name);
  if (found == inputs.end())
    fail("the model has no input '", name, "'. ",
         inputs.empty() ? "It takes none" : "It takes " + quotedNames(inputs));
  return found - inputs.begin();
}

Program load(const std::filesystem::path& artifact, const LoadOptions& options) {
  return Program(std::make_shared<Program::Impl>(MappedFile(artifact), options));
}

}  // namespace planish
