// Sums of runs of elements whose bounds are data, as the rows of a compressed sparse matrix are.
#pragma once

#include "ir/builder.h"

namespace planish::ir {

// Marks a scatter that adds, and has offsets for positions: element `i` gets the updates from `offsets[i]` up
// to `offsets[i + 1]`. They rise, and lie within the updates.
inline constexpr const char* kSegmentsAttribute = "segments";
inline bool sumsSegments(mlir::Operation* op) { return op != nullptr && op->hasAttr(kSegmentsAttribute); }

// Along the first axis of `terms`. `offsets` is a vector of int64.
Value sumSegments(Value terms, Value offsets);

// For each of `count` positions, the segment that holds it, along the last axis of `offsets`.
Value segmentOfEach(Value offsets, const Expr& count);

}  // namespace planish::ir
