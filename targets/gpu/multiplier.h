// How some threads multiply two tiles in shared memory. The kernels in tiled.h are written over this, so a
// target adds its matrix instructions without adding a kernel.
#pragma once

#include "targets/gpu/shared_tile.h"

namespace planish::gpu {

// The sums for one tile of a product, spread over the threads. None of this waits at a barrier.
class Multiplier {
 public:
  // How the right side lies: with a column in each row of its tile, or as it is.
  enum class Right : uint8_t { transposed, plain };

  Multiplier() = default;
  Multiplier(Multiplier&&) = delete;
  virtual ~Multiplier() = default;

  virtual Vals zeros() const = 0;
  // The row of a transposed right side that must hold this column.
  virtual Val placeOf(Val column) const { return column; }
  // Adds the terms of `count` chunks of the left side, from `firstChunk` on.
  virtual Vals add(const Vals& sums, const SharedTile& left, const SharedTile& right, Right order,
                   Val firstChunk, int count) const = 0;
  // Writes the `count` rows of sums from `firstRow` on, a multiple of that, to `to` from its row `at` on.
  virtual void stage(const Vals& sums, Val firstRow, int count, const SharedTile& to, Val at) const = 0;
};

// A kind of multiplier.
struct Unit {
  std::string name;
  DType operands;
  // Of the smallest product. The sides of a tile are these times powers of two.
  int rows;
  int columns;
  int depth;
  // Those that share a smallest product.
  int threads;
  std::function<std::unique_ptr<Multiplier>(BlockKernel&, Threads, int rows, int columns)> make;
};

// Each thread sums a few rows by a few runs of four columns, in float32.
Unit registerTiles();

// The smallest products of a tile, dealt out to workers so that each has a nearly square set of them. A
// worker's rows, and its columns, are `down` and `across` apart. Workers beyond `down * across` have nothing
// to do.
struct Deal {
  Deal(int rows, int columns, int workers, int rowsPerColumn = 1);

  int down = 1;
  int across = 1;
  int rowsEach;
  int columnsEach;
};

}  // namespace planish::gpu
