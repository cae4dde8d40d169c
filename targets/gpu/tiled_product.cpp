// A block multiplies one step of K in shared memory while its threads fetch later ones into registers. The
// sums then take the operands' place, a strip of rows at a time, on their way to the epilogue.
#include <llvm/Support/FormatVariadic.h>

#include <numeric>

#include "targets/gpu/product_schedule.h"
#include "targets/gpu/tiled.h"

namespace planish::gpu {
namespace {

struct Tiling {
  int rows;
  int columns;
  int teamThreads;
  // Teams each take a part of every step, which keeps a small tile's block busy.
  int teams;
  int depth;  // of a step
  // Steps that are on their way at once.
  int ahead = 1;
  // A second place for a step saves one of its two barriers.
  int buffers = 1;
  DType operands;

  int threads() const { return teams * teamThreads; }
  SharedTile left(int buffer = 0) const {
    return {buffer == 0 ? 0 : right().endChunk(), rows, depth, operands};
  }
  SharedTile right(int buffer = 0) const { return {left(buffer).endChunk(), columns, depth, operands}; }
  int operandBytes() const { return right(buffers - 1).endChunk() * kChunkBytes; }
  SharedTile staged(int stripRows) const { return {0, teams * stripRows, columns}; }
};

struct Schedule : Tiling {
  int stripRows = rows;

  int sharedBytes() const { return std::max(operandBytes(), staged(stripRows).endChunk() * kChunkBytes); }
};

std::vector<Tiling> tilingsFor(const Unit& unit) {
  if (unit.threads == 1)
    return {{4, 32, 32, 8, 128, 2}, {16, 32, 32, 8, 128},      {32, 32, 32, 8, 128, 2},
            {32, 32, 64, 4, 64},    {64, 64, 64, 4, 32, 2, 2}, {64, 64, 256, 1, 32},
            {128, 64, 256, 1, 16},  {128, 128, 256, 1, 16},    {128, 128, 256, 1, 16, 1, 2}};
  std::vector<Tiling> tilings{{1, 2, 1, 8, 16, 3}, {2, 2, 1, 8, 8, 4, 2}, {2, 2, 1, 16, 16, 3},
                              {2, 4, 2, 4, 8, 4},  {4, 4, 4, 2, 4, 4, 2}, {4, 4, 4, 1, 4},
                              {8, 4, 4, 1, 4},     {8, 8, 8, 1, 4},       {8, 8, 4, 1, 4},
                              {8, 16, 8, 1, 2, 2}};
  for (Tiling& t : tilings)
    t = {t.rows * unit.rows,
         t.columns * unit.columns,
         t.teamThreads * unit.threads,
         t.teams,
         t.depth * unit.depth,
         t.ahead,
         t.buffers};
  return tilings;
}

// Cuts `tiling` down to the hardware and to a short K.
std::optional<Schedule> fitted(Tiling tiling, const ProductSizes& sizes, const Hardware& hardware,
                               const Unit& unit) {
  tiling.operands = unit.operands;
  Schedule schedule{tiling};
  const int leastDepth = std::max(unit.depth, chunkElements(Arithmetic::f16));
  const auto isTooDeep = [&] {
    return schedule.operandBytes() > hardware.sharedBytes ||
           (sizes.isDepthFixed && schedule.depth >= 2 * sizes.depth);
  };
  while (isTooDeep() && schedule.depth > leastDepth) schedule.depth /= 2;
  while (schedule.teams > 1 &&
         (schedule.teams * unit.depth > schedule.depth || schedule.threads() > hardware.mostThreads))
    schedule.teams /= 2;
  // Half of the shared memory leaves room for a second block.
  const int enough = std::max(schedule.operandBytes(), hardware.sharedBytes / 2);
  while (schedule.sharedBytes() > std::min(enough, hardware.sharedBytes) && schedule.stripRows > unit.rows)
    schedule.stripRows /= 2;
  if (schedule.sharedBytes() > hardware.sharedBytes || schedule.threads() > hardware.mostThreads)
    return std::nullopt;
  return schedule;
}

Schedule scheduleFor(const ProductSizes& sizes, const Hardware& hardware, const Unit& unit, int rank) {
  // What bringing one element to shared memory costs, in multiplications.
  const int fetching = unit.threads == 1 ? 24 : 128;
  const auto cost = [&](const Schedule& s) {
    const int64_t tiles = sizes.batch * divideUp(sizes.rows, s.rows) * divideUp(sizes.columns, s.columns);
    const int64_t turns = divideUp(tiles, hardware.multiprocessors);
    // Shallow steps spend more of their time at barriers. Teams help only a block that has nothing beside it.
    const double waiting =
        (1 + (unit.threads == 1 ? 2.0 : 24.0) / std::min(s.depth, 64)) * (turns > 2 && s.teams > 1 ? 1.2 : 1);
    return waiting * static_cast<double>(turns * (s.rows * s.columns + fetching * (s.rows + s.columns)));
  };
  std::vector<Schedule> candidates;
  for (const Tiling& tiling : tilingsFor(unit))
    if (const auto schedule = fitted(tiling, sizes, hardware, unit)) candidates.push_back(*schedule);
  return ranked(candidates, rank, cost);
}

Shape gridOf(const Shape& result, const Schedule& schedule) {
  return {result[0], ceilDiv(result[1], schedule.rows), ceilDiv(result[2], schedule.columns)};
}

class ProductEmitter {
 public:
  ProductEmitter(BlockKernel& kernel, const Schedule& schedule, const Unit& unit)
      : kernel_(kernel),
        schedule_(schedule),
        op_(mlir::cast<ir::ContractionOp>(kernel.fusion().hero())),
        all_{kernel.thread(), schedule.threads()},
        team_(divideUnsigned(all_.number, schedule.teamThreads)),
        multiplier_(unit.make(kernel, {all_.number & (schedule.teamThreads - 1), schedule.teamThreads},
                              schedule.rows, schedule.columns)) {
    const Shape grid = gridOf(ir::shapeOf(op_), schedule);
    const Coordinates block = ir::delinearize(kernel.bind(kernel.block(), ir::product(grid)), grid);
    for (const auto [coordinate, size] : llvm::zip(block, grid))
      tile_.push_back(kernel.bind(kernel.value(coordinate), size));
  }

