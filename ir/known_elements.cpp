#include "ir/known_elements.h"

#include <cmath>

#include "ir/index_maps.h"

namespace planish::ir {
namespace {

constexpr int64_t kMostListedElements = 64;

using Elements = std::vector<Expr>;

std::optional<double> evaluateFloats(ScalarOp function, double a, double b) {
  switch (function) {
    case ScalarOp::add: return a + b;
    case ScalarOp::sub: return a - b;
    case ScalarOp::mul: return a * b;
    case ScalarOp::div: return a / b;
    case ScalarOp::pow: return std::pow(a, b);
    case ScalarOp::neg: return -a;
    case ScalarOp::abs: return std::abs(a);
    case ScalarOp::sqrt: return std::sqrt(a);
    case ScalarOp::floor: return std::floor(a);
    case ScalarOp::ceil: return std::ceil(a);
    case ScalarOp::round: return std::nearbyint(a);
    case ScalarOp::minimum: return a < b || std::isnan(a) ? a : b;
    case ScalarOp::maximum: return a > b || std::isnan(a) ? a : b;
    case ScalarOp::equal: return a == b;
    case ScalarOp::less: return a < b;
    case ScalarOp::lessEqual: return a <= b;
    default: return std::nullopt;
  }
}

Expr truncatedQuotient(const Expr& a, const Expr& b) {
  return floorDiv(max(a, 0), b) - floorDiv(max(-a, 0), b);
}

bool isSize(const Expr& e) { return !e.isConstant() && !e.hasIndices() && e.bounds().low >= 0; }

// The caller checks that a size that divides is not 0.
std::optional<Expr> evaluateDivision(ScalarOp function, const Expr& a, const Expr& b) {
  if (b.bounds().low < 1 && !isSize(b)) return std::nullopt;
  if (function == ScalarOp::mod) return mod(a, b);
  return function == ScalarOp::div ? truncatedQuotient(a, b) : a - truncatedQuotient(a, b) * b;
}

// Expressions do not wrap around as machine integers do, so these take another way.
std::optional<Expr> evaluateExtremes(ScalarOp function, const Expr& a, const Expr& b, DType dtype) {
  const bool constants = a.isConstant() && b.isConstant();
  if (constants && function == ScalarOp::add) return a + b;
  if (constants && function == ScalarOp::sub) return a - b;
  if (constants && function == ScalarOp::mul) return a * b;
  if (constants && function == ScalarOp::equal) return a == b;
  if (dtype == DType::u64) return std::nullopt;
  if (function == ScalarOp::minimum) return min(a, b);
  if (function == ScalarOp::maximum) return max(a, b);
  if (constants && function == ScalarOp::less) return a.constantTerm() < b.constantTerm();
  if (constants && function == ScalarOp::lessEqual) return a.constantTerm() <= b.constantTerm();
  return std::nullopt;
}

std::optional<Expr> evaluateIntegers(ScalarOp function, const Expr& a, const Expr& b, DType dtype) {
  const auto isExtreme = [&](const Expr& e) {
    return e.constantTerm() > kMaxSize || e.constantTerm() < (dtype == DType::u64 ? 0 : -kMaxSize);
  };
  if (isExtreme(a) || isExtreme(b)) return evaluateExtremes(function, a, b, dtype);
  const bool logical = dtype == DType::boolean;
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
    case ScalarOp::bitXor: return logical ? std::optional(max(a, b) - min(a, b)) : std::nullopt;
    default: return std::nullopt;
  }
}

// A size on its way through floats, as exporters write `int(n * 0.5)` or `ceil(n / 7)`.
struct Fraction {
  Expr numerator;
  int64_t denominator = 1;

  // Then floats hold it without rounding, at the sizes that tensors have.
  bool isExact() const { return llvm::isPowerOf2_64(denominator); }
};

std::optional<Fraction> evaluateFractions(ScalarOp function, const Fraction& a, const Fraction& b) {
  if (function == ScalarOp::floor) return Fraction{floorDiv(a.numerator, a.denominator)};
  if (function == ScalarOp::ceil) return Fraction{ceilDiv(a.numerator, a.denominator)};
  if (!a.isExact() || !b.isExact() || std::max(a.denominator, b.denominator) > INT16_MAX) return std::nullopt;
  const Expr left = a.numerator * b.denominator;
  const Expr right = b.numerator * a.denominator;
  const int64_t common = a.denominator * b.denominator;
  switch (function) {
    case ScalarOp::add: return Fraction{left + right, common};
    case ScalarOp::sub: return Fraction{left - right, common};
    case ScalarOp::mul: return Fraction{a.numerator * b.numerator, common};
    case ScalarOp::neg: return Fraction{-a.numerator, a.denominator};
    case ScalarOp::minimum: return Fraction{min(left, right), common};
    case ScalarOp::maximum: return Fraction{max(left, right), common};
    case ScalarOp::div:
      if (right.asConstant().value_or(0) > 0) return Fraction{left, right.constantTerm()};
      return std::nullopt;
    default: return std::nullopt;
  }
}

// Works out one element from the operations that make it. Coordinates may be symbolic.
class Evaluator {
 public:
  explicit Evaluator(Graph& graph) : graph_(graph) {}

