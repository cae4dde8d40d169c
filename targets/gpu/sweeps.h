// The kernels that pass over memory without matrix instructions.
#pragma once

#include "targets/gpu/plan.h"

namespace planish::gpu {

// For any fusion but attention.
Plan planSweep(const Fusion& fusion, const Hardware& hardware);

// For a fusion without a hero.
Plan planMap(const Fusion& fusion, int threads);

// For a scan, a sort or a scatter.
Plan planLines(const Fusion& fusion, const Hardware& hardware);

}  // namespace planish::gpu
