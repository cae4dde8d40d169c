// What was recorded since some point, in order, for transformations that follow it forwards or backwards.
#pragma once

#include "ir/flow.h"

namespace planish::ir {

// `x` again, as a value that the builder does not look through. Finished blocks have no markers.
Value marked(Value x);
bool isMarker(mlir::Operation* op);
// A marker that no gradient passes.
Value stopGradient(Value x);
inline constexpr const char* kStopsGradientAttribute = "stops_gradient";

// The inputs and the variables that `x` is computed from.
std::vector<InputOp> inputsBehind(Value x);

// An operation, or a region with what its sides recorded.
struct Step {
  mlir::Operation* op = nullptr;
  const Region* region = nullptr;
  std::array<std::vector<Step>, 2> sides;
  std::optional<Device> place;

  std::vector<mlir::Value> results() const;
  // What it reads from before it.
  std::vector<mlir::Value> operands() const;
};
using Tape = std::vector<Step>;

// Returns the tape of what `record` adds to the graph. It lasts until the graph is split into blocks.
Tape recordTape(Graph& graph, llvm::function_ref<void()> record);

// Records a composite's decomposition anew, and returns its tape and its result.
std::pair<Tape, Value> recordDecomposition(Graph& graph, mlir::Operation* composite);

}  // namespace planish::ir
