// What the attention operators share. Tensors are [batch, heads, tokens, size] unless said otherwise.
#pragma once

#include "compiler/onnx/operators.h"

namespace planish::importer {

// From and to [batch, tokens, heads * size].
Value splitHeads(Value x, int64_t heads);
Value joinHeads(Value x);
// Repeats each head of `x` for those of `heads` that share it.
Value repeatHeads(Value x, const Expr& heads);
// The node's `scale`, or the usual one if that is missing or 0.
double attentionScale(const Node& node, Value query);
// What lets a query see only the allowed keys, when added to its scores. `bias` may be null.
Value withPenalty(Value bias, Value allowed, DType dtype);
// Turns the leading pairs of each head. The tables are [batch, tokens, pairs], or broadcast to that.
Value rotated(Value x, Value cosines, Value sines, bool interleaved);

}  // namespace planish::importer
