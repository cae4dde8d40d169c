// Attention with no stored scores. Each warp keeps a running softmax for 16 queries. Where there are too few
// queries to fill the GPU, several warps share them and divide the keys.
#include <llvm/Support/FormatVariadic.h>

#include "passes/passes.h"
#include "targets/cuda/attention_schedule.h"
#include "targets/cuda/emitters.h"
#include "targets/cuda/warp_softmax.h"
#include "targets/gpu/softmax.h"
#include "targets/gpu/team.h"
#include "targets/gpu/tile_finisher.h"

namespace planish::cuda {
namespace {

using namespace gpu;

constexpr int64_t kWidestHead = 128;

Shape gridOf(const Shape& result, const AttentionSchedule& schedule) {
  return {result[0], result[1], ceilDiv(result[2], schedule.queries())};
}

class AttentionEmitter {
 public:
  AttentionEmitter(BlockKernel& kernel, const AttentionSchedule& schedule)
      : kernel_(kernel),
        schedule_(schedule),
        op_(mlir::cast<ir::AttentionOp>(kernel.fusion().hero())),
        arithmetic_(*arithmeticOf(op_)),
        keys_(ir::shapeOf(op_.getKey())[2]),
        thread_(kernel.thread()),
        lane_(thread_ & (kWarp - 1)),
        warp_(schedule.usesGroupProducts ? uniform(thread_ >> 5) : thread_ >> 5),
        warpQuery_(remainderUnsigned(warp_, schedule.queryWarps) * kWarpQueries),
        keyWarp_(schedule.keyWarps == 1 ? warp_.like(0) : divideUnsigned(warp_, schedule.queryWarps)),
        queryTile_(sharedAddress(kernel.shared(kernel.f32Type(), 0))) {
    const Shape grid = gridOf(ir::shapeOf(op_), schedule);
    const Expr number = kernel.bind(kernel.block(), ir::product(grid));
    Coordinates block = ir::delinearize(number, grid);
    if (op_.getBiasSummary()) {
      // The last queries usually see the most keys, so they start first.
      block = ir::delinearize(number, Shape{grid[2], grid[0], grid[1]});
      block = {block[1], block[2], grid[2] - 1 - block[0]};
    }
    for (const int axis : {0, 1}) head_.push_back(kernel.bind(kernel.value(block[axis]), grid[axis]));
    firstQuery_ = kernel.value(block[2]) * schedule.queries();
  }

  void emit() {
    const Val zero = kernel_.value(0);
    TileFinisher finisher(
        kernel_,
        {head_, firstQuery_, firstQuery_ + schedule_.queries(), zero, schedule_.queries(), schedule_.width},
        thread_, schedule_.threads());
    Copies copies;
    addCopies(copies, op_.getQuery(), firstQuery_, schedule_.queries(), queryTile_, schedule_.depth);
    addKeyCopies(copies, zero);
    kernel_.awaitInputs();
    start(copies);

    const Expr steps = ceilDiv(readSummary(), schedule_.keys());
    const Vals state =
        kernel_.fold(steps, WarpSoftmax::initial(kernel_, sumCount()),
                     [&](const Expr& step, const Vals& before) { return advance(step, steps, before); });
    awaitCopies(kernel_);
    kernel_.barrier();
    stage(WarpSoftmax(kernel_, state));
    kernel_.barrier();
    finisher.finish([&](Val row, Val column, int lanes) { return joinWarps(row, column, lanes); });
  }

 private:
  using Copies = std::vector<std::pair<Val, Chunk>>;

  int sumCount() const { return schedule_.width / 2; }
  int scoreCount() const { return schedule_.warpKeys / 2; }
  // Of a thread's sum or score `i`, within the warp's tile.
  Val columnOf(int i) const { return (lane_ & 3) * 2 + (i / 4 * 8 + i % 2); }
  Val rowOf(int half) const { return warpQuery_ + (lane_ >> 2) + half * 8; }

