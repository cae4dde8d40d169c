#include <numbers>

#include "targets/cpu/attention.h"
#include "targets/cpu/tile_unit.h"

namespace planish::cpu {
namespace {

// Of float32 numbers or of pairs of bfloat16, in a register's row.
constexpr int kLanes = kTileRowBytes / 4;
constexpr int kVectors = 2;
// The rows and columns of one product, and the depth of one of its turns.
constexpr int kSide = kVectors * kLanes;

class TileAttentionEmitter {
 public:
  TileAttentionEmitter(Task& task, Coordinates head)
      : task_(task),
        op_(mlir::cast<ir::AttentionOp>(task.fusion().hero())),
        unit_(task, DType::bf16),
        head_(std::move(head)),
        keys_(ir::shapeOf(op_.getKey())[2]),
        depth_(ir::shapeOf(op_.getKey())[3]),
        columns_(ir::shapeOf(op_)[3]),
        keyPanels_(ceilDiv(keys_, kSide)),
        depthTurns_(ceilDiv(depth_, kSide)),
        packedKeys_(task.allocate(task.integerType(32), keyPanels_ * depthTurns_ * kLanes * kSide)),
        packedValues_(
            task.allocate(task.integerType(32), ceilDiv(columns_, kSide) * keyPanels_ * kLanes * kSide)),
        queries_(allocateRows(DType::bf16, depthTurns_ * kSide)),
        scores_(allocateRows(DType::f32, keyPanels_ * kSide)),
        weights_(allocateRows(DType::bf16, keyPanels_ * kSide)),
        mixed_(allocateRows(DType::f32, ir::roundUp(columns_, kSide))),
        statistics_(task.allocate(task.f32Type(), kSide)) {}

  void emit(const Expr& firstQuery, const Expr& count) {
    packKeys();
    packValues();
    task_.forEach(ceilDiv(count, kSide), [&](const Expr& tile) {
      const Expr rows = task_.let(min(count - tile * kSide, kSide), kSide + 1);
      // Each stage goes over all rows, so that one row's chain of operations overlaps the next's.
      const auto forEachRow = [&](void (TileAttentionEmitter::*stage)(const Expr&, const Expr&)) {
        task_.forEach(rows, [&](const Expr& row) { (this->*stage)(row, firstQuery + tile * kSide + row); });
      };
      forEachRow(&TileAttentionEmitter::packQuery);
      multiply(queries_, rows, packedKeys_, keyPanels_, depthTurns_, scores_);
      forEachRow(&TileAttentionEmitter::findHighest);
      forEachRow(&TileAttentionEmitter::weigh);
      multiply(weights_, rows, packedValues_, ceilDiv(columns_, kSide), keyPanels_, mixed_);
      forEachRow(&TileAttentionEmitter::finish);
    });
    unit_.release();
  }

 private:
  struct Rows {
    Pointer start;
    Expr stride;
  };

  Rows allocateRows(DType dtype, const Expr& length) {
    const Expr stride = floorDiv(spreadRowBytes(length * byteWidth(dtype)), byteWidth(dtype));
    return {task_.allocate(task_.storageType(dtype), stride * kSide), stride};
  }
  Pointer at(const Rows& rows, const Expr& row, const Expr& column) {
    return task_.at(rows.start, row * rows.stride + column);
  }
  Coordinates inHead(const Expr& row, const Expr& column) const { return {head_[0], head_[1], row, column}; }

  void multiply(const Rows& left, const Expr& rows, const Pointer& packed, const Expr& panels,
                const Expr& turns, const Rows& sums) {
    const auto matrix = [&](const Rows& all, const Expr& column) {
      return TileUnit::Matrix{at(all, 0, column), task_.value(all.stride * all.start.elementBytes())};
    };
    task_.forEach(panels, [&](const Expr& panel) {
      unit_.multiply({matrix(left, 0), rows, task_.at(packed, panel * turns * kLanes * kSide), kVectors,
                      turns, matrix(sums, panel * kSide)});
    });
  }

  // One group of `kSide` elements of a row as bfloat16, with zeros past its end.
  Val halvesOf(mlir::Value tensor, const Expr& row, const Expr& group) {
    const Lanes some = task_.firstLanes(kSide, ir::shapeOf(tensor)[3] - group * kSide);
    Val wide = Elements(task_, some).read(tensor, inHead(row, group * kSide + some.index)).spread(kSide);
    if (some.mask) wide = select(some.mask, wide, 0);
    if (ir::typeOf(ir::operandRoot(tensor)).storage() != DType::bf16) return task_.roundToBf16(wide);
    return convert(shiftRightUnsigned(bitcast(wide, task_.integerType(32)), 16), task_.integerType(16));
  }
  Val inPairs(Val halves) { return reinterpret(halves, Task::vectorType(task_.integerType(32), kLanes)); }

