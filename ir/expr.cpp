// The polynomial form: construction, order, substitution and text.
#include "ir/expr.h"

#include <algorithm>
#include <cassert>
#include <numeric>

namespace planish::ir {
namespace {

int64_t wrappingAdd(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}
int64_t wrappingMultiply(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

std::strong_ordering compareAtoms(const AtomRef& a, const AtomRef& b) { return compare(*a, *b); }

// Graded lexicographic: an order that multiplication preserves, as polynomial division needs.
std::strong_ordering compareFactors(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return b.factors.size() <=> a.factors.size();
  return std::lexicographical_compare_three_way(a.factors.begin(), a.factors.end(), b.factors.begin(),
                                                b.factors.end(), compareAtoms);
}

Expr withOperands(const Atom& atom, const std::vector<Expr>& operands) {
  switch (atom.kind) {
    case Atom::Kind::symbol: return Expr::symbol(atom.id);
    case Atom::Kind::index: return Expr::index(atom.id, operands[0]);
    case Atom::Kind::floorDiv: return floorDiv(operands[0], operands[1]);
    case Atom::Kind::min: return min(operands[0], operands[1]);
    case Atom::Kind::max: return max(operands[0], operands[1]);
    case Atom::Kind::broadcast: return broadcastOf(operands);
  }
  __builtin_unreachable();
}

std::string joined(std::span<const Expr> items) {
  std::string text;
  for (const Expr& item : items) text += (text.empty() ? "" : ", ") + item.str();
  return text;
}

std::string atomText(const Atom& atom) {
  switch (atom.kind) {
    case Atom::Kind::symbol: return "s" + std::to_string(atom.id);
    case Atom::Kind::index: return "i" + std::to_string(atom.id);
    case Atom::Kind::floorDiv: return "div(" + joined(atom.operands) + ")";
    case Atom::Kind::min: return "min(" + joined(atom.operands) + ")";
    case Atom::Kind::max: return "max(" + joined(atom.operands) + ")";
    case Atom::Kind::broadcast: return "broadcast(" + joined(atom.operands) + ")";
  }
  __builtin_unreachable();
}

// Rebuilds `e` with `replace(atom)` for each of its top-level atoms.
template <class Replace>
Expr mapAtoms(const Expr& e, const Replace& replace) {
  int64_t constant = e.constantTerm();
  std::vector<Term> terms;
  for (const Term& term : e.terms()) {
    Expr value = term.coefficient;
    for (const AtomRef& factor : term.factors) value = value * replace(factor);
    constant = wrappingAdd(constant, value.constantTerm());
    terms.insert(terms.end(), value.terms().begin(), value.terms().end());
  }
  return {constant, std::move(terms)};
}

template <class Rewrite>
Expr mapOperands(const AtomRef& atom, const Rewrite& rewrite) {
  std::vector<Expr> operands;
  operands.reserve(atom->operands.size());
  for (const Expr& operand : atom->operands) operands.push_back(rewrite(operand));
  return operands == atom->operands ? Expr(atom) : withOperands(*atom, operands);
}

}  // namespace

Expr::Expr(AtomRef atom)
    : constant_(0), terms_(std::make_shared<const std::vector<Term>>(1, Term{1, {std::move(atom)}})) {}

Expr::Expr(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return std::is_lt(compareFactors(a, b)); });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (!merged.empty() && std::is_eq(compareFactors(merged.back(), term)))
      merged.back().coefficient = wrappingAdd(merged.back().coefficient, term.coefficient);
    else
      merged.push_back(std::move(term));
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
}

Expr Expr::symbol(int id) {
  return Expr(std::make_shared<const Atom>(Atom{Atom::Kind::symbol, id, {}, {0, kMaxSize}}));
}

Expr Expr::index(int id, const Expr& extent) {
  const int64_t last = std::max<int64_t>(extent.bounds().high, 1) - 1;
  if (last == 0) return 0;
  return Expr(std::make_shared<const Atom>(Atom{Atom::Kind::index, id, {extent}, {0, last}}));
}

