// Attention for a few vectors of queries at a time. Scores are kept with a query in each lane, so the softmax
// never crosses lanes, and keys and values are read where they lie.
#include "targets/cpu/attention.h"

#include <numbers>

namespace planish::cpu {
namespace {

// Of a register tile, for both products.
constexpr int kVectors = 2;
// So few would leave most lanes idle, as in decoding. Each then has a key in each lane instead.
constexpr int kMostLoneQueries = 2;
constexpr int kVectorsOfLoneQuery = 8;

// Lane i of the result is the sum of the lanes of vector i.
Val sumsOfEach(Vals vectors) {
  std::vector<int64_t> even(vectors.size());
  std::vector<int64_t> odd(vectors.size());
  for (int64_t lane = 0; lane < std::ssize(vectors); ++lane)
    std::tie(even[lane], odd[lane]) = std::pair(2 * lane, 2 * lane + 1);
  for (size_t count = vectors.size(); count > 1; count /= 2)
    for (size_t i = 0; i < count; i += 2)
      vectors[i / 2] = codegen::shuffle(vectors[i], vectors[i + 1], even) +
                       codegen::shuffle(vectors[i], vectors[i + 1], odd);
  return vectors[0];
}

class AttentionEmitter {
 public:
  explicit AttentionEmitter(Task& task)
      : task_(task),
        op_(mlir::cast<ir::AttentionOp>(task.fusion().hero())),
        lanes_(task.processor().lanes(DType::f32)),
        inTiles_(attendsInTiles(op_, task.processor())),
        width_(inTiles_ ? kQueriesInTiles : int64_t{kVectors} * lanes_),
        keysPerTile_(task.processor().vectorRegisters >= 32 ? 8 : 6),
        queries_(ir::shapeOf(op_)[2]),
        keys_(ir::shapeOf(op_.getKey())[2]),
        depth_(ir::shapeOf(op_.getKey())[3]) {}

  std::string emit() {
    const Shape& shape = ir::shapeOf(op_);
    const Coordinates at = task_.split({shape[0], shape[1], ceilDiv(queries_, width_)});
    head_ = {at[0], at[1]};
    firstQuery_ = at[2] * width_;
    const Expr count = task_.let(min(queries_ - firstQuery_, width_), width_ + 1);
    factors_ = task_.allocate(task_.f32Type(), width_);
    weights_ = task_.allocate(
        task_.f32Type(), inTiles_ ? keys_ + 2 * lanes_ : (ir::roundUp(keys_, keysPerTile_) + 1) * width_);

    const auto together = [&] {
      if (inTiles_) return attendInTiles(task_, head_, firstQuery_, count);
      packedQueries_ = task_.allocate(task_.f32Type(), ir::roundUp(depth_, lanes_) * width_);
      task_.forEach(ceilDiv(count, lanes_), [&](const Expr& vector) { packQueries(vector); });
      task_.when(count - lanes_ - 1, [&] { weigh(kVectors); }, [&] { weigh(1); });
      const int height = lanes_ > 4 ? lanes_ / 2 : lanes_;
      task_.forEach(ceilDiv(count, height),
                    [&](const Expr& tile) { mixValues(tile * height, height, width_, width_); });
    };
    const auto oneByOne = [&] {
      task_.forEach(count, [&](const Expr& row) {
        weighAlone(row);
        mixValues(row, 1, int64_t{kVectorsOfLoneQuery} * lanes_, 1);
      });
    };
    task_.when(
        (queries_.isConstant() && provablyAtMost(queries_, width_) ? queries_ : count) - kMostLoneQueries - 1,
        together, oneByOne);
    return toText("attention ", ir::str(Shape{shape[0], shape[1], queries_, keys_, depth_}),
                  inTiles_ ? " in tile registers" : "");
  }

 private:
  Coordinates inHead(const Expr& row, const Expr& column) const { return {head_[0], head_[1], row, column}; }

  void packQueries(const Expr& vector) {
    task_.forEach(ceilDiv(depth_, lanes_), [&](const Expr& part) {
      const Lanes lanes = task_.firstLanes(lanes_, depth_ - part * lanes_);
      Vals rows;
      for (int row = 0; row < lanes_; ++row) {
        const Expr query = task_.clamped(firstQuery_ + vector * lanes_ + row, queries_);
        rows.push_back(Elements(task_, lanes)
                           .read(op_.getQuery(), inHead(query, part * lanes_ + lanes.index))
                           .spread(lanes_));
      }
      for (const auto [i, column] : llvm::enumerate(transposed(rows)))
        task_.at(packedQueries_, (part * lanes_ + static_cast<int64_t>(i)) * width_ + vector * lanes_)
            .store(column);
    });
  }

