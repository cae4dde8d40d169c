// Products of float16 with KHR_cooperative_matrix, summed in float32.
#pragma once

#include "targets/gpu/multiplier.h"
#include "targets/spirv/profile.h"

namespace planish::spirv {

gpu::Unit cooperativeMatrices(MatrixShape shape, int subgroup);

}  // namespace planish::spirv
