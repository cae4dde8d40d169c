// The kernels that pass over memory without matrix instructions.
#pragma once

#include "targets/gpu/plan.h"

namespace planish::gpu {

// For any fusion but attention.
std::vector<Plan> planSweep(const Fusion& fusion, const Hardware& hardware);

// For a fusion without a hero, or to copy a scatter's source to its result.
Plan planMap(const Fusion& fusion, int threads);

// Nothing unless it reduces over windows that overlap, and has enough results to keep the GPU busy.
std::optional<Plan> planWindows(const Fusion& fusion, const Hardware& hardware);

}  // namespace planish::gpu
