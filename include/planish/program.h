// Loading, running and timing compiled programs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "planish/memory.h"
#include "planish/selection.h"
#include "planish/state.h"
#include "planish/tensor.h"

namespace planish {

// An input or an output, as a program declares it.
struct PLANISH_EXPORT TensorSpec {
  std::string name;
  DType dtype = DType::f32;
  // -1 where the size is not fixed.
  Shape shape;
  // For each axis, its size or the name that the model gives it.
  std::vector<std::string> axisNames;

  // "float32 [batch, 3]"
  std::string typeText() const;
};

// Fails, listing the names, if there is no such input.
PLANISH_EXPORT size_t inputIndex(const std::vector<TensorSpec>& inputs, std::string_view name);

inline constexpr int kMaxThreads = 1024;

struct LoadOptions {
  // By default the CPU, or the first GPU for an artifact that has no code for a CPU.
  std::optional<Device> device;
  // CPU threads for each run, the caller's included. 0 is one for each core that this process may use.
  int threads = 0;
  // Everything else in an artifact is always checked.
  bool verifyWeights = true;
  SelectionOptions selection;
  // A folder in which to keep what a Vulkan driver makes of the kernels. A compile uses its cache's.
  std::filesystem::path pipelineCache;
};

struct StepProfile {
  std::string label;   // the model's node that the step mainly computes
  std::string kernel;  // the kernel's symbol, shared by the steps that run the same code
  std::string description;
  double seconds = 0;
  int64_t flops = 0;
  int64_t bytes = 0;
};

using Feeds = std::map<std::string, Tensor, std::less<>>;

class AsyncRun;

// A compiled model on one device. It is immutable: copies are cheap, and any number of threads may use it.
class PLANISH_EXPORT Program {
 public:
  class Impl;
  explicit Program(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  const std::vector<TensorSpec>& inputs() const;
  const std::vector<TensorSpec>& outputs() const;
  // "auto" if each run chooses.
  Device device() const;
  Selection selection() const;
  // The one among the artifact's targets that runs.
  const std::string& target() const;

  // Puts named inputs in the order of `inputs()`.
  std::vector<TensorView> order(const Feeds& feeds) const;

  // Returns the outputs in the order of `outputs()`: on the device if any input is, otherwise on the host.
  // A program that keeps state updates `state`, and without one starts afresh.
  std::vector<Tensor> run(const Feeds& feeds, State* state = nullptr) const;
  std::vector<Tensor> run(std::span<const TensorView> inputs, State* state = nullptr) const;

  // Queues a run behind the work on one of the caller's streams. See Context::start.
  AsyncRun runAsync(const Feeds& feeds, void* stream) const;

  // On the program's device, for inputs of these shapes that are there already.
  MemoryEstimate estimateMemory(std::span<const Shape> inputShapes) const;

  // The median seconds that the device takes for a run, with the inputs already on it. Timing leaves a
  // state as it was.
  double time(const Feeds& feeds, int runs = 50, State* state = nullptr) const;
  // The median time of each step that runs for these inputs.
  std::vector<StepProfile> profile(const Feeds& feeds, int runs = 20, State* state = nullptr) const;

  // Replaces `path` atomically.
  void save(const std::filesystem::path& path) const;

 private:
  friend class Context;
  friend class State;
  std::shared_ptr<Impl> impl_;
};

// The working memory and threads for one run at a time. Inputs and outputs are in the program's order.
class PLANISH_EXPORT Context {
 public:
  // `threads` counts the caller's own. 0 is as many as the program was loaded with.
  explicit Context(const Program& program, int threads = 0);
  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;
  ~Context();

  // The shapes that a run would give, valid until the next call. The inputs' data is read only by a program
  // with
  // branches, loops or sizes that depend on data, which must run to find them.
  const std::vector<Shape>& outputShapes(std::span<const TensorView> inputs, State* state = nullptr);

  std::vector<Tensor> run(std::span<const TensorView> inputs, State* state = nullptr);
  // Writes to the caller's outputs, which overlap neither each other nor an input, unless they were recorded
  // to overwrite one. Allocates nothing when warm.
  void run(std::span<const TensorView> inputs, std::span<const TensorView> outputs, State* state = nullptr);

  // Like that `run`, but behind the work on `stream`: a CUstream for CUDA, and otherwise null. It returns at
  // once if the device has streams, all tensors are on it and aligned to 16 bytes, and the program has no
  // branches, loops or sizes that depend on data. The tensors must live until `synchronize`.
  void start(std::span<const TensorView> inputs, std::span<const TensorView> outputs, void* stream);
  // Waits for a started run, and fails if that has. Any other call on the context does so first.
  void synchronize();

  class Impl;

 private:
  std::shared_ptr<Program::Impl> program_;
  std::unique_ptr<Impl> impl_;
};

// A run that may still be under way, with its own working memory. Dropping it waits.
class PLANISH_EXPORT AsyncRun {
 public:
  struct Impl;
  explicit AsyncRun(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  // Later work on the same stream may read them at once. Any other must follow `synchronize`.
  const std::vector<Tensor>& outputs() const;
  // Fails if the run has.
  void synchronize() const;

 private:
  std::shared_ptr<Impl> impl_;
};

// Joins the requests along the first axis of each input, runs them at once, and returns each one's outputs on
// the host. The model must treat the rows of that axis apart. If `mask` names the input whose zeros it
// ignores, shorter requests are padded with zeros.
PLANISH_EXPORT std::vector<std::vector<Tensor>> runBatch(const Program& program,
                                                         std::span<const Feeds> requests,
                                                         std::string_view mask = {});

// An artifact holds machine code: load only what you would trust as a shared library.
PLANISH_EXPORT Program load(const std::filesystem::path& artifact, const LoadOptions& options = {});

}  // namespace planish
