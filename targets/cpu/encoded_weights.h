// Lays out the narrow constants behind a product's weights in the order in which its kernel decodes them.
#pragma once

#include "passes/passes.h"
#include "targets/cpu/product_schedule.h"

namespace planish::cpu {

// Rewrites the encoded right operand as the same arithmetic over constants in panels, and marks the product
// with passes::kDecodesAttribute. Returns false, and leaves the product alone, if those would not be narrow.
bool packEncodedWeights(ir::Graph& graph, ir::ContractionOp product, const RegisterTile& tile,
                        const passes::Constness& isConstant);

}  // namespace planish::cpu