  Vals advance(const Expr& step, const Expr& steps, const Vals& before) {
    const Val firstKey =
        kernel_.value(step) * schedule_.keys() + kernel_.index(keyWarp_ * schedule_.warpKeys);
    // Registers allow loading the bias ahead only where a block has few queries.
    const Vals bias = op_.getBiasSummary() || schedule_.usesGroupProducts ? Vals() : biasAt(firstKey);
    awaitCopies(kernel_);
    kernel_.barrier();
    kernel_.when(steps - step - 2, [&] {
      Copies next;
      addKeyCopies(next, kernel_.value(step + 1));
      start(next);
    });
    const Vals products = productsOf(kernel_.value(step));
    const auto biased = [&] {
      const auto withBias = [&] {
        return masked(scaled(products, bias.empty() ? biasAt(firstKey) : bias), firstKey);
      };
      return onlyHides_ ? kernel_.ifElse(
                              onlyHides_, [&] { return upToEnds(scaled(products, {}), firstKey); }, withBias)
                        : withBias();
    };
    const Val isPlain = plainKeys_ ? firstKey + schedule_.warpKeys <= plainKeys_ : Val();
    WarpSoftmax softmax(kernel_, before);
    if (schedule_.usesGroupProducts && schedule_.buffers > 1) {
      const auto times = [&](Vals values, double factor) {
        values.push_back(kernel_.f32(factor));
        return values;
      };
      const auto plain = [&] { return times(products, op_.getScale().convertToDouble()); };
      const auto other = [&] { return times(biased(), 1); };
      const Vals both = isPlain ? kernel_.ifElse(isPlain, plain, other) : op_.getBias() ? other() : plain();
      const Vals pairs = softmax.advanceLazily(arithmetic_, {both.begin(), both.end() - 1}, both.back(),
                                               equal(kernel_.value(step), 0));
      addPairs(kernel_.value(step), pairs, softmax.sums());
    } else {
      const Vals scores = op_.getBiasSummary() ? kernel_.ifElse(
                                                     isPlain, [&] { return scaled(products, {}); }, biased)
                                               : biased();
      addValues(kernel_.value(step), softmax.advance(scores, schedule_.buffers == 1), softmax.sums());
    }
    return softmax.state();
  }

  Val keyTile(Val step) {
    const Val buffer = convert(step, thread_.type()) & (schedule_.buffers - 1);
    return queryTile_ + schedule_.queries() * schedule_.keyPitch() + buffer * schedule_.bufferBytes();
  }
  Val valueTile(Val step) { return keyTile(step) + schedule_.keys() * schedule_.keyPitch(); }

  void addCopies(Copies& copies, mlir::Value operand, Val firstRow, int rows, Val tile, int columns) {
    const Shape& shape = ir::shapeOf(operand);
    const int perRow = columns / chunkElements(arithmetic_);
    const int64_t realChunks = divideUp(shape[3].constantTerm(), chunkElements(arithmetic_));
    const bool keepsColumn = schedule_.threads() % perRow == 0;
    for (int first = 0; first < rows * perRow; first += schedule_.threads()) {
      // Spare threads repeat a copy.
      const bool isWhole = first + schedule_.threads() <= rows * perRow;
      const Val number =
          isWhole ? thread_ + first : remainderUnsigned(thread_, rows * perRow - first) + first;
      const Val row = keepsColumn && isWhole ? divideUnsigned(thread_, perRow) + first / perRow
                                             : divideUnsigned(number, perRow);
      const Val chunk = remainderUnsigned(keepsColumn && isWhole ? thread_ : number, perRow);
      const Val position = firstRow + kernel_.index(row);
      const Coordinates at{head_[0], head_[1], kernel_.bind(position, shape[2]),
                           kernel_.bind(chunk, realChunks) * chunkElements(arithmetic_)};
      const Val isReal = (position < kernel_.value(shape[2])) & (chunk < realChunks);
      const Val place = schedule_.usesGroupProducts
                            ? ((chunk >> 3) * rows + row) * kStepBytes + ((chunk ^ row) & 7) * kChunkBytes
                            : row * schedule_.pitchOf(columns) + chunk * kChunkBytes;
      copies.emplace_back(tile + place, chunkAt(kernel_, operand, at, isReal));
    }
  }

