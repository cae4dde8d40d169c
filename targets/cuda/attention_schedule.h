// Chooses how attention is divided among blocks and warps.
#pragma once

#include "targets/gpu/operands.h"
#include "targets/gpu/tile_finisher.h"

namespace planish::cuda {

inline constexpr int kWarpQueries = 16;

struct AttentionSchedule {
  // Of a query or a key, and of a value, rounded up to what instructions take.
  int depth;
  int width;
  int elementBytes;
  int queryWarps = 1;
  int keyWarps = 1;
  int warpKeys = 32;
  int buffers = 2;
  bool usesGroupProducts = false;
  gpu::Residency residency;

  int threads() const { return queryWarps * keyWarps * gpu::kWarp; }
  int queries() const { return queryWarps * kWarpQueries; }
  int keys() const { return keyWarps * warpKeys; }

  // Shared memory holds the queries, then each buffer's keys and values. For group products each of those is
  // in swizzled panels that are one step wide. Otherwise a spare chunk keeps rows in other banks.
  int pitchOf(int columns) const {
    return usesGroupProducts ? llvm::alignTo(columns * elementBytes, gpu::kStepBytes)
                             : columns * elementBytes + gpu::kChunkBytes;
  }
  int keyPitch() const { return pitchOf(depth); }
  int valuePitch() const { return pitchOf(width); }
  int bufferBytes() const { return keys() * (keyPitch() + valuePitch()); }
  // At the end it holds each warp's weighted sums, then each row's largest score and its sum of weights.
  int stagedSums() const { return keyWarps * queries() * gpu::stagingPitch(width); }
  int sharedBytes() const {
    return std::max(queries() * keyPitch() + buffers * bufferBytes(),
                    (stagedSums() + keyWarps * queries() * 2) * 4);
  }
};

AttentionSchedule scheduleAttention(ir::AttentionOp op, int64_t allQueries, const gpu::Hardware& hardware);

}  // namespace planish::cuda
