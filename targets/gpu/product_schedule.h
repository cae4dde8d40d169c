// Chooses how a contraction is cut into tiles, from its sizes and a description of the hardware.
#pragma once

#include "targets/gpu/operands.h"
#include "targets/gpu/tile_finisher.h"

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

// Those of a fusion's contraction, if it has `allRows` rows over all of its batch.
ProductSizes productSizesOf(const Fusion& fusion, int64_t allRows);
// "product [batch, rows, columns, depth]".
std::string describeProduct(const Fusion& fusion);

// In each block some warps multiply, while others fill a ring of steps in shared memory.
struct ProductSchedule {
  static constexpr int kLoadingThreads = 4 * kWarp;
  // How many columns a warp of a persistent block finishes at a time.
  static constexpr int kStripColumns = 32;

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
  // Whether the GPU is filled with blocks just once, which then take one tile after another.
  bool isPersistent = false;
  // Blocks that run together share the larger operand, so that it is read from memory only once.
  bool sharesColumns = false;

  Residency residency;

  int multiplyingWarps() const { return rows / warpRows * (columns / warpColumns); }
  int threads() const { return multiplyingWarps() * kWarp + kLoadingThreads; }
  int finishedRows() const { return divideUp(rows, split); }

  // Shared memory holds the left side and the right side, whose place the block's sums take at the end. Next
  // come the sums that other blocks send, or the strips of a persistent block, and then the barriers.
  int rightOffset() const { return stages * rows * kStepBytes; }
  int lowPartsOffset() const { return rightOffset() + std::max(stages, heldSteps) * columns * kStepBytes; }
  int partBytes() const { return finishedRows() * stagingPitch(columns) * 4; }
  int receivedOffset() const {
    return std::max(lowPartsOffset() + (splitsInShared ? 2 : 0) * columns * kStepBytes,
                    isPersistent ? 0 : split * partBytes());
  }
  int clusterBarrierOffset() const {
    return receivedOffset() + (isPersistent ? rows * kStripColumns * 4 : (split - 1) * partBytes());
  }
  int ringBarriersOffset() const { return clusterBarrierOffset() + 8; }
  int sharedBytes() const { return ringBarriersOffset() + (2 * stages + 1) * 8; }

  std::string str() const;
};

ProductSchedule scheduleProduct(ProductSizes sizes, Arithmetic arithmetic, const Hardware& hardware,
                                int rank);

}  // namespace planish::gpu
