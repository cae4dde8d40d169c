// Attention for one query. A team of threads takes a key, with a chunk of it in each, and the blocks of a
// cluster divide a head's keys. The first keys of a cache are on their way before the query exists.
#include <llvm/Support/FormatVariadic.h>

#include <bit>

#include "targets/gpu/one_row.h"
#include "targets/gpu/operands.h"
#include "targets/gpu/softmax.h"
#include "targets/gpu/team.h"

namespace planish::gpu {
namespace {

constexpr int kMostKeysAtOnce = 8;

// The keys or values that are in memory already, and that of the newest position if it is apart from them.
std::pair<mlir::Value, mlir::Value> partsOf(ir::AttentionOp op, mlir::Value operand) {
  if (!op->hasAttr(passes::kCachedAttribute)) return {operand, nullptr};
  mlir::Operation* concat = operand.getDefiningOp();
  return {concat->getOperand(0), concat->getOperand(1)};
}

struct Schedule {
  Schedule(ir::AttentionOp op, const Hardware& hardware)
      : depth(ir::shapeOf(op.getKey())[3].constantTerm()),
        width(ir::shapeOf(op)[3].constantTerm()),
        lanes(lanesDividing(std::gcd(depth, width),
                            ir::typeOf(ir::operandRoot(partsOf(op, op.getKey()).first)).storage())),
        members(std::bit_ceil<unsigned>(std::max(depth, width) / lanes)),
        threads(oneRowThreads(hardware)),
        warp(hardware.warp) {}

  int depth;
  int width;
  int lanes;
  int members;
  int threads;
  int warp;
  int split = 1;
  int keysAtOnce = kMostKeysAtOnce;  // for each team

  int teams() const { return threads / members; }
  // Each warp of the cluster leaves its sums with the first block, and then its largest score and its total.
  int parts() const { return split * threads / warp; }
  int pitch() const { return llvm::alignTo(width + 2, 4); }
  int sharedBytes() const { return parts() * pitch() * 4; }
};

class Emitter {
 public:
  Emitter(BlockKernel& kernel, const Schedule& schedule)
      : kernel_(kernel),
        schedule_(schedule),
        op_(mlir::cast<ir::AttentionOp>(kernel.fusion().hero())),
        keys_(partsOf(op_, op_.getKey())),
        values_(partsOf(op_, op_.getValue())),
        stored_(ir::shapeOf(keys_.first)[2]),
        thread_(kernel.thread()),
        member_(thread_ & (schedule.members - 1)),
        rank_(remainderUnsigned(kernel.block(), schedule.split)),
        team_(rank_ * schedule.teams() + divideUnsigned(thread_, schedule.members)),
        lanes_(kernel.makeLanes(schedule.lanes)),
        alongDepth_(kernel.bindClamped(member_, schedule.depth / lanes_.count) * lanes_.count + lanes_.index),
        alongWidth_(kernel.bindClamped(member_, schedule.width / lanes_.count) * lanes_.count +
                    lanes_.index) {
    const Shape heads{ir::shapeOf(op_)[0], ir::shapeOf(op_)[1]};
    head_ = ir::delinearize(kernel.bind(divideUnsigned(kernel.block(), schedule.split), ir::product(heads)),
                            heads);
  }

  void emit() {
    const bool isCached = keys_.second != nullptr;
    kernel_.letNextStart();
    if (schedule_.split > 1) kernel_.announceToCluster();
    std::vector<Key> first;
    if (isCached) first = startKeys(kernel_.value(0));
    kernel_.awaitInputs();
    query_ = Elements(kernel_, lanes_).read(op_.getQuery(), at(0, alongDepth_)).spread(lanes_.count);
    if (schedule_.members * lanes_.count > schedule_.depth)
      hasDepth_ = member_ < schedule_.depth / lanes_.count;

    Vals state{kernel_.f32(-kInfinity), kernel_.f32(0), kernel_.f32(0, lanes_.count)};
    if (isCached) {
      first.push_back({Elements(kernel_, lanes_), keys_.second, values_.second, 0, stored_, equal(team_, 0)});
      state = absorb(first, state);
    }
    const int batch = schedule_.keysAtOnce * schedule_.teams() * schedule_.split;
    state = kernel_.forRange(isCached ? batch : 0, kernel_.value(stored_), batch, state,
                             [&](Val start, const Vals& before) {
                               std::vector<Key> keys = startKeys(start);
                               return absorb(keys, before);
                             });
    stage(state);
    schedule_.split > 1 ? kernel_.meetCluster() : kernel_.barrier();
    kernel_.ifThen(equal(rank_, 0), [&] { finish(); });
  }

