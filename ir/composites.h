// What each composite operation means, in primitives.
#pragma once

#include "ir/builder.h"

namespace planish::ir {

// Replaces a softmax, a normalize or an attention with its decomposition. Attention's contains a softmax.
void decompose(Graph& graph, mlir::Operation* composite);

}  // namespace planish::ir