  void emit() {
    kernel_.awaitInputs();
    const Vals sums = multiply();
    if (schedule_.buffers > 1) kernel_.barrier();
    if (schedule_.stripRows == schedule_.rows) return finishStrip(sums, kernel_.i32(0));
    kernel_.forRange(0, kernel_.i32(schedule_.rows), schedule_.stripRows, [&](Val firstRow) {
      finishStrip(sums, firstRow);
      kernel_.barrier();
    });
  }

 private:
  Vals multiply() {
    const Shape& shape = ir::shapeOf(op_);
    const Expr& depth = ir::shapeOf(op_.getLhs())[2];
    const auto inLeft = [&](const Expr& row, const Expr& k) { return Coordinates{tile_[0], row, k}; };
    const auto inRight = [&](const Expr& column, const Expr& k) { return Coordinates{tile_[0], k, column}; };
    const TileLoader left(kernel_, all_, schedule_.left(), {op_.getLhs(), shape[1], depth, inLeft});
    const TileLoader right(kernel_, all_, schedule_.right(),
                           {op_.getRhs(), shape[2], depth, inRight, kPackedColumns});
    const Expr steps = ceilDiv(depth, schedule_.depth);
    // A step after the last is all zeros, and loads nothing.
    const auto fetch = [&](const Expr& step) {
      Vals both = left.fetch(tile_[1], step);
      llvm::append_range(both, right.fetch(tile_[2], step));
      return both;
    };
    Vals carried = multiplier_->zeros();
    const auto sumCount = std::ssize(carried);
    for (int step = 0; step < schedule_.ahead; ++step) llvm::append_range(carried, fetch(step));
    const auto fetchCount = (std::ssize(carried) - sumCount) / schedule_.ahead;

    const auto multiplyStep = [&](const Expr& step, int phase, Vals state) {
      const int buffer = phase % schedule_.buffers;
      const std::span fetched =
          std::span(state).subspan(sumCount + phase % schedule_.ahead * fetchCount, fetchCount);
      left.store(schedule_.left(buffer), fetched.first(left.count()));
      right.store(schedule_.right(buffer), fetched.subspan(left.count()),
                  [&](Val column) { return multiplier_->placeOf(column); });
      kernel_.barrier();
      if (!ir::provablyAtMost(steps, step + schedule_.ahead))
        llvm::copy(fetch(step + schedule_.ahead), fetched.begin());
      const int chunks = schedule_.left().chunks() / schedule_.teams;
      llvm::copy(
          multiplier_->add({state.begin(), state.begin() + sumCount}, schedule_.left(buffer),
                           schedule_.right(buffer), Multiplier::Right::transposed, team_ * chunks, chunks),
          state.begin());
      if (schedule_.buffers == 1) kernel_.barrier();
      return state;
    };
    // Registers and buffers have fixed turns within a round. Where the steps are known, the last round is
    // short.
    const int round = std::lcm(schedule_.ahead, schedule_.buffers);
    const Expr rounds = steps.isConstant() ? floorDiv(steps, round) : ceilDiv(steps, round);
    carried = kernel_.fold(rounds, carried, [&](const Expr& number, Vals state) {
      for (int phase = 0; phase < round; ++phase) state = multiplyStep(number * round + phase, phase, state);
      return state;
    });
    for (int phase = 0; steps.isConstant() && phase < steps.constantTerm() % round; ++phase)
      carried = multiplyStep(rounds * round + phase, phase, carried);
    carried.resize(sumCount);
    return carried;
  }

