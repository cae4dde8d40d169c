// What can be proven about expressions, and the operations that simplify by it.
#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "ir/expr.h"

namespace planish::ir {
namespace {

using Kind = Atom::Kind;
constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

int64_t saturate(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, kLowest, kHighest));
}

int64_t floorDivide(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

// A saturated bound stands for infinity, which no sum or quotient brings back.
Bounds operator+(Bounds a, Bounds b) {
  return {a.low == kLowest || b.low == kLowest ? kLowest : saturate(__int128{a.low} + b.low),
          a.high == kHighest || b.high == kHighest ? kHighest : saturate(__int128{a.high} + b.high)};
}

Bounds operator*(Bounds a, Bounds b) {
  const auto times = [](int64_t x, int64_t y) {
    const auto widen = [](int64_t v) { return v == kHighest ? __int128{v} + 1 : __int128{v}; };
    return saturate(widen(x) * widen(y));
  };
  const auto [low, high] =
      std::minmax({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

Bounds quotientBounds(Bounds a, Bounds divisor) {
  const int64_t least = std::max<int64_t>(divisor.low, 1);
  const int64_t most = std::max<int64_t>(divisor.high, 1);
  return {a.low == kLowest ? kLowest : floorDivide(a.low, a.low < 0 ? least : most),
          a.high == kHighest ? kHighest : floorDivide(a.high, a.high < 0 ? most : least)};
}

Expr makeAtom(Kind kind, std::vector<Expr> operands, Bounds bounds) {
  if (bounds.low == bounds.high) return bounds.low;
  if (kind != Kind::floorDiv) std::ranges::sort(operands, ExprOrder());
  return Expr(std::make_shared<const Atom>(Atom{kind, 0, std::move(operands), bounds}));
}

Expr monomial(int64_t coefficient, std::vector<AtomRef> factors) {
  return factors.empty() ? Expr(coefficient) : Expr(0, {Term{coefficient, std::move(factors)}});
}

// The factors of `term` that remain after taking out those of `divisor`, if it has them all.
std::optional<std::vector<AtomRef>> withoutFactors(const Term& term, const Term& divisor) {
  const auto less = [](const AtomRef& a, const AtomRef& b) { return std::is_lt(compare(*a, *b)); };
  if (!std::ranges::includes(term.factors, divisor.factors, less)) return std::nullopt;
  std::vector<AtomRef> rest;
  std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(rest), less);
  return rest;
}

// Finds a quotient for which `a - quotient * divisor` has no multiple of the divisor's leading term left.
Expr wholeQuotient(const Expr& a, const Expr& divisor) {
  if (const auto d = divisor.asConstant()) {
    std::vector<Term> terms;
    for (const Term& term : a.terms())
      if (term.coefficient % *d == 0) terms.push_back({term.coefficient / *d, term.factors});
    return {floorDivide(a.constantTerm(), *d), std::move(terms)};
  }
  const Term& leading = divisor.terms()[0];
  for (const Term& term : a.terms()) {
    auto rest = withoutFactors(term, leading);
    if (!rest || term.coefficient == kLowest || term.coefficient % leading.coefficient != 0) continue;
    const Expr part = monomial(term.coefficient / leading.coefficient, std::move(*rest));
    return part + wholeQuotient(a - part * divisor, divisor);
  }
  return 0;
}

// div(g * x + r, g * d) is div(x, d) when r is in [0, g). This is what takes a vector's lane out of a
// division.
std::optional<Expr> dropLowDigits(const Expr& a, int64_t divisor) {
  std::vector<int64_t> candidates;
  for (const Term& term : a.terms()) candidates.push_back(std::gcd(term.coefficient % divisor, divisor));
  std::ranges::sort(candidates, std::greater());
  for (const int64_t g : candidates) {
    if (g == 1) break;
    const Expr high = wholeQuotient(a, g);
    const Bounds low = (a - high * g).bounds();
    if (low.low >= 0 && low.high < g) return floorDiv(high, divisor / g);
  }
  return std::nullopt;
}

// One choice of sizes and positions.
struct Sample {
  int64_t firstSize;
  // A bit for each index, by its id: whether it is at its last position or its first.
  uint8_t atEnd;

  // None where a tensor is empty or the arithmetic overflows.
  std::optional<int64_t> valueOf(const Expr& e) const {
    int64_t sum = e.constantTerm();
    for (const Term& term : e.terms()) {
      int64_t value = term.coefficient;
      for (const AtomRef& factor : term.factors) {
        const auto number = valueOf(*factor);
        if (!number || __builtin_mul_overflow(value, *number, &value)) return std::nullopt;
      }
      if (__builtin_add_overflow(sum, value, &sum)) return std::nullopt;
    }
    return sum;
  }

  std::optional<int64_t> valueOf(const Atom& atom) const {
    if (atom.kind == Kind::symbol) return firstSize + 2 * atom.id;
    const auto a = valueOf(atom.operands[0]);
    if (!a || atom.kind == Kind::broadcast) return a;
    if (atom.kind == Kind::index)
      return *a < 1 ? std::nullopt : std::optional((atEnd >> atom.id % 8 & 1) * (*a - 1));
    const auto b = valueOf(atom.operands[1]);
    if (!b || (atom.kind == Kind::floorDiv && *b < 1)) return std::nullopt;
    return atom.kind == Kind::floorDiv ? floorDivide(*a, *b)
           : atom.kind == Kind::min    ? std::min(*a, *b)
                                       : std::max(*a, *b);
  }
};

// Most claims are false, and an example shows that far sooner than a search for a proof gives up.
bool hasNegativeExample(const Expr& e) {
  constexpr auto kSamples =
      std::to_array<Sample>({{101, 0xFF}, {101, 0}, {1, 0xFF}, {2, 0}, {16, 0x55}, {16, 0xAA}});
  return std::ranges::any_of(kSamples,
                             [&](const Sample& sample) { return sample.valueOf(e).value_or(0) < 0; });
}

// Tries each way of replacing one atom with a bound on it that can only lower `e`.
bool proveNonNegative(const Expr& e, int& budget) {
  const Bounds bounds = e.bounds();
  if (bounds.low >= 0) return true;
  // Clearing a symbolic divisor multiplies the terms.
  constexpr size_t kMostTerms = 32;
  if (bounds.high < 0 || e.terms().size() > kMostTerms || --budget < 0 || hasNegativeExample(e)) return false;
  for (const Term& term : e.terms()) {
    for (size_t i = 0; i < term.factors.size(); ++i) {
      const Atom& atom = *term.factors[i];
      if (atom.kind == Kind::symbol || atom.kind == Kind::broadcast) continue;
      std::vector<AtomRef> others = term.factors;
      others.erase(others.begin() + static_cast<ptrdiff_t>(i));
      if (std::ranges::any_of(others, [](const AtomRef& other) { return other->bounds.low < 0; })) continue;
      const bool negative = term.coefficient < 0;
      const Expr scale = monomial(term.coefficient, others);
      const Expr rest = e - scale * Expr(term.factors[i]);
      if (atom.kind == Kind::index && negative)
        return proveNonNegative(rest + scale * (atom.operands[0] - 1), budget);
      if (atom.kind == Kind::min || atom.kind == Kind::max) {
        const auto holdsWith = [&](const Expr& x) { return proveNonNegative(rest + scale * x, budget); };
        // The atom equals one of its operands, and is bounded on one side by each.
        if (negative == (atom.kind == Kind::min) ? std::ranges::any_of(atom.operands, holdsWith)
                                                 : std::ranges::all_of(atom.operands, holdsWith))
          return true;
      }
      if (atom.kind == Kind::floorDiv && atom.operands[1].bounds().low >= 0) {
        const Expr& x = atom.operands[0];
        const Expr& d = atom.operands[1];
        const Expr timesDivisor = negative ? x : x - d + 1;
        const Expr perDivisor = wholeQuotient(scale, d);
        if (perDivisor * d == scale ? proveNonNegative(rest + perDivisor * timesDivisor, budget)
                                    : proveNonNegative(rest * d + scale * timesDivisor + d - 1, budget))
          return true;
      }
    }
  }
  return false;
}

}  // namespace

Bounds Expr::bounds() const {
  Bounds sum{constant_, constant_};
  for (const Term& term : terms()) {
    Bounds value{term.coefficient, term.coefficient};
    for (const AtomRef& factor : term.factors) value = value * factor->bounds;
    sum = sum + value;
  }
  return sum;
}

bool provablyNonNegative(const Expr& e) {
  int budget = 24;
  return proveNonNegative(e, budget);
}

bool provablyAtMost(const Expr& a, const Expr& b) {
  if (a.bounds().high <= b.bounds().low && (a.bounds().high != kHighest || b.isConstant())) return true;
  // The difference could wrap around.
  const auto isHuge = [](const Expr& e) {
    return e.constantTerm() > kHighest / 4 || e.constantTerm() < kLowest / 4;
  };
  return !isHuge(a) && !isHuge(b) && provablyNonNegative(b - a);
}

Expr floorDiv(const Expr& a, const Expr& divisor) {
  if (divisor == 1) return a;
  if (divisor.bounds().high <= 0) return 0;
  Expr quotient = wholeQuotient(a, divisor);
  const Expr rest = a - quotient * divisor;
  const bool nonNegative = provablyNonNegative(rest);
  if (nonNegative && provablyAtMost(rest, divisor - 1)) return quotient;
  if (const auto d = divisor.asConstant())
    if (const auto reduced = dropLowDigits(rest, *d)) return quotient + *reduced;
  const Expr variable = rest - rest.constantTerm();
  if (const Atom* inner = variable.asAtom(); inner && inner->kind == Kind::floorDiv) {
    const Expr& innerDivisor = inner->operands[1];
    if ((innerDivisor * divisor).bounds().low < kMaxSize)
      return quotient +
             floorDiv(inner->operands[0] + innerDivisor * rest.constantTerm(), innerDivisor * divisor);
  }
  Bounds bounds = quotientBounds(rest.bounds(), divisor.bounds());
  if (nonNegative) bounds.low = std::max<int64_t>(bounds.low, 0);
  return quotient + makeAtom(Kind::floorDiv, {rest, divisor}, bounds);
}

Expr min(const Expr& a, const Expr& b) {
  if (provablyAtMost(a, b)) return a;
  if (provablyAtMost(b, a)) return b;
  const Bounds x = a.bounds();
  const Bounds y = b.bounds();
  return makeAtom(Kind::min, {a, b}, {std::min(x.low, y.low), std::min(x.high, y.high)});
}

Expr max(const Expr& a, const Expr& b) {
  if (provablyAtMost(b, a)) return a;
  if (provablyAtMost(a, b)) return b;
  const Bounds x = a.bounds();
  const Bounds y = b.bounds();
  return makeAtom(Kind::max, {a, b}, {std::max(x.low, y.low), std::max(x.high, y.high)});
}

Expr broadcastOf(std::span<const Expr> sizes) {
  std::vector<Expr> operands;
  for (const Expr& size : sizes) {
    if (size == 1) continue;
    if (size.isConstant()) return size;
    const Atom* atom = size.asAtom();
    if (atom && atom->kind == Kind::broadcast)
      operands.insert(operands.end(), atom->operands.begin(), atom->operands.end());
    else
      operands.push_back(size);
  }
  std::ranges::sort(operands, ExprOrder());
  operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
  if (operands.size() <= 1) return operands.empty() ? 1 : operands[0];
  Bounds bounds{kHighest, 0};
  for (const Expr& operand : operands) {
    bounds.low = std::min(bounds.low, std::max<int64_t>(operand.bounds().low, 0));
    bounds.high = std::max(bounds.high, operand.bounds().high);
  }
  return makeAtom(Kind::broadcast, std::move(operands), bounds);
}

}  // namespace planish::ir
