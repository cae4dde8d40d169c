// Reductions over a few taps with a result in each lane: pools, depthwise convolutions, Winograd's
// transforms.
#pragma once

#include "targets/cpu/sweep.h"

namespace planish::cpu {

bool isWindow(const Sweep& taps);

// The totals of several results, which share whatever they read alike.
Vals reduceWindows(Task& task, ir::ReduceOp reduce, const Sweep& taps, const Elements& elements,
                   const std::vector<Coordinates>& results, const Lanes& lanes);

// A whole kernel, which takes strips of neighbouring results.
void emitWindows(Task& task, ir::ReduceOp reduce, const Sweep& results, const Sweep& taps, int lanes);

}  // namespace planish::cpu