const Atom* Expr::asAtom() const {
  const bool lone =
      constant_ == 0 && terms().size() == 1 && terms()[0].coefficient == 1 && terms()[0].factors.size() == 1;
  return lone ? terms()[0].factors[0].get() : nullptr;
}

int64_t Expr::knownDivisor() const {
  // The lowest number has no negation, but its half has the same divisors.
  const auto magnitude = [](int64_t number) { return std::abs(number == INT64_MIN ? number / 2 : number); };
  int64_t divisor = magnitude(constant_);
  for (const Term& term : terms()) divisor = std::gcd(divisor, magnitude(term.coefficient));
  return divisor;
}

bool Expr::contains(const std::function<bool(const Atom&)>& matches) const {
  for (const Term& term : terms()) {
    for (const AtomRef& factor : term.factors) {
      if (matches(*factor)) return true;
      if (factor->kind == Atom::Kind::index) continue;
      for (const Expr& operand : factor->operands)
        if (operand.contains(matches)) return true;
    }
  }
  return false;
}

bool Expr::dependsOn(const Expr& atom) const {
  if (atom.isConstant()) return false;
  const Atom* wanted = atom.asAtom();
  assert(wanted);
  return contains([&](const Atom& other) { return std::is_eq(compare(other, *wanted)); });
}

bool Expr::hasIndices() const {
  return contains([](const Atom& atom) { return atom.kind == Atom::Kind::index; });
}

Expr Expr::substitute(const std::function<std::optional<Expr>(const Atom&)>& replacement) const {
  if (isConstant()) return *this;
  return mapAtoms(*this, [&](const AtomRef& atom) {
    const Expr rebuilt =
        mapOperands(atom, [&](const Expr& operand) { return operand.substitute(replacement); });
    const Atom* lone = rebuilt.asAtom();
    // An atom that simplified to something else is made of parts that were already replaced.
    return lone && lone->kind == atom->kind ? replacement(*lone).value_or(rebuilt) : rebuilt;
  });
}

Expr Expr::substitute(const Expr& atom, const Expr& replacement) const {
  if (!dependsOn(atom)) return *this;
  return mapAtoms(*this, [&](const AtomRef& factor) {
    if (std::is_eq(compare(*factor, *atom.asAtom()))) return replacement;
    return mapOperands(factor, [&](const Expr& operand) { return operand.substitute(atom, replacement); });
  });
}

Expr Expr::at(std::span<const Expr> indices) const {
  if (isConstant()) return *this;
  return mapAtoms(*this, [&](const AtomRef& atom) {
    if (atom->kind == Atom::Kind::index) return indices[atom->id];
    return mapOperands(atom, [&](const Expr& operand) { return operand.at(indices); });
  });
}

int64_t Expr::estimate(int64_t symbolValue) const {
  const auto guess = [&](const Atom& atom) {
    return atom.kind == Atom::Kind::symbol ? std::optional<Expr>(symbolValue) : std::nullopt;
  };
  return substitute(guess).constantTerm();
}

Expr Expr::withSymbols(std::span<const Expr> values) const {
  return substitute([&](const Atom& atom) {
    const bool isGiven = atom.kind == Atom::Kind::symbol && atom.id < std::ssize(values);
    return isGiven ? std::optional(values[atom.id]) : std::nullopt;
  });
}

std::optional<int64_t> Expr::evaluate(std::span<const int64_t> symbols) const {
  return withSymbols(Shape(symbols.begin(), symbols.end())).asConstant();
}

std::string Expr::str() const {
  std::string text;
  const auto append = [&](int64_t coefficient, const std::string& factors) {
    std::string number = std::to_string(coefficient);
    if (!text.empty()) {
      text += coefficient < 0 ? " - " : " + ";
      if (coefficient < 0) number.erase(0, 1);
    }
    text += factors.empty() ? number : number == "1" ? factors : number + " * " + factors;
  };
  for (const Term& term : terms()) {
    std::string factors;
    for (const AtomRef& factor : term.factors) factors += (factors.empty() ? "" : " * ") + atomText(*factor);
    append(term.coefficient, factors);
  }
  if (constant_ != 0 || text.empty()) append(constant_, "");
  return text;
}

