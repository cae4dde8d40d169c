// Products in tile registers, which load rows that lie at a steady stride. Other rows are gathered first.
// The vector units finish one tile's sums while the tile unit computes the next's.
#include "targets/cpu/product_emitter.h"
#include "targets/cpu/tile_unit.h"

namespace planish::cpu {
namespace {

// Unrolling a small window spares the divisions that find each run.
constexpr int64_t kMostUnrolledRuns = 9;

class TileProductEmitter : ProductEmitter {
 public:
  explicit TileProductEmitter(Task& task)
      : ProductEmitter(task),
        depth_(ir::shapeOf(op_.getLhs())[2]),
        run_(ir::longestRun(op_.getLhs(), 2)),
        elementBytes_(byteWidth(tile_.dot.lhs)),
        lanes_(kTileRowBytes / elementBytes_),
        turns_(ceilDiv(depth_, lanes_)),
        gatheredStride_(floorDiv(spreadRowBytes(turns_ * kTileRowBytes), elementBytes_)),
        gathered_(task.allocate(task.storageType(tile_.dot.lhs), gatheredStride_ * tile_.rows)),
        stride_(strideOfWholeRows(op_.getLhs(), lanes_)),
        unfinished_(task.allocate(task.indexType(), 4)) {}

  std::string emit() {
    TileUnit unit(task_, tile_.dot.lhs);
    setUnfinished(0, 0, 0, 0);
    forEachTile([&](const Rows& rows) {
      // Whole registers are read, so the last tile starts early rather than end past the operand.
      const Expr spare = ir::roundUp(rows.count, kTileRows) - rows.count;
      const Expr early =
          stride_ ? task_.bind(select(task_.value(rows.first - spare) < 0, 0, task_.value(spare)), kTileRows)
                  : 0;
      const TileUnit::Matrix left = leftOperand(rows, early);
      forEachPanel(rows, 0, [&](const Work& work) {
        const Expr share = ceilDiv(tile_.rows, max(turns_, 1));
        task_.when(-turns_, [&] { finishSome(0, tile_.rows); });
        unit.multiply({.left = left,
                       .rows = rows.count,
                       .panel = packedAt(work.panel, 0, 0),
                       .vectors = tile_.vectors,
                       .turns = turns_,
                       .sums = {sums_, task_.i64(tile_.width() * sums_.elementBytes())},
                       .keepsPanel = schedule_.panelsPerStage == 1},
                      [&](const Expr& turn) {
                        prefetch(work, turn);
                        finishSome(turn * share, share);
                      });
        setUnfinished(rows.first, rows.count, work.panel, early);
      });
    });
    unit.release();
    finishSome(0, tile_.rows);
    return description();
  }

 private:
  void setUnfinished(const Expr& firstRow, const Expr& rows, const Expr& panel, const Expr& early) {
    for (const auto [i, field] : llvm::enumerate(std::array{firstRow, rows, panel, early}))
      (unfinished_ + static_cast<int64_t>(i)).store(task_.value(field));
  }

  void finishSome(const Expr& start, const Expr& most) {
    const auto field = [&](int64_t i, const Expr& extent) {
      return task_.bind((unfinished_ + i).load(), extent);
    };
    const Expr count = task_.let(max(min(field(1, tile_.rows + 1) - start, most), 0), tile_.rows + 1);
    finish(task_.let(field(0, rows_) + start, rows_), count, field(2, ceilDiv(columns_, tile_.width())),
           task_.at(sums_, (field(3, kTileRows) + start) * tile_.width()));
  }

  void prefetch(const Work& work, const Expr& turn) {
    const Expr bytes = prefetchStep_ * kTileRows;
    task_.forEach(ceilDiv(bytes, kCacheLineBytes), [&](const Expr& line) {
      task_.prefetch(task_.at(work.prefetch, turn * bytes + line * kCacheLineBytes));
    });
  }

  TileUnit::Matrix leftOperand(const Rows& rows, const Expr& early) {
    const auto gathered = [&] {
      task_.forEach(rows.count, [&](const Expr& row) { gatherRow(rows.first + row, row * gatheredStride_); });
      return Vals{gathered_.address(), task_.value(gatheredStride_ * elementBytes_)};
    };
    const auto inPlace = [&] {
      const ir::Access access =
          ir::traceOperand(op_.getLhs(), Coordinates{batch_, task_.let(rows.first - early, rows_), 0});
      return Vals{task_.at(task_.input(access.root), access.offset()).address(),
                  task_.value(*stride_ * elementBytes_)};
    };
    const Vals left =
        stride_ ? task_.ifElse(equal(task_.value(mod(rows.count + early, kTileRows)), 0), inPlace, gathered)
                : gathered();
    return {{left[0], gathered_.elementType()}, left[1]};
  }

  void gatherRow(const Expr& row, const Expr& place) {
    const Val zeros = task_.integer(Task::vectorType(gathered_.elementType(), lanes_), 0);
    // What fills the last turn meets zeros, but must not be NaN.
    if (depth_.knownDivisor() % lanes_ != 0)
      task_.at(gathered_, place + max(turns_ - 1, 0) * lanes_).store(zeros);
    const auto gatherRun = [&](const Expr& number) {
      const ir::Access access =
          ir::traceOperand(op_.getLhs(), Coordinates{batch_, row, number * run_.length});
      const auto fill = [&](bool isInside) {
        task_.forEachVector(run_.length, lanes_, [&](const Expr& k, const Lanes& some) {
          task_.store(gathered_, place + number * run_.length + k,
                      isInside ? task_.load(task_.input(access.root), access.offset() + k * run_.stride, some)
                               : zeros,
                      some);
        });
      };
      const Val isInside = task_.allHold(access.guards);
      if (!isInside) return fill(true);
      task_.ifThen(isInside, [&] { fill(true); }, [&] { fill(false); });
    };
    const Expr runs = run_.length == depth_ ? 1 : floorDiv(depth_, run_.length);
    if (!runs.isConstant() || runs.constantTerm() > kMostUnrolledRuns) return task_.forEach(runs, gatherRun);
    for (const int64_t number : llvm::seq(runs.constantTerm())) gatherRun(number);
  }

  Expr depth_;  // in elements
  ir::Run run_;
  int elementBytes_;
  int lanes_;
  Expr turns_;
  Expr gatheredStride_;
  Pointer gathered_;
  std::optional<Expr> stride_;
  // Where the tile belongs whose sums are in memory.
  Pointer unfinished_;
};

}  // namespace

std::string emitTileProduct(Task& task) { return TileProductEmitter(task).emit(); }

}  // namespace planish::cpu
