// The running softmax of attention: weights are measured from the largest score so far.
#pragma once

#include <numbers>

#include "targets/gpu/team.h"

namespace planish::gpu {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// What weights are measured from. While all scores are -inf, any finite number makes them 0.
inline Val originOf(Val largest) { return select(equal(largest, -kInfinity), 0, largest); }

// The difference comes first, as a mask of the lowest float would overflow if it were scaled.
inline Val weightOf(Val score, Val origin) {
  return score.code().exp2NonPositive((score - origin) * std::numbers::log2e);
}

// What some of the keys give for one query.
struct SoftmaxPart {
  Val largest;  // or any score near it that the weights are measured from
  Val total;    // of the weights
  Val sum;      // of the weighted values
};

// Each member of `team` brings its own parts.
inline Val attentionResult(BlockKernel& kernel, std::span<const SoftmaxPart> parts, Team team = {}) {
  auto op = mlir::cast<ir::AttentionOp>(kernel.fusion().hero());
  Val largest = parts[0].largest;
  for (const SoftmaxPart& part : parts.subspan(1)) largest = max(largest, part.largest);
  largest = combineOver(kernel, team, largest, [](Val a, Val b) { return max(a, b); });
  Val sum;
  Val total;
  for (const SoftmaxPart& part : parts) {
    const Val weight =
        parts.size() * team.size > 1 ? weightOf(part.largest, originOf(largest)) : kernel.f32(1);
    sum = sum ? sum + part.sum * weight : part.sum * weight;
    total = total ? total + part.total * weight : part.total * weight;
  }
  sum = combineOver(kernel, team, sum, added);
  total = combineOver(kernel, team, total, added);
  // With no keys at all, the sum of no values is 0.
  return select(op.getZeroNanRows() ? total > 0 : kernel.value(ir::shapeOf(op.getKey())[2]) > 0,
                sum * (1 / total), 0);
}

}  // namespace planish::gpu
