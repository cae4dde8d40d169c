#include "targets/gpu/product_schedule.h"

#include <llvm/Support/FormatVariadic.h>

#include "targets/gpu/tile_finisher.h"

namespace planish::gpu {
namespace {

constexpr int kMostStages = 16;
constexpr int kFewestStages = 3;
constexpr int kMostHeldSteps = kWarp;

std::vector<ProductSchedule> tilesFor(Arithmetic arithmetic, const Hardware& hardware) {
  if (!hardware.hasGroupProducts || arithmetic == Arithmetic::tf32)
    return {{16, 64, 16, 16}, {32, 32, 16, 16}, {32, 64, 16, 32}, {32, 96, 16, 48}, {64, 16, 16, 16}, {64, 32, 16, 32}, {64, 48, 16, 48},
            {64, 64, 32, 32}, {64, 96, 32, 48}, {128, 64, 32, 32}, {128, 96, 32, 48}, {128, 128, 64, 32}};
  std::vector<ProductSchedule> tiles;
  for (const int rows : {64, 128})
    for (const int columns : {8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 96, 128, 192, 256})
      tiles.push_back({rows, columns, 16, columns, true, arithmetic == Arithmetic::splitTf32});
  return tiles;
}

class Scheduler {
 public:
  Scheduler(ProductSizes sizes, Arithmetic arithmetic, const Hardware& hardware)
      : sizes_(sizes), arithmetic_(arithmetic), hardware_(hardware), steps_(divideUp(sizes.depth, kStepChunks * chunkElements(arithmetic))) {}

  // Every way to run `tile` that fits.
  void addCandidates(ProductSchedule tile, std::vector<ProductSchedule>& candidates) const {
    for (tile.split = 1; tile.split <= hardware_.maxCluster; ++tile.split) {
      // No block of a cluster is left without steps or rows.
      if ((tile.split - 1) * ownSteps(tile) >= steps_ || (tile.split - 1) * tile.finishedRows() >= tile.rows) continue;
      const bool isOneWave = turns(tile) == 1;
      if (tile.split > 1 && turns(tile) > 4) continue;
      for (const int blocks : {1, 2, 3}) {
        if (blocks > 1 && isOneWave && !hardware_.launchesEarly) break;
        if (blocks > 2 && turns(tile) < blocks) break;
        tile.residency = {blocks, isOneWave};
        if (!fitRegisters(tile)) continue;
        tile.heldSteps = 0;
        if (fitRing(tile)) candidates.push_back(tile);
        if (!isOneWave || !canHoldWeights() || tile.stages >= ownSteps(tile) || ownSteps(tile) > kMostHeldSteps) continue;
        tile.heldSteps = ownSteps(tile);
        if (fitRing(tile)) candidates.push_back(tile);
      }
    }
  }

  // In clock cycles.
  double cost(const ProductSchedule& schedule) const {
    const double steps = ownSteps(schedule);
    const double area = schedule.rows * schedule.columns;
    const double multiplying = schedule.splitsInShared ? schedule.rows / 16.0 * 1.5 * std::max(schedule.columns, 32) + 200 + 2 * schedule.columns : schedule.usesGroupProducts
            ? schedule.rows / 16.0 * std::max(schedule.columns / 2.0, 16 + schedule.columns / 4.0) + 20
            : area * (arithmetic_ == Arithmetic::splitTf32 ? 0.2 : 0.055) + 2 * (schedule.rows + schedule.columns) + (schedule.multiplyingWarps() < 8 ? 100 : 50);
    const bool isOneWave = schedule.residency.isOneWave;
    const bool overlaps = schedule.residency.blocks > 1;
    // A kernel that fits beside its predecessor has its first weights before it starts.
    const double earlySteps = isOneWave && overlaps && sizes_.isRightConstant ? std::max(schedule.stages, schedule.heldSteps) : 0;
    const double loading = (steps * schedule.rows + (steps - 0.7 * earlySteps) * schedule.columns) * kStepBytes / 46;
    const double refilling = schedule.stages < steps ? steps * 900 / ((schedule.stages - 1) * (isOneWave ? 1 : schedule.residency.blocks)) : 0;
    const double looping = std::max({steps * multiplying, loading, refilling});
    const double finishing = area / schedule.split * 0.2 + (schedule.split > 1 ? 500 + (schedule.split - 1) * schedule.partBytes() / 25.0 : 0);
    if (isOneWave) return looping + finishing + (overlaps || !hardware_.launchesEarly ? 1500 : 4000);
    return turns(schedule) * (looping + (finishing + 1500) / (overlaps ? 1.5 * schedule.residency.blocks : 1)) + 2500;
  }

