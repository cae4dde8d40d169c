// Arithmetic, logic, casts and activations.
#include <cmath>
#include <numbers>

#include "compiler/onnx/ops/quantization.h"

namespace planish::importer {
namespace {

// Past this, x * x + 1 is x * x even in float64.
constexpr double kHuge = 1e9;

template <ScalarOp Function>
Results unary(const Node& node) {
  return apply(Function, {node.input(0)});
}

template <ScalarOp Function>
Results binary(const Node& node) {
  return apply(Function, {node.input(0), node.input(1)});
}

template <ScalarOp Function>
Results swapped(const Node& node) {
  return apply(Function, {node.input(1), node.input(0)});
}

Value sumOfInputs(const Node& node) {
  Value total;
  for (const Value& x : node.inputs()) total = total ? total + widened(x) : widened(x);
  return total;
}

// With no cast, which would round the result away from the operand that it is.
template <ScalarOp Function>
Results extreme(const Node& node) {
  Value chosen;
  for (const Value& x : node.inputs()) chosen = chosen ? apply(Function, {chosen, x}) : x;
  return chosen;
}

// A function of several steps, which half precision would round too often.
template <Value (*Function)(Value, const Node&)>
Results formula(const Node& node) {
  const Value x = node.input(0);
  if (!isFloat(x.dtype())) node.fail("it does not take ", x.dtype());
  return cast(Function(widened(x), node), x.dtype());
}

Value tangent(Value x, const Node&) { return sin(x) / cos(x); }
Value arcsine(Value x, const Node&) { return atan(x / sqrt((1 - x) * (1 + x))); }
Value arccosine(Value x, const Node&) { return atan(sqrt((1 - x) / (1 + x))) * 2; }
Value areaTangent(Value x, const Node&) { return (log1p(x) - log1p(-x)) * 0.5; }

// These two go by halves, since exp(x) overflows before they do.
Value hyperbolicSine(Value x, const Node&) {
  const Value up = expm1(x * 0.5);
  const Value down = expm1(x * -0.5);
  return (up - down) * 0.5 * (up + down + 2);
}

Value hyperbolicCosine(Value x, const Node&) {
  const Value root = exp(abs(x) * 0.5);
  return root * 0.5 * root + 0.5 / root / root;
}

Value areaSine(Value x, const Node&) {
  const Value a = where(less(x, 0), -x, x);  // With `abs`, the gradient at 0 would be 0.
  const Value size =
      where(less(kHuge, a), log(a) + std::numbers::ln2, log1p(a + a * a / (1 + sqrt(1 + a * a))));
  return where(less(x, 0), -size, size);
}

Value areaCosine(Value x, const Node&) {
  return where(less(kHuge, x), log(x) + std::numbers::ln2, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)));
}

// This form cannot overflow, unlike log(1 + exp(x)).
Value softplus(Value x, const Node&) { return maximum(x, 0) + log1p(exp(-abs(x))); }
Value softsign(Value x, const Node&) { return x / (1 + abs(x)); }
Value mish(Value x, const Node& node) { return x * tanh(softplus(x, node)); }
Value elu(Value x, const Node& node) { return where(less(x, 0), expm1(x) * node.real("alpha", 1), x); }
Value leakyRelu(Value x, const Node& node) { return where(less(x, 0), x * node.real("alpha", 0.01F), x); }
Value thresholdedRelu(Value x, const Node& node) { return where(less(node.real("alpha", 1), x), x, 0); }
Value hardSwish(Value x, const Node&) { return x * clip(x * (1.0 / 6) + 0.5, 0, 1); }
Value swish(Value x, const Node& node) { return x * sigmoid(x * node.real("alpha", 1)); }

Value hardSigmoid(Value x, const Node& node) {
  return clip(x * node.real("alpha", 0.2F) + node.real("beta", 0.5), 0, 1);
}

Value selu(Value x, const Node& node) {
  return where(less(x, 0), expm1(x) * node.real("alpha", 1.6732632F), x) * node.real("gamma", 1.050701F);
}

Value celu(Value x, const Node& node) {
  const double alpha = node.real("alpha", 1);
  return where(less(x, 0), expm1(x / alpha) * alpha, x);
}

