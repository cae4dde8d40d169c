// The insides of Program and Context, which are the same for every device.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "planish/program.h"
#include "runtime/artifact.h"
#include "runtime/driver.h"
#include "runtime/flow.h"
#include "runtime/selector.h"

namespace planish {

class Context::Impl {
 public:
  explicit Impl(const Program::Impl& program, int threads = 0);

  const std::vector<Shape>& outputShapes(std::span<const TensorView> inputs, State* state);
  std::vector<Tensor> run(std::span<const TensorView> inputs, State* state);
  void runInto(const Arguments& arguments, State* state);
  void start(const Arguments& arguments, void* stream);
  std::vector<Tensor> start(std::span<const TensorView> inputs, void* stream);
  void synchronize() { flow_.wait(); }

  MemoryEstimate estimateMemory(std::span<const TensorView> inputs);
  double time(std::span<const TensorView> inputs, int runs, State* state);
  std::vector<StepProfile> profile(std::span<const TensorView> inputs, int runs, State* state);

 private:
  class ResidentArguments;
  class StateInUse;

  // Calls `body` with this context, or with one on the device that the program's selector chooses.
  template <class Body>
  void onChosenDevice(const Arguments& arguments, bool isTracked, const Body& body);
  // Whether the run can be queued. If not, the work on `stream` has ended.
  bool isQueued(void* stream) const;
  double timeHere(std::span<const TensorView> inputs, int runs, State* state);
  std::vector<StepProfile> profileHere(std::span<const TensorView> inputs, int runs, State* state);
  std::vector<Tensor> runHere(std::span<const TensorView> inputs, State* state);

  // Runs up to the last block.
  void prepare(std::span<const TensorView> inputs, const StateInUse& state);
  void execute(const Arguments& arguments, const StateInUse& state);
  // Their shapes must be known.
  int64_t outputBytes() const;
  Device placeOfOutputs(std::span<const TensorView> inputs) const;
  std::vector<Tensor> allocateOutputs(Device device) const;
  void checkMemory(const char* role, const TensorSpec& spec, const TensorView& tensor) const;
  void checkOutputs(std::span<const TensorView> outputs) const;
  void checkDisjoint(const Arguments& arguments) const;

  const Program::Impl& program_;
  Flow flow_;
  std::vector<TensorView> outputViews_;
};

// Idle contexts. It takes no lock, so a `fork` in another thread cannot leave it stuck.
class ContextPool {
 public:
  ContextPool() = default;
  ContextPool(ContextPool&&) = delete;
  ~ContextPool() {
    for (const std::atomic<Context::Impl*>& slot : slots_) delete slot.load();
  }

  // Null if there is none.
  Context::Impl* take() {
    for (std::atomic<Context::Impl*>& slot : slots_)
      if (slot.load(std::memory_order_relaxed) != nullptr)
        if (Context::Impl* context = slot.exchange(nullptr)) return context;
    return nullptr;
  }

  void give(Context::Impl* context) {
    for (std::atomic<Context::Impl*>& slot : slots_)
      if (Context::Impl* vacant = nullptr; slot.compare_exchange_strong(vacant, context)) return;
    delete context;
  }

 private:
  std::array<std::atomic<Context::Impl*>, 128> slots_{};
};

class Program::Impl : public std::enable_shared_from_this<Program::Impl> {
 public:
  Impl(std::shared_ptr<const Artifact> artifact, Device device, const LoadOptions& options);

  struct GiveBack {
    ContextPool* pool;
    void operator()(Context::Impl* context) const { pool->give(context); }
  };
  std::unique_ptr<Context::Impl, GiveBack> borrowContext();

  const std::shared_ptr<const Artifact> sharedArtifact;
  const Artifact& artifact;
  const Device device;
  const std::vector<Site> sites;
  Selection selection;
  // Only if each run chooses its device.
  std::unique_ptr<Selector> selector;

 private:
  ContextPool idle_;
};

void checkOptions(const LoadOptions& options);
// `candidates` are for options that leave a choice of device, if the caller has them already.
Program load(const std::shared_ptr<const Artifact>& artifact, const LoadOptions& options,
             std::optional<Candidates> candidates = std::nullopt);

}  // namespace planish
