// A warp's running softmax over 16 queries, in the registers where tensor cores leave their sums.
#pragma once

#include "targets/cuda/instructions.h"

namespace planish::cuda {

// Which of its two rows a thread's sum or score `i` is in.
constexpr int halfOf(size_t i) { return static_cast<int>(i / 2 % 2); }

// Over the four threads that hold a row.
Val acrossRow(gpu::BlockKernel& kernel, Val x, const std::function<Val(Val, Val)>& combine);
// Two weights to a register.
Vals packedWeights(Arithmetic arithmetic, const Vals& weights);

class WarpSoftmax {
 public:
  static Vals initial(Code& code, int sumCount);
  // `state` is what `initial` or `state()` gave.
  WarpSoftmax(gpu::BlockKernel& kernel, Vals state) : kernel_(kernel), state_(std::move(state)) {}

  const Vals& state() const { return state_; }
  // Of the weighted values.
  std::span<Val> sums() { return std::span(state_).first(state_.size() - 4); }
  // The score that a row's weights are measured from.
  Val& origin(int half) { return state_.end()[half - 4]; }
  // The thread's share of the sum of a row's weights.
  Val& total(int half) { return state_.end()[half - 2]; }

  // Moves the origins to the largest scores so far, and returns the weights.
  Vals advance(Vals scores, bool isOnlyStep);
  // Returns packed weights for the scores `values * factor`. Any origin will do that keeps them in range, so
  // after the first step the old ones are tried, which needs no maximum and no change to the sums.
  Vals advanceLazily(Arithmetic arithmetic, const Vals& values, Val factor, Val isFirstStep);

 private:
  Vals tryOldOrigins(Arithmetic arithmetic, const Vals& values, Val factor);

  gpu::BlockKernel& kernel_;
  Vals state_;
};

}  // namespace planish::cuda
