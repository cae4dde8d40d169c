// Operations across the processes that Open MPI's `mpirun` started. Its library is loaded on first use. All
// processes must run the same ones in the same order, on arrays of the same types and shapes.
#pragma once

#include "planish/array.h"

namespace planish {

// This process's number, and how many there are.
PLANISH_EXPORT int processRank();
PLANISH_EXPORT int processCount();

// The "sum", "mean", "min" or "max" over all processes, in each of them.
PLANISH_EXPORT Array allReduce(const Array& x, std::string_view reduction = "sum");
// All processes' arrays, along a new first axis.
PLANISH_EXPORT Array allGather(const Array& x);
// The array of the process `root`.
PLANISH_EXPORT Array broadcast(const Array& x, int64_t root = 0);

}  // namespace planish
