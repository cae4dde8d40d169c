// Where the elements of a stored tensor lie in memory.
#pragma once

#include "ir/expr.h"

namespace planish::ir {

// One axis of the array in memory. Its coordinate is `logical[axis] / divisor % extent`.
struct LayoutAxis {
  int axis;
  int64_t divisor = 1;
  int64_t extent = 0;  // 0 for the outermost piece of a logical axis, which takes what is left, rounded up

  bool operator==(const LayoutAxis&) const = default;
};

class Layout {
 public:
  // Row-major, for any rank.
  Layout() = default;
  // Outermost first. A [K, N] matrix in panels of 16 columns is {{1, 16}, {0}, {1, 1, 16}}.
  explicit Layout(std::vector<LayoutAxis> axes);
  // The logical axes in this order, outermost first, with no tiles.
  static Layout ordered(std::span<const int> order);

  bool isRowMajor() const { return axes_.empty(); }
  std::vector<LayoutAxis> axes(size_t rank) const;
  // The logical axes by their innermost pieces, outermost first.
  std::vector<int> order(size_t rank) const;

  Shape physicalShape(std::span<const Expr> shape) const;
  bool hasPadding(std::span<const Expr> shape) const;
  // In elements.
  Expr offset(std::span<const Expr> coordinates, std::span<const Expr> shape) const;
  // Past the shape where the physical position is padding.
  Coordinates logicalCoordinates(std::span<const Expr> physical, size_t rank) const;

  bool operator==(const Layout&) const = default;
  friend size_t hash_value(const Layout& layout);  // NOLINT(*-identifier-naming): LLVM's name

 private:
  std::vector<LayoutAxis> axes_;
};

}  // namespace planish::ir
