// Linear quantisation, and the products of quantised tensors.
#include "compiler/onnx/ops/quantization.h"

#include "planish/small_types.h"

namespace planish::importer {
namespace {

Value linearParameter(const Node& node, size_t position) {
  return spreadOver(node.input(0), position == 2 ? node.optionalInput(position) : node.input(position),
                    node.integer("axis", 1), node.integer("block_size", 0));
}

// `zero` may be null. It is spread before it is widened, so that a constant one stays narrow.
Value centered(Value x, Value zero, DType dtype) {
  const auto same = zero ? knownSplat(zero.mlir()) : Scalar(0);
  if (same && same->real() == 0) return cast(x, dtype);
  return cast(x, dtype) - cast(broadcastTo(zero, x.shape()), dtype);
}

Value centered(Value x, Value zero) {
  if (!isInteger(x.dtype()) || byteWidth(x.dtype()) > 4)
    x.graph().fail("a quantised tensor cannot be ", x.dtype());
  return centered(x, zero, DType::i32);
}

Value roundedToPowerOfTwo(const Node& node, Value x) {
  const double largest = largestOf(DType::f8e8m0);
  const Value size = node.flag("saturate", true) ? clip(abs(x), 1 / largest, largest)
                                                 : where(less(abs(x), 1 / largest), NAN, abs(x));
  const std::string_view mode = node.choice("round_mode", {"up", "down", "nearest"});
  if (mode == "nearest") return size;
  const Value nearest = cast(cast(minimum(size, largest), DType::f8e8m0), x.dtype());
  if (mode == "up") return where(less(nearest, size), nearest * 2, nearest);
  return where(equal(size, INFINITY), size, where(less(size, nearest), nearest / 2, nearest));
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
  const DType ofScale = isSmallFloat(scale.dtype()) ? DType::f32 : scale.dtype();
  const DType precision = node.dtype("precision", isFloat(ofScale) ? ofScale : DType::f64);
  const Value scaled =
      cast(widened(cast(node.input(0), precision)) / widened(cast(scale, precision)), precision);
  const DType dtype = node.dtype("output_dtype", zero ? zero.dtype() : DType::u8);
  if (!isSmallFloat(dtype)) return quantized(scaled, zero, dtype);
  const Value wide = widened(scaled);
  return castAsAsked(node, zero ? wide + cast(zero, wide.dtype()) : wide, dtype);
}

Results importDequantizeLinear(const Node& node) {
  const Value scale = linearParameter(node, 1);
  return dequantized(node.input(0), scale, linearParameter(node, 2),
                     node.dtype("output_dtype", isSmallFloat(scale.dtype()) ? DType::f32 : scale.dtype()));
}

// Of all elements. Keeping an axis at first lets threads share the work.
Value extremeOf(Reduction reduction, Value x) {
  if (x.rank() >= 2) {
    Integers axes = countUp(0, x.rank());
    std::erase(axes, x.rank() - 2);
    x = reduce(reduction, x, axes);
  }
  return reduce(reduction, x, countUp(0, x.rank()));
}

struct Quantized {
  Value bytes;
  Value scale;
  Value zero;
};

Quantized quantizedToFit(Value x) {
  const Value low = minimum(extremeOf(Reduction::minimum, x), 0);
  const Value high = maximum(extremeOf(Reduction::maximum, x), 0);
  const Value scale = where(equal(high, low), 1, (high - low) / 255);
  const Value zero = quantized(-low / scale, {}, DType::u8);
  return {quantized(x / scale, zero, DType::u8), scale, zero};
}

Results importDynamicQuantizeLinear(const Node& node) {
  const auto [bytes, scale, zero] = quantizedToFit(node.input(0));
  return {bytes, scale, zero};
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
                  centered(filter, spreadOver(filter, zero, 0)));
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

// `bias` may be null.
Value floatProduct(const Quantized& a, const Quantized& b, Value bias) {
  const Value sums = cast(integerProduct(a.bytes, a.zero, b.bytes, b.zero), DType::f32);
  const Value y = sums * broadcastTo(widened(perRow(a.scale)) * widened(b.scale), sums.shape());
  return cast(bias ? y + broadcastTo(widened(bias), y.shape()) : y, b.scale.dtype());
}

Results importDynamicQuantizeMatMul(const Node& node) {
  return floatProduct(quantizedToFit(widened(node.input(0))),
                      {node.input(1), node.input(2), node.optionalInput(3)}, node.optionalInput(4));
}

Results importMatMulIntegerToFloat(const Node& node) {
  return floatProduct({node.input(0), node.input(2), node.optionalInput(4)},
                      {node.input(1), node.input(3), node.optionalInput(5)}, node.optionalInput(6));
}

template <ScalarOp Function>
Results importQLinearArithmetic(const Node& node) {
  const auto scalar = [](Value x) { return x ? reshape(x, {}) : x; };
  const auto operand = [&](size_t first) {
    return dequantized(node.input(first), scalar(node.input(first + 1)),
                       scalar(node.optionalInput(first + 2)), DType::f32);
  };
  return quantized(apply(Function, {operand(0), operand(3)}) / scalar(node.input(6)),
                   scalar(node.optionalInput(7)), node.input(0).dtype());
}

}  // namespace

Value castAsAsked(const Node& node, Value x, DType dtype) {
  if (!isSmallFloat(dtype) || x.dtype() == dtype) return cast(x, dtype);
  x = x.dtype() == DType::f64 ? x : cast(x, DType::f32);
  if (dtype == DType::f8e8m0) return cast(roundedToPowerOfTwo(node, x), dtype);
  return cast(node.flag("saturate", true) ? clip(x, -largestOf(dtype), largestOf(dtype)) : x, dtype);
}

Value spreadOver(Value x, Value parameter, int64_t axis, int64_t block) {
  if (!parameter) return {};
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

Value dequantized(Value x, Value scale, Value zero, DType dtype) {
  if (!isFloat(dtype)) x.graph().fail("cannot dequantise to ", dtype);
  // The difference of two bytes is exact in half precision, where kernels then need not round at all.
  const bool staysHalf =
      isHalf(dtype) && scale.dtype() == dtype && isInteger(x.dtype()) && byteWidth(x.dtype()) == 1;
  const DType work = staysHalf ? dtype : DType::f32;
  const Value difference =
      byteWidth(x.dtype()) <= 2 ? centered(x, zero, work) : cast(centered(x, zero), work);
  return cast(difference * broadcastTo(cast(scale, work), x.shape()), dtype);
}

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
      {"com.microsoft.DynamicQuantizeMatMul", 1, 5, "", importDynamicQuantizeMatMul},
      {"com.microsoft.MatMulIntegerToFloat", 1, 7, "", importMatMulIntegerToFloat},
      {"com.microsoft.QLinearAdd", 1, 8, "", importQLinearArithmetic<ScalarOp::add>},
      {"com.microsoft.QLinearMul", 1, 8, "", importQLinearArithmetic<ScalarOp::mul>},
      {"com.microsoft.DequantizeLinear", 1, 3, "axis", importDequantizeLinear},
      {"com.microsoft.QuantizeLinear", 1, 3, "axis", importQuantizeLinear},
  };
}

}  // namespace planish::importer