  void finishStrip(const Vals& sums, Val firstRow) {
    const int rows = schedule_.stripRows;
    const SharedTile staged = schedule_.staged(rows);
    multiplier_->stage(sums, firstRow, rows, staged, team_ * rows);
    kernel_.barrier();
    const Val heroRow = kernel_.value(tile_[1] * schedule_.rows) + kernel_.index(firstRow);
    const Val heroColumn = kernel_.value(tile_[2] * schedule_.columns);
    TileFinisher finisher(kernel_, {{tile_[0]}, heroRow, heroRow + rows, heroColumn, rows, schedule_.columns},
                          all_.number, all_.count);
    finisher.finish([&](Val row, Val column, int lanes) {
      Val sum = staged.read(kernel_, row, column, lanes);
      for (int team = 1; team < schedule_.teams; ++team)
        sum = sum + staged.read(kernel_, row + team * rows, column, lanes);
      return sum;
    });
  }

  BlockKernel& kernel_;
  Schedule schedule_;
  ir::ContractionOp op_;
  Threads all_;
  Val team_;
  std::unique_ptr<Multiplier> multiplier_;
  Coordinates tile_;  // the batch item, and the tile's numbers along the rows and the columns
};

}  // namespace

std::vector<Plan> planTiledProduct(const Fusion& fusion, const Hardware& hardware, const Unit& unit) {
  const Shape& shape = ir::shapeOf(fusion.hero()->getResult(0));
  const Expr allRows = shape[0] * shape[1];
  const int64_t least = std::max<int64_t>(allRows.estimate(1), 4);
  const std::array samples{least, std::max(4 * least, 2 * kTypicalSize),
                           std::max(32 * least, 32 * kTypicalSize)};
  return planVariants(allRows, samples, [&](int64_t rows) {
    const Schedule schedule =
        scheduleFor(productSizesOf(fusion, rows), hardware, unit, fusion.scheduleRank());
    return Plan{.description = llvm::formatv(
                    "{0}, {1}x{2} tiles in {3}, {4} teams of {5}, {6} steps of {7} ahead, {8} buffered",
                    describeProduct(fusion), schedule.rows, schedule.columns, unit.name, schedule.teams,
                    schedule.teamThreads, schedule.ahead, schedule.depth, schedule.buffers),
                .blocks = ir::product(gridOf(shape, schedule)),
                .threads = schedule.threads(),
                .emit = [=](BlockKernel& kernel) { ProductEmitter(kernel, schedule, unit).emit(); },
                .sharedBytes = schedule.sharedBytes()};
  });
}

}  // namespace planish::gpu
