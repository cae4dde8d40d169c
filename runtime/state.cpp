#include "runtime/state.h"

#include "runtime/executor.h"

namespace planish {

State::Impl::Impl(std::shared_ptr<const Program::Impl> program, int64_t capacity, int64_t batch)
    : program_(std::move(program)),
      driver_(driverFor(program_->device)),
      capacity_(capacity),
      batch_(batch),
      tensors_(program_->artifact.program().states.size()) {
  if (tensors_.empty()) fail("the program keeps no state. Compile it with the 'state' option");
  if (capacity < 0 || batch < 1)
    fail("a state cannot have the capacity ", capacity, " and the batch size ", batch);
  reset();
}

State::Impl::Impl(const Impl& other) : Impl(other.program_, other.capacity_, other.batch_) {
  const std::scoped_lock lock(other.mutex);
  for (size_t index = 0; index < tensors_.size(); ++index) {
    const Kept& source = other.tensors_[index];
    const size_t bytes = bytesOf(index, source.length);
    tensors_[index].length = source.length;
    if (bytes == 0) continue;
    Storage& storage = variable(index).current;
    storage.reserve(program_->device, 0, source.variable.current.bytes);
    driver_.copy(storage.memory.get(), source.variable.current.memory.get(), bytes);
  }
}

const format::StateT& State::Impl::description(size_t index) const {
  return *program_->artifact.program().states[index];
}

size_t State::Impl::bytesOf(size_t index, int64_t length) const {
  const format::StateT& state = description(index);
  const std::array shape{state.has_batch ? batch_ : 1, state.has_length ? length : 1, state.fixed_bytes};
  return TensorView{DType::u8, shape}.bytes();
}

int64_t State::Impl::length() const {
  int64_t longest = 0;
  for (size_t index = 0; index < tensors_.size(); ++index)
    if (description(index).grows) longest = std::max(longest, lengthOf(index));
  return longest;
}

void State::Impl::truncate(int64_t length) {
  if (length < 0 || length > this->length())
    fail("cannot truncate a state of length ", this->length(), " to ", length);
  for (size_t index = 0; index < tensors_.size(); ++index)
    if (!description(index).has_length)
      fail("cannot truncate the state, since '", description(index).name,
           "' does not keep its past positions");
  for (size_t index = 0; index < tensors_.size(); ++index)
    if (description(index).grows) tensors_[index].length = std::min(lengthOf(index), length);
}

void State::Impl::reset() {
  for (size_t index = 0; index < tensors_.size(); ++index) {
    tensors_[index].length = 0;
    const std::vector<std::byte> zeros(bytesOf(index, 0));
    if (zeros.empty()) continue;
    variable(index).current.reserve(program_->device, 0, zeros.size());
    driver_.copy(variable(index).current.memory.get(), zeros.data(), zeros.size());
  }
}

void State::Impl::forgetUpdates() {
  for (Kept& tensor : tensors_) tensor.nextLength.reset();
}

void State::Impl::expect(const format::StateUpdate& update, int64_t length) {
  const size_t index = update.state();
  Kept& tensor = tensors_[index];
  if (description(index).grows) {
    if (length > capacity_)
      fail("the state is full: '", description(index).name, "' would hold ", length,
           " positions, and the capacity is ", capacity_);
    Storage& storage = update.replaces() ? tensor.variable.spare : tensor.variable.current;
    // All at once, so that it never moves.
    storage.reserve(program_->device, update.replaces() ? 0 : bytesOf(index, tensor.length),
                    bytesOf(index, capacity_ == INT64_MAX ? length : capacity_));
  }
  tensor.nextLength = length;
  tensor.isReplaced = update.replaces();
}

void State::Impl::commit() {
  const auto nextLength = [&](size_t index) { return tensors_[index].nextLength.value_or(lengthOf(index)); };
  for (size_t index = 0; index < tensors_.size(); ++index)
    if (const size_t other = description(index).same_length_as; nextLength(index) != nextLength(other))
      fail("the model gives '", description(index).name, "' and '", description(other).name,
           "' the same name for their lengths, but those would be ", nextLength(index), " and ",
           nextLength(other));
  for (Kept& tensor : tensors_) {
    if (!tensor.nextLength) continue;
    tensor.length = *tensor.nextLength;
    if (tensor.isReplaced) std::swap(tensor.variable.current, tensor.variable.spare);
  }
}

State::State(const Program& program, int64_t capacity, int64_t batch)
    : impl_(std::make_unique<Impl>(program.impl_, capacity, batch)) {}
State::State(const State& other) : impl_(std::make_unique<Impl>(*other.impl_)) {}
State::State(State&& other) noexcept = default;
State::~State() = default;

State& State::operator=(State other) noexcept {
  impl_.swap(other.impl_);
  return *this;
}

int64_t State::length() const {
  const std::scoped_lock lock(impl_->mutex);
  return impl_->length();
}

void State::truncate(int64_t length) {
  const std::scoped_lock lock(impl_->mutex);
  impl_->truncate(length);
}

void State::reset() {
  const std::scoped_lock lock(impl_->mutex);
  impl_->reset();
}

}  // namespace planish
