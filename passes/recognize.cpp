// Finds norms, softmax and GELU where they are spelled out in primitives.
#include <cmath>
#include <numbers>

#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

using ir::Expr;
using ir::ScalarOp;

// One element of a tensor, seen through any views. A match that fails gives the null element, and so does
// every match on that.
class Element {
 public:
  Element() = default;
  Element(mlir::Value value, const ir::Coordinates& at) : access_(ir::traceViews(value, at)) {}

  explicit operator bool() const { return access_.root != nullptr; }
  bool is(const Element& other) const {
    return *this && access_.root == other.access_.root && access_.coordinates == other.access_.coordinates;
  }
  std::optional<double> number() const {
    const auto splat = *this ? ir::knownSplat(access_.root) : std::nullopt;
    return splat ? std::optional(splat->real()) : std::nullopt;
  }

  Element operand(ScalarOp function, int position) const {
    ir::MapOp map = *this ? asMap(access_.root, function) : nullptr;
    return map ? Element(map.getOperand(position), access_.coordinates) : Element();
  }

  // If this combines a whole row, the row's element at `column`, which is an index.
  Element reduced(ir::Reduction reduction, const Expr& column) const {
    auto reduce = *this ? access_.root.getDefiningOp<ir::ReduceOp>() : nullptr;
    if (!reduce || reduce.getReduction() != reduction) return {};
    ir::Coordinates at = access_.coordinates;
    if (llvm::any_of(at, [&](const Expr& position) { return position.dependsOn(column); })) return {};
    at.push_back(column);
    const ir::Shape& shape = ir::shapeOf(reduce.getSource());
    return shape.size() == at.size() && shape.back() == extentOf(column) ? Element(reduce.getSource(), at)
                                                                         : Element();
  }

  Element averaged(const Expr& column) const {
    const Expr& count = extentOf(column);
    if (!count.isConstant() || operand(ScalarOp::div, 1).number() != count.constantTerm()) return {};
    return operand(ScalarOp::div, 0).reduced(ir::Reduction::sum, column);
  }

 private:
  static const Expr& extentOf(const Expr& index) { return index.asAtom()->operands[0]; }

  ir::Access access_;
};

// `numerator / denominator` along `axis`, as a composite.
ir::Value matchRowProgram(ir::Value numerator, const Element& denominator, int axis) {
  ir::Graph& graph = numerator.graph();
  const ir::Coordinates at = ir::indicesOver(numerator.shape());
  const Element top(numerator.mlir(), at);
  const Expr& column = at[axis];

  if (ir::MapOp exp = asMap(numerator.mlir(), ScalarOp::exp);
      exp && denominator.reduced(ir::Reduction::sum, column).is(top)) {
    ir::MapOp shift = asMap(exp.getOperand(0), ScalarOp::sub);
    if (shift && Element(shift.getOperand(1), at)
                     .reduced(ir::Reduction::maximum, column)
                     .is({shift.getOperand(0), at}))
      return softmax(graph(shift.getOperand(0)), axis);
  }

  const Element sum = denominator.operand(ScalarOp::sqrt, 0);
  for (const int side : {0, 1}) {
    const Element square = sum.operand(ScalarOp::add, side).averaged(column);
    const auto epsilon = sum.operand(ScalarOp::add, 1 - side).number();
    if (!epsilon || !square.operand(ScalarOp::mul, 0).is(top) || !square.operand(ScalarOp::mul, 1).is(top))
      continue;
    ir::MapOp shift = asMap(numerator.mlir(), ScalarOp::sub);
    const bool centered =
        shift && Element(shift.getOperand(1), at).averaged(column).is({shift.getOperand(0), at});
    const ir::Value rows = moveAxis(centered ? graph(shift.getOperand(0)) : numerator, axis, -1);
    return moveAxis(normalize(rows, -1, *epsilon, centered), -1, axis);
  }
  return {};
}

ir::Value matchRowProgram(ir::Graph& graph, ir::MapOp map) {
  const bool divides = map.getFunction() == ScalarOp::div;
  if (!divides && map.getFunction() != ScalarOp::mul) return {};
  const ir::Coordinates at = ir::indicesOver(ir::shapeOf(map));
  for (int side = 0; side < (divides ? 1 : 2); ++side) {
    Element denominator(map.getOperand(1 - side), at);
    if (!divides) {
      if (denominator.operand(ScalarOp::div, 0).number() != 1) continue;
      denominator = denominator.operand(ScalarOp::div, 1);
    }
    for (int axis = 0; axis < std::ssize(at); ++axis)
      if (!at[axis].isConstant())
        if (const ir::Value composite = matchRowProgram(graph(map.getOperand(side)), denominator, axis))
          return composite;
  }
  return {};
}

