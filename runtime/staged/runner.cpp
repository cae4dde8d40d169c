#include "runtime/staged/runner.h"

#include <cstring>
#include <utility>

#include "runtime/artifact_layout.h"
#include "runtime/parallel.h"
#include "runtime/timing.h"

namespace planish::staged {
namespace {

bool isUsedInPlace(const TensorView& tensor) {
  return !tensor.device.isHost() && tensor.bytes() > 0 &&
         reinterpret_cast<uintptr_t>(tensor.data) % kGpuAlignment == 0;
}

}  // namespace

// What has had to grow once gets room to spare.
void StagedRunner::Block::replace(Driver& driver, size_t wanted) {
  constexpr size_t kMostSpareBytes = size_t{32} << 20;
  if (memory) wanted += std::min(wanted / 4, kMostSpareBytes);
  *this = {};
  *this = {driver.allocate(wanted), wanted};
}

void StagedRunner::resize(std::span<const int64_t> slots) {
  changes_ = {};
  symbols_ = slots.first(program_.symbol_count);
  if (const auto bytes = static_cast<size_t>(slots[routine_.arena_bytes]);
      !arena_.memory || bytes > arena_.bytes)
    arena_.replace(driver_, bytes);
  plan_.build(
      routine_, slots, [this](uint32_t index) { return constants_[index]; },
      static_cast<std::byte*>(arena_.memory.get()));
}

void StagedRunner::place(const Arguments& arguments) {
  size_t end = 0;
  const auto take = [&](size_t bytes) { return std::exchange(end, end + alignedBufferBytes(bytes)); };
  const auto takeEach = [&](size_t first, size_t last, bool onHost) {
    for (size_t index = first; index < last; ++index)
      if (arguments[index].device.isHost() == onHost && !isUsedInPlace(arguments[index]))
        offsets_[index] = take(arguments[index].bytes());
  };
  offsets_.assign(arguments.size(), std::nullopt);
  Layout layout;
  take(plan_.buffers().size_bytes());
  layout.sizes = take(symbols_.size_bytes());
  takeEach(0, arguments.inputs.size(), true);
  layout.status = take(sizeof(GpuStatus));
  layout.outputs = end;
  takeEach(arguments.inputs.size(), arguments.size(), true);
  layout.end = end;
  takeEach(0, arguments.size(), false);

  if (mirror_ == nullptr || end > block_.bytes) {
    changes_ = {};
    mirror_ = nullptr;
    block_.replace(driver_, end);
    mirror_ = makeMirror(block_.bytes);
  }
  layout.block = static_cast<std::byte*>(block_.memory.get());
  if (std::exchange(layout_, layout) != layout) changes_ = {};
  plan_.bind(
      [&](size_t index) { return offsets_[index] ? layout.block + *offsets_[index] : arguments[index].data; },
      [&](size_t) { changes_.addresses = true; });
}

uint32_t StagedRunner::run(const Arguments& arguments) {
  place(arguments);
  const auto transfer = [&](size_t index) {
    const TensorView& tensor = arguments[index];
    if (!offsets_[index] || tensor.bytes() == 0) return;
    void* to = (tensor.device.isHost() ? mirror_ : layout_.block) + *offsets_[index];
    void* from = tensor.data;
    if (index >= arguments.inputs.size()) std::swap(to, from);
    if (tensor.device.isHost())
      copyInParallel(to, from, tensor.bytes());
    else
      driver_.copy(to, from, tensor.bytes());
  };
  std::ranges::copy(std::as_bytes(symbols_), mirror_ + layout_.sizes);
  auto* status = new (mirror_ + layout_.status)
      GpuStatus{0, static_cast<uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count())};
  for (size_t index = 0; index < arguments.inputs.size(); ++index) transfer(index);
  execute(changes_);
  changes_ = {false, false};
  for (size_t index = arguments.inputs.size(); index < arguments.size(); ++index) transfer(index);
  return status->fault;
}

std::vector<double> StagedRunner::medians(bool byLaunch, int runs) {
  std::vector<std::vector<double>> samples(byLaunch ? plan_.launches().size() : 1);
  for (int run = 0; run < runs && !samples.empty(); ++run) {
    const std::vector<double> seconds = measure(byLaunch);
    for (size_t index = 0; index < samples.size(); ++index) samples[index].push_back(seconds[index]);
  }
  std::vector<double> middles(samples.size());
  std::ranges::transform(samples, middles.begin(), median);
  return middles;
}

double StagedRunner::timeRun(const Arguments& /*arguments*/, int runs) {
  return plan_.launches().empty() ? 0 : medians(false, runs)[0];
}

std::vector<double> StagedRunner::timeSteps(const Arguments& /*arguments*/, int runs) {
  return medians(true, runs);
}

}  // namespace planish::staged
