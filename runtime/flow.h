// Runs a program's blocks in the order that its sizes and data decide, and holds the tensors that pass
// between them.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/driver.h"
#include "runtime/sizes.h"
#include "runtime/state.h"

namespace planish {

class Flow {
 public:
  // Is called after each block that has steps.
  using Observer = std::function<void(size_t block, Runner&, const Arguments&)>;
  Flow(const Artifact& artifact, const format::ExecutableT& executable, const LoadedExecutable& loaded,
       Device device);

  // Checks the inputs, and works out the first block's sizes. A program with states needs `state`, whose
  // updates the caller commits.
  void begin(std::span<const TensorView> inputs, State::Impl* state);
  // Runs all blocks but the last, after which the outputs' shapes are known.
  void advance(std::span<const TensorView> inputs, const Observer& observer = {});
  void finish(const Arguments& arguments, const Observer& observer = {}) {
    runBlock(runners_.size() - 1, arguments, observer);
  }

  bool hasOneBlock() const { return runners_.size() == 1; }
  const Sizes& sizes() const { return sizes_; }

 private:
  void runBlock(size_t block, const Arguments& arguments, const Observer& observer);
  TensorView viewOf(const format::Argument& argument, const Arguments& arguments);
  bool isState(size_t variable) const { return variable < program_.states.size(); }

  const format::ProgramT& program_;
  const format::ExecutableT& executable_;
  Device device_;
  Driver& driver_;
  Sizes sizes_;
  State::Impl* state_ = nullptr;
  std::vector<std::unique_ptr<Runner>> runners_;
  // The symbols that each runner was last resized for.
  std::vector<std::optional<std::vector<int64_t>>> fitted_;
  std::vector<Variable> variables_;
  std::vector<TensorView> views_;
};

}  // namespace planish
