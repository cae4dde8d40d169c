// One launch for several fusions, each of which has a range of its blocks. See passes::joinLaunches.
#pragma once

#include "targets/gpu/plan.h"

namespace planish::cuda {

struct Member {
  gpu::Fusion fusion;
  std::vector<gpu::Plan> plans;  // all with the same threads
};

// One member leads: its variants are the launch's, and its blocks come first. The others keep to their last
// plans, which are right for all sizes.
std::vector<gpu::Plan> planJointly(std::span<const Member> members);

// `plan` is one of those.
void defineJointly(mlir::ModuleOp module, const std::string& symbol, std::span<const Member> members,
                   const gpu::Plan& plan, bool launchesEarly);

}  // namespace planish::cuda
