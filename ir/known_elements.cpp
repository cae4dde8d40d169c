#include "ir/known_elements.h"

#include <cmath>

#include "ir/index_maps.h"

namespace planish::ir {
namespace {

constexpr int64_t kMostListedElements = 64;

using Elements = std::vector<Expr>;

// Only operations whose float64 result, rounded once more, is the correctly rounded one.
std::optional<Scalar> evaluateFloats(ScalarOp function, std::span<const Scalar> x) {
  const double a = x[0].real();
  const double b = x.back().real();
  switch (function) {
    case ScalarOp::add: return a + b;
    case ScalarOp::sub: return a - b;
    case ScalarOp::mul: return a * b;
    case ScalarOp::div: return a / b;
    case ScalarOp::neg: return -a;
    case ScalarOp::sqrt: return std::sqrt(a);
    case ScalarOp::floor: return std::floor(a);
    case ScalarOp::ceil: return std::ceil(a);
    case ScalarOp::equal: return a == b;
    case ScalarOp::less: return a < b;
    case ScalarOp::lessEqual: return a <= b;
    default: return std::nullopt;
  }
}

std::optional<Expr> evaluateDivision(ScalarOp function, const Expr& a, const Expr& b) {
  if (b.bounds().low < 1) return std::nullopt;
  if (function == ScalarOp::mod) return mod(a, b);
  const Expr quotient = floorDiv(max(a, 0), b) - floorDiv(max(-a, 0), b);
  return function == ScalarOp::div ? quotient : a - quotient * b;
}

std::optional<Expr> evaluateIntegers(ScalarOp function, std::span<const Expr> x, DType from, DType to) {
  const Expr& a = x[0];
  const Expr& b = x.back();
  const bool logical = from == DType::boolean;
  if (function == ScalarOp::select) return b + a * (x[1] - b);
  if (function == ScalarOp::cast) {
    if (to == DType::boolean) return 1 - isEqual(a, 0);
    return a.isConstant() || logical || (byteWidth(to) >= 4 && isSignedInteger(to)) ? std::optional(a)
                                                                                    : std::nullopt;
  }
  // Expressions do not wrap around as machine integers do.
  const auto isExtreme = [&](const Expr& e) {
    return e.constantTerm() > kMaxSize || e.constantTerm() < (from == DType::u64 ? 0 : -kMaxSize);
  };
  if (llvm::any_of(x, isExtreme) && !(a.isConstant() && b.isConstant() && function <= ScalarOp::mul)) {
    if (from == DType::u64) return std::nullopt;
    if (function != ScalarOp::minimum && function != ScalarOp::maximum) return std::nullopt;
  }
  switch (function) {
    case ScalarOp::add: return a + b;
    case ScalarOp::sub: return a - b;
    case ScalarOp::mul: return a * b;
    case ScalarOp::div:
    case ScalarOp::rem:
    case ScalarOp::mod: return evaluateDivision(function, a, b);
    case ScalarOp::neg: return -a;
    case ScalarOp::abs: return max(a, -a);
    case ScalarOp::minimum: return min(a, b);
    case ScalarOp::maximum: return max(a, b);
    case ScalarOp::equal: return isEqual(a, b);
    case ScalarOp::less: return isAtMost(a + 1, b);
    case ScalarOp::lessEqual: return isAtMost(a, b);
    case ScalarOp::bitNot: return logical ? std::optional(1 - a) : std::nullopt;
    case ScalarOp::bitAnd: return logical ? std::optional(min(a, b)) : std::nullopt;
    case ScalarOp::bitOr: return logical ? std::optional(max(a, b)) : std::nullopt;
    default: return std::nullopt;
  }
}

std::optional<Scalar> evaluateSplats(MapOp map) {
  std::vector<Scalar> numbers;
  for (mlir::Value argument : map.getArguments()) {
    const auto splat = knownSplat(argument);
    if (!splat) return std::nullopt;
    numbers.push_back(*splat);
  }
  const DType from = dtypeOf(map.getArguments().back());
  const DType to = dtypeOf(map);
  if (map.getFunction() == ScalarOp::cast) {
    // Out of the integer's range, kernels decide what a cast gives.
    const bool fits =
        !isFloat(from) || !isInteger(to) || numbers[0].as(to).real() == std::trunc(numbers[0].real());
    return from != DType::u64 && fits ? std::optional(numbers[0]) : std::nullopt;
  }
  if (isFloat(from)) return evaluateFloats(map.getFunction(), numbers);
  Elements integers;
  for (const Scalar& number : numbers) integers.emplace_back(number.integer());
  const auto result = evaluateIntegers(map.getFunction(), integers, from, to);
  return result ? std::optional<Scalar>(result->constantTerm()) : std::nullopt;
}

// The element of an operation whose operands' elements are all known.
class ElementEvaluator {
 public:
  ElementEvaluator(mlir::Operation* op, std::vector<Elements> operands)
      : op_(op), operands_(std::move(operands)) {}

