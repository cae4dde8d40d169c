#include "compiler/size_table.h"

namespace planish {

using format::SizeKind;

SizeTable::SizeTable(std::span<const ir::SymbolSource> symbols) {
  constexpr std::array kKinds{SizeKind::Assigned, SizeKind::Symbol, SizeKind::StateLength,
                              SizeKind::StateBatch};
  for (const ir::SymbolSource& symbol : symbols)
    sizes_.emplace_back(symbol.position, symbol.axis, kKinds[static_cast<size_t>(symbol.kind)]);
}

SizeTable::Slot SizeTable::add(SizeKind kind, int64_t a, int64_t b) {
  const auto [entry, isNew] = known_.try_emplace({kind, a, b}, sizes_.size());
  if (isNew) sizes_.emplace_back(a, b, kind);
  used_.insert(entry->second);
  return entry->second;
}

SizeTable::Slot SizeTable::operator()(const ir::Expr& size) {
  std::optional<Slot> sum;
  if (size.isConstant() || size.constantTerm() != 0) sum = add(SizeKind::Constant, size.constantTerm(), 0);
  for (const ir::Term& term : size.terms()) {
    Slot product = slotOf(*term.factors[0]);
    for (const ir::AtomRef& factor : llvm::drop_begin(term.factors))
      product = add(SizeKind::Multiply, product, slotOf(*factor));
    if (term.coefficient != 1) product = add(SizeKind::Multiply, product, (*this)(term.coefficient));
    sum = sum ? add(SizeKind::Add, *sum, product) : product;
  }
  return sum.value_or(0);
}

std::vector<SizeTable::Slot> SizeTable::operator()(const ir::Shape& shape) {
  std::vector<Slot> slots;
  for (const ir::Expr& size : shape) slots.push_back((*this)(size));
  return slots;
}

SizeTable::Slot SizeTable::largestOf(const std::set<Slot>& slots) {
  Slot largest = (*this)(0);
  for (const Slot slot : slots) largest = add(SizeKind::Max, largest, slot);
  return largest;
}

SizeTable::Slot SizeTable::slotOf(const ir::Atom& atom) {
  using Kind = ir::Atom::Kind;
  assert(atom.kind != Kind::index);
  if (atom.kind == Kind::symbol) return atom.id;
  const ir::Expr& first = atom.operands[0];
  if (atom.kind == Kind::broadcast)
    return (*this)(first + isEqual(first, 1) * (ir::broadcastOf(std::span(atom.operands).subspan(1)) - 1));
  const std::vector<Slot> operands = (*this)(atom.operands);
  return add(atom.kind == Kind::min   ? SizeKind::Min
             : atom.kind == Kind::max ? SizeKind::Max
                                      : SizeKind::FloorDivide,
             operands[0], operands[1]);
}

}  // namespace planish