  void addKeyCopies(Copies& copies, Val step) {
    const Val first = step * schedule_.keys();
    addCopies(copies, op_.getKey(), first, schedule_.keys(), keyTile(step), schedule_.depth);
    addCopies(copies, op_.getValue(), first, schedule_.keys(), valueTile(step), schedule_.width);
  }

  static void start(const Copies& copies) {
    for (const auto& [to, from] : copies) startCopy(to, from);
  }

  Vals biasAt(Val firstKey) {
    Vals bias;
    if (!op_.getBias()) return bias;
    Elements elements(kernel_);
    const auto query = [&](int half) {
      return kernel_.bindClamped(firstQuery_ + kernel_.index(rowOf(half)), ir::shapeOf(op_)[2]);
    };
    const std::array queries{query(0), query(1)};
    std::array<Expr, 2> keys;
    for (int i = 0; i < scoreCount(); ++i) {
      if (halfOf(i) == 0) keys[i % 2] = kernel_.bindClamped(firstKey + kernel_.index(columnOf(i)), keys_);
      bias.push_back(elements.read(op_.getBias(), {head_[0], head_[1], queries[halfOf(i)], keys[i % 2]}));
    }
    return bias;
  }

  // Returns how many keys any of the block's queries can see.
  Expr readSummary() {
    if (!op_.getBias() && keys_.knownDivisor() % schedule_.keys() != 0) plainKeys_ = kernel_.value(keys_);
    if (!op_.getBiasSummary()) return keys_;
    const Val keys = convert(kernel_.value(keys_), thread_.type());
    const Lanes both = kernel_.makeLanes(2);
    const auto summaryOf = [&](Val row) {
      const Expr query = kernel_.bindClamped(firstQuery_ + kernel_.index(row), ir::shapeOf(op_)[2]);
      const Val own =
          Elements(kernel_, both).read(op_.getBiasSummary(), {head_[0], head_[1], query, both.index});
      return own.with(0, select(own[0] > 0, own[0], keys));
    };
    Val found;
    for (int first = 0; first < schedule_.queries(); first += kWarp) {
      const Val own = summaryOf(min(lane_ + first, schedule_.queries() - 1));
      found = found ? max(found, own) : own;
    }
    const std::array rows{summaryOf(rowOf(0)), summaryOf(rowOf(1))};
    ends_ = {rows[0][0], rows[1][0]};
    onlyHides_ = inWholeWarp(equal(ends_[0], -rows[0][1]) & equal(ends_[1], -rows[1][1]));
    found = combineOver(kernel_, {kWarp}, found, [](Val a, Val b) { return max(a, b); });
    plainKeys_ = convert(-uniform(found[1]), kernel_.indexType());
    return kernel_.bind(uniform(found[0]), keys_ + 1);
  }

  Vals productsOf(Val step) {
    Vals products(scoreCount(), kernel_.f32(0));
    if (schedule_.usesGroupProducts) {
      const SwizzledTile queries{queryTile_ + (warpQuery_ & ~63) * kStepBytes, schedule_.queries()};
      const SwizzledTile keys{keyTile(step) + keyWarp_ * (schedule_.warpKeys * kStepBytes), schedule_.keys()};
      return awaitGroupProducts(startRowProducts(arithmetic_, queries, keys, schedule_.depth, products), 0);
    }
    const int pitch = schedule_.keyPitch();
    const Val queries = queryTile_ + (warpQuery_ + (lane_ & 15)) * pitch + (lane_ >> 4) * kChunkBytes;
    const Val keys = keyTile(step) +
                     (keyWarp_ * schedule_.warpKeys + (lane_ >> 4) * 8 + (lane_ & 7)) * pitch +
                     (lane_ >> 3 & 1) * kChunkBytes;
    for (int offset = 0; offset < schedule_.depth * schedule_.elementBytes; offset += 2 * kChunkBytes) {
      const Fragment left(arithmetic_, loadMatrices(queries + offset));
      for (int key = 0; key < schedule_.warpKeys; key += 16)
        multiplyTwoTiles(left, loadMatrices(keys + (key * pitch + offset)),
                         std::span(products).subspan(key / 2));
    }
    return products;
  }