size_t Expr::hash() const {
  auto result = static_cast<size_t>(constant_);
  const auto mix = [&](size_t value) { result = (result ^ value) * 0x9E3779B97F4A7C15ULL + 1; };
  for (const Term& term : terms()) {
    mix(term.coefficient);
    for (const AtomRef& factor : term.factors) {
      mix(factor->id * 8 + static_cast<int>(factor->kind));
      for (const Expr& operand : factor->operands) mix(operand.hash());
    }
  }
  return result;
}

std::strong_ordering compare(const Expr& a, const Expr& b) {
  if (a.terms_ != b.terms_) {
    const auto order = std::lexicographical_compare_three_way(
        a.terms().begin(), a.terms().end(), b.terms().begin(), b.terms().end(),
        [](const Term& x, const Term& y) {
          const auto factors = compareFactors(x, y);
          return std::is_eq(factors) ? x.coefficient <=> y.coefficient : factors;
        });
    if (std::is_neq(order)) return order;
  }
  return a.constant_ <=> b.constant_;
}

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (a.kind != b.kind) return a.kind <=> b.kind;
  if (a.id != b.id) return a.id <=> b.id;
  return std::lexicographical_compare_three_way(a.operands.begin(), a.operands.end(), b.operands.begin(),
                                                b.operands.end(),
                                                [](const Expr& x, const Expr& y) { return compare(x, y); });
}

Expr operator+(const Expr& a, const Expr& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {wrappingAdd(a.constantTerm(), b.constantTerm()), std::move(terms)};
}

Expr operator*(const Expr& a, const Expr& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  std::vector<Term> terms;
  const auto addScaled = [&](const Expr& e, int64_t scale) {
    if (scale == 0) return;
    for (const Term& term : e.terms())
      terms.push_back({wrappingMultiply(term.coefficient, scale), term.factors});
  };
  addScaled(a, b.constantTerm());
  addScaled(b, a.constantTerm());
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) {
      Term& term = terms.emplace_back(Term{wrappingMultiply(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors),
                         [](const AtomRef& p, const AtomRef& q) { return std::is_lt(compare(*p, *q)); });
    }
  }
  return {wrappingMultiply(a.constantTerm(), b.constantTerm()), std::move(terms)};
}

std::optional<Expr> strideAlong(const Expr& e, const Expr& index) {
  if (!e.dependsOn(index)) return 0;
  const Expr base = e.substitute(index, 0);
  const Expr stride = e.substitute(index, 1) - base;
  return e == base + stride * index ? std::optional(stride) : std::nullopt;
}

Expr product(std::span<const Expr> sizes) {
  Expr result = 1;
  for (const Expr& size : sizes) result = result * size;
  return result;
}

Coordinates indicesOver(std::span<const Expr> shape, int firstId) {
  Coordinates indices;
  for (const Expr& size : shape) indices.push_back(Expr::index(firstId++, size));
  return indices;
}

Expr linearize(std::span<const Expr> coordinates, std::span<const Expr> shape) {
  Expr position;
  for (size_t axis = 0; axis < shape.size(); ++axis) position = position * shape[axis] + coordinates[axis];
  return position;
}

Coordinates delinearize(const Expr& position, std::span<const Expr> shape) {
  Coordinates coordinates(shape.size());
  // Leading axes of size 1 take no part, which spares proving that the position is in range.
  size_t first = 0;
  while (first < shape.size() && shape[first] == 1) ++first;
  if (first == shape.size()) return coordinates;
  Expr rest = position;
  for (size_t axis = shape.size() - 1; axis > first; --axis) {
    const Expr outer = floorDiv(rest, shape[axis]);
    coordinates[axis] = rest - outer * shape[axis];
    rest = outer;
  }
  coordinates[first] = rest;
  return coordinates;
}

std::string str(std::span<const Expr> shape) { return "[" + joined(shape) + "]"; }

}  // namespace planish::ir
