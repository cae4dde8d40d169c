// Quantising to bytes, in half the instructions that its definition takes.
#pragma once

#include "ir/graph.h"

namespace planish::cpu {

void shortenQuantizing(ir::Graph& graph);

}  // namespace planish::cpu
