// Parts from which scatters are rebuilt. All work along the last axis, and positions broadcast along the
// others.
#pragma once

#include "ir/builder.h"

namespace planish::passes {

// The int64 `x`, and a fault unless 32 bits can number `length` elements.
ir::Value withCheckedLength(ir::Value x, const ir::Expr& length);

// Zeros, in as many lines as `x` has.
ir::Value filledLike(ir::Value x, const ir::Expr& length, DType dtype);

// Reads `x` at `positions`. Lines that share them stay side by side in memory.
ir::Value pick(ir::Value x, ir::Value positions);
// The same, where positions count from 1, and 0 gives zeros.
ir::Value pickNumbered(ir::Value x, ir::Value numbers);

// For each place, the number of the last update that it gets, counting from 1.
ir::Value lastUpdates(ir::Value positions, const ir::Expr& places);

// A scatter without a reduction, in one pass over its result.
ir::Value asGather(ir::Value x, ir::Value positions, ir::Value updates);

// Whether more than a few lines share each position.
bool movesRows(ir::Value positions, ir::Value updates);

}  // namespace planish::passes
