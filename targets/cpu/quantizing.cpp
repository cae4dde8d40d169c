#include "targets/cpu/quantizing.h"

#include <cmath>

#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::cpu {
namespace {

using ir::ScalarOp;
using ir::Value;

// If `value` is `function` of something and a whole number, it becomes that something.
std::optional<double> peel(mlir::Value& value, ScalarOp function) {
  ir::MapOp map = passes::asMap(value, function);
  const auto number = map ? ir::knownSplat(map.getOperand(1)) : std::nullopt;
  if (!number || std::trunc(number->real()) != number->real() || std::abs(number->real()) > UINT16_MAX)
    return std::nullopt;
  value = map.getOperand(0);
  return number->real();
}

// For cast(clip(round(x) + zero, low, high)). Null for anything else.
Value shortened(ir::Graph& graph, ir::MapOp conversion) {
  const DType dtype = ir::dtypeOf(conversion);
  mlir::Value value = conversion.getOperand(0);
  if (ir::dtypeOf(value) != DType::f32 || !isInteger(dtype) || isSmallInteger(dtype)) return {};
  const auto high = peel(value, ScalarOp::minimum);
  const auto low = peel(value, ScalarOp::maximum);
  const double zero = peel(value, ScalarOp::add).value_or(0);
  ir::MapOp rounding = passes::asMap(value, ScalarOp::round);
  if (!high || !low || !rounding || *low > 0 || *high < 0 || byteWidth(dtype) > 2) return {};

  graph.insertBefore(conversion);
  Value x = graph(rounding.getOperand(0));
  // NaN becomes 0, which the comparison sees to if that is the lower bound.
  if (*low != 0) x = where(isNan(x), -zero, x);
  x = minimum(where(less(*low - zero, x), x, *low - zero), *high - zero);
  // Adding this rounds, and leaves the integer in the low bits.
  constexpr double kShifter = 0x1.8p23;
  return cast(bitcast(x + kShifter, DType::i32) + static_cast<int64_t>(zero), dtype);
}

}  // namespace

void shortenQuantizing(ir::Graph& graph) {
  for (ir::MapOp map : llvm::to_vector(graph.body().getOps<ir::MapOp>())) {
    const Value result = map.getFunction() == ScalarOp::cast ? shortened(graph, map) : Value();
    if (!result) continue;
    result.mlir().setType(map.getType());
    map.replaceAllUsesWith(result.mlir());
  }
  passes::dropUnused(graph.body());
}

}  // namespace planish::cpu
