// What each composite operation means, in primitives.
#pragma once

#include "ir/builder.h"

namespace planish::ir {

// On a convolution with so few channels in a group that, like a depthwise one, it is to be a sum over
// windows.
inline constexpr const char* kDirectAttribute = "direct";

// Records the decomposition of a softmax, a normalize, a convolution or an attention, on other operands of
// the same types. Attention's contains a softmax.
Value decomposed(mlir::Operation* composite, std::span<const Value> operands);
// Replaces it with that.
void decompose(Graph& graph, mlir::Operation* composite);

}  // namespace planish::ir
