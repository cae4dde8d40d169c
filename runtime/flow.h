// Runs a program's blocks in the order that its sizes and data decide, and holds the tensors that pass
// between them.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/driver.h"
#include "runtime/sizes.h"
#include "runtime/state.h"
#include "runtime/time_model.h"

namespace planish {

class Flow {
 public:
  // Is called after each block that has steps.
  using Observer = std::function<void(size_t block, Runner&, const Arguments&)>;
  Flow(const Artifact& artifact, const format::ExecutableT& executable, const LoadedExecutable& loaded,
       Device device, int threads);
  Flow(Flow&&) = delete;
  ~Flow();

  // Checks the inputs, and works out the first block's sizes. A program with states needs `state`, whose
  // updates the caller commits.
  void begin(std::span<const TensorView> inputs, State::Impl* state);
  // Runs all blocks but the last, after which the outputs' shapes are known.
  void advance(std::span<const TensorView> inputs, const Observer& observer = {});
  void finish(const Arguments& arguments, const Observer& observer = {}) {
    runBlock(runners_.size() - 1, arguments, observer);
  }

  // For a program of one block: like `finish`, but on the caller's stream, and `wait` follows.
  void start(const Arguments& arguments, void* stream);
  void wait();

  // Of the first block, after `begin`.
  Work work() const;
  int64_t workingBytes(size_t block) const;

  bool hasOneBlock() const { return runners_.size() == 1; }
  const Sizes& sizes() const { return sizes_; }

 private:
  void runBlock(size_t block, const Arguments& arguments, const Observer& observer);
  // Returns the block's own arguments, with its runner fitted to them.
  Arguments enter(size_t block, const Arguments& arguments);
  void fit(size_t block, const Arguments& own);
  void check(uint32_t status) const;
  TensorView viewOf(const format::Argument& argument, const Arguments& arguments);
  bool isState(size_t variable) const { return variable < program_.states.size(); }

  const format::ProgramT& program_;
  const format::ExecutableT& executable_;
  Device device_;
  Driver& driver_;
  Sizes sizes_;
  State::Impl* state_ = nullptr;
  size_t scratchCopies_;
  std::vector<MemoryCharge> charges_;
  std::vector<std::unique_ptr<Runner>> runners_;
  bool isStarted_ = false;
  // The symbols that each runner was last resized for.
  std::vector<std::optional<std::vector<int64_t>>> fitted_;
  std::vector<Variable> variables_;
  std::vector<TensorView> views_;
};

}  // namespace planish
