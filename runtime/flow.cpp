#include "runtime/flow.h"

#include <algorithm>

#include "planish/cancel.h"
#include "runtime/host_calls.h"
#include "runtime/launch_plan.h"
#include "runtime/log.h"

namespace planish {

using format::Role;

Flow::Flow(const Artifact& artifact, const format::ExecutableT& executable, const LoadedExecutable& loaded,
           Device device, int threads)
    : program_(artifact.program()),
      executable_(executable),
      device_(device),
      driver_(driverFor(device)),
      sizes_(artifact),
      scratchCopies_(threads > 0 && device.isHost() ? threads : loaded.scratchCopies()),
      runners_(threads > 0 ? loaded.makeRunnersWith(threads) : loaded.makeRunners()),
      fitted_(runners_.size()),
      variables_(program_.variable_count) {
  while (charges_.size() < runners_.size()) charges_.emplace_back(device);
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
    if (const auto& call = program_.blocks[block]->call) callHost(*call, sizes_.slots(), variables_, device_);
    for (const format::SizeRead& read : program_.blocks[block]->reads) {
      const std::span<int64_t> symbols = sizes_.symbols().subspan(read.first_symbol(), read.count());
      Storage& storage = variables_[read.variable()].current;
      storage.reserve(device_, 0, symbols.size_bytes());
      driver_.copy(symbols.data(), storage.memory.get(), symbols.size_bytes());
    }
    block = sizes_.leave(block, inputs);
  }
}

TensorView Flow::viewOf(const format::Argument& argument, const Arguments& arguments) {
  if (argument.role() == Role::Input) return arguments.inputs[argument.index()];
  if (argument.role() == Role::Output) return arguments.outputs[argument.index()];
  Variable& variable =
      isState(argument.index()) ? state_->variable(argument.index()) : variables_[argument.index()];
  Storage& storage = argument.role() == Role::Replace ? variable.spare : variable.current;
  TensorView view{DType::u8, sizes_.slots().subspan(argument.bytes(), 1), nullptr, device_};
  const auto kept = static_cast<size_t>(sizes_.slots()[argument.kept()]);
  // What has grown once will grow again.
  if (const size_t bytes = kept + view.bytes(); !storage.memory || bytes > storage.bytes)
    storage.reserve(device_, kept, bytes + storage.bytes / 2);
  view.data = static_cast<std::byte*>(storage.memory.get()) + kept;
  return view;
}

Arguments Flow::enter(size_t block, const Arguments& arguments) {
  const std::vector<format::Argument>& wanted = program_.blocks[block]->arguments;
  for (const format::StateUpdate& update : program_.blocks[block]->state_updates)
    state_->expect(update, sizes_.slots()[update.length()]);
  // What is written comes last in the list and first here, since growing a variable moves it.
  views_.resize(wanted.size());
  size_t reads = 0;
  for (size_t index = wanted.size(); index-- > 0;) {
    views_[index] = viewOf(wanted[index], arguments);
    reads += wanted[index].role() == Role::Input || wanted[index].role() == Role::Read ? 1 : 0;
  }
  const Arguments own{std::span(views_).first(reads), std::span(views_).subspan(reads)};
  if (!executable_.routines[block]->steps.empty()) fit(block, own);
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
  for (size_t index = 0; !device_.isHost() && index < own.size(); ++index)
    if (own[index].device.isHost()) bytes += static_cast<int64_t>(own[index].bytes());
  charges_[block].growTo(bytes, resize);
}

int64_t Flow::workingBytes(size_t block) const {
  const format::RoutineT& routine = *executable_.routines[block];
  int64_t bytes = 0;
  if (__builtin_mul_overflow(sizes_.slots()[routine.scratch_bytes], scratchCopies_, &bytes) ||
      __builtin_add_overflow(bytes, sizes_.slots()[routine.arena_bytes], &bytes))
    fail("the inputs are too large, so that the working memory's size overflows");
  return bytes;
}

Work Flow::work() const {
  Work work;
  for (const auto& step : executable_.routines[0]->steps) {
    if (isSkipped(*step, sizes_.slots())) continue;
    work.flops += static_cast<double>(sizes_.slots()[step->flops]);
    work.bytes += static_cast<double>(sizes_.slots()[step->bytes]);
    ++work.steps;
  }
  return work;
}

void Flow::check(uint32_t status) const {
  if (status != 0)
    fail(status <= executable_.faults.size() ? executable_.faults[status - 1]
                                             : toText("a kernel reported the unknown fault ", status));
}

void Flow::start(const Arguments& arguments, void* stream) {
  isStarted_ = !executable_.routines[0]->steps.empty() && runners_[0]->start(enter(0, arguments), stream);
  if (isStarted_) return;
  driver_.synchronize(stream);
  finish(arguments);
}

void Flow::wait() {
  if (std::exchange(isStarted_, false)) check(runners_[0]->wait());
}

void Flow::runBlock(size_t block, const Arguments& arguments, const Observer& observer) {
  const Arguments own = enter(block, arguments);
  if (!executable_.routines[block]->steps.empty()) {
    check(runners_[block]->run(own));
    if (observer) observer(block, *runners_[block], own);
  }
  for (const format::Argument& argument : program_.blocks[block]->arguments)
    if (argument.role() == Role::Replace && !isState(argument.index()))
      std::swap(variables_[argument.index()].current, variables_[argument.index()].spare);
}

}  // namespace planish