  void packKeys() {
    task_.forEach(keyPanels_ * kVectors, [&](const Expr& vector) {
      task_.forEach(depthTurns_, [&](const Expr& turn) {
        Vals keys;
        for (int lane = 0; lane < kLanes; ++lane)
          keys.push_back(inPairs(halvesOf(op_.getKey(), task_.clamped(vector * kLanes + lane, keys_), turn)));
        const Expr firstStep = (floorDiv(vector, kVectors) * depthTurns_ + turn) * kLanes;
        for (const auto [step, pairs] : llvm::enumerate(transposed(keys)))
          task_
              .at(packedKeys_,
                  (firstStep + static_cast<int64_t>(step)) * kSide + mod(vector, kVectors) * kLanes)
              .store(pairs);
      });
    });
  }

  void packValues() {
    const Expr steps = keyPanels_ * kLanes;
    task_.forEach(steps, [&](const Expr& step) {
      task_.forEach(ceilDiv(columns_, kSide), [&](const Expr& panel) {
        const auto valuesOf = [&](const Expr& key) {
          return select(task_.value(key) < task_.value(keys_),
                        halvesOf(op_.getValue(), task_.clamped(key, keys_), panel), 0);
        };
        const Val even = valuesOf(2 * step);
        const Val odd = valuesOf(2 * step + 1);
        for (int64_t vector = 0; vector < kVectors; ++vector) {
          const auto lanes = llvm::map_to_vector(
              llvm::seq(kSide), [&](int64_t lane) { return vector * kLanes + lane / 2 + lane % 2 * kSide; });
          task_.at(packedValues_, (panel * steps + step) * kSide + vector * kLanes)
              .store(inPairs(codegen::shuffle(even, odd, lanes)));
        }
      });
    });
  }

  void packQuery(const Expr& row, const Expr& query) {
    task_.forEach(depthTurns_, [&](const Expr& turn) {
      at(queries_, row, turn * kSide).store(halvesOf(op_.getQuery(), query, turn));
    });
  }

  // Also scales the scores and adds the bias. Those past the last key become minus infinity.
  void findHighest(const Expr& row, const Expr& query) {
    const Val lowest = task_.f32(-std::numeric_limits<double>::infinity(), kLanes);
    if (keys_.knownDivisor() % kSide != 0)
      task_.when(keyPanels_ * kSide - kLanes - max(keys_, 1),
                 [&] { at(scores_, row, keyPanels_ * kSide - kLanes).store(lowest); });
    const Val highest = task_.foldVectors(
        keys_, kLanes, {lowest}, [&](const Expr& key, const Lanes& some, const Vals& carried) {
          const Pointer place = at(scores_, row, key - some.index);
          Val score = place.load(kLanes) * op_.getScale().convertToDouble();
          if (op_.getBias()) score = score + Elements(task_, some).read(op_.getBias(), inHead(query, key));
          if (some.mask) score = select(some.mask, score, lowest);
          place.store(score);
          return Vals{max(carried[0], score)};
        })[0];
    task_.at(statistics_, row).store(reduceLanes(highest, [](Val a, Val b) { return max(a, b); }));
  }

  void weigh(const Expr& row, const Expr& /*query*/) {
    const Val highest = task_.at(statistics_, row).load();
    const Val totals =
        task_.fold(keyPanels_, {task_.f32(0, kSide)}, [&](const Expr& panel, const Vals& sums) {
          const Val weights = task_.exp2NonPositive((at(scores_, row, panel * kSide).load(kSide) - highest) *
                                                    std::numbers::log2e);
          at(weights_, row, panel * kSide).store(task_.roundToBf16(weights));
          return Vals{sums[0] + weights};
        })[0];
    task_.at(statistics_, row).store(factorFor(reduceLanes(totals, [](Val a, Val b) { return a + b; })));
  }

  void finish(const Expr& row, const Expr& query) {
    const Val factor = task_.at(statistics_, row).load();
    task_.forEachVector(columns_, kLanes, [&](const Expr& column, const Lanes& some) {
      Elements(task_, some)
          .finish(inHead(query, column),
                  normalized(op_, at(mixed_, row, column - some.index).load(kLanes), factor));
    });
  }

  Task& task_;
  ir::AttentionOp op_;
  TileUnit unit_;
  Coordinates head_;
  Expr keys_;
  Expr depth_;
  Expr columns_;
  Expr keyPanels_;
  Expr depthTurns_;
  Pointer packedKeys_;    // [keys / kSide, depth / 2, kSide] pairs
  Pointer packedValues_;  // [columns / kSide, keys / 2, kSide] pairs
  Rows queries_;
  Rows scores_;
  Rows weights_;
  Rows mixed_;
  // Each row's highest score, and then its factor.
  Pointer statistics_;
};

}  // namespace

void attendInTiles(Task& task, const Coordinates& head, const Expr& firstQuery, const Expr& count) {
  TileAttentionEmitter(task, head).emit(firstQuery, count);
}

}  // namespace planish::cpu