 private:
  struct Key {
    Elements elements;
    mlir::Value keys;
    mlir::Value values;
    Expr position;  // within those
    Expr number;    // among all
    Val isReal;
  };

  Coordinates at(const Expr& position, const Expr& element) const {
    return {head_[0], head_[1], position, element};
  }

  std::vector<Key> startKeys(Val start) {
    std::vector<Key> keys;
    for (int i = 0; i < schedule_.keysAtOnce; ++i) {
      const Val number = start + kernel_.index(team_ + i * schedule_.teams() * schedule_.split);
      // Even an empty cache has room for the newest position.
      const Expr position = kernel_.bind(min(number, kernel_.value(max(stored_ - 1, 0))), max(stored_, 1));
      Key& key = keys.emplace_back(Elements(kernel_, lanes_), keys_.first, values_.first, position, position,
                                   number < kernel_.value(stored_));
      preload(key.elements, kernel_.fusion(), key.keys, at(position, alongDepth_), Inputs::others);
      preload(key.elements, kernel_.fusion(), key.values, at(position, alongWidth_), Inputs::others);
    }
    return keys;
  }

  Val acrossTeams(Val value, const Combiner& combine) {
    return combineOver(kernel_, {schedule_.warp / schedule_.members, schedule_.members, schedule_.warp},
                       value, combine);
  }

  // The state is the warp's largest score, and the team's total and sums.
  Vals absorb(std::vector<Key>& keys, const Vals& state) {
    Vals biases;
    Vals scores;
    for (const Key& key : keys)
      biases.push_back(op_.getBias() ? Elements(kernel_).read(op_.getBias(), at(0, key.number))
                                     : kernel_.f32(0));
    preload(keys.back().elements, kernel_.fusion(), keys.back().values, at(keys.back().position, alongWidth_),
            Inputs::others);
    for (Key& key : keys) {
      const Val own = key.elements.read(key.keys, at(key.position, alongDepth_)).spread(lanes_.count);
      Val part = kernel_.f32(0);
      for (int lane = 0; lane < lanes_.count; ++lane) part = fma(own[lane], query_[lane], part);
      scores.push_back(hasDepth_ ? select(hasDepth_, part, 0) : part);
    }
    const Val products =
        combineOver(kernel_, {schedule_.members, 1, schedule_.warp}, vectorOf(scores), added);
    Val largest = state[0];
    for (const auto [i, key] : llvm::enumerate(keys)) {
      scores[i] =
          select(key.isReal, fma(products[i], op_.getScale().convertToDouble(), biases[i]), -kInfinity);
      largest = max(largest, scores[i]);
    }
    largest = acrossTeams(largest, [](Val a, Val b) { return max(a, b); });
    const Val origin = originOf(largest);
    const Val shrink = weightOf(state[0], origin);
    Val total = state[1] * shrink;
    Val sums = state[2] * shrink;
    for (const auto [key, score] : llvm::zip(keys, scores)) {
      const Val weight = weightOf(score, origin);
      total = total + weight;
      sums = select(key.isReal,
                    fma(weight, key.elements.read(key.values, at(key.position, alongWidth_)), sums), sums);
    }
    return {largest, total, sums};
  }

