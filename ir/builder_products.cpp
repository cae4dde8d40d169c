// Records reductions, products, convolutions and the composites.
#include <limits>

#include "ir/builder.h"
#include "ir/known_elements.h"

namespace planish::ir {
namespace {

void requireFloat(Value x, const char* operation) {
  if (!isFloat(x.dtype())) x.graph().fail(operation, " does not take ", x.dtype());
}

void requireSameNumbers(Value a, Value b) {
  if (a.dtype() != b.dtype() || a.dtype() == DType::boolean)
    a.graph().fail("cannot multiply ", a.dtype(), " by ", b.dtype());
}

Shape joined(std::span<const Expr> leading, std::initializer_list<Expr> trailing) {
  Shape shape(leading.begin(), leading.end());
  shape.insert(shape.end(), trailing);
  return shape;
}

Shape batchOf(Value matrices) { return {matrices.shape().begin(), matrices.shape().end() - 2}; }

}  // namespace

Scalar identityOf(Reduction reduction, DType dtype) {
  if (reduction == Reduction::sum) return 0;
  if (reduction == Reduction::product) return 1;
  const bool highest = reduction == Reduction::minimum;
  if (isFloat(dtype)) return (highest ? 1 : -1) * std::numeric_limits<double>::infinity();
  if (!isSignedInteger(dtype)) return Scalar(highest ? -1 : 0).as(dtype);
  return highest ? llvm::maxIntN(bitWidth(dtype)) : llvm::minIntN(bitWidth(dtype));
}

Value reduce(Reduction reduction, Value x, const std::vector<int64_t>& axes, bool keepAxes) {
  Graph& graph = x.graph();
  std::vector<bool> isReduced(x.rank());
  for (const int64_t axis : axes) isReduced[x.axis(axis)] = true;
  std::vector<int> order;
  Shape kept;
  Shape withOnes = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (isReduced[axis]) continue;
    order.push_back(axis);
    kept.push_back(x.size(axis));
  }
  Expr count = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!isReduced[axis]) continue;
    order.push_back(axis);
    count = count * std::exchange(withOnes[axis], 1);
  }
  const Shape& shape = keepAxes ? withOnes : kept;
  if (count == 1) return reshape(x, shape);
  if (count == 0) return full(graph, shape, x.dtype(), identityOf(reduction, x.dtype()));
  return reshape(evaluated(graph.create<ReduceOp>(kept, x.dtype(), reduction, transpose(x, order).mlir())),
                 shape);
}

Value mean(Value x, const std::vector<int64_t>& axes, bool keepAxes) {
  // The sum of half-precision numbers overflows long before their mean does.
  if (isHalf(x.dtype())) return cast(mean(cast(x, DType::f32), axes, keepAxes), x.dtype());
  Shape counted(x.rank(), 1);
  for (const int64_t axis : axes) counted[x.axis(axis)] = x.size(axis);
  return reduce(Reduction::sum, x, axes, keepAxes) /
         cast(fromElements(x.graph(), {}, {product(counted)}), x.dtype());
}

Value contraction(Value lhs, Value rhs) {
  Graph& graph = lhs.graph();
  const Shape shape{lhs.size(0), lhs.size(1), rhs.size(2)};
  if (product(shape) == 0 || lhs.size(2) == 0) return full(graph, shape, lhs.dtype(), 0);
  return graph.create<ContractionOp>(shape, lhs.dtype(), lhs.mlir(), rhs.mlir(), mlir::StringAttr());
}

Value matmul(Value a, Value b) {
  Graph& graph = a.graph();
  requireSameNumbers(a, b);
  const std::string what =
      toText("cannot multiply ", graph.describe(a.shape()), " by ", graph.describe(b.shape()));
  if (a.rank() == 0 || b.rank() == 0) graph.fail(what, ": a scalar is not a matrix");
  const Expr depth = graph.requireEqual(a.size(-1), b.size(b.rank() == 1 ? 0 : -2), what);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, {0}), b), {b.rank() == 1 ? 0 : -2});
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, {1})), {-1});

  const Shape batch = broadcastShapes(graph, batchOf(a), batchOf(b));
  const Expr& rows = a.size(-2);
  const Expr& columns = b.size(-1);
  const Expr count = product(batch);
  const Shape shape = joined(batch, {rows, columns});
  if (product(batchOf(b)) == 1)
    return reshape(contraction(reshape(a, {1, count * rows, depth}), reshape(b, {1, depth, columns})), shape);
  const Value lhs = reshape(broadcastTo(a, joined(batch, {rows, depth})), {count, rows, depth});
  const Value rhs = reshape(broadcastTo(b, joined(batch, {depth, columns})), {count, depth, columns});
  return reshape(contraction(lhs, rhs), shape);
}