Value geluOf(Value x, const Node& node) {
  return node.choice("approximate", {"none", "tanh"}) == "tanh" ? geluTanh(x) : gelu(x);
}

template <Value (*Gate)(Value, const Node&)>
Results gated(const Node& node) {
  return cast(Gate(widened(node.input(0)), node) * widened(node.input(1)), node.input(0).dtype());
}

Results importSum(const Node& node) { return cast(sumOfInputs(node), node.input(0).dtype()); }

Results importMean(const Node& node) {
  return cast(sumOfInputs(node) / node.inputs().size(), node.input(0).dtype());
}

Results importPow(const Node& node) {
  const Value base = node.input(0);
  const Value exponent = node.input(1);
  if (base.dtype() == exponent.dtype()) return pow(base, exponent);
  // The common type holds both exactly. An exponent that a narrower one holds spares the wide arithmetic.
  DType common = isFloat(base.dtype()) || isFloat(exponent.dtype()) ? DType::f64 : DType::i64;
  const auto known = knownSplat(exponent.mlir());
  if (isFloat(base.dtype()) && known && known->as(base.dtype()).real() == known->real())
    common = base.dtype();
  else if (isFloat(base.dtype()) && isFloat(exponent.dtype()) && base.dtype() != DType::f64 &&
           exponent.dtype() != DType::f64)
    common = DType::f32;
  return cast(pow(cast(base, common), cast(exponent, common)), base.dtype());
}

Results importMod(const Node& node) {
  return apply(node.flag("fmod") ? ScalarOp::rem : ScalarOp::mod, {node.input(0), node.input(1)});
}

Results importBitShift(const Node& node) {
  const bool left = node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return apply(left ? ScalarOp::shiftLeft : ScalarOp::shiftRight, {node.input(0), node.input(1)});
}

Results importSign(const Node& node) {
  const Value x = node.input(0);
  return where(less(0, x), 1, where(less(x, 0), -1, x));
}

Results importIsInf(const Node& node) {
  const Value x = node.input(0);
  const bool positive = node.flag("detect_positive", true);
  const bool negative = node.flag("detect_negative", true);
  if (!isFloat(x.dtype()) || (!positive && !negative))
    return full(node.graph(), x.shape(), DType::boolean, 0);
  return equal(positive && negative ? abs(x) : x, positive ? INFINITY : -INFINITY);
}

Results importClip(const Node& node) {
  Value x = node.input(0);
  if (node.has("min")) x = maximum(x, node.real("min"));
  if (const Value low = node.optionalInput(1)) x = maximum(x, reshape(low, {}));
  if (node.has("max")) x = minimum(x, node.real("max"));
  if (const Value high = node.optionalInput(2)) x = minimum(x, reshape(high, {}));
  return x;
}

Results importPRelu(const Node& node) {
  const Value x = node.input(0);
  return where(less(x, 0), x * broadcastTo(node.input(1), x.shape()), x);
}

Results importShrink(const Node& node) {
  const DType dtype = node.input(0).dtype();
  const Value x = isFloat(dtype) ? widened(node.input(0)) : cast(node.input(0), DType::f64);
  const double bias = node.real("bias", 0);
  const double limit = node.real("lambd", 0.5);
  return cast(where(less(x, -limit), x + bias, where(less(limit, x), x - bias, 0)), dtype);
}

}  // namespace

