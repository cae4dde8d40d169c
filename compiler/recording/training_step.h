// What one step of training computes: from the state, the learning rate and a batch to the next state and the
// loss.
#pragma once

#include "planish/training.h"

namespace planish {

class TrainingStep {
 public:
  TrainingStep(size_t parameters, size_t buffers, const Optimizer& optimizer, const TrainingOptions& options);

  // Appends what the optimiser starts from to the parameters and buffers.
  void addOptimizerState(NamedTensors& state) const;
  Arrays record(const Trainer::Loss& loss, const Arrays& state, const Array& rate, const Arrays& batch) const;

 private:
  size_t momentCount() const;
  // The parameter, then its moments.
  Arrays updated(const Array& parameter, Array gradient, const Arrays& moments, const Array& rate,
                 const Array& step, const std::optional<Array>& isKept) const;

  size_t parameters_;
  size_t buffers_;
  Optimizer optimizer_;
  std::optional<DType> mixedPrecision_;
  bool isDistributed_;
};

}  // namespace planish
