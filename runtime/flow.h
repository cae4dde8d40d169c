// Runs a program's blocks in the order that its sizes and data decide, and holds the tensors that pass
// between them.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/driver.h"
#include "runtime/sizes.h"

namespace planish {

class Flow {
 public:
  // Is called after each block that has steps.
  using Observer = std::function<void(size_t block, Runner&, const Arguments&)>;
  Flow(const Artifact& artifact, const format::ExecutableT& executable, const LoadedExecutable& loaded,
       Device device);

  // Checks the inputs, and works out the first block's sizes.
  void begin(std::span<const TensorView> inputs) { sizes_.bind(inputs); }
  // Runs all blocks but the last, after which the outputs' shapes are known.
  void advance(std::span<const TensorView> inputs, const Observer& observer = {});
  void finish(const Arguments& arguments, const Observer& observer = {}) {
    runBlock(runners_.size() - 1, arguments, observer);
  }

  bool hasOneBlock() const { return runners_.size() == 1; }
  const Sizes& sizes() const { return sizes_; }

 private:
  struct Storage {
    std::shared_ptr<void> memory;
    size_t bytes = 0;
  };
  // A block that reads a variable writes its next value into the spare.
  struct Variable {
    Storage current;
    Storage spare;
  };

  void runBlock(size_t block, const Arguments& arguments, const Observer& observer);
  TensorView viewOf(const format::Argument& argument, const Arguments& arguments);
  void reserve(Storage& storage, size_t kept, size_t bytes);

  const format::ProgramT& program_;
  const format::ExecutableT& executable_;
  Device device_;
  Driver& driver_;
  Sizes sizes_;
  std::vector<std::unique_ptr<Runner>> runners_;
  // The symbols that each runner was last resized for.
  std::vector<std::optional<std::vector<int64_t>>> fitted_;
  std::vector<Variable> variables_;
  std::vector<TensorView> views_;
};

}  // namespace planish
