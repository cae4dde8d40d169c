// The steps of a contraction's operands on their way through shared memory. Loading warps fill the slots of a
// ring, and multiplying warps empty them. Steps are numbered within the block's part of the current tile.
#pragma once

#include "targets/cuda/instructions.h"
#include "targets/gpu/product_schedule.h"

namespace planish::cuda {

// Batch, rows, columns, and ranks in a cluster.
ir::Shape tileGridOf(const ir::Shape& result, const gpu::ProductSchedule& schedule);

// The left side of a persistent block, if it is a plain matrix whose tiles the copy engine can fetch. Other
// blocks gain nothing by that.
std::optional<codegen::MappedMatrix> mappedLeftOf(const gpu::Fusion& fusion,
                                                  const gpu::ProductSchedule& schedule);

// A block's part of a contraction.
struct TilePart {
  ir::Expr batch;
  Val firstRow;
  ir::Expr firstColumn;
  Val rank;
  Val firstStep;
  Val steps;
};

class OperandRing {
 public:
  OperandRing(gpu::BlockKernel& kernel, const gpu::ProductSchedule& schedule, const gpu::Hardware& hardware);

  // Turns to place `number` in the grid of tiles, after `earlierTiles` others have gone through the ring.
  const TilePart& turnTo(Val number, Val earlierTiles);
  // By one thread, before a barrier of the block.
  void initialize();
  // By all threads. Weights do not depend on the kernel before this one, so they need not wait for it.
  void startWeights();
  // By the loading threads: every step of the tile.
  void load(Val loader);

  // By the multiplying warps. `body` runs once a step's operands have arrived.
  Vals foldSteps(const Vals& initial, const Code::LoopBody& body);
  // Says that this warp is done with `step`, unless that is negative.
  void release(Val step);
  bool wraps() const { return wraps_; }

  // Each row has its chunks at `chunk ^ row % 8`.
  Val leftTile(Val step) const;
  Val rightTile(Val step) const;

 private:
  bool holdsRight() const { return schedule_.heldSteps > 0; }
  bool startsWeightsEarly() const;
  Val slotOf(Val step) const;
  Val lapOf(Val step) const;
  Pointer rightSource(Val step);
  void startRightCopy(Val step);
  void awaitRoom(Val step);
  void loadMapped();
  void loadRight(Val loader, Val step);

  gpu::BlockKernel& kernel_;
  gpu::ProductSchedule schedule_;
  bool hasBulkCopies_;
  ir::ContractionOp op_;
  int chunkElements_;
  // Along all of K.
  ir::Expr chunks_;
  ir::Expr steps_;
  bool wraps_;  // whether a slot may be used more than once
  Val start_;
  Barrier filled_;
  Barrier emptied_;
  Barrier held_;  // for the weights, if they are not in the ring

  TilePart part_;
  Val earlierSteps_;
  Val rightBytes_;  // in a step
};

}  // namespace planish::cuda
