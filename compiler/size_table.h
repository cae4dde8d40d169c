// Turns size expressions into the list of simple operations that an artifact stores.
#pragma once

#include <map>

#include "ir/graph.h"
#include "runtime/artifact_generated.h"

namespace planish {

class SizeTable {
 public:
  using Slot = uint32_t;

  explicit SizeTable(std::span<const ir::SymbolSource> symbols);
  Slot operator()(const ir::Expr& size);
  std::vector<Slot> operator()(const ir::Shape& shape);
  Slot sum(Slot a, Slot b) { return add(format::SizeKind::Add, a, b); }
  // `condition` is 1 or 0.
  Slot onlyIf(const ir::Expr& condition, Slot size) {
    return condition == 1 ? size : add(format::SizeKind::Multiply, (*this)(condition), size);
  }
  // At least 0.
  Slot largestOf(const std::set<Slot>& slots);
  // Those that were asked for since the last call, and what they are made of, without the symbols.
  std::set<Slot> takeUsedSlots() { return std::exchange(used_, {}); }
  const std::vector<format::Size>& sizes() const { return sizes_; }

 private:
  Slot add(format::SizeKind kind, int64_t a, int64_t b);
  Slot slotOf(const ir::Atom& atom);

  std::vector<format::Size> sizes_;
  std::set<Slot> used_;
  std::map<std::tuple<format::SizeKind, int64_t, int64_t>, Slot> known_;
};

}  // namespace planish
