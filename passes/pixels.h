// A gather of pixels has the same indices for every channel. With the channels innermost it loads whole
// vectors.
#pragma once

#include "ir/graph.h"

namespace planish::passes {

// Before orders are assigned, so that what follows such a gather takes its order.
void gatherWholePixels(ir::Graph& graph);

// After that. An output's copy to its own order would otherwise take the gather in, and run it in that order.
void storeGatheredPixels(ir::Graph& graph);

}  // namespace planish::passes
