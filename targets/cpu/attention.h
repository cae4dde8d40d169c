// What attention in vector registers shares with attention in tile registers.
#pragma once

#include "targets/common/math.h"
#include "targets/cpu/task.h"

namespace planish::cpu {

// A task packs its head's keys and values, which this many queries repay.
inline constexpr int64_t kQueriesInTiles = 128;

inline bool attendsInTiles(ir::AttentionOp attention, const Processor& processor) {
  return processor.tiles != Tiles::none && attention.getPrecision();
}

// For `count` queries of one head, in bfloat16.
void attendInTiles(Task& task, const Coordinates& head, const Expr& firstQuery, const Expr& count);

// As many vectors as they have lanes.
Vals transposed(Vals vectors);

// What turns a query's weights into shares. A total is at least 1, unless there are no keys.
inline Val factorFor(Val total) { return 1 / max(total, 0.5); }
inline Val normalized(ir::AttentionOp attention, Val mixed, Val factor) {
  return attention.getZeroNanRows() ? select(isNan(factor), 0, mixed * factor) : mixed * factor;
}

}  // namespace planish::cpu