  std::optional<Scalar> number(mlir::Value x, Coordinates at) {
    if (!follow(x, at)) return std::nullopt;
    if (auto stored = storedNumber(x, at)) return stored;
    if (!isFloat(dtypeOf(x))) {
      const auto known = formula(x, at);
      return known && known->isConstant() ? std::optional<Scalar>(known->constantTerm()) : std::nullopt;
    }
    auto map = x.getDefiningOp<MapOp>();
    return map ? computedNumber(map, at) : std::nullopt;
  }

  // Of an integer or bool tensor.
  std::optional<Expr> formula(mlir::Value x, Coordinates at) {
    if (!follow(x, at)) return std::nullopt;
    if (const auto stored = storedNumber(x, at)) return stored->integer();
    if (auto iota = x.getDefiningOp<IotaOp>()) return iota.getFormula()[0].at(at);
    if (auto listed = x.getDefiningOp<ElementsOp>()) {
      if (llvm::all_equal(listed.getElements())) return listed.getElements()[0];
      const auto position = linearize(at, shapeOf(x)).asConstant();
      if (!position || *position < 0 || *position >= std::ssize(listed.getElements())) return std::nullopt;
      return listed.getElements()[*position];
    }
    std::optional<Expr> result;
    if (auto map = x.getDefiningOp<MapOp>()) result = computedFormula(map, at);
    if (auto reduce = x.getDefiningOp<ReduceOp>()) result = reduced(reduce, at);
    if (result && result->isConstant()) return Scalar(result->constantTerm()).as(dtypeOf(x)).integer();
    return result && isUnwieldy({&*result, 1}) ? std::nullopt : result;
  }

 private:
  // Goes back through the operations that only pick an element.
  bool follow(mlir::Value& x, Coordinates& at) {
    while (--budget_ >= 0) {
      mlir::Operation* op = x.getDefiningOp();
      if (!op) return false;
      if (auto concat = mlir::dyn_cast<ConcatOp>(op)) {
        x = partHolding(concat, at[concat.getAxis()]);
        if (!x) return false;
        continue;
      }
      if (auto map = mlir::dyn_cast<MapOp>(op); map && map.getFunction() == ScalarOp::select) {
        const auto condition = number(op->getOperand(0), at);
        if (!condition) return true;
        x = op->getOperand(condition->integer() != 0 ? 1 : 2);
        continue;
      }
      auto gather = mlir::dyn_cast<GatherOp>(op);
      if (!gather && !isView(op)) return true;
      Coordinates source = sourceCoordinates(op, at);
      x = op->getOperand(0);
      for (size_t i = 0; gather && i < gather.getAxes().size(); ++i) {
        const int axis = gather.getAxes()[i];
        const auto index = formula(gather.getIndices()[i], at);
        if (!index) return false;
        source[axis] = index->bounds().high < 0 ? *index + shapeOf(x)[axis] : *index;
        if (!provablyNonNegative(source[axis]) || !provablyAtMost(source[axis], shapeOf(x)[axis] - 1))
          return false;
      }
      if (isUnwieldy(source)) return false;
      at = std::move(source);
    }
    return false;
  }

  static mlir::Value partHolding(ConcatOp concat, Expr& position) {
    for (mlir::Value part : concat.getParts()) {
      const Expr& length = shapeOf(part)[concat.getAxis()];
      if (provablyAtMost(position + 1, length)) return part;
      if (!provablyAtMost(length, position)) break;
      position = position - length;
    }
    return {};
  }

  std::optional<Scalar> storedNumber(mlir::Value x, const Coordinates& at) const {
    auto stored = x.getDefiningOp<ConstantOp>();
    if (!stored || !typeOf(x).layout().isRowMajor() || typeOf(x).storage() != dtypeOf(x))
      return knownSplat(x);
    const auto bytes = graph_.constants()[static_cast<int64_t>(stored.getId())].bytes;
    const int64_t position = linearize(at, shapeOf(x)).asConstant().value_or(-1);
    // A view may be out of range where a size check will fail.
    if (position < 0 || position >= std::ssize(bytes) / byteWidth(dtypeOf(x))) return std::nullopt;
    return readElement(bytes, dtypeOf(x), position);
  }

