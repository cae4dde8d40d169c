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
  bool isDepthFixed;
  bool isRightConstant;
};

// In each block some warps multiply, while others fill a ring of steps in shared memory.
struct ProductSchedule {
  int rows;
  int columns;
  // What each multiplying warp computes.
  int warpRows;
  int warpColumns;
  bool usesGroupProducts = false;
  // Whether shared memory also holds the low parts of two steps of a split right side.
  bool splitsInShared = false;
  // The blocks of a cluster each take a part of K, and then finish a part of the tile's rows.
  int split = 1;
  int stages = 1;
  // If not 0, all of the block's weights lie beside the ring, which then holds only the left side.
  int heldSteps = 0;
  int loadingThreads = 0;
  Residency residency;

  int multiplyingWarps() const { return rows / warpRows * (columns / warpColumns); }
  int threads() const { return multiplyingWarps() * kWarp + loadingThreads; }
  int finishedRows() const { return divideUp(rows, split); }

  // Shared memory holds the left side and the right side, whose place the block's sums take at the end. The sums
  // that other blocks send come next, and then the barriers.
  int rightOffset() const { return stages * rows * kStepBytes; }
  int partBytes() const;
  int lowPartsOffset() const { return rightOffset() + std::max(stages, heldSteps) * columns * kStepBytes; }
  int receivedOffset() const { return std::max(lowPartsOffset() + (splitsInShared ? 2 : 0) * columns * kStepBytes, split * partBytes());
  }
  int barrierOffset() const { return receivedOffset() + (split - 1) * partBytes(); }
  int sharedBytes() const { return barrierOffset() + (2 * stages + 2) * 8; }

  std::string str() const;
};

ProductSchedule scheduleProduct(ProductSizes sizes, Arithmetic arithmetic, const Hardware& hardware);

}  // namespace planish::gpu
