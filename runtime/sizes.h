// Checks a run's inputs against a program's signature, and works out every size that follows from their
// shapes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/artifact.h"

namespace planish {

class Sizes {
 public:
  explicit Sizes(const Artifact& artifact);

  // Returns whether the shapes differ from those of the previous call, or that call failed.
  bool bind(std::span<const TensorView> inputs);

  // The value of each of the program's sizes. The span itself never changes.
  std::span<const int64_t> slots() const { return slots_; }
  const std::vector<Shape>& outputShapes() const { return outputShapes_; }

 private:
  bool isBoundTo(std::span<const TensorView> inputs) const;
  void checkSignature(std::span<const TensorView> inputs) const;
  void evaluate(std::span<const TensorView> inputs);
  void checkConditions(std::span<const TensorView> inputs) const;

  const Artifact& artifact_;
  bool bound_ = false;
  std::vector<int64_t> slots_;
  std::vector<Shape> outputShapes_;
};

}  // namespace planish