  // Stores the scores, and returns the highest for each query.
  Vals score(int vectors) {
    std::vector<Lanes> queries;
    queries.reserve(vectors);
    for (int vector = 0; vector < vectors; ++vector)
      queries.push_back(
          task_.firstLanes(lanes_, vector + 1 < vectors ? lanes_ : queries_ - firstQuery_ - vector * lanes_));
    const Vals lowest(vectors, task_.f32(-std::numeric_limits<double>::infinity(), lanes_));
    return task_.fold(ceilDiv(keys_, keysPerTile_), lowest, [&](const Expr& tile, Vals highest) {
      Coordinates keys;
      for (int row = 0; row < keysPerTile_; ++row)
        keys.push_back(task_.clamped(tile * keysPerTile_ + row, keys_));
      const Vals sums = task_.fold(
          depth_, Vals(keys.size() * vectors, task_.f32(0, lanes_)), [&](const Expr& d, const Vals& carried) {
            return task_.addOuterProduct(
                carried, vectors,
                [&](int row) { return Elements(task_).read(op_.getKey(), inHead(keys[row], d)); },
                [&](int vector) {
                  return task_.at(packedQueries_, d * width_ + vector * lanes_).load(lanes_);
                });
          });
      for (int row = 0; row < keysPerTile_; ++row) {
        for (int vector = 0; vector < vectors; ++vector) {
          Val score = sums[row * vectors + vector] * op_.getScale().convertToDouble();
          const Expr query = firstQuery_ + vector * lanes_ + queries[vector].index;
          if (op_.getBias())
            score = score + Elements(task_, queries[vector]).read(op_.getBias(), inHead(query, keys[row]));
          task_.at(weights_, (tile * keysPerTile_ + row) * width_ + vector * lanes_).store(score);
          highest[vector] = max(highest[vector], score);
        }
      }
      return highest;
    });
  }

  // Leaves the softmax as weights, and a factor for each query.
  void weigh(int vectors) {
    const Vals highest = score(vectors);
    const auto addKeys = [&](const Expr& first, int count, Vals sums) {
      task_.interleave([&] {
        for (const int i : llvm::seq(count * vectors))
          sums[i % vectors] =
              sums[i % vectors] +
              exponentiate(task_.at(weights_, (first + i / vectors) * width_ + i % vectors * lanes_),
                           highest[i % vectors]);
      });
      return sums;
    };
    const int together = kChains / vectors;
    Vals totals = task_.fold(
        floorDiv(keys_, together), Vals(vectors, task_.f32(0, lanes_)),
        [&](const Expr& turn, const Vals& sums) { return addKeys(turn * together, together, sums); });
    totals = task_.fold(mod(keys_, together), totals, [&](const Expr& back, const Vals& sums) {
      return addKeys(keys_ - 1 - back, 1, sums);
    });
    for (int vector = 0; vector < vectors; ++vector)
      (factors_ + vector * lanes_).store(factorFor(totals[vector]));
  }

  // Like `weigh`, but for one query, whose weights are consecutive from its row on.
  void weighAlone(const Expr& row) {
    const Expr query = firstQuery_ + row;
    const Expr vectors = ceilDiv(keys_, lanes_);
    const Val lowest = task_.f32(-std::numeric_limits<double>::infinity(), lanes_);
    const Val highest = task_.fold(vectors, {lowest}, [&](const Expr& vector, const Vals& carried) {
      Coordinates keys;
      for (int lane = 0; lane < lanes_; ++lane) keys.push_back(task_.clamped(vector * lanes_ + lane, keys_));
      const Vals products = task_.foldVectors(depth_, lanes_, Vals(lanes_, task_.f32(0, lanes_)),
                                              [&](const Expr& d, const Lanes& some, Vals sums) {
                                                Elements elements(task_, some);
                                                for (const auto [sum, key] : llvm::zip(sums, keys)) {
                                                  const Val next = task_.multiplyAdd(
                                                      elements.read(op_.getQuery(), inHead(query, d)),
                                                      elements.read(op_.getKey(), inHead(key, d)), sum);
                                                  sum = some.mask ? select(some.mask, next, sum) : next;
                                                }
                                                return sums;
                                              });
      const Lanes some = task_.firstLanes(lanes_, keys_ - vector * lanes_);
      Val score = sumsOfEach(products) * op_.getScale().convertToDouble();
      if (op_.getBias())
        score =
            score + Elements(task_, some).read(op_.getBias(), inHead(query, vector * lanes_ + some.index));
      if (some.mask) score = select(some.mask, score, lowest);
      task_.at(weights_, row + vector * lanes_).store(score);
      return Vals{max(carried[0], score)};
    })[0];
    const Val shift = reduceLanes(highest, [](Val a, Val b) { return max(a, b); });
    const Val totals = task_.fold(vectors, {task_.f32(0, lanes_)}, [&](const Expr& vector, const Vals& sums) {
      return Vals{sums[0] + exponentiate(task_.at(weights_, row + vector * lanes_), shift)};
    })[0];
    task_.at(factors_, row).store(factorFor(reduceLanes(totals, [](Val a, Val b) { return a + b; })));
  }

