#include "planish/program.h"

#include <algorithm>
#include <mutex>

#include "planish/text.h"
#include "runtime/artifact_layout.h"
#include "runtime/executor.h"

namespace planish {
namespace {

Device defaultDevice(const Artifact& artifact) {
  for (const auto& executable : artifact.program().executables)
    if (executable->device == format::DeviceKind::Cpu) return {};
  return {static_cast<DeviceKind>(artifact.program().executables.front()->device)};
}

}  // namespace

std::string TensorSpec::typeText() const { return toText(dtype, " [", joined(axisNames), "]"); }

Program::Impl::Impl(std::shared_ptr<const Artifact> artifact, Device device, const LoadOptions& options)
    : sharedArtifact(std::move(artifact)),
      artifact(*sharedArtifact),
      device(device),
      sites(loadSites(*sharedArtifact, device, options)),
      selection{device, options.device ? "it was asked for" : "it is the default", {{device}}} {}

std::unique_ptr<Context::Impl, Program::Impl::GiveBack> Program::Impl::borrowContext() {
  Context::Impl* context = idle_.take();
  return {context != nullptr ? context : new Context::Impl(*this), {&idle_}};
}

const std::vector<TensorSpec>& Program::inputs() const { return impl_->artifact.inputs(); }
const std::vector<TensorSpec>& Program::outputs() const { return impl_->artifact.outputs(); }
Device Program::device() const { return impl_->selector ? Device{DeviceKind::automatic} : impl_->device; }
Selection Program::selection() const {
  return impl_->selector ? impl_->selector->report() : impl_->selection;
}
const std::string& Program::target() const {
  return (impl_->selector ? impl_->selector->latest() : *impl_).sites[0].executable.target;
}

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

struct AsyncRun::Impl {
  std::shared_ptr<Program::Impl> program;
  Feeds feeds;
  std::vector<Tensor> outputs;
  std::mutex mutex;
  std::unique_ptr<Context::Impl, Program::Impl::GiveBack> context;
  std::string failure;

  ~Impl() { finish(); }

  void finish() {
    const std::scoped_lock lock(mutex);
    try {
      if (context) context->synchronize();
    } catch (const Error& error) {
      failure = error.what();
    }
    context.reset();
  }
};

const std::vector<Tensor>& AsyncRun::outputs() const { return impl_->outputs; }

void AsyncRun::synchronize() const {
  impl_->finish();
  if (!impl_->failure.empty()) fail(impl_->failure);
}

AsyncRun Program::runAsync(const Feeds& feeds, void* stream) const {
  auto run = std::make_shared<AsyncRun::Impl>();
  run->program = impl_;
  run->feeds = feeds;
  run->context = impl_->borrowContext();
  run->outputs = run->context->start(order(run->feeds), stream);
  return AsyncRun(std::move(run));
}

MemoryEstimate Program::estimateMemory(std::span<const Shape> inputShapes) const {
  return impl_->borrowContext()->estimateMemory(viewsOfShapes(inputs(), inputShapes));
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

void checkOptions(const LoadOptions& options) {
  if (options.threads < 0 || options.threads > kMaxThreads)
    fail("the number of threads must be from 1 to ", kMaxThreads, ", or 0 for the default, not ",
         options.threads);
}

Program load(const std::shared_ptr<const Artifact>& artifact, const LoadOptions& options,
             std::optional<Candidates> candidates) {
  if (!leavesChoice(options))
    return Program(std::make_shared<Program::Impl>(
        artifact, options.device.value_or(defaultDevice(*artifact)), options));
  if (!candidates) candidates = candidatesFor(options);
  if (std::optional<Program> program = openOnFirstOf(*candidates, artifact, options)) return *program;
  failWithoutCandidate(*candidates);
}

Program load(const std::filesystem::path& artifact, const LoadOptions& options) {
  checkOptions(options);
  const auto opened = std::make_shared<const Artifact>(MappedFile(artifact));
  if (options.verifyWeights) opened->verifyWeights();
  return load(opened, options);
}

}  // namespace planish