Operators elementwiseOperators() {
  using enum ScalarOp;
  return {
      {"Abs", 6, 1, "", unary<abs>},
      {"Acos", 7, 1, "", formula<arccosine>},
      {"Acosh", 9, 1, "", formula<areaCosine>},
      {"Add", 7, 2, "", binary<add>},
      {"And", 7, 2, "", binary<bitAnd>},
      {"Asin", 7, 1, "", formula<arcsine>},
      {"Asinh", 9, 1, "", formula<areaSine>},
      {"Atan", 7, 1, "", unary<atan>},
      {"Atanh", 9, 1, "", formula<areaTangent>},
      {"BitShift", 11, 2, "direction", importBitShift},
      {"BitwiseAnd", 18, 2, "", binary<bitAnd>},
      {"BitwiseNot", 18, 1, "", unary<bitNot>},
      {"BitwiseOr", 18, 2, "", binary<bitOr>},
      {"BitwiseXor", 18, 2, "", binary<bitXor>},
      {"Cast", 6, 1, "to saturate round_mode",
       [](const Node& node) -> Results { return castAsAsked(node, node.input(0), node.dtype("to")); }},
      {"CastLike", 15, 2, "saturate round_mode",
       [](const Node& node) -> Results { return castAsAsked(node, node.input(0), node.input(1).dtype()); }},
      {"Ceil", 6, 1, "", unary<ceil>},
      {"Celu", 12, 1, "alpha", formula<celu>},
      {"Clip", 6, 3, "min max", importClip},
      {"Cos", 7, 1, "", unary<cos>},
      {"Cosh", 9, 1, "", formula<hyperbolicCosine>},
      {"Div", 7, 2, "", binary<div>},
      {"Elu", 6, 1, "alpha", formula<elu>},
      {"Equal", 7, 2, "", binary<equal>},
      {"Erf", 9, 1, "", unary<erf>},
      {"Exp", 6, 1, "", unary<exp>},
      {"Expm1", 29, 1, "", unary<expm1>},
      {"Floor", 6, 1, "", unary<floor>},
      {"GeGLU", 29, 2, "approximate", gated<geluOf>},
      {"Gelu", 20, 1, "approximate", formula<geluOf>},
      {"Greater", 7, 2, "", swapped<less>},
      {"GreaterOrEqual", 12, 2, "", swapped<lessEqual>},
      {"HardSigmoid", 6, 1, "alpha beta", formula<hardSigmoid>},
      {"HardSwish", 14, 1, "", formula<hardSwish>},
      {"IsInf", 10, 1, "detect_negative detect_positive", importIsInf},
      {"IsNaN", 9, 1, "", [](const Node& node) -> Results { return isNan(node.input(0)); }},
      {"LeakyRelu", 6, 1, "alpha", formula<leakyRelu>},
      {"Less", 7, 2, "", binary<less>},
      {"LessOrEqual", 12, 2, "", binary<lessEqual>},
      {"Log", 6, 1, "", unary<log>},
      {"Log1p", 29, 1, "", unary<log1p>},
      {"Max", 6, kVariadic, "", extreme<maximum>},
      {"Mean", 6, kVariadic, "", importMean},
      {"Min", 6, kVariadic, "", extreme<minimum>},
      {"Mish", 18, 1, "", formula<mish>},
      {"Mod", 10, 2, "fmod", importMod},
      {"Mul", 7, 2, "", binary<mul>},
      {"Neg", 6, 1, "", unary<neg>},
      {"Not", 1, 1, "", unary<bitNot>},
      {"Or", 7, 2, "", binary<bitOr>},
      {"PRelu", 7, 2, "", importPRelu},
      {"Pow", 7, 2, "", importPow},
      {"Reciprocal", 6, 1, "", [](const Node& node) -> Results { return 1 / node.input(0); }},
      {"Relu", 6, 1, "", [](const Node& node) -> Results { return relu(node.input(0)); }},
      {"Round", 11, 1, "", unary<round>},
      {"Selu", 6, 1, "alpha gamma", formula<selu>},
      {"Shrink", 9, 1, "bias lambd", importShrink},
      {"Sigmoid", 6, 1, "", unary<sigmoid>},
      {"Sign", 9, 1, "", importSign},
      {"Sin", 7, 1, "", unary<sin>},
      {"Sinh", 9, 1, "", formula<hyperbolicSine>},
      {"Softplus", 1, 1, "", formula<softplus>},
      {"Softsign", 1, 1, "", formula<softsign>},
      {"Sqrt", 6, 1, "", unary<sqrt>},
      {"Sub", 7, 2, "", binary<sub>},
      {"Sum", 6, kVariadic, "", importSum},
      {"SwiGLU", 28, 2, "alpha", gated<swish>},
      {"Swish", 24, 1, "alpha", formula<swish>},
      {"Tan", 7, 1, "", formula<tangent>},
      {"Tanh", 6, 1, "", unary<tanh>},
      {"ThresholdedRelu", 10, 1, "alpha", formula<thresholdedRelu>},
      {"Where", 9, 3, "",
       [](const Node& node) -> Results { return where(node.input(0), node.input(1), node.input(2)); }},
      {"Xor", 7, 2, "", binary<bitXor>},
  };
}

}  // namespace planish::importer
