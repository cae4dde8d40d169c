#include "targets/cuda/warp_softmax.h"

#include "targets/gpu/softmax.h"

namespace planish::cuda {
namespace {

Val larger(Val a, Val b) { return codegen::intrinsic("llvm.maxnum", {a, b}); }

}  // namespace

Val acrossRow(gpu::BlockKernel& kernel, Val x, const std::function<Val(Val, Val)>& combine) {
  return gpu::combineOver(kernel, {4}, x, combine);
}

Vals packedWeights(Arithmetic arithmetic, const Vals& weights) {
  Vals pairs;
  for (size_t i = 0; i < weights.size(); i += 2)
    pairs.push_back(packPair(arithmetic, weights[i], weights[i + 1]));
  return pairs;
}

Vals WarpSoftmax::initial(Code& code, int sumCount) {
  Vals state(sumCount + 4, code.f32(0));
  state[sumCount] = state[sumCount + 1] = code.f32(-gpu::kInfinity);
  return state;
}

Vals WarpSoftmax::advance(Vals scores, bool isOnlyStep) {
  for (const int half : {0, 1}) {
    const auto forEachInRow = [&](std::span<Val> values, const auto& visit) {
      for (size_t i = 0; i < values.size(); ++i)
        if (halfOf(i) == half) visit(values[i]);
    };
    Val largest = origin(half);
    forEachInRow(scores, [&](Val score) { largest = larger(largest, score); });
    largest = acrossRow(kernel_, largest, larger);
    const Val from = gpu::originOf(largest);
    if (!isOnlyStep) {
      const Val shrink = gpu::weightOf(origin(half), from);
      total(half) = total(half) * shrink;
      forEachInRow(sums(), [&](Val& sum) { sum = sum * shrink; });
    }
    origin(half) = largest;
    forEachInRow(scores, [&](Val& score) {
      score = gpu::weightOf(score, from);
      total(half) = total(half) + score;
    });
  }
  return scores;
}

// The packed weights, each row's sum of them, and whether the whole warp can use them.
Vals WarpSoftmax::tryOldOrigins(Arithmetic arithmetic, const Vals& values, Val factor) {
  constexpr double kHeaviest = 1024;
  // Beyond this, the rounding of a scaled origin would show.
  constexpr double kFurthestOrigin = 256;
  Vals weights;
  std::array<Val, 2> added;
  for (const auto [i, value] : llvm::enumerate(values)) {
    // The instruction takes positive numbers too.
    weights.push_back(kernel_.exp2NonPositive(
        fma(value, factor * std::numbers::log2e, origin(halfOf(i)) * -std::numbers::log2e)));
    Val& sum = added[halfOf(i)];
    sum = sum ? sum + weights[i] : weights[i];
  }
  Vals result = packedWeights(arithmetic, weights);
  const Val isNear = larger(abs(origin(0)), abs(origin(1))) <= kFurthestOrigin;
  llvm::append_values(result, added[0], added[1], inWholeWarp(isNear & (added[0] + added[1] <= kHeaviest)));
  return result;
}

Vals WarpSoftmax::advanceLazily(Arithmetic arithmetic, const Vals& values, Val factor, Val isFirstStep) {
  const size_t pairs = values.size() / 2;
  const Vals tried = kernel_.ifElse(
      isFirstStep,
      [&] {
        Vals nothing(pairs, kernel_.make<mlir::LLVM::UndefOp>(kernel_.integerType(32)));
        llvm::append_values(nothing, kernel_.f32(0), kernel_.f32(0), ~isFirstStep);
        return nothing;
      },
      [&] { return tryOldOrigins(arithmetic, values, factor); });
  const auto keep = [&] {
    WarpSoftmax next = *this;
    for (const int half : {0, 1}) next.total(half) = total(half) + tried[pairs + half];
    llvm::append_range(next.state_, std::span(tried).first(pairs));
    return next.state_;
  };
  const auto move = [&] {
    WarpSoftmax next = *this;
    Vals scores;
    // A bare product would fuse with the later subtraction.
    for (const Val value : values) scores.push_back(fma(value, factor, 0));
    const Vals weights = next.advance(scores, false);
    llvm::append_range(next.state_, packedWeights(arithmetic, weights));
    return next.state_;
  };
  const Vals both = kernel_.ifElse(tried.back(), keep, move);
  std::copy_n(both.begin(), state_.size(), state_.begin());
  return {both.begin() + std::ssize(state_), both.end()};
}

}  // namespace planish::cuda
