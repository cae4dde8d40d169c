// Takes a tile of a hero's last two axes through the rest of its fusion. All the threads of a block share the
// work, in runs of columns, whichever of them computed the tile.
#pragma once

#include "targets/gpu/plan.h"

namespace planish::gpu {

struct Tile {
  Coordinates outer;  // along the hero's other axes
  Val firstRow;
  Val endRow;  // it may be beyond the hero's rows
  Val firstColumn;
  int rows;  // at least `endRow - firstRow`
  int columns;
};

// Floats from one row of a tile in shared memory to the next, such that pairs from four rows share no bank.
constexpr int stagingPitch(int columns) { return columns % 16 == 0 ? columns + 8 : columns; }

class TileFinisher {
 public:
  // `thread` counts the `threads` that take part.
  TileFinisher(BlockKernel& kernel, Tile tile, Val thread, int threads);

  // Loads what the epilogue reads ahead of time, if the tile is small enough for registers to hold it.
  void preload(Inputs which);
  // About how many registers of each thread those loads take.
  int heldRegisters() const;
  // `valueAt` gets a 32-bit row and column within the tile, and a number of columns that divides the latter.
  using Reader = std::function<Val(Val row, Val column, int lanes)>;
  void finish(const Reader& valueAt);

 private:
  struct Run {
    Elements elements;
    Coordinates at;
    Val row;
    Val column;
    Val isReal;
  };
  int roundsWith(int lanes) const;
  Run runIn(Val round);
  void preload(std::vector<Run>& runs, Inputs which);
  void finish(std::vector<Run>& runs, const Reader& valueAt);

  BlockKernel& kernel_;
  Tile tile_;
  Val thread_;
  int threads_;
  Lanes lanes_;
  std::vector<Run> heldRuns_;
};

}  // namespace planish::gpu
