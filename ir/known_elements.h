// Evaluates shape arithmetic while the graph is built, so that none of it becomes a kernel.
#pragma once

#include "ir/builder.h"

namespace planish::ir {

// Whether a tensor of this shape may have its elements listed.
bool isSmall(std::span<const Expr> shape);
// In row-major order, for a small shape.
std::vector<Coordinates> allCoordinates(std::span<const Expr> shape);
// Index maps are stored without their indices' extents, which the result's type already has.
std::vector<Expr> storedForm(Graph& graph, std::vector<Expr> formulas);

Scalar readElement(std::span<const std::byte> bytes, DType dtype, size_t position);
// The elements of an integer or bool tensor as one expression of `indicesOver(x.shape())`.
std::optional<Expr> knownFormula(Value x);

// If the operation that defines `x` can be evaluated, erases it and returns its value. Otherwise returns `x`.
Value evaluated(Value x);
// Does so for all operations of a finished block, whose sizes have become better known.
void evaluateAgain(Graph& graph);

}  // namespace planish::ir
