#include "targets/gpu/product_schedule.h"

#include <llvm/Support/FormatVariadic.h>

namespace planish::gpu {
namespace {

constexpr int kMostStages = 16;
constexpr int kFewestStages = 3;
constexpr int kMostHeldSteps = kWarp;

std::vector<ProductSchedule> tilesFor(Arithmetic arithmetic, const Hardware& hardware) {
  if (!hardware.hasGroupProducts || arithmetic == Arithmetic::tf32)
    return {{16, 64, 16, 16}, {32, 32, 16, 16},  {32, 64, 16, 32},  {32, 96, 16, 48},
            {64, 16, 16, 16}, {64, 32, 16, 32},  {64, 48, 16, 48},  {64, 64, 32, 32},
            {64, 96, 32, 48}, {128, 64, 32, 32}, {128, 96, 32, 48}, {128, 128, 64, 32}};
  std::vector<ProductSchedule> tiles;
  for (const int rows : {64, 128})
    for (const int columns : {8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 96, 128, 192, 256})
      if (arithmetic != Arithmetic::i8 || columns < 32 || columns % 16 == 0)
        tiles.push_back({rows, columns, 16, columns, true, arithmetic == Arithmetic::splitTf32});
  return tiles;
}

class Scheduler {
 public:
  Scheduler(ProductSizes sizes, Arithmetic arithmetic, const Hardware& hardware)
      : sizes_(sizes),
        arithmetic_(arithmetic),
        hardware_(hardware),
        steps_(divideUp(sizes.depth, kStepChunks * chunkElements(arithmetic))) {}

  // Every way to run `tile` that fits.
  void addCandidates(ProductSchedule tile, std::vector<ProductSchedule>& candidates) const {
    tile.sharesColumns = sizes_.columns > sizes_.rows && tiles(tile) > hardware_.multiprocessors;
    const auto add = [&](ProductSchedule schedule) {
      if (fitsRegisters(schedule) && fitRing(schedule)) candidates.push_back(schedule);
    };
    for (tile.split = 1; tile.split <= hardware_.maxCluster; ++tile.split) {
      // No block of a cluster is left without steps or rows.
      if ((tile.split - 1) * ownSteps(tile) >= steps_ || (tile.split - 1) * tile.finishedRows() >= tile.rows)
        continue;
      const bool isOneWave = turns(tile) == 1;
      // Odd widths and clusters serve only to fill the GPU evenly.
      if (turns(tile) > 2 && (tile.split > 1 || (tile.columns % 32 != 0 && tile.columns > 32))) continue;
      for (const int blocks : {1, 2, 3}) {
        if (blocks > std::max<int64_t>(turns(tile), hardware_.launchesEarly ? 2 : 1)) break;
        tile.residency = {blocks, isOneWave};
        add(tile);
        ProductSchedule other = tile;
        other.isPersistent = canPersist(tile);
        other.residency.isOneWave &= !other.isPersistent;
        if (other.residency.isOneWave && canHoldWeights(tile)) other.heldSteps = ownSteps(tile);
        if (other.heldSteps > 0 || other.isPersistent) add(other);
      }
    }
  }

  // In clock cycles. The numbers are fitted to timings on Hopper.
  double cost(const ProductSchedule& schedule) const {
    // To bring one step of a row or of a column from the L2 cache. Bulk copies are the quicker.
    constexpr double kRowCycles = 2.7;
    constexpr double kColumnCycles = 2.2;
    constexpr double kStepLatency = 145;
    constexpr double kStartLatency = 1000;
    const double steps = ownSteps(schedule);
    const int blocks = schedule.residency.blocks;
    const auto loading = [&](double earlySteps) {
      return steps * schedule.rows * kRowCycles +
             std::max(steps - earlySteps, 0.0) * schedule.columns * kColumnCycles;
    };
    const double refilling = schedule.stages < steps
                                 ? 460 + (steps - schedule.stages) * 240 / std::max(schedule.stages - 2, 1)
                                 : 0;
    const double finishing =
        0.25 * schedule.finishedRows() * schedule.columns +
        (schedule.split > 1 ? 330 + 0.11 * (schedule.split - 1) * schedule.partBytes() : 0);
    const double crowding =
        6.0 * std::min<int64_t>(tiles(schedule) * schedule.split, hardware_.multiprocessors);
    // In a long run, each step's operands are written to shared memory once and read by every group of warps.
    const double passing = schedule.usesGroupProducts
                               ? 0.92 * (2 * schedule.rows + (1 + schedule.rows / 64.0) * schedule.columns)
                               : 0;
    const double working = std::max(steps * std::max(multiplying(schedule), passing), loading(0));
    if (schedule.isPersistent)
      return turns(schedule) * (working + 0.6 * finishing / blocks + 300) + 4 * kStartLatency + crowding;
    if (!schedule.residency.isOneWave) {
      // One block's waits are another's turn to work.
      const double waiting = (refilling + finishing + 2 * kStartLatency) / (blocks > 1 ? 2.5 : 1);
      return turns(schedule) * (working + waiting) + 3 * kStartLatency + crowding;
    }
    // A kernel that fits beside its predecessor has its first weights before it starts.
    const bool startsEarly = blocks > 1;
    const double earlySteps =
        startsEarly && sizes_.isRightConstant ? std::max(schedule.stages, schedule.heldSteps) : 0;
    return std::max(steps * (multiplying(schedule) + kStepLatency), loading(earlySteps)) + refilling +
           finishing + crowding + (startsEarly ? 1 : 3) * kStartLatency;
  }

