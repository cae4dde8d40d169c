#include "runtime/flow.h"

#include <algorithm>

#include "planish/cancel.h"
#include "runtime/host_calls.h"
#include "runtime/launch_plan.h"
#include "runtime/log.h"

namespace planish {

using format::Role;

Flow::Flow(const Artifact& artifact, std::span<const Site> sites, int threads)
    : program_(artifact.program()),
      sites_(sites),
      sizes_(artifact),
      threads_(threads),
      runners_(program_.blocks.size()),
      fitted_(runners_.size()),
      variables_(program_.variable_count) {
  for (const Site& site : sites) {
    auto runners = threads > 0 ? site.loaded->makeRunnersWith(threads) : site.loaded->makeRunners();
    for (size_t block = 0; block < runners_.size(); ++block)
      if (&siteOf(block) == &site) runners_[block] = std::move(runners[block]);
  }
  while (charges_.size() < runners_.size()) charges_.emplace_back(siteOf(charges_.size()).device);
}

Flow::~Flow() {
  try {
    wait();
  } catch (const Error& error) {
    log(LogLevel::info, "a run that nobody waited for failed: ", error.what());
  }
}

void Flow::begin(std::span<const TensorView> inputs, State::Impl* state) {
  wait();
  state_ = state;
  if (state != nullptr) state->forgetUpdates();
  sizes_.bind(inputs, state);
}

void Flow::advance(std::span<const TensorView> inputs, const Observer& observer) {
  for (size_t block = 0; block + 1 != runners_.size();) {
    CancelScope::throwIfCancelled();
    runBlock(block, {inputs, {}}, observer);
    const Device device = siteOf(block).device;
    if (const auto& call = program_.blocks[block]->call) callHost(*call, sizes_.slots(), variables_, device);
    for (const format::SizeRead& read : program_.blocks[block]->reads) {
      const std::span<int64_t> symbols = sizes_.symbols().subspan(read.first_symbol(), read.count());
      Storage& storage = variables_[read.variable()].current;
      storage.reserve(device, 0, symbols.size_bytes());
      driverFor(device).copy(symbols.data(), storage.memory.get(), symbols.size_bytes());
    }
    block = sizes_.leave(block, inputs);
  }
}

TensorView Flow::viewOf(const format::Argument& argument, const Arguments& arguments, Device device) {
  if (argument.role() == Role::Input) return arguments.inputs[argument.index()];
  if (argument.role() == Role::Output) return arguments.outputs[argument.index()];
  Variable& variable =
      isState(argument.index()) ? state_->variable(argument.index()) : variables_[argument.index()];
  Storage& storage = argument.role() == Role::Replace ? variable.spare : variable.current;
  // A variable lies where it was written.
  if (argument.role() == Role::Read && storage.memory) device = storage.device;
  TensorView view{DType::u8, sizes_.slots().subspan(argument.bytes(), 1), nullptr, device};
  const auto kept = static_cast<size_t>(sizes_.slots()[argument.kept()]);
  // What has grown once will grow again.
  if (const size_t bytes = view.bytes(); !storage.memory || bytes > storage.bytes || device != storage.device)
    storage.reserve(device, kept, bytes + storage.bytes / 2);
  view.data = storage.memory.get();
  return view;
}

Arguments Flow::enter(size_t block, const Arguments& arguments) {
  const std::vector<format::Argument>& wanted = program_.blocks[block]->arguments;
  for (const format::StateUpdate& update : program_.blocks[block]->state_updates)
    state_->expect(update, sizes_.slots()[update.length()]);
  // What is written comes last in the list and first here, since growing a variable moves it.
  views_.resize(wanted.size());
  const Device device = siteOf(block).device;
  size_t reads = 0;
  for (size_t index = wanted.size(); index-- > 0;) {
    views_[index] = viewOf(wanted[index], arguments, device);
    reads += wanted[index].role() == Role::Input || wanted[index].role() == Role::Read ? 1 : 0;
  }
  // Every runner takes tensors on the host.
  for (size_t index = 0; index < reads; ++index) {
    TensorView& view = views_[index];
    if (view.device.isHost() || view.device == device) continue;
    if (fetched_.size() < reads) fetched_.resize(reads);
    Storage& storage = fetched_[index];
    storage.reserve({}, 0, view.bytes());
    if (view.bytes() > 0) driverFor(view.device).copy(storage.memory.get(), view.data, view.bytes());
    view = {view.dtype, view.shape, storage.memory.get()};
  }
  const Arguments own{std::span(views_).first(reads), std::span(views_).subspan(reads)};
  if (!routineOf(block).steps.empty()) fit(block, own);
  return own;
}

void Flow::fit(size_t block, const Arguments& own) {
  std::optional<std::vector<int64_t>>& fitted = fitted_[block];
  const auto resize = [&] {
    if (fitted && std::ranges::equal(*fitted, sizes_.symbols())) return;
    // A resize that fails leaves the runner fit for nothing.
    std::vector<int64_t> symbols = std::exchange(fitted, std::nullopt).value_or(std::vector<int64_t>());
    runners_[block]->resize(sizes_.slots());
    symbols.assign(sizes_.symbols().begin(), sizes_.symbols().end());
    fitted = std::move(symbols);
  };
  int64_t bytes = workingBytes(block);
  // A device holds a copy of each tensor that is on the host.
  for (size_t index = 0; !siteOf(block).device.isHost() && index < own.size(); ++index)
    if (own[index].device.isHost()) bytes += static_cast<int64_t>(own[index].bytes());
  charges_[block].growTo(bytes, resize);
}

int64_t Flow::workingBytes(size_t block) const {
  const format::RoutineT& routine = routineOf(block);
  const Site& site = siteOf(block);
  const size_t copies = threads_ > 0 && site.device.isHost() ? threads_ : site.loaded->scratchCopies();
  int64_t bytes = 0;
  if (__builtin_mul_overflow(sizes_.slots()[routine.scratch_bytes], copies, &bytes) ||
      __builtin_add_overflow(bytes, sizes_.slots()[routine.arena_bytes], &bytes))
    fail("the inputs are too large, so that the working memory's size overflows");
  return bytes;
}

std::pair<int64_t, bool> Flow::rehearse(std::span<const TensorView> inputs) {
  int64_t bytes = 0;
  for (size_t block = 0;; block = sizes_.leave(block, inputs)) {
    const format::BlockT& described = *program_.blocks[block];
    if (siteOf(block).device == sites_[0].device) {
      bytes += workingBytes(block);
      for (const format::Argument& argument : described.arguments)
        if (argument.role() == Role::Write && !isState(argument.index()))
          bytes += sizes_.slots()[argument.bytes()];
    }
    if (block + 1 == runners_.size()) return {bytes, true};
    if (!described.reads.empty() || described.call || described.next <= block) return {bytes, false};
  }
}

Work Flow::work() const {
  Work work;
  for (const auto& step : routineOf(0).steps) {
    if (isSkipped(*step, sizes_.slots())) continue;
    work.flops += static_cast<double>(sizes_.slots()[step->flops]);
    work.bytes += static_cast<double>(sizes_.slots()[step->bytes]);
    ++work.steps;
  }
  return work;
}

void Flow::check(size_t block, uint32_t status) const {
  if (status == 0) return;
  const std::vector<std::string>& faults = siteOf(block).executable.faults;
  fail(status <= faults.size() ? faults[status - 1] : toText("a kernel reported the unknown fault ", status));
}

void Flow::start(const Arguments& arguments, void* stream) {
  isStarted_ = !routineOf(0).steps.empty() && runners_[0]->start(enter(0, arguments), stream);
  if (isStarted_) return;
  driverFor(sites_[0].device).synchronize(stream);
  finish(arguments);
}

void Flow::wait() {
  if (std::exchange(isStarted_, false)) check(0, runners_[0]->wait());
}

void Flow::runBlock(size_t block, const Arguments& arguments, const Observer& observer) {
  const Arguments own = enter(block, arguments);
  if (!routineOf(block).steps.empty()) {
    check(block, runners_[block]->run(own));
    if (observer) observer(block, *runners_[block], own);
  }
  for (const format::Argument& argument : program_.blocks[block]->arguments)
    if (argument.role() == Role::Replace && !isState(argument.index()))
      std::swap(variables_[argument.index()].current, variables_[argument.index()].spare);
}

}  // namespace planish
