// Sequences whose length, or a position in which, is known only at run time.
#pragma once

#include "ir/flow.h"

namespace planish::importer {

// The items agree in type and rank. Along an axis whose padded size is a constant, they all have that size.
struct PaddedSequence {
  ir::Value items;  // [count, padded sizes...]
  ir::Value sizes;  // [count, rank]

  // There is at least one.
  static PaddedSequence of(const ir::Values& items);
  // The parts of `x` along an axis, as long as the elements of the vector `lengths`.
  static PaddedSequence ofParts(ir::Value x, int axis, ir::Value lengths);
  // The slices of `x` along its first axis.
  static PaddedSequence ofRows(ir::Value x);

  const ir::Expr& count() const { return items.size(0); }
  // For items like these. It reads none of these values.
  PaddedSequence emptied() const;

  // The caller keeps positions in range.
  ir::Value at(const ir::Expr& position) const;
  PaddedSequence inserted(const ir::Expr& position, ir::Value item) const;
  PaddedSequence erased(const ir::Expr& position) const;

  ir::Value stacked(int64_t axis) const;
  ir::Value concatenated(int64_t axis) const;
};

}  // namespace planish::importer