 private:
  // The cycles for one step.
  double multiplying(const ProductSchedule& schedule) const {
    const double columns = schedule.columns;
    if (schedule.splitsInShared)
      return schedule.rows * std::max(columns, 32.0) * (schedule.rows > 64 ? 0.11 : 0.14) + 80;
    // Narrow tiles are held back by reading the left side.
    if (schedule.usesGroupProducts) return schedule.rows * std::max(columns, 32 + columns / 2) / 32;
    return schedule.rows * columns * (arithmetic_ == Arithmetic::splitTf32 ? 0.3 : 0.08) +
           2 * (schedule.rows + columns);
  }

  int64_t ownSteps(const ProductSchedule& schedule) const { return divideUp(steps_, schedule.split); }
  bool canHoldWeights(const ProductSchedule& tile) const {
    return hardware_.hasBulkCopies && sizes_.isRightConstant && sizes_.isDepthFixed &&
           ownSteps(tile) <= kMostHeldSteps;
  }

  // The largest tiles finish sooner so, even if a block has only one.
  bool canPersist(const ProductSchedule& tile) const {
    return tile.usesGroupProducts && !tile.splitsInShared && tile.split == 1 &&
           tile.columns % ProductSchedule::kStripColumns == 0 &&
           (turns(tile) > tile.residency.blocks ||
            (tile.residency.blocks == 1 && tile.rows * tile.columns >= 128 * 192));
  }

  int64_t tiles(const ProductSchedule& schedule) const {
    return sizes_.batch * divideUp(sizes_.rows, schedule.rows) * divideUp(sizes_.columns, schedule.columns);
  }
  // How many blocks the busiest multiprocessor gets.
  int64_t turns(const ProductSchedule& schedule) const {
    return divideUp(tiles(schedule), hardware_.clustersAtOnce(schedule.split));
  }

  static bool fitsRegisters(const ProductSchedule& schedule) {
    const int sums = schedule.warpRows * schedule.warpColumns / kWarp;
    const int others = schedule.splitsInShared      ? sums + 64
                       : schedule.isPersistent      ? 40
                       : schedule.usesGroupProducts ? 32
                                                    : 64;
    return sums + others <= registersEach(schedule.threads(), schedule.residency);
  }

  // Gives `schedule` the deepest ring that fits, and says whether that is deep enough.
  bool fitRing(ProductSchedule& schedule) const {
    const int64_t useful =
        schedule.isPersistent
            ? kMostStages
            : std::max<int64_t>(ownSteps(schedule), sizes_.isDepthFixed ? 1 : kFewestStages + 1);
    for (schedule.stages = std::min<int64_t>(useful, kMostStages);
         schedule.stages >= std::min<int64_t>(useful, kFewestStages); --schedule.stages)
      if (schedule.sharedBytes() <= hardware_.sharedBytesAmong(schedule.residency.blocks)) return true;
    return false;
  }

  ProductSizes sizes_;
  Arithmetic arithmetic_;
  Hardware hardware_;
  int64_t steps_;
};

}  // namespace

ProductSizes productSizesOf(const Fusion& fusion, int64_t allRows) {
  auto op = mlir::cast<ir::ContractionOp>(fusion.hero());
  const Shape& shape = ir::shapeOf(op);
  const Expr& depth = ir::shapeOf(op.getLhs())[2];
  const auto guess = [](const Expr& size) { return std::max<int64_t>(size.estimate(kTypicalSize), 1); };
  const int64_t batch = shape[0].isConstant() ? guess(shape[0]) : divideUp(allRows, guess(shape[1]));
  return {batch,        divideUp(allRows, batch), guess(shape[2]),
          guess(depth), depth.isConstant(),       fusion.isConstant(ir::operandRoot(op.getRhs()))};
}

std::string describeProduct(const Fusion& fusion) {
  Shape sizes = ir::shapeOf(fusion.hero()->getResult(0));
  sizes.push_back(ir::shapeOf(fusion.hero()->getOperand(0))[2]);
  return "product " + ir::str(sizes);
}

std::string ProductSchedule::str() const {
  return llvm::formatv("{0}x{1} tiles, split {2}, {3} stages{4}, {5} resident{6}", rows, columns, split,
                       stages, heldSteps > 0 ? " and held weights" : "", residency.blocks,
                       residency.isOneWave ? ", one wave"
                       : isPersistent      ? ", persistent"
                                           : "");
}

ProductSchedule scheduleProduct(ProductSizes sizes, Arithmetic arithmetic, const Hardware& hardware,
                                int rank) {
  const Scheduler scheduler(sizes, arithmetic, hardware);
  std::vector<ProductSchedule> candidates;
  for (const ProductSchedule& tile : tilesFor(arithmetic, hardware))
    scheduler.addCandidates(tile, candidates);
  return ranked(candidates, rank, [&](const ProductSchedule& schedule) { return scheduler.cost(schedule); });
}

}  // namespace planish::gpu
