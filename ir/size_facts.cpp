#include "ir/size_facts.h"

#include <algorithm>

namespace planish::ir {
namespace {

// Divides by the number and the atoms that all terms share.
Expr withoutCommonFactors(Expr e) {
  e = floorDiv(e, e.knownDivisor());
  if (e.constantTerm() != 0 || e.terms().size() < 2) return e;
  const std::vector<AtomRef> candidates = e.terms()[0].factors;
  for (const AtomRef& atom : candidates) {
    const Expr quotient = floorDiv(e, Expr(atom));
    if (quotient * Expr(atom) == e) e = quotient;
  }
  return e;
}

}  // namespace

Expr SizeFacts::simplify(const Expr& e) const {
  Expr result = e;
  for (Expr before = 0; !result.isConstant() && result != before;) {
    before = result;
    for (const Equality& equality : equalities_) result = result.substitute(equality.atom, equality.value);
  }
  return result;
}

void SizeFacts::addCheck(SizeCheck check) {
  const auto same = [&](const SizeCheck& other) { return other.violation == check.violation; };
  if (check.violation != 0 && std::ranges::none_of(checks_, same)) checks_.push_back(std::move(check));
}

bool SizeFacts::assumeNonNegative(const Expr& e) {
  const auto isExtreme = [](const Atom& atom) {
    return atom.kind == Atom::Kind::min || atom.kind == Atom::Kind::max;
  };
  if (e.contains(isExtreme) || !simplify(max(e, 0)).contains(isExtreme)) return false;
  for (const Equality& clamp : {Equality{max(e, 0), e}, Equality{max(-e, 0), 0}, Equality{min(e, 0), 0}})
    if (const Atom* atom = clamp.atom.asAtom(); atom && isExtreme(*atom)) equalities_.push_back(clamp);
  return true;
}

bool SizeFacts::equate(const Expr& a, const Expr& b, const std::string& message,
                       std::vector<Expr> arguments) {
  const Expr difference = withoutCommonFactors(a - b);
  // Eliminate the most complicated atom that stands alone, so that sizes get simpler and substitution ends.
  std::optional<Equality> best;
  const auto weight = [](const Expr& e) { return e.str().size(); };
  for (const Term& term : difference.terms()) {
    if (term.factors.size() != 1 || (term.coefficient != 1 && term.coefficient != -1)) continue;
    const Expr atom(term.factors[0]);
    const Expr value = atom - difference * term.coefficient;
    const bool isSymbol = term.factors[0]->kind == Atom::Kind::symbol;
    if (value.dependsOn(atom) || value.bounds().low < 0 ||
        (!isSymbol && !value.isConstant() && weight(value) > weight(atom)))
      continue;
    if (!best || weight(atom) >= weight(best->atom)) best = Equality{atom, value};
  }
  addCheck({best ? difference : a - b, message, std::move(arguments)});
  if (best) equalities_.push_back(*best);
  return best.has_value();
}

}  // namespace planish::ir
