// Conversions to and from narrow types, which several families of operators use.
#pragma once

#include "compiler/onnx/operators.h"

namespace planish::importer {

// A cast that heeds the node's `saturate` and `round_mode`.
Value castAsAsked(const Node& node, Value x, DType dtype);

// A scale or a zero point, in a shape that broadcasts to that of `x`. There is one for all of `x`, one for
// each position along the axis, or one for each block along it. Null stays null.
Value spreadOver(Value x, Value parameter, int64_t axis, int64_t block = 0);
// (x - zero) * scale, in the form that keeps a constant `x` narrow. `zero` may be null.
Value dequantized(Value x, Value scale, Value zero, DType dtype);

}  // namespace planish::importer