  std::optional<Expr> operator()(const Coordinates& at) const {
    if (isView(op_)) return read(0, sourceCoordinates(op_, at));
    if (auto map = mlir::dyn_cast<MapOp>(op_)) {
      Elements arguments;
      for (size_t i = 0; i < operands_.size(); ++i) arguments.push_back(*read(i, at));
      return evaluateIntegers(map.getFunction(), arguments, dtypeOf(map.getArguments().back()), dtypeOf(map));
    }
    if (auto gather = mlir::dyn_cast<GatherOp>(op_)) {
      Coordinates source = sourceCoordinates(op_, at);
      for (const auto [i, axis] : llvm::enumerate(gather.getAxes())) {
        const Expr index = *read(i + 1, at);
        source[axis] = index.bounds().high < 0 ? index + shapeOf(gather.getSource())[axis] : index;
      }
      return read(0, source);
    }
    if (auto concat = mlir::dyn_cast<ConcatOp>(op_)) {
      Coordinates within = at;
      for (size_t part = 0;; ++part) {
        if (auto element = read(part, within)) return element;
        within[concat.getAxis()] =
            within[concat.getAxis()] - shapeOf(op_->getOperand(part))[concat.getAxis()];
      }
    }
    if (auto reduce = mlir::dyn_cast<ReduceOp>(op_)) return reduced(reduce, at);
    return std::nullopt;
  }

 private:
  std::optional<Expr> read(size_t operand, const Coordinates& at) const {
    const Shape& shape = shapeOf(op_->getOperand(operand));
    for (const auto [position, size] : llvm::zip(at, shape))
      if (!position.isConstant() || position.constantTerm() < 0 ||
          position.constantTerm() >= size.constantTerm())
        return std::nullopt;
    return operands_[operand][linearize(at, shape).constantTerm()];
  }

  std::optional<Expr> reduced(ReduceOp reduce, const Coordinates& at) const {
    constexpr std::array kCombiners{ScalarOp::add, ScalarOp::mul, ScalarOp::minimum, ScalarOp::maximum};
    const DType dtype = dtypeOf(reduce);
    std::optional<Expr> total = identityOf(reduce.getReduction(), dtype).integer();
    for (const Coordinates& inner :
         allCoordinates(std::span(shapeOf(reduce.getSource())).subspan(at.size()))) {
      Coordinates source = at;
      llvm::append_range(source, inner);
      const ScalarOp combiner = kCombiners[static_cast<int>(reduce.getReduction())];
      if (total) total = evaluateIntegers(combiner, Elements{*total, *read(0, source)}, dtype, dtype);
    }
    return total;
  }

  mlir::Operation* op_;
  std::vector<Elements> operands_;
};

Value evaluate(Value x) {
  Graph& graph = x.graph();
  mlir::Operation* op = x.mlir().getDefiningOp();
  if (product(x.shape()) == 0) return fullLike(x, 0);
  if (const auto splat = knownSplat(op->getOperand(0)); splat && isView(op)) return fullLike(x, *splat);
  if (auto map = mlir::dyn_cast<MapOp>(op)) {
    if (const auto condition = knownSplat(op->getOperand(0));
        condition && map.getFunction() == ScalarOp::select)
      return graph(op->getOperand(condition->integer() != 0 ? 1 : 2));
    if (const auto result = evaluateSplats(map)) return fullLike(x, *result);
  }
  if (isFloat(x.dtype()) || !isSmall(x.shape())) return {};
  std::vector<Elements> operands;
  for (mlir::Value operand : op->getOperands()) {
    auto elements = isSmall(shapeOf(operand)) ? knownElements(graph(operand)) : std::nullopt;
    if (!elements) return {};
    operands.push_back(std::move(*elements));
  }
  const ElementEvaluator evaluator(op, std::move(operands));
  Elements elements;
  for (const Coordinates& at : allCoordinates(x.shape())) {
    const auto element = evaluator(at);
    if (!element) return {};
    elements.push_back(*element);
  }
  return fromElements(graph, x.shape(), std::move(elements), x.dtype());
}

}  // namespace

bool isSmall(std::span<const Expr> shape) {
  const auto fits = [](const Expr& size) {
    return size.isConstant() && size.constantTerm() <= kMostListedElements;
  };
  return llvm::all_of(shape, fits) && fits(product(shape));
}

std::vector<Coordinates> allCoordinates(std::span<const Expr> shape) {
  std::vector<Coordinates> all;
  for (int64_t i = 0; i < product(shape).constantTerm(); ++i) all.push_back(delinearize(i, shape));
  return all;
}

std::vector<Expr> storedForm(Graph& graph, std::vector<Expr> formulas) {
  const auto unbounded = [](const Atom& atom) {
    return atom.kind == Atom::Kind::index ? std::optional(Expr::index(atom.id)) : std::nullopt;
  };
  for (Expr& formula : formulas) formula = graph.simplify(formula.substitute(unbounded));
  return formulas;
}

Value evaluated(Value x) {
  const Value result = evaluate(x);
  if (!result) return x;
  x.mlir().getDefiningOp()->erase();
  return result;
}

}  // namespace planish::ir
