// Checks a run's inputs against a program's signature, and works out every size that follows from their
// shapes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/artifact.h"

namespace planish {

// Inputs that have shapes but no elements.
std::vector<TensorView> viewsOfShapes(const std::vector<TensorSpec>& specs, std::span<const Shape> shapes);

class Sizes {
 public:
  explicit Sizes(const Artifact& artifact);

  // Starts a run, in the first block. No state is an empty one for one batch item.
  void bind(std::span<const TensorView> inputs, const State::Impl* state = nullptr);
  // Makes a block's assignments, and enters the block that follows, which it returns.
  size_t leave(size_t block, std::span<const TensorView> inputs);

  std::span<int64_t> symbols() { return std::span(slots_).first(artifact_.program().symbol_count); }
  // The program's sizes, of which the current block's are valid. The span itself never changes.
  std::span<const int64_t> slots() const { return slots_; }
  // Valid in the last block.
  const std::vector<Shape>& outputShapes() const { return outputShapes_; }

 private:
  bool isBoundTo(std::span<const TensorView> inputs) const;
  void checkSignature(std::span<const TensorView> inputs) const;
  void evaluate(const format::BlockT& block, std::span<const TensorView> inputs);
  void checkInputShapes(std::span<const TensorView> inputs) const;
  void checkAndEnter(size_t block, std::span<const TensorView> inputs);

  const Artifact& artifact_;
  bool bound_ = false;
  std::vector<int64_t> slots_;
  std::vector<int64_t> assigned_;
  std::vector<Shape> outputShapes_;
};

}  // namespace planish