  // A bare product would fuse with the later subtraction, and a huge score would then exceed its own maximum.
  Vals scaled(Vals products, const Vals& bias) {
    for (int i = 0; i < scoreCount(); ++i)
      products[i] =
          fma(products[i], op_.getScale().convertToDouble(), bias.empty() ? kernel_.f32(0) : bias[i]);
    return products;
  }

  Vals masked(const Vals& scores, Val firstKey) {
    if (keys_.knownDivisor() % schedule_.keys() == 0) return scores;
    const Val remaining = kernel_.value(keys_) - firstKey;
    const auto withoutRest = [&] {
      Vals result;
      for (int i = 0; i < scoreCount(); ++i)
        result.push_back(select(kernel_.index(columnOf(i)) < remaining, scores[i], -kInfinity));
      return result;
    };
    return kernel_.ifElse(remaining < schedule_.warpKeys, withoutRest, [&] { return scores; });
  }

  Vals upToEnds(Vals scores, Val firstKey) {
    const Val first = convert(firstKey, thread_.type()) + columnOf(0);
    for (int i = 0; i < scoreCount(); ++i)
      scores[i] = select(ends_[halfOf(i)] - first > i / 4 * 8 + i % 2, scores[i], -kInfinity);
    return scores;
  }

  void multiplyTwoTiles(const Fragment& left, const Vals& right, std::span<Val> sums) {
    for (const int tile : {0, 1})
      multiplyAdd(arithmetic_, left, Fragment(arithmetic_, std::span(right).subspan(tile * 2, 2)),
                  sums.subspan(tile * 4, 4));
  }

  void addPairs(Val step, const Vals& pairs, std::span<Val> sums) {
    const SwizzledTile values{valueTile(step) + keyWarp_ * (schedule_.warpKeys * kStepBytes),
                              schedule_.keys()};
    llvm::copy(awaitGroupProducts(startAddingRows(arithmetic_, pairs, values, {sums.begin(), sums.end()}), 0),
               sums.begin());
  }

  void addValues(Val step, const Vals& weights, std::span<Val> sums) {
    if (schedule_.usesGroupProducts) return addPairs(step, packedWeights(arithmetic_, weights), sums);
    const int pitch = schedule_.valuePitch();
    const Val tile = valueTile(step) + keyWarp_ * (schedule_.warpKeys * pitch);
    for (int key = 0; key < schedule_.warpKeys; key += 2 * chunkElements(arithmetic_)) {
      const std::span own = std::span(weights).subspan(key / 2);
      Vals registers;
      // A tf32 instruction wants keys t and t + 4 where the thread has 2t and 2t + 1, so the values follow
      // suit.
      for (int i = 0; i < 4; ++i)
        registers.push_back(schedule_.elementBytes == 2 ? packPair(arithmetic_, own[2 * i], own[2 * i + 1])
                                                        : bitcast(own[i % 2 * 2 + i / 2], thread_.type()));
      std::vector<Fragment> parts{{arithmetic_, registers}};
      // Rounded weights would show in a sum over few keys, and here there is time to spare.
      if (isHalf(ir::dtypeOf(op_))) {
        for (int i = 0; i < 4; ++i)
          registers[i] = packRemainders(arithmetic_, registers[i], own[2 * i], own[2 * i + 1]);
        parts.emplace_back(arithmetic_, registers);
      }
      for (int column = 0; column < schedule_.width; column += 16) {
        const Vals values = valueFragments(tile, key * pitch + column * schedule_.elementBytes);
        for (const Fragment& part : parts) multiplyTwoTiles(part, values, sums.subspan(column / 2));
      }
    }
  }

  Vals valueFragments(Val tile, int offset) {
    const int pitch = schedule_.valuePitch();
    if (schedule_.elementBytes == 2)
      return loadMatrices(tile + (lane_ & 15) * pitch + (lane_ >> 4) * kChunkBytes + offset, true);
    const Val word = shiftRightUnsigned(tile - queryTile_ + (lane_ & 3) * (2 * pitch), 2) + (lane_ >> 2);
    Vals registers;
    for (int i = 0; i < 4; ++i)
      registers.push_back(
          (kernel_.shared(thread_.type(), 0) + word + ((offset + i % 2 * pitch) / 4 + i / 2 * 8)).load());
    return registers;
  }