  // Where an operand or the result is a float.
  std::optional<Scalar> computedNumber(MapOp map, const Coordinates& at) {
    const DType from = dtypeOf(map.getArguments().back());
    const DType to = dtypeOf(map);
    if (map.getFunction() == ScalarOp::select || isSmallFloat(to)) return std::nullopt;
    const auto a = number(map.getArguments().front(), at);
    const auto b = a && map.getArguments().size() > 1 ? number(map.getArguments().back(), at) : a;
    if (!b) return std::nullopt;
    if (map.getFunction() == ScalarOp::cast) {
      // Out of the integer's range, kernels decide what a cast gives.
      const bool fits = !isInteger(to) || a->as(to).real() == std::trunc(a->real());
      return fits && (from != DType::u64 || a->integer() >= 0) && (to != DType::u64 || a->real() >= 0)
                 ? std::optional(a->as(to))
                 : std::nullopt;
    }
    const auto result = evaluateFloats(map.getFunction(), a->real(), b->real());
    return result ? std::optional(Scalar(*result).as(to)) : std::nullopt;
  }

  std::optional<Expr> computedFormula(MapOp map, const Coordinates& at) {
    const ScalarOp function = map.getFunction();
    const DType from = dtypeOf(map.getArguments().back());
    const DType to = dtypeOf(map);
    // Narrower and unsigned types would wrap around.
    const bool holdsSizes = to == DType::i64 || to == DType::i32;
    if (isFloat(from)) {
      if (const auto known = computedNumber(map, at)) return known->integer();
      const auto size =
          function == ScalarOp::cast && holdsSizes ? fraction(map.getArguments()[0], at) : std::nullopt;
      return size ? std::optional(truncatedQuotient(size->numerator, size->denominator)) : std::nullopt;
    }
    Elements x;
    for (mlir::Value argument : map.getArguments()) {
      const auto element = formula(argument, at);
      if (!element) return std::nullopt;
      x.push_back(*element);
    }
    const bool constants = llvm::all_of(x, [](const Expr& element) { return element.isConstant(); });
    if (!constants && !holdsSizes && to != DType::boolean) return std::nullopt;
    if (function == ScalarOp::select) return x[2] + x[0] * (x[1] - x[2]);
    if (llvm::is_contained({ScalarOp::div, ScalarOp::rem, ScalarOp::mod}, function) && isSize(x[1]))
      graph_.requireAtMost(min(product(shapeOf(map)), 1), x[1], "it divides by zero");
    if (function != ScalarOp::cast) return evaluateIntegers(function, x.front(), x.back(), from);
    return to != DType::boolean || constants ? x[0] : 1 - isEqual(x[0], 0);
  }

  std::optional<Fraction> fraction(mlir::Value x, Coordinates at) {
    if (const auto known = number(x, at)) {
      for (int64_t denominator = 1; denominator <= 256; denominator *= 2) {
        const double scaled = known->real() * static_cast<double>(denominator);
        if (scaled == std::trunc(scaled) && std::abs(scaled) <= 1 << 24)
          return Fraction{static_cast<int64_t>(scaled), denominator};
      }
      return std::nullopt;
    }
    auto map = follow(x, at) && !isNarrowFloat(dtypeOf(x)) ? x.getDefiningOp<MapOp>() : nullptr;
    if (!map || map.getFunction() == ScalarOp::select) return std::nullopt;
    const mlir::ValueRange arguments = map.getArguments();
    if (!isFloat(dtypeOf(arguments[0]))) {
      const auto size = formula(arguments[0], at);
      return size && !size->isConstant() && !size->hasIndices() ? std::optional(Fraction{*size})
                                                                : std::nullopt;
    }
    auto a = fraction(arguments.front(), at);
    if (!a || map.getFunction() == ScalarOp::cast) return a;
    const auto b = arguments.size() > 1 ? fraction(arguments.back(), at) : a;
    return b ? evaluateFractions(map.getFunction(), *a, *b) : std::nullopt;
  }

  std::optional<Expr> reduced(ReduceOp reduce, const Coordinates& at) {
    constexpr std::array kCombiners{ScalarOp::add, ScalarOp::mul, ScalarOp::minimum, ScalarOp::maximum};
    const auto inner = std::span(shapeOf(reduce.getSource())).subspan(at.size());
    if (!isSmall(inner)) return std::nullopt;
    std::optional<Expr> total = identityOf(reduce.getReduction(), dtypeOf(reduce)).integer();
    for (const Coordinates& within : allCoordinates(inner)) {
      Coordinates source = at;
      llvm::append_range(source, within);
      const auto element = formula(reduce.getSource(), source);
      if (!element || !total) return std::nullopt;
      total = evaluateIntegers(kCombiners[static_cast<int>(reduce.getReduction())], *total, *element,
                               dtypeOf(reduce));
    }
    return total;
  }

