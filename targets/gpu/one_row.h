// Products and attention for one row, as a decoder has for each token. They only stream through memory, so
// they use no matrix instructions, and they compute their small operands themselves: see
// passes::kOneRowAttribute.
#pragma once

#include "passes/passes.h"
#include "targets/gpu/plan.h"

namespace planish::gpu {

// A warp's load of weights has one chunk of each of this many columns, at several depths.
inline constexpr int kGroupColumns = 8;

// All have the same, so that several can share a launch.
inline int oneRowThreads(const Hardware& hardware) { return std::min(256, hardware.mostThreads); }

inline bool isOneRow(const Fusion& fusion) {
  return fusion.hero() != nullptr && fusion.hero()->hasAttr(passes::kOneRowAttribute);
}

bool fitsOneRow(ir::ContractionOp product, const Hardware& hardware);
Plan planOneRowProduct(const Fusion& fusion, const Hardware& hardware);

bool fitsOneRow(ir::AttentionOp attention, const Hardware& hardware);
std::vector<Plan> planOneRowAttention(const Fusion& fusion, const Hardware& hardware);

inline std::vector<Plan> planOneRow(const Fusion& fusion, const Hardware& hardware) {
  if (mlir::isa<ir::AttentionOp>(fusion.hero())) return planOneRowAttention(fusion, hardware);
  return {planOneRowProduct(fusion, hardware)};
}

}  // namespace planish::gpu
