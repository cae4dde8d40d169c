#include "runtime/flow.h"

#include <algorithm>

namespace planish {

using format::Role;

Flow::Flow(const Artifact& artifact, const format::ExecutableT& executable, const LoadedExecutable& loaded,
           Device device)
    : program_(artifact.program()),
      executable_(executable),
      device_(device),
      driver_(driverFor(device)),
      sizes_(artifact),
      runners_(loaded.makeRunners()),
      fitted_(runners_.size()),
      variables_(program_.variable_count) {}

void Flow::begin(std::span<const TensorView> inputs, State::Impl* state) {
  state_ = state;
  if (state != nullptr) state->forgetUpdates();
  sizes_.bind(inputs, state);
}

void Flow::advance(std::span<const TensorView> inputs, const Observer& observer) {
  for (size_t block = 0; block + 1 != runners_.size();) {
    runBlock(block, {inputs, {}}, observer);
    for (const format::SizeRead& read : program_.blocks[block]->reads) {
      const std::span<int64_t> symbols = sizes_.symbols().subspan(read.first_symbol(), read.count());
      Storage& storage = variables_[read.variable()].current;
      storage.reserve(driver_, 0, symbols.size_bytes());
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
    storage.reserve(driver_, kept, bytes + storage.bytes / 2);
  view.data = static_cast<std::byte*>(storage.memory.get()) + kept;
  return view;
}

void Flow::runBlock(size_t block, const Arguments& arguments, const Observer& observer) {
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

  if (!executable_.routines[block]->steps.empty()) {
    Runner& runner = *runners_[block];
    std::optional<std::vector<int64_t>>& fitted = fitted_[block];
    if (!fitted || !std::ranges::equal(*fitted, sizes_.symbols())) {
      // A resize that fails leaves the runner fit for nothing.
      std::vector<int64_t> symbols = std::exchange(fitted, std::nullopt).value_or(std::vector<int64_t>());
      runner.resize(sizes_.slots());
      symbols.assign(sizes_.symbols().begin(), sizes_.symbols().end());
      fitted = std::move(symbols);
    }
    const Arguments own{std::span(views_).first(reads), std::span(views_).subspan(reads)};
    if (const uint32_t status = runner.run(own); status != 0)
      fail(status <= executable_.faults.size() ? executable_.faults[status - 1]
                                               : toText("a kernel reported the unknown fault ", status));
    if (observer) observer(block, runner, own);
  }
  for (const format::Argument& argument : wanted)
    if (argument.role() == Role::Replace && !isState(argument.index()))
      std::swap(variables_[argument.index()].current, variables_[argument.index()].spare);
}

}  // namespace planish
