// The table of ONNX operators. Each family's file in ops/ holds its rows.
#pragma once

#include "compiler/onnx/node.h"

namespace planish::importer {

inline constexpr int64_t kNewestOpset = 29;
inline constexpr int kVariadic = INT_MAX;

struct Operator {
  std::string_view name;
  int firstOpset;  // `import` knows what each version from this one on means
  int mostInputs;
  std::string_view attributes;  // of all those versions, separated by spaces; any other is refused
  Results (*import)(const Node&);
  std::string_view limits;  // for the documentation
};
using Operators = std::vector<Operator>;

// By name.
const std::map<std::string_view, Operator>& operatorTable();

// Fails unless it is supported with that many inputs and those attributes.
const Operator& findOperator(const Graph& graph, std::string_view name, int64_t inputs,
                             const Attributes& attributes);

Operators attentionOperators();
Operators bitOperators();
Operators controlOperators();
Operators detectionOperators();
Operators elementwiseOperators();
Operators fusedOperators();
Operators indexingOperators();
Operators normalizationOperators();
Operators packedWeightOperators();
Operators productOperators();
Operators quantizationOperators();
Operators randomOperators();
Operators recurrentOperators();
Operators reductionOperators();
Operators samplingOperators();
Operators scatteringOperators();
Operators sequenceOperators();
Operators shapeOperators();
Operators signalOperators();
Operators windowOperators();

// ---- What several families share

// `first`, `first + 1`, ... up to but not including `end`.
Integers countUp(int64_t first, int64_t end);
// A subgraph's results, which must all be tensors.
Values tensorsOf(const Node& node, llvm::ArrayRef<Binding> items);
// 0, 1, ... as int64.
Value countTo(Graph& graph, const Expr& end);
// `what` names `x` in the message.
void requireShape(Value x, const Shape& shape, const std::string& what);
// Where `mask` is not zero, in row-major order: as positions, or as [axes, count].
Value positionsOfTrue(Value mask);
Value coordinatesOfTrue(Value mask);
// Reshapes a vector so that it broadcasts along this axis of `x`.
Value alongAxis(Value vector, Value x, int64_t axis);
// The int64 coordinates along an axis of `x`, in a shape that broadcasts to it.
Value positionsAlong(Value x, int64_t axis);
// A size as a scalar tensor.
Value scalarOf(Graph& graph, const Expr& size, DType dtype = DType::i64);
// A matrix whose rows are the axes before `axis`.
Value flatten(Value x, int axis);
// Consecutive parts that make up the whole axis.
std::vector<Value> split(Value x, int64_t axis, const Shape& lengths);
// With the node's `kConvolutionAttributes`. The filter has as many axes as `x`, which has at least three.
Value convolve(const Node& node, Value x, Value filter);
inline constexpr std::string_view kConvolutionAttributes =
    "auto_pad dilations group kernel_shape pads strides";

}  // namespace planish::importer
