// The kernels that pass over memory without matrix instructions.
#pragma once

#include "targets/gpu/plan.h"

namespace planish::gpu {

// For a fusion with no hero.
Plan planMap(const Fusion& fusion);

// For a scan, a sort or a scatter.
Plan planLines(const Fusion& fusion);

// For a reduce, a row program, or a contraction of any type.
Plan planReduction(const Fusion& fusion, const Hardware& hardware);

}  // namespace planish::gpu
