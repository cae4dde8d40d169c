#include "compiler/onnx/operators.h"

#include <llvm/ADT/StringExtras.h>

namespace planish::importer {

const std::map<std::string_view, Operator>& operatorTable() {
  static const auto table = [] {
    std::map<std::string_view, Operator> all;
    for (const auto family :
         {attentionOperators,    bitOperators,       controlOperators,      detectionOperators,
          elementwiseOperators,  fusedOperators,     indexingOperators,     normalizationOperators,
          packedWeightOperators, productOperators,   quantizationOperators, randomOperators,
          recurrentOperators,    reductionOperators, samplingOperators,     scatteringOperators,
          sequenceOperators,     shapeOperators,     signalOperators,       windowOperators})
      for (const Operator& row : family()) all.emplace(row.name, row);
    return all;
  }();
  return table;
}

const Operator& findOperator(const Graph& graph, std::string_view name, int64_t inputs,
                             const Attributes& attributes) {
  const auto found = operatorTable().find(name);
  if (found == operatorTable().end()) graph.fail("this operator is not supported");
  const Operator& row = found->second;
  if (inputs > row.mostInputs) graph.fail("it has ", inputs, " inputs, but takes at most ", row.mostInputs);
  for (const auto& [key, attribute] : attributes)
    if (!llvm::is_contained(llvm::split(row.attributes, ' '), key))
      graph.fail("attribute '", key, "' is not supported");
  return row;
}

Integers countUp(int64_t first, int64_t end) {
  Integers all;
  for (int64_t i = first; i < end; ++i) all.push_back(i);
  return all;
}

Value countTo(Graph& graph, const Expr& end) {
  return iota(graph, {end}, [](const Coordinates& at) { return at[0]; });
}

void requireShape(Value x, const Shape& shape, const std::string& what) {
  Graph& graph = x.graph();
  const std::string problem =
      toText(what, " must have the shape ", graph.describe(shape), ", not ", graph.describe(x.shape()));
  if (x.rank() != std::ssize(shape)) graph.fail(problem);
  for (const auto [axis, size] : llvm::enumerate(shape)) graph.requireEqual(x.shape()[axis], size, problem);
}

Value alongAxis(Value vector, Value x, int64_t axis) {
  Shape shape(x.rank() - x.axis(axis), 1);
  shape[0] = x.size(axis);
  return reshape(vector, shape);
}

Value positionsAlong(Value x, int64_t axis) { return alongAxis(countTo(x.graph(), x.size(axis)), x, axis); }

Value scalarOf(Graph& graph, const Expr& size, DType dtype) {
  return cast(fromElements(graph, {}, {size}), dtype);
}

Value flatten(Value x, int axis) {
  const std::span<const Expr> shape = x.shape();
  return reshape(x, {product(shape.first(axis)), product(shape.subspan(axis))});
}

}  // namespace planish::importer
