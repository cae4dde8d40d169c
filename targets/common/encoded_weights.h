// Lays out the narrow constants behind a product's weights in the order in which its kernel decodes them.
#pragma once

#include "passes/passes.h"

namespace planish::codegen {

struct Packing {
  // For [batch, depth, columns] elements that each stand for `block` neighbours along the depth. Codes of a
  // few bits come in 32-bit words, and count as a block of 1.
  std::function<ir::Layout(DType dtype, int64_t block)> layoutOf;
  // Whether one instruction looks up a 4-bit code in a table.
  bool permutes = false;
};

// Rewrites the encoded right operand as the same arithmetic over packed constants. Returns false, and leaves
// the product alone, if those would not be narrow.
bool packEncodedWeights(ir::Graph& graph, ir::ContractionOp product, const Packing& packing,
                        const passes::Constness& isConstant);

}  // namespace planish::codegen
