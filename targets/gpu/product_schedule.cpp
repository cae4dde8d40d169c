#include "targets/gpu/product_schedule.h"

#include <llvm/Support/FormatVariadic.h>

#include "targets/gpu/tile_finisher.h"

namespace planish::gpu {
namespace {

constexpr int kMostStages = 16;
constexpr int kRegisters = 65536;

std::vector<ProductSchedule> tilesFor(Arithmetic arithmetic, const Hardware& hardware) {
  std::vector<ProductSchedule> tiles;
  if (hardware.hasGroupProducts && isHalf(storageOf(arithmetic))) {
    for (const int rows : {64, 128})
      for (const int columns : {16, 24, 32, 48, 64, 96, 128, 192, 256})
        tiles.push_back({rows, columns, 16, columns, true});
    return tiles;
  }
  tiles = {{32, 32, 16, 16}, {32, 64, 16, 32}, {64, 32, 16, 32},  {64, 48, 16, 48},
           {64, 64, 32, 32}, {64, 96, 16, 48}, {128, 64, 32, 32}, {128, 128, 64, 32}};
  return tiles;
}

int64_t stepsOf(ProductSizes sizes, Arithmetic arithmetic) {
  return std::max<int64_t>(divideUp(sizes.depth, kStepChunks * chunkElements(arithmetic)), 1);
}

// Gives `schedule` the deepest ring that lets `residentBlocks` blocks fit, and says whether that is deep
// enough.
bool fitRing(ProductSchedule& schedule, int64_t steps, const Hardware& hardware) {
  const int sums = schedule.warpRows * schedule.warpColumns / kWarp;
  const int registers = llvm::alignTo(sums + (schedule.usesGroupProducts ? 26 : 64), 8);
  const auto registersFit = [&] {
    // Each quarter of a multiprocessor has its own registers.
    return llvm::alignTo(schedule.threads() * schedule.residentBlocks, 4 * kWarp) * registers <= kRegisters;
  };
  schedule.loadingThreads = 4 * kWarp;
  if (!registersFit()) schedule.loadingThreads = 2 * kWarp;
  if (!registersFit()) return false;
  const int64_t fewest = std::min<int64_t>(steps, 3);
  for (schedule.stages = std::min<int64_t>(steps, kMostStages); schedule.stages >= fewest; --schedule.stages)
    if (schedule.sharedBytes() <= hardware.sharedBytesAmong(schedule.residentBlocks)) return true;
  return false;
}

// In clock cycles.
double cost(const ProductSchedule& schedule, ProductSizes sizes, Arithmetic arithmetic,
            const Hardware& hardware) {
  const double steps = divideUp(stepsOf(sizes, arithmetic), schedule.split);
  const int64_t blocks = sizes.batch * divideUp(sizes.rows, schedule.rows) *
                         divideUp(sizes.columns, schedule.columns) * schedule.split;
  const int64_t turns = divideUp(blocks, hardware.multiprocessors);
  const double area = schedule.rows * schedule.columns;
  const double multiplying =
      schedule.usesGroupProducts
          ? schedule.rows / 16 * std::max(schedule.columns / 2.0, 16 + schedule.columns / 4.0)
          : area * (arithmetic == Arithmetic::splitTf32 ? 0.18 : 0.055) + (schedule.rows + schedule.columns);
  // A kernel that fits beside its predecessor has its first weights before it starts.
  const bool startsLoaded = hardware.launchesEarly && turns == 1 && schedule.residentBlocks > 1;
  const double lateColumns = schedule.columns * (startsLoaded ? 1.2 - schedule.stages / steps : 1.2);
  const double loading = (std::min<double>(schedule.rows, sizes.rows) + lateColumns) * kStepBytes / 45;
  const double finishing = area / schedule.split * 0.15 + (schedule.split > 1 ? 300 + area * 0.15 : 0);
  const double overlap = turns > 1 && schedule.residentBlocks > 1 ? 0.5 : 1;
  return turns * (steps * std::max(multiplying, loading) + finishing * overlap) +
         divideUp(turns, schedule.residentBlocks) * (startsLoaded ? 800 : 1400);
}

}  // namespace

int ProductSchedule::stagingBytes() const { return split * finishedRows() * stagingPitch(columns) * 4; }

std::string ProductSchedule::str() const {
  return llvm::formatv("{0}x{1} tiles, split {2}, {3} stages, {4} resident", rows, columns, split, stages,
                       residentBlocks);
}

ProductSchedule scheduleProduct(ProductSizes sizes, Arithmetic arithmetic, const Hardware& hardware) {
  const int64_t steps = stepsOf(sizes, arithmetic);
  std::vector<std::pair<double, ProductSchedule>> candidates;
  for (ProductSchedule schedule : tilesFor(arithmetic, hardware)) {
    for (const int split : {1, 2, 3, 4, 6, 8}) {
      // No block of a cluster is left without steps.
      if (split > hardware.maxCluster || (split - 1) * divideUp(steps, split) >= steps) continue;
      schedule.split = split;
      int deepest = 0;
      for (const int resident : {3, 2, 1}) {
        schedule.residentBlocks = resident;
        // A ring that may have to wrap needs several stages.
        const int64_t ownSteps = std::max<int64_t>(divideUp(steps, split), sizes.isDepthFixed ? 1 : 4);
        if (!fitRing(schedule, ownSteps, hardware) || schedule.stages <= deepest) continue;
        if (resident == 3 && !knob("THREE", 0)) continue;
        deepest = schedule.stages;
        candidates.emplace_back(cost(schedule, sizes, arithmetic, hardware), schedule);
      }
    }
  }
  llvm::sort(candidates, llvm::less_first());
  // KNOB{
  if (const char* forced = getenv(toText("F", sizes.columns, "_", sizes.depth).c_str())) {
    ProductSchedule s;
    sscanf(forced, "%d/%d/%d/%d/%d", &s.rows, &s.columns, &s.split, &s.stages, &s.residentBlocks);
    for (auto [cost, c] : candidates)
      if (c.rows == s.rows && c.columns == s.columns && c.split == s.split) {
        c.stages = s.stages;
        c.residentBlocks = s.residentBlocks;
        return c;
      }
  }
  // KNOB}

  return candidates[knob("PICK", 0) % candidates.size()].second;
}

}  // namespace planish::gpu
