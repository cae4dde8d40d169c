#include "targets/gpu/tile_finisher.h"

namespace planish::gpu {
namespace {

// Of each input of the epilogue, in each thread.
constexpr int kMostHeldElements = 32;
constexpr int kElementsAtOnce = 16;

}  // namespace

TileFinisher::TileFinisher(BlockKernel& kernel, Tile tile, Val thread, int threads)
    : kernel_(kernel), tile_(std::move(tile)), thread_(thread), threads_(threads) {
  const Fusion& fusion = kernel.fusion();
  int lanes =
      lanesDividing(ir::shapeOf(fusion.hero()->getResult(0)).back(), ir::typeOf(fusion.result()).storage());
  // Shorter runs where they spread more evenly over the threads.
  if (lanes == 8 && roundsWith(4) < 2 * roundsWith(8) && roundsWith(8) <= 2) lanes = 4;
  lanes_ = kernel.makeLanes(lanes);
  if (roundsWith(lanes) * lanes > kMostHeldElements || roundsWith(lanes) > 6) return;
  for (int round = 0; round < roundsWith(lanes); ++round) heldRuns_.push_back(runIn(kernel.i32(round)));
}

int TileFinisher::roundsWith(int lanes) const {
  return divideUp(tile_.rows * tile_.columns / lanes, threads_);
}

TileFinisher::Run TileFinisher::runIn(Val round) {
  const Shape& shape = ir::shapeOf(kernel_.fusion().hero()->getResult(0));
  const Expr& rows = shape[shape.size() - 2];
  const Expr vectors = floorDiv(shape.back(), lanes_.count);
  const int perRow = tile_.columns / lanes_.count;
  const Val number = round * threads_ + thread_;
  const Val row = divideUnsigned(number, perRow);
  const Val vector = remainderUnsigned(threads_ % perRow == 0 ? thread_ : number, perRow);
  const Val heroRow = tile_.firstRow + kernel_.index(row);
  const Val heroVector = divideUnsigned(tile_.firstColumn, lanes_.count) + kernel_.index(vector);
  Coordinates at = tile_.outer;
  at.push_back(kernel_.bindClamped(heroRow, rows));
  at.push_back(kernel_.bindClamped(heroVector, vectors) * lanes_.count + lanes_.index);
  const Val isReal =
      (heroRow < min(tile_.endRow, kernel_.value(rows))) & (heroVector < kernel_.value(vectors));
  return {Elements(kernel_, lanes_), at, row, vector * lanes_.count, isReal};
}

int TileFinisher::heldRegisters() const {
  const Fusion& fusion = kernel_.fusion();
  if (heldRuns_.empty()) return 0;
  int bytes = 0;
  for (const ir::Access& input :
       codegen::footprintOf(fusion.result(), fusion.resultCoordinates(heldRuns_[0].at)).inputs) {
    // Constants are nearly always the same for all rows.
    const int runs = fusion.isConstant(input.root) ? 1 : static_cast<int>(heldRuns_.size());
    bytes += runs * lanes_.count * byteWidth(ir::typeOf(input.root).storage());
  }
  return bytes / 4;
}

void TileFinisher::preload(Inputs which) { preload(heldRuns_, which); }

void TileFinisher::preload(std::vector<Run>& runs, Inputs which) {
  const Fusion& fusion = kernel_.fusion();
  for (Run& run : runs)
    gpu::preload(run.elements, fusion, fusion.result(), fusion.resultCoordinates(run.at), which);
}

void TileFinisher::finish(std::vector<Run>& runs, const Reader& valueAt) {
  // Loads cannot overlap across branches, so they come first, unless a spare thread's would leave the tile.
  const bool readsFirst = tile_.rows * tile_.columns % (threads_ * lanes_.count * std::ssize(runs)) == 0;
  const auto read = [&](const Run& run) { return valueAt(run.row, run.column, lanes_.count); };
  Vals values;
  if (readsFirst) llvm::append_range(values, llvm::map_range(runs, read));
  for (const auto [i, run] : llvm::enumerate(runs))
    kernel_.ifThen(run.isReal, [&] { run.elements.finish(run.at, readsFirst ? values[i] : read(run)); });
}

void TileFinisher::finish(const Reader& valueAt) {
  if (!heldRuns_.empty()) return finish(heldRuns_, valueAt);
  const int together = std::min(kElementsAtOnce / lanes_.count, 4);
  kernel_.forRange(0, kernel_.i32(roundsWith(lanes_.count)), together, [&](Val first) {
    std::vector<Run> runs;
    runs.reserve(together);
    for (int round = 0; round < together; ++round) runs.push_back(runIn(first + round));
    preload(runs, Inputs::constants);
    preload(runs, Inputs::others);
    finish(runs, valueAt);
  });
}

}  // namespace planish::gpu
