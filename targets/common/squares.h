// A map whose inputs lie along another loop than its result. It loads a square of each, and turns that in
// registers.
#pragma once

#include "targets/common/elements.h"

namespace planish::codegen {

// Whether a map is short enough for several copies of its code, and may compute an element twice.
bool isRepeatable(const Fusion& fusion);

class Squares {
 public:
  // From the loops' counters to the result's coordinates. The result lies along the last loop.
  using Placing = std::function<Coordinates(std::span<const Expr>)>;

  // A dynamic size may turn out shorter than `side`.
  static std::optional<Squares> find(const Fusion& fusion, const Shape& loops, Placing place, int side);

  // The loop that the inputs lie along.
  size_t across() const { return across_; }
  // `corner` is the first element's counters.
  void emit(Kernel& kernel, const Coordinates& corner) const;

 private:
  Placing place_;
  int side_ = 0;
  size_t across_ = 0;
  std::vector<ir::Access> turned_;
};

}  // namespace planish::codegen
