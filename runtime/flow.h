// Runs a program's blocks in the order that its sizes and data decide, and holds the tensors that pass
// between them.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/site.h"
#include "runtime/sizes.h"
#include "runtime/state.h"
#include "runtime/time_model.h"

namespace planish {

class Flow {
 public:
  // Is called after each block that has steps.
  using Observer = std::function<void(size_t block, Runner&, const Arguments&)>;
  Flow(const Artifact& artifact, std::span<const Site> sites, int threads);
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
  // After `begin`, goes through the blocks without running them. Gives the bytes that they need on the
  // program's device, and whether it came to the end before data or a loop decided the way.
  std::pair<int64_t, bool> rehearse(std::span<const TensorView> inputs);

  bool hasOneBlock() const { return runners_.size() == 1; }
  const Sizes& sizes() const { return sizes_; }
  const Site& siteOf(size_t block) const { return sites_[program_.blocks[block]->site]; }

 private:
  void runBlock(size_t block, const Arguments& arguments, const Observer& observer);
  // Returns the block's own arguments, with its runner fitted to them.
  Arguments enter(size_t block, const Arguments& arguments);
  void fit(size_t block, const Arguments& own);
  void check(size_t block, uint32_t status) const;
  TensorView viewOf(const format::Argument& argument, const Arguments& arguments, Device device);
  const format::RoutineT& routineOf(size_t block) const { return *siteOf(block).executable.routines[block]; }
  int64_t workingBytes(size_t block) const;
  bool isState(size_t variable) const { return variable < program_.states.size(); }

  const format::ProgramT& program_;
  std::span<const Site> sites_;
  Sizes sizes_;
  State::Impl* state_ = nullptr;
  int threads_;
  std::vector<MemoryCharge> charges_;
  std::vector<std::unique_ptr<Runner>> runners_;
  bool isStarted_ = false;
  // The symbols that each runner was last resized for.
  std::vector<std::optional<std::vector<int64_t>>> fitted_;
  std::vector<Variable> variables_;
  std::vector<TensorView> views_;
  // On the host, for those of a block's arguments that lie on another GPU than its own.
  std::vector<Storage> fetched_;
};

}  // namespace planish