Value convolution(Value x, Value filter, const std::vector<int64_t>& strides,
                  const std::vector<int64_t>& dilations, int64_t groups) {
  Graph& graph = x.graph();
  requireSameNumbers(x, filter);
  const std::string what =
      toText("cannot convolve ", graph.describe(x.shape()), " with ", graph.describe(filter.shape()), " in ",
             groups, groups == 1 ? " group" : " groups");
  if (x.rank() < 3 || x.rank() != filter.rank() || groups < 1) graph.fail(what);
  graph.requireEqual(x.size(1), filter.size(1) * groups, what);
  graph.requireEqual(roundUp(filter.size(0), groups), filter.size(0), what);
  Shape shape = windows(x, {filter.shape().begin() + 2, filter.shape().end()}, strides, dilations).shape();
  shape.resize(x.rank());
  shape[1] = filter.size(0);
  return evaluated(graph.create<ConvolutionOp>(shape, x.dtype(), x.mlir(), filter.mlir(),
                                               llvm::ArrayRef(strides), llvm::ArrayRef(dilations), groups));
}

Value softmax(Value x, int64_t axis) {
  requireFloat(x, "softmax");
  const Value rows = moveAxis(x, axis, -1);
  return moveAxis(evaluated(x.graph().create<SoftmaxOp>(rows.shape(), x.dtype(), rows.mlir())), -1, axis);
}

Value normalize(Value x, int64_t firstAxis, double epsilon, bool centered) {
  requireFloat(x, "normalization");
  const std::span<const Expr> shape = x.shape();
  const Value rows =
      reshape(x, joined(shape.first(x.axis(firstAxis)), {product(shape.subspan(x.axis(firstAxis)))}));
  const Value result =
      x.graph().create<NormalizeOp>(rows.shape(), x.dtype(), rows.mlir(), llvm::APFloat(epsilon), centered);
  return reshape(evaluated(result), x.shape());
}

Value attention(Value query, Value key, Value value, Value bias, double scale, bool zeroNanRows) {
  Graph& graph = query.graph();
  requireFloat(query, "attention");
  requireSameNumbers(query, key);
  requireSameNumbers(query, value);
  const std::string what =
      toText("the query ", graph.describe(query.shape()), ", key ", graph.describe(key.shape()),
             " and value ", graph.describe(value.shape()), " do not fit");
  if (query.rank() != 4 || key.rank() != 4 || value.rank() != 4) graph.fail(what);
  for (const int axis : {0, 1, 3}) graph.requireEqual(query.size(axis), key.size(axis), what);
  for (const int axis : {0, 1, 2}) graph.requireEqual(key.size(axis), value.size(axis), what);
  const Shape rows(query.shape().begin(), query.shape().end() - 1);
  if (key.size(2) == 0) return full(graph, joined(rows, {value.size(3)}), query.dtype(), 0);
  if (const auto same = bias ? knownSplat(bias.mlir()) : std::nullopt; same && same->real() == 0) bias = {};
  std::vector<mlir::Value> masks;
  if (bias) {
    requireSameNumbers(query, bias);
    masks.push_back(broadcastTo(bias, joined(rows, {key.size(2)})).mlir());
  }
  return evaluated(graph.create<AttentionOp>(joined(rows, {value.size(3)}), query.dtype(), query.mlir(),
                                             key.mlir(), value.mlir(), masks, llvm::APFloat(scale),
                                             zeroNanRows, mlir::StringAttr()));
}

}  // namespace planish::ir