  Val exponentiate(const Pointer& scores, Val highest) {
    const Val weights = task_.exp2NonPositive((scores.load(lanes_) - highest) * std::numbers::log2e);
    scores.store(weights);
    return weights;
  }

  // A row's weights are `keyStride` apart.
  void mixValues(const Expr& firstRow, int height, int64_t tileWidth, int64_t keyStride) {
    const Expr& columns = ir::shapeOf(op_)[3];
    const Expr wholeTiles = floorDiv(columns, tileWidth);
    task_.forEach(wholeTiles, [&](const Expr& tile) {
      mixTile(firstRow, height, tile * tileWidth, tileWidth, keyStride);
    });
    if (const Expr rest = mod(columns, tileWidth); rest != 0)
      mixTile(firstRow, height, wholeTiles * tileWidth, rest.constantTerm(), keyStride);
  }

  void mixTile(const Expr& firstRow, int height, const Expr& firstColumn, int64_t width, int64_t keyStride) {
    std::vector<std::pair<Expr, Lanes>> columns;
    for (int64_t column = 0; column < width; column += lanes_) {
      const Lanes lanes = task_.firstLanes(lanes_, width - column);
      columns.emplace_back(firstColumn + column + lanes.index, lanes);
    }
    const int vectors = static_cast<int>(columns.size());
    const Vals sums =
        task_.fold(keys_, Vals(height * columns.size(), task_.f32(0, lanes_)),
                   [&](const Expr& key, const Vals& carried) {
                     return task_.addOuterProduct(
                         carried, vectors,
                         [&](int row) { return task_.at(weights_, key * keyStride + firstRow + row).load(); },
                         [&](int vector) {
                           return Elements(task_, columns[vector].second)
                               .read(op_.getValue(), inHead(key, columns[vector].first));
                         });
                   });
    for (int row = 0; row < height; ++row) {
      const Expr query = firstQuery_ + firstRow + row;
      task_.when(queries_ - 1 - query, [&] {
        const Val factor = task_.at(factors_, firstRow + row).load();
        for (int vector = 0; vector < vectors; ++vector) {
          Elements(task_, columns[vector].second)
              .finish(inHead(query, columns[vector].first),
                      normalized(op_, sums[row * vectors + vector], factor));
        }
      });
    }
  }

  Task& task_;
  ir::AttentionOp op_;
  int lanes_;
  bool inTiles_;
  int64_t width_;
  int keysPerTile_;
  Expr queries_;
  Expr keys_;
  Expr depth_;
  Coordinates head_;
  Expr firstQuery_;
  Pointer packedQueries_;  // [depth, width]
  Pointer weights_;        // [keys, width]
  Pointer factors_;
};

}  // namespace

Vals transposed(Vals vectors) {
  const size_t count = vectors.size();
  std::vector<int64_t> low;
  std::vector<int64_t> high;
  for (size_t lane = 0; lane < count; ++lane) {
    low.push_back(static_cast<int64_t>(lane / 2 + lane % 2 * count));
    high.push_back(low.back() + static_cast<int64_t>(count / 2));
  }
  for (size_t round = 1; round < count; round *= 2) {
    Vals next;
    for (size_t i = 0; i < count / 2; ++i)
      for (const auto& lanes : {low, high})
        next.push_back(codegen::shuffle(vectors[i], vectors[i + count / 2], lanes));
    vectors = next;
  }
  return vectors;
}

std::string emitAttention(Task& task) { return AttentionEmitter(task).emit(); }

}  // namespace planish::cpu
