// The part of `balanceLongWork` that a GPU needs too.
#pragma once

#include "ir/graph.h"

namespace planish::passes {

// Splits the scatters, reductions and products that would leave a few blocks all the work, and sums the
// parts.
void spreadOverBlocks(ir::Graph& graph);

}  // namespace planish::passes