  Pointer stagedSums(Val row, Val column, int lanes) {
    return kernel_.shared(kernel_.f32Type(), 0).advance(row * stagingPitch(schedule_.width) + column, lanes);
  }
  Pointer stagedStatistics(Val row) {
    return kernel_.shared(kernel_.f32Type(), schedule_.stagedSums() * 4).advance(row * 2, 2);
  }

  void stage(WarpSoftmax softmax) {
    for (const int half : {0, 1}) {
      const Val row = keyWarp_ * schedule_.queries() + rowOf(half);
      for (int i = 2 * half; i < sumCount(); i += 4)
        (stagedSums(row, columnOf(0), 2) + i / 4 * 8).store(vectorOf(softmax.sums().subspan(i, 2)));
      const Val total = acrossRow(kernel_, softmax.total(half), added);
      stagedStatistics(row).store(codegen::vectorOf(Vals{softmax.origin(half), total}));
    }
  }

  Val joinWarps(Val row, Val column, int lanes) {
    std::vector<SoftmaxPart> parts;
    for (int part = 0; part < schedule_.keyWarps; ++part) {
      const int rows = part * schedule_.queries();
      const Val statistics = (stagedStatistics(row) + rows * 2).load(2);
      parts.push_back({statistics[0], statistics[1],
                       (stagedSums(row, column, lanes) + rows * stagingPitch(schedule_.width)).load(lanes)});
    }
    return attentionResult(kernel_, parts);
  }

  BlockKernel& kernel_;
  AttentionSchedule schedule_;
  ir::AttentionOp op_;
  Arithmetic arithmetic_;
  Expr keys_;
  Val thread_;
  Val lane_;
  Val warp_;
  Val warpQuery_;  // the warp's first, within the block
  Val keyWarp_;
  Val queryTile_;
  Coordinates head_;  // the batch item and the head
  Val firstQuery_;
  // If not null, this many keys exist and have no bias for any of the block's queries.
  Val plainKeys_;
  // Whether all that the bias does to the warp's rows is to hide the keys from their `ends_` on.
  Val onlyHides_;
  std::array<Val, 2> ends_;
};

}  // namespace

bool canEmit(ir::AttentionOp attention) {
  const auto fits = [](mlir::Value operand) {
    return ir::shapeOf(operand)[3].asConstant().value_or(INT64_MAX) <= kWidestHead;
  };
  return arithmeticOf(attention) && fits(attention.getKey()) && fits(attention.getValue());
}

bool gainsBySummary(ir::AttentionOp attention) {
  constexpr int64_t kFewKeys = 256;
  return attention.getBias() && !attention->hasAttr(passes::kOneRowAttribute) &&
         !ir::provablyAtMost(ir::shapeOf(attention.getKey())[2], kFewKeys);
}

std::vector<Plan> planAttention(const Fusion& fusion, const Hardware& hardware) {
  auto op = mlir::cast<ir::AttentionOp>(fusion.hero());
  const Shape& shape = ir::shapeOf(op);
  const int64_t oneWarpEach = hardware.multiprocessors * kWarpQueries;
  const std::array samples{oneWarpEach, 2 * oneWarpEach, 4 * oneWarpEach, 16 * oneWarpEach, 64 * oneWarpEach};
  return planVariants(
      shape[0] * shape[1] * roundUp(shape[2], kWarpQueries), samples, [&](int64_t allQueries) {
        const AttentionSchedule schedule = scheduleAttention(op, allQueries, hardware);
        return Plan{.description = llvm::formatv("attention, {0} queries by {1}x{2} keys{3}{4}",
                                                 schedule.queries(), schedule.keyWarps, schedule.warpKeys,
                                                 schedule.usesGroupProducts ? " in groups" : "",
                                                 schedule.residency.isOneWave ? ", one wave" : ""),
                    .blocks = ir::product(gridOf(shape, schedule)),
                    .threads = schedule.threads(),
                    .emit = [=](BlockKernel& kernel) { AttentionEmitter(kernel, schedule).emit(); },
                    .sharedBytes = schedule.sharedBytes(),
                    .residency = schedule.residency};
      });
}

}  // namespace planish::cuda
