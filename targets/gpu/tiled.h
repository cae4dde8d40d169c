// Products and attention for any GPU: they need only shared memory and barriers. Their operands are as
// layOutOperands leaves them.
#pragma once

#include "targets/gpu/multiplier.h"

namespace planish::gpu {

std::vector<Plan> planTiledProduct(const Fusion& fusion, const Hardware& hardware, const Unit& unit);

bool fitsTiles(ir::AttentionOp attention, const Hardware& hardware, const Unit& unit);
Plan planTiledAttention(const Fusion& fusion, const Hardware& hardware, const Unit& unit);

}  // namespace planish::gpu
