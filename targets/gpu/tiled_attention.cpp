// Attention with no stored scores. A matrix instruction may hide which thread holds which sum, so both
// products pass through shared memory, and a few threads for each query keep its running softmax and its
// weighted sums.
#include <llvm/Support/FormatVariadic.h>

#include <bit>

#include "targets/common/scalar_ops.h"
#include "targets/gpu/softmax.h"
#include "targets/gpu/tile_finisher.h"
#include "targets/gpu/tiled.h"

namespace planish::gpu {
namespace {

constexpr int kWidestHead = 128;
// A thread's keys, and its columns of the result, come in runs of this many.
constexpr int kRun = 8;

struct Schedule {
  int queries;
  int keys;
  // Of a query or a key, and of a value, rounded up.
  int depth;
  int width;
  DType operands;
  // Whether the weights are two numbers each, since only a precision that the user lowered may round them.
  bool splitsWeights;
  int mostParts;

  // The threads for each query.
  int parts() const { return std::min({keys / kRun, width / kRun, mostParts}); }
  int threads() const { return queries * parts(); }

  SharedTile query() const { return {0, queries, depth, operands}; }
  // Keys and values take turns in one place.
  SharedTile key() const { return {query().endChunk(), keys, depth, operands}; }
  SharedTile value() const { return {query().endChunk(), keys, width, operands}; }
  // So do scores, weights and weighted sums.
  SharedTile scores() const { return {std::max(key().endChunk(), value().endChunk()), queries, keys}; }
  SharedTile weights(int part) const {
    return {part == 0 ? scores().firstChunk : weights(0).endChunk(), queries, keys, operands};
  }
  SharedTile sums() const { return {scores().firstChunk, queries, width}; }
  // A chunk for each thread.
  SharedTile statistics() const {
    return {std::max({scores().endChunk(), weights(splitsWeights ? 1 : 0).endChunk(), sums().endChunk()}),
            queries, parts() * 4};
  }
  int sharedBytes() const { return statistics().endChunk() * kChunkBytes; }
};

std::optional<Schedule> scheduleFor(ir::AttentionOp op, const Hardware& hardware, const Unit& unit,
                                    int rank = 0) {
  const int64_t depth = ir::shapeOf(op.getKey())[3].asConstant().value_or(INT32_MAX);
  const int64_t width = ir::shapeOf(op)[3].asConstant().value_or(INT32_MAX);
  if (std::max(depth, width) > kWidestHead) return std::nullopt;
  const bool hasFewQueries = ir::provablyAtMost(ir::shapeOf(op)[2], 16);
  std::optional<Schedule> chosen;
  // Queries, keys, and threads for each query.
  std::vector<std::array<int, 3>> shapes{{32, 64, 2}, {64, 64, 4}, {32, 64, 4}, {32, 32, 4},
                                         {16, 64, 4}, {16, 32, 4}, {16, 16, 4}};
  const Shape& result = ir::shapeOf(op);
  if (ir::provablyAtMost(result[0] * result[1] * result[2], 32 * hardware.multiprocessors))
    shapes.insert(shapes.begin(), {{16, 128, 8}, {16, 64, 4}});
  else if (unit.threads == 1)
    shapes.erase(shapes.begin());
  for (const auto [queries, keys, parts] : shapes) {
    if (keys > 16 && ir::provablyAtMost(ir::shapeOf(op.getKey())[2], keys / 2)) continue;
    const Schedule schedule{queries,
                            keys,
                            static_cast<int>(llvm::alignTo(depth, std::max(unit.depth, kRun))),
                            std::max<int>(std::bit_ceil<uint64_t>(width), 16),
                            unit.operands,
                            isHalf(unit.operands) && isHalf(ir::dtypeOf(op)),
                            parts};
    if (schedule.sharedBytes() <= hardware.sharedBytes && schedule.threads() <= hardware.mostThreads &&
        schedule.threads() % unit.threads == 0 && schedule.threads() >= hardware.warp &&
        (queries == 16 || !hasFewQueries) && rank-- >= 0)
      chosen = schedule;
  }
  return chosen;
}

Shape gridOf(const Shape& result, const Schedule& schedule) {
  return {result[0], result[1], ceilDiv(result[2], schedule.queries)};
}

class AttentionEmitter {
 public:
  AttentionEmitter(BlockKernel& kernel, const Schedule& schedule, const Unit& unit)
      : kernel_(kernel),
        schedule_(schedule),
        op_(mlir::cast<ir::AttentionOp>(kernel.fusion().hero())),
        keys_(ir::shapeOf(op_.getKey())[2]),
        all_{kernel.thread(), schedule.threads()},
        row_(divideUnsigned(all_.number, schedule.parts())),
        part_(all_.number & (schedule.parts() - 1)),
        scoring_(unit.make(kernel, all_, schedule.queries, schedule.keys)),
        weighting_(unit.make(kernel, all_, schedule.queries, schedule.width)) {
    const Shape grid = gridOf(ir::shapeOf(op_), schedule);
    const Coordinates block = ir::delinearize(kernel.bind(kernel.block(), ir::product(grid)), grid);
    for (const auto [coordinate, size] : llvm::zip(block, grid))
      block_.push_back(kernel.bind(kernel.value(coordinate), size));
  }