 private:
  int64_t ownSteps(const ProductSchedule& schedule) const { return divideUp(steps_, schedule.split); }
  bool canHoldWeights() const { return hardware_.hasBulkCopies && sizes_.isRightConstant && sizes_.isDepthFixed; }

  // How many blocks the busiest multiprocessor gets.
  int64_t turns(const ProductSchedule& schedule) const {
    const int64_t tiles = sizes_.batch * divideUp(sizes_.rows, schedule.rows) * divideUp(sizes_.columns, schedule.columns);
    return divideUp(tiles, hardware_.clustersAtOnce(schedule.split));
  }

  bool fitRegisters(ProductSchedule& schedule) const {
    const int sums = schedule.warpRows * schedule.warpColumns / kWarp;
    const int needed = schedule.splitsInShared ? 2 * sums + 64 : sums + (schedule.usesGroupProducts ? 26 : 64);
    for (const int warps : {4, 2}) {
      schedule.loadingThreads = warps * kWarp;
      if (needed <= registersEach(schedule.threads(), schedule.residency)) return true;
    }
    return false;
  }

  // Gives `schedule` the deepest ring that fits, and says whether that is deep enough.
  bool fitRing(ProductSchedule& schedule) const {
    const int64_t useful = std::max<int64_t>(ownSteps(schedule), sizes_.isDepthFixed ? 1 : kFewestStages + 1);
    for (schedule.stages = std::min<int64_t>(useful, kMostStages); schedule.stages >= std::min<int64_t>(useful, kFewestStages); --schedule.stages)
      if (schedule.sharedBytes() <= hardware_.sharedBytesAmong(schedule.residency.blocks)) return true;
    return false;
  }

  ProductSizes sizes_;
  Arithmetic arithmetic_;
  Hardware hardware_;
  int64_t steps_;
};

}  // namespace

int ProductSchedule::partBytes() const { return finishedRows() * stagingPitch(columns) * 4; }

std::string ProductSchedule::str() const {
  return llvm::formatv("{0}x{1} tiles, {2} warps, split {3}, {4} stages, {5} held, {6} resident{7}", rows, columns, multiplyingWarps(), split, stages,
                       heldSteps, residency.blocks, residency.isOneWave ? ", one wave" : "");
}

ProductSchedule scheduleProduct(ProductSizes sizes, Arithmetic arithmetic, const Hardware& hardware) {
  const Scheduler scheduler(sizes, arithmetic, hardware);
  std::vector<ProductSchedule> candidates;
  for (const ProductSchedule& tile : tilesFor(arithmetic, hardware)) scheduler.addCandidates(tile, candidates);
  // KNOB{
  if (const int seed = knob("PICK", 0)) {
    llvm::sort(candidates, [&](auto& a, auto& b) { return scheduler.cost(a) < scheduler.cost(b); });
    const size_t top = std::min<size_t>(knob("TOP", 16), candidates.size());
    return candidates[(seed + (seed / top + 1) * (sizes.columns * 7 + sizes.depth * 13 + sizes.rows) % 1009) % top];
  }
  // KNOB}
  return std::ranges::min(candidates, {}, [&](const ProductSchedule& schedule) { return scheduler.cost(schedule); });
}

}  // namespace planish::gpu
