#include "ir/composites.h"

#include <llvm/ADT/TypeSwitch.h>

#include <numeric>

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

Value decomposeAttention(AttentionOp op, std::span<const Value> x) {
  Value scores = matmul(widened(x[0]), moveAxis(widened(x[1]), -1, -2)) * op.getScale().convertToDouble();
  if (op.getBias()) scores = scores + widened(x[3]);
  Value weights = softmax(scores, -1);
  if (op.getZeroNanRows()) weights = where(isNan(weights), 0, weights);
  return matmul(weights, widened(x[2]));
}

template <class Item>
std::vector<Item> joined(std::initializer_list<llvm::ArrayRef<Item>> parts) {
  std::vector<Item> all;
  for (const auto part : parts) llvm::append_range(all, part);
  return all;
}

std::vector<int> axesFrom(int first, int count) {
  std::vector<int> axes(count);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

// `outputs` are those of a group.
Value sumOverWindows(Value patches, Value filter, const Expr& outputs) {
  const int spatial = filter.rank() - 2;
  const Value taps =
      copy(filter, Layout::ordered(joined<int>({axesFrom(1, spatial + 1), {0}})), filter.dtype());
  Shape shape = patches.shape();
  shape[1] = filter.size(0);
  const int64_t inputs = filter.size(1).constantTerm();
  Value terms;
  for (int64_t input = 0; input < inputs; ++input) {
    const Value own = view(patches, shape, [&](Coordinates at) {
      at[1] = floorDiv(at[1], outputs) * inputs + input;
      return at;
    });
    const Value weights = view(taps, shape, [&](const Coordinates& at) {
      return joined<Expr>({{at[1], input}, llvm::ArrayRef(at).take_back(spatial)});
    });
    terms = terms ? terms + own * weights : own * weights;
  }
  const std::vector<int> reduced = axesFrom(2 + spatial, spatial);
  return reduce(Reduction::sum, terms, {reduced.begin(), reduced.end()});
}

Value decomposeConvolution(ConvolutionOp convolution, Value x, Value filter) {
  const Shape& shape = shapeOf(convolution);
  const int spatial = filter.rank() - 2;
  const Shape window(filter.shape().begin() + 2, filter.shape().end());
  const Shape positions(shape.begin() + 2, shape.end());
  const Expr groups = static_cast<int64_t>(convolution.getGroups());
  const Expr& inputs = filter.size(1);
  const Expr outputs = floorDiv(filter.size(0), groups);
  // [N, C, positions..., window...]
  const Value patches = windows(x, window, convolution.getStrides(), convolution.getDilations());

  if ((inputs == 1 && outputs == 1) || convolution->hasAttr(kDirectAttribute))
    return sumOverWindows(patches, filter, outputs);
  const Expr depth = product(window) * inputs;
  const Value lhs = transpose(reshape(patches, joined<Expr>({{shape[0], groups, inputs}, positions, window})),
                              joined<int>({{1, 0}, axesFrom(3, 2 * spatial), {2}}));
  const Value rhs = transpose(reshape(filter, joined<Expr>({{groups, outputs, inputs}, window})),
                              joined<int>({{0}, axesFrom(3, spatial), {2, 1}}));
  const Value sums = contraction(reshape(lhs, {groups, shape[0] * product(positions), depth}),
                                 reshape(rhs, {groups, depth, outputs}));
  return reshape(transpose(reshape(sums, joined<Expr>({{groups, shape[0]}, positions, {outputs}})),
                           joined<int>({{1, 0, 2 + spatial}, axesFrom(2, spatial)})),
                 shape);
}

}  // namespace

Value decomposed(mlir::Operation* composite, std::span<const Value> operands) {
  const Value result =
      llvm::TypeSwitch<mlir::Operation*, Value>(composite)
          .Case([&](AttentionOp op) { return decomposeAttention(op, operands); })
          .Case([&](ConvolutionOp op) { return decomposeConvolution(op, operands[0], operands[1]); })
          .Case([&](NormalizeOp op) { return decomposeNormalize(op, widened(operands[0])); })
          .Case([&](SoftmaxOp) { return decomposeSoftmax(widened(operands[0])); });
  return cast(result, dtypeOf(composite->getResult(0)));
}

void decompose(Graph& graph, mlir::Operation* composite) {
  graph.insertBefore(composite);
  const auto operands = llvm::map_to_vector(composite->getOperands(), std::ref(graph));
  composite->getResult(0).replaceAllUsesWith(decomposed(composite, operands).mlir());
  composite->erase();
}

}  // namespace planish::ir
