// Records scalar arithmetic over tensors.
#include "ir/builder.h"
#include "ir/known_elements.h"

namespace planish::ir {
namespace {

bool isComparison(ScalarOp function) {
  return function == ScalarOp::equal || function == ScalarOp::less || function == ScalarOp::lessEqual;
}

bool accepts(ScalarOp function, DType dtype) {
  using enum ScalarOp;
  if (isComparison(function) || llvm::is_contained({select, minimum, maximum}, function)) return true;
  if (llvm::is_contained({bitAnd, bitOr, bitXor, bitNot}, function)) return !isFloat(dtype);
  if (function == shiftLeft || function == shiftRight) return isInteger(dtype);
  if (llvm::is_contained({add, sub, mul, div, rem, mod, pow, neg, abs}, function))
    return dtype != DType::boolean;
  return isFloat(dtype);
}

// Small whole powers are cheaper, and no less accurate, as products.
Value expandedPower(Value x, mlir::Value exponent) {
  const auto known = knownSplat(exponent);
  if (!known) return {};
  if (known->real() == 1) return x;
  if (known->real() == 2) return x * x;
  if (known->real() == 3) return x * x * x;
  return {};
}

}  // namespace

Value apply(ScalarOp function, const std::vector<Operand>& operands) {
  const size_t firstTyped = function == ScalarOp::select ? 1 : 0;
  Graph& graph =
      std::ranges::find_if(operands, [](const Operand& x) { return !!x.value(); })->value().graph();
  const std::string name = stringifyScalarOp(function).str();
  std::optional<DType> agreed;
  Shape shape;
  for (const auto [i, operand] : llvm::enumerate(operands)) {
    const Value x = operand.value();
    if (!x) continue;
    shape = broadcastShapes(graph, shape, x.shape());
    if (i < firstTyped) {
      if (x.dtype() != DType::boolean) graph.fail("a condition must be bool, not ", x.dtype());
    } else if (agreed.value_or(x.dtype()) != x.dtype()) {
      graph.fail("the operands of ", name, " are ", *agreed, " and ", x.dtype(), ", but must be of one type");
    } else {
      agreed = x.dtype();
    }
  }
  const DType dtype = agreed.value_or(DType::f32);
  if (!accepts(function, dtype)) graph.fail(name, " does not take ", dtype);

  std::vector<mlir::Value> arguments;
  for (const Operand& operand : operands) {
    const Value x = operand.value();
    arguments.push_back(
        x ? broadcastTo(x, shape).mlir()
          : graph.create<SplatOp>(shape, dtype, operand.number().attribute(graph.context(), dtype)).mlir());
  }
  if (function == ScalarOp::pow)
    if (const Value expanded = expandedPower(graph(arguments[0]), arguments[1])) return expanded;
  return evaluated(
      graph.create<MapOp>(shape, isComparison(function) ? DType::boolean : dtype, function, arguments));
}

Value relu(Value x) {
  const Value y = maximum(x, 0);
  if (auto map = y.definedBy<MapOp>()) map->setAttr(kReluAttribute, x.graph().builder().getUnitAttr());
  return y;
}

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return evaluated(x.graph().create<MapOp>(x.shape(), dtype, ScalarOp::cast, mlir::ValueRange{x.mlir()}));
}

Value bitFields(Value words, const Shape& shape, DType dtype, const IndexMap& locate) {
  Graph& graph = words.graph();
  if (const auto same = knownSplat(words.mlir()); same && same->integer() == 0)
    return full(graph, shape, dtype, 0);
  Coordinates place = locate(indicesOver(graph.simplify(shape)));
  const Expr bit = place.back();
  place.pop_back();
  const Value spread = view(words, shape, [&](const Coordinates&) { return place; });
  if (bitWidth(dtype) == bitWidth(words.dtype())) return cast(spread, dtype);
  const Value shift = graph.create<IotaOp>(shape, words.dtype(), storedForm(graph, {bit}));
  return cast(apply(ScalarOp::shiftRight, {spread, shift}), dtype);
}

Value unpacked(Value bytes, const Shape& shape, DType dtype, const Formula& firstBit) {
  return bitFields(reshape(bytes, {product(bytes.shape())}), shape, dtype, [&](const Coordinates& at) {
    return Coordinates{floorDiv(firstBit(at), 8), mod(firstBit(at), 8)};
  });
}

Value lookUp(Value table, Value codes) {
  return gather(table, codes.shape(), [](const Coordinates&) { return Coordinates(1); }, {codes}, {0});
}

Value bitcast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (bitWidth(x.dtype()) != bitWidth(dtype))
    x.graph().fail("cannot take the bits of ", x.dtype(), " as ", dtype, ", which differs in width");
  return x.graph().create<MapOp>(x.shape(), dtype, ScalarOp::bitcast, mlir::ValueRange{x.mlir()});
}

Value zeroOrFault(Value holds, const std::string& problem) {
  const Value one = cast(holds, DType::i64);
  const Value zero = holds.graph().create<MapOp>(one.shape(), one.dtype(), ScalarOp::rem,
                                                 mlir::ValueRange{one.mlir(), one.mlir()});
  zero.mlir().getDefiningOp()->setAttr(kProblemAttribute, holds.graph().builder().getStringAttr(problem));
  return zero;
}

}  // namespace planish::ir
