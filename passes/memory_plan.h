// Places the buffers that live during a run in one arena, whatever the sizes turn out to be.
#pragma once

#include "ir/expr.h"

namespace planish::passes {

// A buffer that is in use from one step to another, both included.
struct Lifetime {
  ir::Expr bytes;
  size_t firstStep;
  size_t lastStep;
};

struct MemoryPlan {
  // They follow each other in the arena. Each is as large as the largest of its buffers.
  std::vector<std::vector<size_t>> slots;
};

// `buffers` are in the order of their first steps.
MemoryPlan planMemory(std::span<const Lifetime> buffers);

}  // namespace planish::passes
