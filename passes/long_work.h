// The part of `balanceLongWork` that a GPU needs too.
#pragma once

#include "ir/graph.h"

namespace planish::passes {

// Splits a long scatter that adds into parts, each with a copy of its own to add to, and sums the copies.
void splitLongScatters(ir::Graph& graph);

}  // namespace planish::passes
