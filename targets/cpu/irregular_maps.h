// Maps whose vectors would otherwise be gathered or masked. Each function says whether it took the fusion.
#pragma once

#include "targets/cpu/sweep.h"

namespace planish::cpu {

// Where lines are a few pieces that each read in a steady way, as those of a concatenation or a pad are.
bool emitInPieces(Task& task, const Sweep& sweep, int lanes);

// Where inputs lie along another loop than the result.
bool emitInSquares(Task& task, const Sweep& sweep, int lanes);

}  // namespace planish::cpu