  Graph& graph_;
  int budget_ = 4 * kMostListedElements;
};

// The operand that `map` passes on unchanged, as in `x * 1`.
mlir::Value unchangedOperand(MapOp map) {
  const mlir::ValueRange x = map.getArguments();
  const auto is = [&](size_t position, double number) {
    const auto splat = knownSplat(x[position]);
    return splat && splat->real() == number;
  };
  const auto besides = [&](double number) { return is(1, number) ? x[0] : is(0, number) ? x[1] : nullptr; };
  switch (map.getFunction()) {
    case ScalarOp::select: return is(0, 1) ? x[1] : is(0, 0) ? x[2] : nullptr;
    case ScalarOp::mul: return besides(1);
    case ScalarOp::div: return is(1, 1) ? x[0] : nullptr;
    // For floats, -0 + 0 is not -0.
    case ScalarOp::add: return isFloat(dtypeOf(map)) ? nullptr : besides(0);
    case ScalarOp::bitOr: return besides(0);
    case ScalarOp::bitAnd: return dtypeOf(map) == DType::boolean ? besides(1) : nullptr;
    default: return nullptr;
  }
}

Value evaluate(Value x) {
  Graph& graph = x.graph();
  mlir::Operation* op = x.mlir().getDefiningOp();
  if (product(x.shape()) == 0) return fullLike(x, 0);
  if (auto map = mlir::dyn_cast<MapOp>(op))
    if (const mlir::Value operand = unchangedOperand(map)) return graph(operand);
  if (!isFloat(x.dtype()) && isSmall(x.shape())) {
    auto elements = knownElements(x);
    return elements ? fromElements(graph, x.shape(), std::move(*elements), x.dtype()) : Value();
  }
  // Floats come out the same everywhere only from splats, and looking further back would be slow.
  if (isFloat(x.dtype()) &&
      !llvm::all_of(op->getOperands(), [](mlir::Value operand) { return !!knownSplat(operand); }))
    return {};
  const auto everywhere = Evaluator(graph).number(x.mlir(), indicesOver(x.shape()));
  return everywhere ? fullLike(x, *everywhere) : Value();
}

template <class Element>
std::optional<std::vector<Element>> listOf(Value x,
                                           std::optional<Element> (Evaluator::*element)(mlir::Value,
                                                                                        Coordinates)) {
  constexpr int64_t kMostElements = 1 << 16;
  if (product(x.shape()).asConstant().value_or(INT64_MAX) > kMostElements) return std::nullopt;
  std::vector<Element> all;
  for (const Coordinates& at : allCoordinates(x.shape())) {
    Evaluator evaluator(x.graph());
    const auto known = (evaluator.*element)(x.mlir(), at);
    if (!known) return std::nullopt;
    all.push_back(*known);
  }
  return all;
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

std::optional<std::vector<Expr>> knownElements(Value x) {
  return isFloat(x.dtype()) ? std::nullopt : listOf(x, &Evaluator::formula);
}

std::optional<std::vector<Scalar>> knownNumbers(Value x) { return listOf(x, &Evaluator::number); }

std::optional<Expr> knownFormula(Value x) {
  return Evaluator(x.graph()).formula(x.mlir(), indicesOver(x.shape()));
}

Value evaluated(Value x) {
  const Value result = evaluate(x);
  if (!result) return x;
  x.mlir().getDefiningOp()->erase();
  return result;
}

void evaluateAgain(Graph& graph) {
  for (mlir::Operation* op : llvm::to_vector(llvm::make_pointer_range(graph.body()))) {
    if (op->getNumResults() == 0 || mlir::isa<InputOp, ConstantOp, SplatOp, EntropyOp>(op)) continue;
    graph.insertBefore(op);
    const Value x = graph(op->getResult(0));
    const bool reducesNothing =
        mlir::isa<ReduceOp>(op) && typeOf(op->getOperand(0)).elements() == product(x.shape());
    const bool isFormula = mlir::isa<IotaOp, ElementsOp>(op);
    if (isFormula && !isSmall(x.shape())) continue;
    if (const Value simpler = reducesNothing ? reshape(graph(op->getOperand(0)), x.shape()) : evaluate(x))
      x.mlir().replaceAllUsesWith(simpler.mlir());
  }
  tidy(graph.body());
}

}  // namespace planish::ir