  void stage(const Vals& state) {
    const Val total = acrossTeams(state[1], added);
    const Val sums = acrossTeams(state[2], added);
    const Val part = divideUnsigned(rank_ * schedule_.threads + thread_, schedule_.warp);
    const Pointer place = (schedule_.split > 1 ? kernel_.sharedOfFirstBlock(kernel_.f32Type())
                                               : kernel_.shared(kernel_.f32Type(), 0))
                              .advance(part * schedule_.pitch(), 4);
    kernel_.ifThen((thread_ & (schedule_.warp - 1)) < schedule_.width / lanes_.count, [&] {
      place.advance(member_ * lanes_.count, lanes_.count).store(sums);
      (place + schedule_.width).store(codegen::vectorOf(Vals{state[0], total}));
    });
  }

  // Neighbouring threads share the parts of one run of columns.
  void finish() {
    const int lanes = std::min(lanes_.count, 4);
    const int runs = schedule_.width / lanes;
    const Team team{std::min({schedule_.parts(), schedule_.warp,
                              static_cast<int>(std::bit_floor<unsigned>(schedule_.threads / runs))}),
                    1, schedule_.warp};
    const Val member = thread_ & (team.size - 1);
    const Val run = divideUnsigned(thread_, team.size);
    const Lanes along = kernel_.makeLanes(lanes);
    const Expr first = kernel_.bindClamped(run, runs) * lanes;
    std::vector<SoftmaxPart> parts;
    for (int part = 0; part < schedule_.parts(); part += team.size) {
      const Pointer place =
          kernel_.shared(kernel_.f32Type(), 0).advance((member + part) * schedule_.pitch(), 4);
      const Val statistics = (place + schedule_.width).load(2);
      parts.push_back({statistics[0], statistics[1], place.advance(kernel_.value(first), lanes).load(lanes)});
    }
    const Val result = attentionResult(kernel_, parts, team);
    kernel_.ifThen(equal(member, 0) & (run < runs),
                   [&] { Elements(kernel_, along).finish(at(0, first + along.index), result); });
  }

  BlockKernel& kernel_;
  Schedule schedule_;
  ir::AttentionOp op_;
  std::pair<mlir::Value, mlir::Value> keys_;
  std::pair<mlir::Value, mlir::Value> values_;
  Expr stored_;
  Val thread_;
  Val member_;
  Val rank_;
  Val team_;  // within the cluster
  Lanes lanes_;
  Expr alongDepth_;
  Expr alongWidth_;
  Coordinates head_;  // the batch item and the head
  Val query_;
  Val hasDepth_;
};

}  // namespace

bool fitsOneRow(ir::AttentionOp attention, const Hardware& hardware) {
  if (ir::shapeOf(attention)[2] != 1) return false;
  const Schedule schedule(attention, hardware);
  return schedule.members <= schedule.warp && schedule.width <= schedule.threads &&
         schedule.sharedBytes() <= hardware.sharedBytes;
}

std::vector<Plan> planOneRowAttention(const Fusion& fusion, const Hardware& hardware) {
  auto op = mlir::cast<ir::AttentionOp>(fusion.hero());
  const Expr heads = ir::shapeOf(op)[0] * ir::shapeOf(op)[1];
  Schedule schedule(op, hardware);
  // More keys than this for each block take longer than meeting in a cluster does.
  const int64_t batch = 2 * schedule.teams();
  const std::array samples{4 * batch, 8 * batch, 16 * batch, 32 * batch};
  return planVariants(ir::shapeOf(partsOf(op, op.getKey()).first)[2], samples, [&](int64_t keys) {
    while (schedule.split * batch < keys && 2 * schedule.split <= hardware.maxCluster &&
           schedule.split * heads.estimate(8) <= hardware.multiprocessors)
      schedule.split *= 2;
    schedule.keysAtOnce =
        std::clamp<int64_t>(divideUp(keys, schedule.teams() * schedule.split), 1, kMostKeysAtOnce);
    return Plan{.description = llvm::formatv("attention, one query by {0}x{1} keys, split {2}",
                                             schedule.teams(), schedule.keysAtOnce, schedule.split),
                .blocks = heads * schedule.split,
                .threads = schedule.threads,
                .emit = [schedule](BlockKernel& kernel) { Emitter(kernel, schedule).emit(); },
                .sharedBytes = schedule.sharedBytes(),
                .cluster = schedule.split,
                .residency = {2}};
  });
}

}  // namespace planish::gpu
