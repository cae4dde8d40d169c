// Linear quantisation, and the products of quantised tensors.
#include "compiler/onnx/operators.h"

namespace planish::importer {
namespace {

// A scale or a zero point: one for all of `x`, one for each position along the axis, or one for each block
// along it.
Value spreadOver(Value x, Value parameter, int64_t axis, int64_t block = 0) {
  Graph& graph = x.graph();
  if (product(parameter.shape()) == 1) return reshape(parameter, {});
  if (block == 0) return alongAxis(parameter, x, axis);
  const std::string what = toText(graph.describe(parameter.shape()), " does not fit ",
                                  graph.describe(x.shape()), " in blocks of ", block);
  if (block < 0 || parameter.rank() != x.rank()) graph.fail(what);
  const int along = x.axis(axis);
  for (int i = 0; i < x.rank(); ++i)
    graph.requireEqual(parameter.size(i), ceilDiv(x.size(i), i == along ? block : 1), what);
  return view(parameter, x.shape(), [&](Coordinates at) {
    at[along] = floorDiv(at[along], block);
    return at;
  });
}

Value linearParameter(const Node& node, size_t position) {
  if (!node.optionalInput(position) && position == 2) return {};
  return spreadOver(node.input(0), node.input(position), node.integer("axis", 1),
                    node.integer("block_size", 0));
}

// In int32. `zero` may be null.
Value centered(Value x, Value zero) {
  if (!isInteger(x.dtype()) || byteWidth(x.dtype()) > 4)
    x.graph().fail("a quantised tensor cannot be ", x.dtype());
  const Value wide = cast(x, DType::i32);
  return zero ? wide - broadcastTo(cast(zero, DType::i32), x.shape()) : wide;
}

// `zero` may be null.
Value quantized(Value scaled, Value zero, DType dtype) {
  if (!isInteger(dtype) || byteWidth(dtype) > 2) scaled.graph().fail("cannot quantise to ", dtype);
  Value whole = round(widened(scaled));
  if (zero) whole = whole + cast(zero, whole.dtype());
  return cast(clip(whole, identityOf(Reduction::maximum, dtype), identityOf(Reduction::minimum, dtype)),
              dtype);
}

Results importQuantizeLinear(const Node& node) {
  const Value scale = linearParameter(node, 1);
  const Value zero = linearParameter(node, 2);
  const DType precision = node.dtype("precision", isFloat(scale.dtype()) ? scale.dtype() : DType::f64);
  const Value scaled =
      cast(widened(cast(node.input(0), precision)) / widened(cast(scale, precision)), precision);
  return quantized(scaled, zero, node.dtype("output_dtype", zero ? zero.dtype() : DType::u8));
}

Results importDequantizeLinear(const Node& node) {
  const Value scale = linearParameter(node, 1);
  return cast(cast(centered(node.input(0), linearParameter(node, 2)), DType::f32) * cast(scale, DType::f32),
              node.dtype("output_dtype", scale.dtype()));
}

Results importDynamicQuantizeLinear(const Node& node) {
  const Value x = node.input(0);
  const Value low = minimum(reduce(Reduction::minimum, x, countUp(0, x.rank())), 0);
  const Value high = maximum(reduce(Reduction::maximum, x, countUp(0, x.rank())), 0);
  const Value scale = where(equal(high, low), 1, (high - low) / 255);
  const Value zero = quantized(-low / scale, {}, DType::u8);
  return {quantized(x / scale, zero, DType::u8), scale, zero};
}

// A vector that belongs to a product's left operand has one number for each row.
Value perRow(Value parameter) {
  return parameter && parameter.rank() == 1 && parameter.size(0) != 1 ? unsqueeze(parameter, {1}) : parameter;
}

Value integerProduct(Value a, Value zeroOfA, Value b, Value zeroOfB) {
  return matmul(centered(a, perRow(zeroOfA)), centered(b, zeroOfB));
}

// Centring comes first, so that the padding stands for zero.
Value integerConvolution(const Node& node, size_t zeroOfInput, size_t filterPosition, size_t zeroOfFilter) {
  const Value x = node.input(0, 3);
  const Value filter = node.input(filterPosition, x.rank(), x.rank());
  const Value zero = node.optionalInput(zeroOfFilter);
  return convolve(node, centered(x, node.optionalInput(zeroOfInput)),
                  centered(filter, zero ? spreadOver(filter, zero, 0) : zero));
}

// Inputs 6 and 7 are the result's scale and zero point.
Value requantized(const Node& node, Value sums, Value scale) {
  const Value zero = node.input(7);
  const Value factor = scale / widened(node.input(6));
  return quantized(cast(sums, DType::f32) * broadcastTo(factor, sums.shape()), zero, zero.dtype());
}

Results importMatMulInteger(const Node& node) {
  return integerProduct(node.input(0), node.optionalInput(2), node.input(1), node.optionalInput(3));
}

Results importQLinearMatMul(const Node& node) {
  const Value sums = integerProduct(node.input(0), node.input(2), node.input(3), node.input(5));
  return requantized(node, sums, widened(perRow(node.input(1))) * widened(node.input(4)));
}

Results importQLinearConv(const Node& node) {
  Value sums = integerConvolution(node, 2, 3, 5);
  if (const Value bias = node.optionalInput(8)) sums = sums + alongAxis(bias, sums, 1);
  return requantized(node, sums, node.input(1) * spreadOver(sums, node.input(4), 1));
}

}  // namespace

Operators quantizationOperators() {
  return {
      {"ConvInteger", 10, 4, kConvolutionAttributes,
       [](const Node& node) -> Results { return integerConvolution(node, 2, 1, 3); }},
      {"DequantizeLinear", 10, 3, "axis block_size output_dtype", importDequantizeLinear},
      {"DynamicQuantizeLinear", 11, 1, "", importDynamicQuantizeLinear},
      {"MatMulInteger", 10, 4, "", importMatMulInteger},
      {"QLinearConv", 10, 9, kConvolutionAttributes, importQLinearConv},
      {"QLinearMatMul", 10, 8, "", importQLinearMatMul},
      {"QuantizeLinear", 10, 3, "axis block_size output_dtype precision saturate", importQuantizeLinear},
  };
}

}  // namespace planish::importer