  void emit() {
    kernel_.awaitInputs();
    const TileLoader queries = loaderOf(op_.getQuery(), schedule_.query());
    queries.store(schedule_.query(), queries.fetch(block_[2], 0));
    // The weighted sums, then the row's largest score, then the thread's share of the sum of weights.
    Vals state(runsOf(schedule_.width), kernel_.f32(0, kRun));
    llvm::append_values(state, kernel_.f32(-kInfinity), kernel_.f32(0));
    state = kernel_.fold(ceilDiv(keys_, schedule_.keys), state,
                         [&](const Expr& step, const Vals& before) { return advance(step, before); });
    finish(state);
  }

 private:
  int runsOf(int columns) const { return columns / schedule_.parts() / kRun; }
  Val columnOf(int run) const { return (part_ + run * schedule_.parts()) * kRun; }

  TileLoader loaderOf(mlir::Value operand, const SharedTile& tile) const {
    const auto locate = [this](const Expr& row, const Expr& column) {
      return Coordinates{block_[0], block_[1], row, column};
    };
    return {kernel_, all_, tile, {operand, ir::shapeOf(operand)[2], ir::shapeOf(operand)[3], locate}};
  }

  Vals advance(const Expr& step, Vals state) {
    const Val zero = kernel_.i32(0);
    const TileLoader keys = loaderOf(op_.getKey(), schedule_.key());
    const TileLoader values = loaderOf(op_.getValue(), schedule_.value());
    keys.store(schedule_.key(), keys.fetch(step, 0), [&](Val key) { return scoring_->placeOf(key); });
    const Vals fetchedValues = values.fetch(step, 0);
    kernel_.barrier();
    const Vals products = scoring_->add(scoring_->zeros(), schedule_.query(), schedule_.key(),
                                        Multiplier::Right::transposed, zero, schedule_.query().chunks());
    scoring_->stage(products, zero, schedule_.queries, schedule_.scores(), zero);
    kernel_.barrier();
    values.store(schedule_.value(), fetchedValues);
    const Val shrink = advanceSoftmax(scoresOf(step), state.end()[-2], state.back());
    kernel_.barrier();
    Vals sums = weighting_->zeros();
    for (int part = 0; part <= (schedule_.splitsWeights ? 1 : 0); ++part)
      sums = weighting_->add(sums, schedule_.weights(part), schedule_.value(), Multiplier::Right::plain, zero,
                             schedule_.weights(part).chunks());
    kernel_.barrier();
    weighting_->stage(sums, zero, schedule_.queries, schedule_.sums(), zero);
    kernel_.barrier();
    for (int run = 0; run < runsOf(schedule_.width); ++run)
      state[run] = fma(state[run], shrink, schedule_.sums().read(kernel_, row_, columnOf(run), kRun));
    return state;
  }

  Vals scoresOf(const Expr& step) {
    const Expr query = kernel_.bindClamped(kernel_.value(block_[2] * schedule_.queries) + kernel_.index(row_),
                                           ir::shapeOf(op_)[2]);
    const Lanes lanes = kernel_.makeLanes(kRun);
    Vals scores;
    for (int run = 0; run < runsOf(schedule_.keys); ++run) {
      const Val key = kernel_.value(step * schedule_.keys + lanes.index) + kernel_.index(columnOf(run));
      const Val bias =
          op_.getBias()
              ? Elements(kernel_, lanes)
                    .read(op_.getBias(), {block_[0], block_[1], query, kernel_.bindClamped(key, keys_)})
              : kernel_.f32(0);
      const Val product = schedule_.scores().read(kernel_, row_, columnOf(run), kRun);
      scores.push_back(select(key < kernel_.value(keys_),
                              fma(product, op_.getScale().convertToDouble(), bias), -kInfinity));
    }
    return scores;
  }

