// NumPy's operations on elements. Where ONNX has the operator, its importer holds the mathematics.
#include <cmath>
#include <numbers>

#include "compiler/onnx/single_operator.h"
#include "compiler/recording/recorder.h"
#include "planish/text.h"

namespace planish {
namespace {

using ir::Value;
using ir::Values;

// The type that the operands are brought to.
enum class Domain : uint8_t {
  common,
  comparable,  // likewise, but a weak integer need not fit the other's type
  real,
  quotient,  // likewise, but all integers give float64
  whole,     // likewise common, and an integer is its own result
  logical,
};

struct Function {
  int operands;
  Domain domain;
  std::variant<std::string_view, Value (*)(const Values&)> definition;
};

bool isLogical(Value x) { return x.dtype() == DType::boolean; }

Value isNegative(Value x) { return less(x, 0) | (equal(x, 0) & less(1 / x, 0)); }

Value signOf(const Values& x) {
  return where(isNan(x[0]), x[0], cast(less(0, x[0]), x[0].dtype()) - cast(less(x[0], 0), x[0].dtype()));
}

Value floorQuotient(const Values& x) {
  const Value rest = apply(ir::ScalarOp::rem, {x[0], x[1]});
  const Value borrow = cast(~equal(rest, 0) & (less(rest, 0) ^ less(x[1], 0)), rest.dtype());
  if (!isFloat(rest.dtype())) return x[0] / x[1] - borrow;
  return where(equal(x[1], 0), x[0] / x[1], round((x[0] - rest) / x[1]) - borrow);
}

Value angleOf(const Values& operands) {
  const Value y = widened(operands[0]);
  const Value x = widened(operands[1]);
  const auto signedLike = [](Value like, double size) {
    return where(isNegative(like), fullLike(like, -size), size);
  };
  const Value isDegenerate = equal(abs(x), abs(y)) & (equal(x, 0) | equal(abs(x), INFINITY));
  const Value slope = where(isDegenerate, where(equal(y, 0), y, signedLike(y, 1)) * signedLike(x, 1), y / x);
  const Value angle = atan(slope);
  return cast(where(isNegative(x), angle + signedLike(y, std::numbers::pi), angle), operands[0].dtype());
}

Value logOfSum(const Values& x) {
  const Value isSecondLarger = less(x[0], x[1]);
  const Value larger = where(isSecondLarger, x[1], x[0]);
  const Value smaller = where(isSecondLarger, x[0], x[1]);
  return where(equal(abs(larger), INFINITY) & ~isNan(smaller), larger, larger + log1p(exp(smaller - larger)));
}

// Its exponents are nearly always constants, for which there are quicker ways.
Value raised(const Values& x) {
  const auto exponent = ir::knownSplat(x[1].mlir());
  if (!exponent || !isFloat(x[0].dtype())) return pow(x[0], x[1]);
  if (exponent->real() == 0.5) return sqrt(x[0] * fullLike(x[1], 1));
  if (exponent->real() == -1) return fullLike(x[1], 1) / x[0];
  return exponent->real() == 4 ? pow(pow(x[0], fullLike(x[1], 2)), 2) : pow(x[0], x[1]);
}

const std::map<std::string_view, Function>& functions() {
  using enum Domain;
  using enum ir::ScalarOp;
  static const std::map<std::string_view, Function> table{
      {"abs", {1, common, +[](const Values& x) { return isLogical(x[0]) ? x[0] : ir::abs(x[0]); }}},
      {"add", {2, common, +[](const Values& x) { return isLogical(x[0]) ? x[0] | x[1] : x[0] + x[1]; }}},
      {"arccos", {1, real, "Acos"}},
      {"arccosh", {1, real, "Acosh"}},
      {"arcsin", {1, real, "Asin"}},
      {"arcsinh", {1, real, "Asinh"}},
      {"arctan", {1, real, "Atan"}},
      {"arctan2", {2, real, angleOf}},
      {"arctanh", {1, real, "Atanh"}},
      {"bitwise_and", {2, common, "BitwiseAnd"}},
      {"bitwise_or", {2, common, "BitwiseOr"}},
      {"bitwise_xor", {2, common, "BitwiseXor"}},
      {"ceil", {1, whole, "Ceil"}},
      {"cos", {1, real, "Cos"}},
      {"cosh", {1, real, "Cosh"}},
      {"divide", {2, quotient, "Div"}},
      {"elu", {1, real, "Elu"}},
      {"equal", {2, comparable, "Equal"}},
      {"erf", {1, real, "Erf"}},
      {"exp", {1, real, "Exp"}},
      {"exp2", {1, real, +[](const Values& x) { return ir::pow(2, x[0]); }}},
      {"expm1", {1, real, "Expm1"}},
      {"floor", {1, whole, "Floor"}},
      {"floor_divide", {2, common, floorQuotient}},
      {"fmod", {2, common, +[](const Values& x) { return apply(rem, {x[0], x[1]}); }}},
      {"gelu", {1, real, "Gelu"}},
      {"gelu_tanh", {1, real, +[](const Values& x) { return ir::geluTanh(x[0]); }}},
      {"greater", {2, comparable, "Greater"}},
      {"greater_equal", {2, comparable, "GreaterOrEqual"}},
      {"hardswish", {1, real, "HardSwish"}},
      {"invert", {1, common, "BitwiseNot"}},
      {"isfinite", {1, real, +[](const Values& x) { return ir::less(ir::abs(x[0]), INFINITY); }}},
      {"isinf", {1, real, "IsInf"}},
      {"isnan", {1, real, "IsNaN"}},
      {"left_shift", {2, common, +[](const Values& x) { return apply(shiftLeft, {x[0], x[1]}); }}},
      {"less", {2, comparable, "Less"}},
      {"less_equal", {2, comparable, "LessOrEqual"}},
      {"log", {1, real, "Log"}},
      {"log10", {1, real, +[](const Values& x) { return ir::log(x[0]) / std::numbers::ln10; }}},
      {"log1p", {1, real, "Log1p"}},
      {"log2", {1, real, +[](const Values& x) { return ir::log(x[0]) / std::numbers::ln2; }}},
      {"logaddexp", {2, real, logOfSum}},
      {"logical_and", {2, logical, "And"}},
      {"logical_not", {1, logical, "Not"}},
      {"logical_or", {2, logical, "Or"}},
      {"logical_xor", {2, logical, "Xor"}},
      {"maximum", {2, common, "Max"}},
      {"minimum", {2, common, "Min"}},
      {"mish", {1, real, "Mish"}},
      {"multiply", {2, common, +[](const Values& x) { return isLogical(x[0]) ? x[0] & x[1] : x[0] * x[1]; }}},
      {"negative", {1, common, "Neg"}},
      {"not_equal", {2, comparable, +[](const Values& x) { return ~ir::equal(x[0], x[1]); }}},
      {"power", {2, common, raised}},
      {"reciprocal", {1, quotient, "Reciprocal"}},
      {"relu", {1, common, "Relu"}},
      {"remainder", {2, common, "Mod"}},
      {"right_shift", {2, common, +[](const Values& x) { return apply(shiftRight, {x[0], x[1]}); }}},
      {"round", {1, whole, "Round"}},
      {"rsqrt", {1, real, +[](const Values& x) { return 1 / ir::sqrt(x[0]); }}},
      {"sigmoid", {1, real, "Sigmoid"}},
      {"sign", {1, common, signOf}},
      {"silu", {1, real, "Swish"}},
      {"sin", {1, real, "Sin"}},
      {"sinh", {1, real, "Sinh"}},
      {"softplus", {1, real, "Softplus"}},
      {"sqrt", {1, real, "Sqrt"}},
      {"square", {1, common, +[](const Values& x) { return x[0] * x[0]; }}},
      {"subtract", {2, common, "Sub"}},
      {"tan", {1, real, "Tan"}},
      {"tanh", {1, real, "Tanh"}},
      {"trunc",
       {1, whole,
        +[](const Values& x) { return where(ir::less(x[0], 0), ir::ceil(x[0]), ir::floor(x[0])); }}},
  };
  return table;
}

DType operandType(Domain domain, const Arrays& operands) {
  const DType dtype = commonType(operands);
  if (domain == Domain::logical) return DType::boolean;
  if (domain == Domain::real) return realType(dtype);
  if (domain == Domain::quotient && !isFloat(dtype)) return DType::f64;
  const bool hasNumber = llvm::any_of(operands, std::mem_fn(&Array::isWeak));
  return domain == Domain::comparable && hasNumber && isInteger(dtype) && bitWidth(dtype) < 64 ? DType::i64
                                                                                               : dtype;
}

}  // namespace

std::map<std::string, int> elementwiseOperations() {
  std::map<std::string, int> all;
  for (const auto& [name, function] : functions()) all.emplace(name, function.operands);
  return all;
}

Array elementwise(std::string_view name, const Arrays& operands) {
  const auto found = functions().find(name);
  if (found == functions().end())
    fail("there is no operation '", name, "'. These exist: ", joined(llvm::make_first_range(functions())));
  const Function& function = found->second;
  const Recorder& recorder = Recorder::begin(name);
  if (std::ssize(operands) != function.operands)
    fail(name, " takes ", function.operands, function.operands == 1 ? " operand" : " operands", ", not ",
         operands.size());
  const DType dtype = operandType(function.domain, operands);
  if (function.domain == Domain::whole && !isFloat(dtype)) return operands[0];
  Values values;
  for (const Array& operand : operands) values.push_back(recorder.as(operand, dtype));
  const auto* operatorName = std::get_if<std::string_view>(&function.definition);
  return recorder.array(
      operatorName ? recorder.onnx(*operatorName, values) : std::get<1>(function.definition)(values),
      llvm::all_of(operands, std::mem_fn(&Array::isWeak)));
}

Array astype(const Array& x, DType dtype) {
  const Recorder& recorder = Recorder::begin("astype");
  return recorder.array(cast(recorder(x), dtype));
}

Array where(const Array& condition, const Array& a, const Array& b) {
  const Recorder& recorder = Recorder::begin("where");
  const Values sides = recorder.promoted({a, b});
  return recorder.array(ir::where(cast(recorder(condition), DType::boolean), sides[0], sides[1]),
                        a.isWeak() && b.isWeak());
}

Arrays onnxOperator(std::string_view name, const std::vector<std::optional<Array>>& inputs,
                    const std::map<std::string, Attribute>& attributes, int outputs) {
  const Recorder& recorder = Recorder::begin(name);
  Values values;
  for (const std::optional<Array>& input : inputs) {
    // A number takes the type of the first input, as the bounds of Clip must.
    const bool follows = input && input->isWeak() && isFloat(input->dtype()) && !values.empty() && values[0];
    values.push_back(follows ? cast(recorder(*input), realType(values[0].dtype()))
                     : input ? recorder(*input)
                             : Value());
  }
  return recorder.arrays(importer::recordOperator(recorder.graph(), name, values, attributes, outputs));
}

}  // namespace planish
