#include "targets/cpu/quantizing.h"

#include <cmath>

#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::cpu {
namespace {

using ir::ScalarOp;
using ir::Value;

constexpr size_t kLongestEpilogue = 48;

// If `value` is `function` of something and a whole number, it becomes that something.
std::optional<double> peel(mlir::Value& value, ScalarOp function) {
  ir::MapOp map = passes::asMap(value, function);
  const auto number = map ? ir::knownSplat(map.getOperand(1)) : std::nullopt;
  if (!number || std::trunc(number->real()) != number->real() || std::abs(number->real()) > UINT16_MAX)
    return std::nullopt;
  value = map.getOperand(0);
  return number->real();
}

// Whether it follows from a product or a sum, whose own rounding depends on how it is computed.
bool followsSum(mlir::Value value) {
  llvm::SetVector<mlir::Operation*> seen;
  seen.insert(value.getDefiningOp());
  for (size_t next = 0; next < std::min<size_t>(seen.size(), kLongestEpilogue); ++next) {
    auto reduce = mlir::dyn_cast<ir::ReduceOp>(seen[next]);
    if (mlir::isa<ir::ContractionOp>(seen[next]) || (reduce && reduce.getReduction() == ir::Reduction::sum))
      return true;
    if (ir::isPermutation(seen[next]) || mlir::isa<ir::MapOp>(seen[next]))
      for (const mlir::Value operand : seen[next]->getOperands()) seen.insert(operand.getDefiningOp());
  }
  return false;
}

// A reciprocal is much quicker. A quotient within a unit in the last place of a tie may round the other way.
Value withoutDivision(Value x) {
  ir::MapOp quotient = passes::asMap(x.mlir(), ScalarOp::div);
  const auto scale = quotient ? ir::knownSplat(quotient.getOperand(1)) : std::nullopt;
  if (!scale || !std::isnormal(static_cast<float>(1 / scale->real())) || !followsSum(x.mlir())) return x;
  return x.graph()(quotient.getOperand(0)) * (1 / scale->real());
}

// Null unless all that reads `value` is this function of it.
ir::MapOp onlyMapOf(mlir::Value value, ScalarOp function) {
  mlir::Operation* user = passes::onlyUser(value);
  ir::MapOp map = user && user->getNumResults() == 1 ? passes::asMap(user->getResult(0), function) : nullptr;
  return map && map.getOperand(0) == value ? map : nullptr;
}

void replace(ir::MapOp map, Value result) {
  result.mlir().setType(map.getType());
  map.replaceAllUsesWith(result.mlir());
}

// For cast(clip(round(x) + zero, low, high)).
void shorten(ir::Graph& graph, ir::MapOp conversion) {
  const DType dtype = ir::dtypeOf(conversion);
  mlir::Value value = conversion.getOperand(0);
  if (ir::dtypeOf(value) != DType::f32 || !isInteger(dtype) || isSmallInteger(dtype)) return;
  const auto high = peel(value, ScalarOp::minimum);
  const auto low = peel(value, ScalarOp::maximum);
  double zero = peel(value, ScalarOp::add).value_or(0);
  ir::MapOp rounding = passes::asMap(value, ScalarOp::round);
  if (!high || !low || !rounding || *low > 0 || *high < 0 || byteWidth(dtype) > 2) return;

  graph.insertBefore(conversion);
  Value x = withoutDivision(graph(rounding.getOperand(0)));
  // NaN becomes 0, which the comparison sees to if that is the lower bound.
  if (*low != 0) x = where(isNan(x), -zero, x);
  x = minimum(where(less(*low - zero, x), x, *low - zero), *high - zero);
  // Adding this rounds, and leaves the integer in the low bits.
  constexpr double kShifter = 0x1.8p23;
  x = x + kShifter;

  // What is widened again at once, and perhaps centered, need not pass through the narrow type.
  ir::MapOp last = onlyMapOf(conversion, ScalarOp::cast);
  const bool holdsAll = *low >= ir::identityOf(ir::Reduction::maximum, dtype).real() &&
                        *high <= ir::identityOf(ir::Reduction::minimum, dtype).real();
  if (!last || !holdsAll || (ir::dtypeOf(last) != DType::f32 && ir::dtypeOf(last) != DType::i16)) {
    last = conversion;
  } else if (ir::MapOp centered = onlyMapOf(last, ScalarOp::sub)) {
    mlir::Value difference = centered;
    if (const auto taken = peel(difference, ScalarOp::sub))
      std::tie(last, zero) = std::pair(centered, zero - *taken);
  }
  replace(last, ir::dtypeOf(last) == DType::f32
                    ? x - (kShifter - zero)
                    : cast(bitcast(x, DType::i32) + static_cast<int64_t>(zero), ir::dtypeOf(last)));
}

}  // namespace

void shortenQuantizing(ir::Graph& graph) {
  for (ir::MapOp map : llvm::to_vector(graph.body().getOps<ir::MapOp>()))
    if (map.getFunction() == ScalarOp::cast) shorten(graph, map);
  passes::dropUnused(graph.body());
}

}  // namespace planish::cpu
