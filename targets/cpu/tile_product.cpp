// Products in tile registers, which load rows that lie at a steady stride. Other rows are gathered first.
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
        gathered_(task.allocate(task.storageType(tile_.dot.lhs), gatheredStride_ * tile_.rows)) {}

  std::string emit() {
    TileUnit unit(task_, tile_.dot.lhs);
    forEachTile([&](const Rows& rows) {
      const TileUnit::Matrix left = leftOperand(rows);
      forEachPanel(rows, 0, [&](const Work& work) {
        unit.multiply({.left = left,
                       .rows = rows.count,
                       .panel = packedAt(work.panel, 0, 0),
                       .vectors = tile_.vectors,
                       .turns = turns_,
                       .sums = {work.sums, task_.i64(tile_.width() * work.sums.elementBytes())},
                       .keepsPanel = schedule_.panelsPerStage == 1},
                      [&](const Expr& turn) { prefetch(work, turn); });
        finish(work);
      });
    });
    unit.release();
    return description();
  }

 private:
  void prefetch(const Work& work, const Expr& turn) {
    const Expr bytes = prefetchStep_ * kTileRows;
    task_.forEach(ceilDiv(bytes, kCacheLineBytes), [&](const Expr& line) {
      task_.prefetch(task_.at(work.prefetch, turn * bytes + line * kCacheLineBytes));
    });
  }

  TileUnit::Matrix leftOperand(const Rows& rows) {
    const auto gathered = [&] {
      task_.forEach(rows.count, [&](const Expr& row) { gatherRow(rows.first + row, row * gatheredStride_); });
      return Vals{gathered_.address(), task_.value(gatheredStride_ * elementBytes_)};
    };
    const std::optional<Expr> stride = strideOfWholeRows(op_.getLhs(), lanes_);
    const auto inPlace = [&] {
      const ir::Access access = ir::traceOperand(op_.getLhs(), Coordinates{batch_, rows.first, 0});
      return Vals{task_.at(task_.input(access.root), access.offset()).address(),
                  task_.value(*stride * elementBytes_)};
    };
    // A register that is not full would read past the operand's end.
    const Vals left = stride
                          ? task_.ifElse(equal(task_.value(mod(rows.count, kTileRows)), 0), inPlace, gathered)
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
};

}  // namespace

std::string emitTileProduct(Task& task) { return TileProductEmitter(task).emit(); }

}  // namespace planish::cpu