  // Combines `x` over the threads of a query. It waits at a barrier.
  Val acrossRow(Val x, const std::function<Val(Val, Val)>& combine) {
    const SharedTile statistics = schedule_.statistics();
    statistics.write(kernel_, row_, part_ * 4, x.spread(4));
    kernel_.barrier();
    const auto of = [&](int part) { return statistics.read(kernel_, row_, kernel_.i32(part * 4), 4)[0]; };
    Val all = of(0);
    for (int part = 1; part < schedule_.parts(); ++part) all = combine(all, of(part));
    return all;
  }

  // Stores the weights, and returns the factor for what was summed before.
  Val advanceSoftmax(const Vals& scores, Val& largest, Val& total) {
    const auto larger = [](Val a, Val b) { return max(a, b); };
    const Val before = largest;
    for (const Val run : scores)
      for (int lane = 0; lane < kRun; ++lane) largest = larger(largest, run[lane]);
    largest = acrossRow(largest, larger);
    const Val origin = originOf(largest);
    const Val shrink = weightOf(before, origin);
    total = total * shrink;
    for (const auto [run, score] : llvm::enumerate(scores)) {
      const Val weights = weightOf(score, origin);
      total = total + reduceLanes(weights, [](Val a, Val b) { return a + b; });
      schedule_.weights(0).write(kernel_, row_, columnOf(run), weights);
      if (schedule_.splitsWeights)
        schedule_.weights(1).write(kernel_, row_, columnOf(run),
                                   weights - codegen::cast(weights, DType::f32, schedule_.operands));
    }
    return shrink;
  }

  void finish(const Vals& state) {
    const Val total = acrossRow(state.back(), [](Val a, Val b) { return a + b; });
    // With no keys at all, the sum of no values is 0.
    const Val isDefined = op_.getZeroNanRows() ? total > 0 : kernel_.value(keys_) > 0;
    for (int run = 0; run < runsOf(schedule_.width); ++run)
      schedule_.sums().write(kernel_, row_, columnOf(run), select(isDefined, state[run] * (1 / total), 0));
    kernel_.barrier();
    const Val first = kernel_.value(block_[2] * schedule_.queries);
    const Tile tile{{block_[0], block_[1]}, first,          first + schedule_.queries, kernel_.value(0),
                    schedule_.queries,      schedule_.width};
    TileFinisher(kernel_, tile, all_.number, all_.count).finish([&](Val row, Val column, int lanes) {
      return schedule_.sums().read(kernel_, row, column, lanes);
    });
  }

  BlockKernel& kernel_;
  Schedule schedule_;
  ir::AttentionOp op_;
  Expr keys_;
  Threads all_;
  Val row_;
  Val part_;
  std::unique_ptr<Multiplier> scoring_;
  std::unique_ptr<Multiplier> weighting_;
  Coordinates block_;  // the batch item, the head and the tile of queries
};

}  // namespace

bool fitsTiles(ir::AttentionOp attention, const Hardware& hardware, const Unit& unit) {
  return arithmeticOf(attention) && scheduleFor(attention, hardware, unit);
}

Plan planTiledAttention(const Fusion& fusion, const Hardware& hardware, const Unit& unit) {
  auto op = mlir::cast<ir::AttentionOp>(fusion.hero());
  const Schedule schedule = *scheduleFor(op, hardware, unit, fusion.scheduleRank());
  return {.description = llvm::formatv("attention, {0} queries by {1} keys in {2}, {3} threads",
                                       schedule.queries, schedule.keys, unit.name, schedule.threads()),
          .blocks = ir::product(gridOf(ir::shapeOf(op), schedule)),
          .threads = schedule.threads(),
          .emit = [=](BlockKernel& kernel) { AttentionEmitter(kernel, schedule, unit).emit(); },
          .sharedBytes = schedule.sharedBytes()};
}

}  // namespace planish::gpu
