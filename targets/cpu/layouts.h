// Gives the operands of products and attention the layouts that the CPU's kernels read fastest.
#pragma once

#include "ir/graph.h"
#include "targets/cpu/processor.h"

namespace planish::cpu {

void chooseLayouts(ir::Graph& graph, const Processor& processor);

}  // namespace planish::cpu
