// The kernels that use tensor cores. Their operands are as gpu::layOutOperands leaves them.
#pragma once

#include "targets/gpu/operands.h"

namespace planish::cuda {

std::vector<gpu::Plan> planProduct(const gpu::Fusion& fusion, const gpu::Hardware& hardware);

bool canEmit(ir::AttentionOp attention);
// Whether passes::summarizeBias could let its kernel skip keys.
bool gainsBySummary(ir::AttentionOp attention);
std::vector<gpu::Plan> planAttention(const gpu::Fusion& fusion, const gpu::Hardware& hardware);

}  // namespace planish::cuda
