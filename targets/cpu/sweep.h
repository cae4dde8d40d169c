// Visits every element of a tensor, a vector at a time, in an order that suits memory.
#pragma once

#include "targets/cpu/task.h"

namespace planish::cpu {

// Loops, outermost first. Vectors run along the last.
struct Sweep {
  Shape shape;
  // From the loops' counters to the tensor's coordinates.
  std::function<Coordinates(std::span<const Expr>)> coordinates;

  // In the order of the layout, padding included. There is always at least one loop.
  static Sweep over(const Shape& shape, const ir::Layout& layout);

  // Joins as many inner loops as leaves all of `offsets` a steady stride.
  Sweep merged(const std::function<std::vector<Expr>(const Coordinates&)>& offsets) const;
  // Moves a longer loop innermost if the last would leave most lanes idle.
  Sweep withUsefulLanes(int lanes) const;
};

inline Coordinates joined(Coordinates outer, const Coordinates& inner) {
  llvm::append_range(outer, inner);
  return outer;
}

// Each expression that decides where reading `tensor` at `at` goes. For a tensor that chooses among elements
// by their coordinates, the coordinates themselves.
std::vector<Expr> offsetsRead(const codegen::Fusion& fusion, mlir::Value tensor, const Coordinates& at);

// Shares the sweep among tasks. `cost` is the number of elements that are read for each one visited.
void forEachVectorOfShare(Task& task, const Sweep& sweep, int lanes, const Expr& cost,
                          const std::function<void(const Coordinates&, const Lanes&)>& body,
                          Unrolling unrolling);

// About what a task should read: a few microseconds of work.
inline constexpr int64_t kElementsPerTask = 16384;

}  // namespace planish::cpu