// Coefficients by the powers of two variables.
using Polynomial = std::map<std::pair<int, int>, double>;
constexpr int kDeepestFormula = 6;

std::optional<Polynomial> asPolynomial(mlir::Value value, mlir::Value x, mlir::Value y, int depth = 0) {
  if (value == x || value == y) return Polynomial{{{value == x, value == y}, 1}};
  if (const auto splat = ir::knownSplat(value)) return Polynomial{{{0, 0}, splat->real()}};
  auto map = value.getDefiningOp<ir::MapOp>();
  if (!map || map.getNumOperands() != 2 || depth == kDeepestFormula) return std::nullopt;
  auto a = asPolynomial(map.getOperand(0), x, y, depth + 1);
  auto b = asPolynomial(map.getOperand(1), x, y, depth + 1);
  if (!a || !b) return std::nullopt;
  if (map.getFunction() == ScalarOp::add) {
    for (const auto& [powers, coefficient] : *b) (*a)[powers] += coefficient;
    return a;
  }
  if (map.getFunction() == ScalarOp::div && ir::knownSplat(map.getOperand(1)))
    b->begin()->second = 1 / b->begin()->second;
  else if (map.getFunction() != ScalarOp::mul)
    return std::nullopt;
  Polynomial product;
  for (const auto& [p, c] : *a)
    for (const auto& [q, d] : *b) product[{p.first + q.first, p.second + q.second}] += c * d;
  return product;
}

// Within the rounding of constants in `dtype`.
bool isNear(const std::optional<Polynomial>& found, const Polynomial& wanted, DType dtype) {
  const double tolerance = isHalf(dtype) ? 1e-3 : dtype == DType::f32 ? 3e-7 : 1e-15;
  return found && std::ranges::equal(*found, wanted, [&](const auto& a, const auto& b) {
           return a.first == b.first && std::abs(a.second / b.second - 1) < tolerance;
         });
}

// The x for which `argument` is `wanted`(x).
mlir::Value solveFor(mlir::Value argument, const Polynomial& wanted, mlir::Value candidate, int depth = 0) {
  if (isNear(asPolynomial(argument, candidate, {}), wanted, ir::dtypeOf(argument))) return candidate;
  if (auto map = candidate.getDefiningOp<ir::MapOp>(); map && depth < 3)
    for (mlir::Value operand : map.getOperands())
      if (const mlir::Value x = solveFor(argument, wanted, operand, depth + 1)) return x;
  return {};
}

// GELU is (x + x * s) / 2, where s is the erf or the tanh of a polynomial in x.
void recognizeGelu(ir::Graph& graph, ir::MapOp s) {
  constexpr double kTanhScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const bool exact = s.getFunction() == ScalarOp::erf;
  const Polynomial inner = exact ? Polynomial{{{1, 0}, 1 / std::numbers::sqrt2}}
                                 : Polynomial{{{1, 0}, kTanhScale}, {{3, 0}, 0.044715 * kTanhScale}};
  const mlir::Value x = solveFor(s.getOperand(0), inner, s.getOperand(0));
  if (!x) return;
  mlir::Value value = s;
  for (int step = 0; step < 3 && mlir::isa_and_nonnull<ir::MapOp>(onlyUser(value)); ++step) {
    value = onlyUser(value)->getResult(0);
    if (!isNear(asPolynomial(value, x, s), {{{1, 0}, 0.5}, {{1, 1}, 0.5}}, ir::dtypeOf(x))) continue;
    graph.insertBefore(value.getDefiningOp());
    value.replaceAllUsesWith((exact ? gelu(graph(x)) : geluTanh(graph(x))).mlir());
    return;
  }
}

}  // namespace

void recognizeComposites(ir::Graph& graph) {
  for (ir::MapOp map : llvm::to_vector(graph.body().getOps<ir::MapOp>())) {
    if (!isFloat(ir::dtypeOf(map))) continue;
    graph.insertBefore(map);
    if (map.getFunction() == ScalarOp::erf || map.getFunction() == ScalarOp::tanh)
      recognizeGelu(graph, map);
    else if (const ir::Value composite = matchRowProgram(graph, map))
      map.replaceAllUsesWith(composite.mlir());
  }
  dropUnused(graph.body());
}

}  // namespace planish::passes
