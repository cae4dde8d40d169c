#include "ir/composites.h"

namespace planish::ir {
namespace {

Value decomposeSoftmax(Value x) {
  const Value weights = exp(x - reduce(Reduction::maximum, x, {-1}, true));
  return weights * (1 / reduce(Reduction::sum, weights, {-1}, true));
}

Value decomposeNormalize(NormalizeOp op, Value x) {
  if (op.getCentered()) {
    // Measuring from the first element keeps the sum small where a row's mean is far above its spread.
    x = x - slice(x, -1, 0, 1);
    x = x - mean(x, {-1}, true);
  }
  return x * (1 / sqrt(mean(x * x, {-1}, true) + op.getEpsilon().convertToDouble()));
}

Value decomposeAttention(Graph& graph, AttentionOp op) {
  const auto operand = [&](mlir::Value x) { return widened(graph(x)); };
  Value scores = matmul(operand(op.getQuery()), moveAxis(operand(op.getKey()), -1, -2)) *
                 op.getScale().convertToDouble();
  if (op.getBias()) scores = scores + operand(op.getBias());
  Value weights = softmax(scores, -1);
  if (op.getZeroNanRows()) weights = where(isNan(weights), 0, weights);
  return matmul(weights, operand(op.getValue()));
}

}  // namespace

void decompose(Graph& graph, mlir::Operation* composite) {
  graph.insertBefore(composite);
  Value result;
  if (auto attention = mlir::dyn_cast<AttentionOp>(composite))
    result = decomposeAttention(graph, attention);
  else if (auto normalize = mlir::dyn_cast<NormalizeOp>(composite))
    result = decomposeNormalize(normalize, widened(graph(normalize.getSource())));
  else
    result = decomposeSoftmax(widened(graph(mlir::cast<SoftmaxOp>(composite).getSource())));
  composite->getResult(0).replaceAllUsesWith(cast(result, dtypeOf(composite->getResult(0))).mlir());
  composite->erase();
}

}  // namespace planish::ir
