#include "targets/gpu/shared_tile.h"

#include "targets/common/scalar_ops.h"

namespace planish::gpu {
namespace {

constexpr int kChunkWords = kChunkBytes / 4;

mlir::Type wordsType(BlockKernel& kernel, int count) {
  return codegen::Code::vectorType(kernel.integerType(32), count);
}

}  // namespace

Pointer SharedTile::at(BlockKernel& kernel, Val row, Val chunk) const {
  return kernel.shared(kernel.integerType(32), firstChunk * kChunkBytes)
      .advance((row * pitch() + chunk) * kChunkWords, kChunkWords);
}

Val SharedTile::read(BlockKernel& kernel, Val row, Val column, int lanes) const {
  assert(dtype == DType::f32);
  return bitcast(at(kernel, row, row.like(0)).advance(column, lanes).load(lanes), kernel.f32Type());
}

void SharedTile::write(BlockKernel& kernel, Val row, Val column, Val values) const {
  const mlir::Type words = wordsType(kernel, values.lanes() / chunkColumns() * kChunkWords);
  at(kernel, row, divideUnsigned(column, chunkColumns()))
      .store(reinterpret(codegen::toStorage(values, dtype), words));
}

TileLoader::TileLoader(BlockKernel& kernel, Threads threads, SharedTile tile, Source source)
    : kernel_(kernel),
      tile_(tile),
      source_(std::move(source)),
      storage_(ir::typeOf(ir::operandRoot(source_.operand)).storage()),
      width_(kChunkBytes / byteWidth(storage_)) {
  const int perRow = tile.columns / width_;
  for (int first = 0; first < tile.rows * perRow; first += threads.count) {
    const Val number = threads.number + first;
    const int group = source_.interleavedRows;
    const bool keepsChunk = threads.count % (perRow * group) == 0;
    const Val own = keepsChunk ? threads.number : number;
    shares_.push_back({divideUnsigned(own, perRow * group) * group + remainderUnsigned(own, group) +
                           (keepsChunk ? first / perRow : 0),
                       remainderUnsigned(divideUnsigned(own, group), perRow),
                       first + threads.count <= tile.rows * perRow ? Val() : number < tile.rows * perRow});
  }
}

Vals TileLoader::fetch(const Expr& down, const Expr& across) const {
  const int perRow = tile_.columns / width_;
  Vals fetched;
  for (const Share& share : shares_) {
    const Val row = kernel_.value(down) * tile_.rows + kernel_.index(share.row);
    const Val chunk = kernel_.value(across) * perRow + kernel_.index(share.chunk);
    const Expr chunks = ceilDiv(source_.columns, width_);
    const auto isWithin = [&](Val position, const Expr& end, const Expr& extent) {
      return ir::provablyAtMost(end, extent) ? kernel_.integer(kernel_.integerType(1), 1)
                                             : position < kernel_.value(extent);
    };
    Val isReal =
        isWithin(row, (down + 1) * tile_.rows, source_.rows) & isWithin(chunk, (across + 1) * perRow, chunks);
    if (share.isReal) isReal = isReal & share.isReal;
    const Coordinates at =
        source_.locate(kernel_.bind(row, source_.rows), kernel_.bind(chunk, chunks) * width_);
    const Chunk found = chunkAt(kernel_, source_.operand, at, isReal);
    const Pointer words(found.address.address(), kernel_.integerType(32), kChunkBytes);
    fetched.push_back(kernel_.ifElse(
        found.exists, [&] { return Vals{words.load(kChunkWords)}; },
        [&] { return Vals{kernel_.integer(wordsType(kernel_, kChunkWords), 0)}; })[0]);
  }
  return fetched;
}

void TileLoader::store(const SharedTile& to, std::span<const Val> fetched,
                       const std::function<Val(Val)>& placeOf) const {
  for (const auto [share, words] : llvm::zip(shares_, fetched)) {
    const auto put = [&] {
      const Val row = placeOf ? placeOf(share.row) : share.row;
      if (storage_ == tile_.dtype) return to.at(kernel_, row, share.chunk).store(words);
      const Val stored = reinterpret(words, codegen::Code::vectorType(kernel_.storageType(storage_), width_));
      to.write(kernel_, row, share.chunk * width_, codegen::fromStorage(stored, storage_));
    };
    share.isReal ? kernel_.ifThen(share.isReal, put) : put();
  }
}

}  // namespace planish::gpu
