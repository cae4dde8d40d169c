// Chooses how a contraction is cut into tiles, from its sizes and a description of the hardware.
#pragma once

#include "targets/gpu/operands.h"

namespace planish::gpu {

// [batch, rows, depth] times [batch, depth, columns].
struct ProductSizes {
  int64_t batch;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  bool isDepthFixed = true;
};

// In each block some warps multiply, while others fill a ring of steps in shared memory.
struct ProductSchedule {
  int rows;
  int columns;
  // What each multiplying warp computes.
  int warpRows;
  int warpColumns;
  bool usesGroupProducts = false;
  // The blocks of a cluster each take a part of K, and then finish a part of the tile's rows.
  int split = 1;
  int stages = 1;
  int loadingThreads = 0;
  int residentBlocks = 1;

  int multiplyingWarps() const { return rows / warpRows * (columns / warpColumns); }
  int threads() const { return multiplyingWarps() * kWarp + loadingThreads; }
  int finishedRows() const { return divideUp(rows, split); }

  // Shared memory holds the ring, then the staged sums unless they can reuse the ring, then the barriers.
  int stageBytes() const { return (rows + columns) * kStepBytes; }
  int stagingOffset() const { return split > 1 ? stages * stageBytes() : 0; }
  int stagingBytes() const;
  int barrierOffset() const { return std::max(stages * stageBytes(), stagingOffset() + stagingBytes()); }
  int sharedBytes() const { return barrierOffset() + (2 * stages + 1) * 8; }

  std::string str() const;
};

ProductSchedule scheduleProduct(ProductSizes sizes, Arithmetic arithmetic, const Hardware& hardware);

}  // namespace planish::gpu
