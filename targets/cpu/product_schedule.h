// How a contraction is cut up for registers, caches and threads.
#pragma once

#include "ir/index_maps.h"
#include "targets/cpu/processor.h"

namespace planish::cpu {

// Starting a run shorter than this costs more than a table of offsets, or than writing padding out.
inline constexpr int64_t kShortestRun = 16;

// On a product of bytes that sums groups of `kNarrowGroup` in 16 bits. If its left operand is int16, the
// right one is stored as uint8, with `kWeightBias` added.
inline constexpr const char* kNarrowSumsAttribute = "narrow_sums";
inline constexpr int kNarrowGroup = 16;
inline constexpr int kWeightBias = 128;

// The sums that stay in registers.
struct RegisterTile {
  int rows;
  int vectors;
  int lanes;
  DotInstruction dot;
  bool inTileRegisters = false;
  bool hasNarrowSums = false;

  // How much of the depth one lane takes at once.
  int step() const { return dot.depth; }
  int64_t width() const { return int64_t{vectors} * lanes; }
  // For the right operand: [B, N / width, K / step, width, step]. Tile registers take 16 steps at once.
  ir::Layout panels() const;
};

RegisterTile chooseTile(ir::ContractionOp contraction, const Processor& processor);

// How far apart the rows of a left operand are, if each is consecutive and a multiple of `lanes` long.
std::optional<ir::Expr> strideOfWholeRows(mlir::Value lhs, int lanes);

// A "stage" of the right operand stays in the second-level cache while a block of rows passes by it. It is a
// group of whole panels, or part of the depth of one. Depths are counted in the tile's steps.
struct ProductSchedule {
  RegisterTile tile;
  ir::Expr depth;
  // The left operand is read in runs of this length and stride along the depth.
  ir::Run run;
  // Instead of the stride, a table gives each step's offset, which is the same for all rows.
  bool tabulatesSteps;
  ir::Expr runsPerStage;
  ir::Expr stagesPerPanel;
  int64_t panelsPerStage;
  int64_t tilesPerBlock;
  int64_t tilesPerTask;
};

ProductSchedule scheduleProduct(ir::ContractionOp contraction, const Processor& processor);

}  // namespace planish::cpu
