// Tiles in shared memory, and how a block fills one from an operand with plain loads and stores.
#pragma once

#include "targets/gpu/operands.h"

namespace planish::gpu {

// Rows of chunks. A spare chunk after each keeps neighbouring rows in other banks.
struct SharedTile {
  int firstChunk = 0;
  int rows = 0;
  int columns = 0;
  DType dtype = DType::f32;  // or f16

  int chunkColumns() const { return kChunkBytes / byteWidth(dtype); }
  int chunks() const { return columns / chunkColumns(); }
  int pitch() const { return chunks() + 1; }
  int endChunk() const { return firstChunk + rows * pitch(); }

  // Positions are 32 bits wide. The result points at 32-bit words.
  Pointer at(BlockKernel& kernel, Val row, Val chunk) const;
  // `column` is a multiple of the lanes. Values are float32, and a stored one fills whole chunks.
  Val read(BlockKernel& kernel, Val row, Val column, int lanes) const;
  void write(BlockKernel& kernel, Val row, Val column, Val values) const;
};

// The threads of a block, or those of them that work on one thing.
struct Threads {
  Val number;
  int count;
};

// Fetching and storing are apart, so that the next tile can be on its way while this one is used.
class TileLoader {
 public:
  // Turns a row of the tile and the start of a chunk into the operand's coordinates.
  using Locator = std::function<Coordinates(const Expr& row, const Expr& column)>;

  // The operand is taken as a matrix of this size, with zeros beyond it.
  struct Source {
    mlir::Value operand;
    Expr rows;
    Expr columns;
    Locator locate;
    // Memory holds one chunk of this many rows, and then their next.
    int interleavedRows = 1;
  };

  TileLoader(BlockKernel& kernel, Threads threads, SharedTile tile, Source source);

  // The tile that has these numbers along the rows and along the columns.
  Vals fetch(const Expr& down, const Expr& across) const;
  size_t count() const { return shares_.size(); }
  // `to` is shaped like the loader's own tile. `placeOf` may move the rows within it.
  void store(const SharedTile& to, std::span<const Val> fetched,
             const std::function<Val(Val row)>& placeOf = {}) const;

 private:
  struct Share {
    Val row;
    Val chunk;
    Val isReal;
  };

  BlockKernel& kernel_;
  SharedTile tile_;
  Source source_;
  DType storage_;
  int width_;  // of the operand's chunks
  std::vector<Share> shares_;
};

}  // namespace planish::gpu
