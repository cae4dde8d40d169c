// Threads of one block that combine their values.
#pragma once

#include "targets/gpu/plan.h"

namespace planish::gpu {

// Both `size` and `stride`, the distance between members, are powers of two.
struct Team {
  int size = 1;
  int stride = 1;
  int warp = kWarp;

  // If so, all of the block's threads must combine together, and each takes room for its value at the start
  // of shared memory.
  bool spansWarps() const { return size > 1 && size * stride > warp; }
};

using Combiner = std::function<Val(Val, Val)>;
inline Val added(Val a, Val b) { return a + b; }

// Every member gets the same bits.
Val combineOver(BlockKernel& kernel, Team team, Val value, const Combiner& combine);

struct Scanned {
  Val before;  // of the members before this one
  Val total;
};
Scanned scanOver(BlockKernel& kernel, Team team, Val value, Val nothing, const Combiner& combine);

}  // namespace planish::gpu
