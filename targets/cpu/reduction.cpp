// Reductions and row programs. A vector holds either part of one row, or one element of each of several rows.
#include "passes/matching.h"
#include "targets/common/math.h"
#include "targets/common/scalar_ops.h"
#include "targets/cpu/windows.h"

namespace planish::cpu {
namespace {

// Longer sums are made of partial sums, which keeps their rounding error small.
constexpr int64_t kLongestSum = 2048;
constexpr int64_t kLongestKeptRow = 1 << 18;
// Combining these among themselves first shortens the chain through the running total.
constexpr int64_t kVectorsPerTurn = 4;
// More work than this hides that chain anyway, and copies of it are slow to compile.
constexpr int64_t kMostRepeatedOperations = 6;

// The axes [first, end) of a tensor, in the order in which it has them.
Sweep sweepOverAxes(ir::TensorType type, int first, int end) {
  std::vector<int> order;
  for (const int axis : type.layout().order(type.rank()))
    if (axis >= first && axis < end) order.push_back(axis - first);
  return Sweep::over({type.shape().begin() + first, type.shape().begin() + end}, ir::Layout::ordered(order));
}

class ReductionEmitter {
 public:
  explicit ReductionEmitter(Task& task)
      : task_(task), fusion_(task.fusion()), reductions_(fusion_.reductions()) {
    const bool isRowProgram = fusion_.isRowProgram();
    source_ = reductions_.empty() ? fusion_.hero()->getResult(0) : reductions_[0]->getOperand(0);
    const ir::TensorType type = ir::typeOf(isRowProgram ? fusion_.hero()->getResult(0) : source_);
    const int rank = static_cast<int>(type.rank());
    const int kept = isRowProgram ? rank - 1 : static_cast<int>(ir::shapeOf(reductions_[0]).size());
    lanes_ = task.processor().lanes(type.dtype());
    rows_ = sweepOverAxes(type, 0, kept);
    columns_ = sweepOverAxes(type, kept, rank);
    const Coordinates row = ir::indicesOver(std::span(type.shape()).first(kept), rank);
    const Sweep merged = columns_.merged(
        [&](const Coordinates& column) { return offsetsRead(fusion_, source_, joined(row, column)); });
    alongRows_ = prefersLanesAlong(merged);
    if (alongRows_) columns_ = merged;
    // A pass then takes whole cache lines, in independent chains, and there are still some to share.
    for (const int most = kChains * lanes_; !alongRows_ && !isWindow() && lanes_ > 1 && lanes_ < most &&
                                            (rows_.shape.back().knownDivisor() % (int64_t{8} * lanes_) == 0 ||
                                             provablyAtMost(32 * lanes_, rows_.shape.back()));)
      lanes_ *= 2;
    // The last pass of a softmax would otherwise compute every exponential again.
    if (!isWindow() && isRowProgram && !reductions_.empty() &&
        passes::asMap(reductions_.back().getSource(), ir::ScalarOp::exp)) {
      keptValue_ = reductions_.back().getSource();
      if (alongRows_)
        kept_ =
            task.allocate(task.computeType(type.dtype()), min(columns_.shape[0], kLongestKeptRow) + lanes_);
    }
  }

  std::string emit() {
    const Expr cost = ir::product(columns_.shape);
    if (alongRows_) {
      task_.forEachOfShare(rows_.shape,
                           max(floorDiv(kElementsPerTask, max(cost * std::ssize(reductions_), lanes_)), 1),
                           [&](const Coordinates& counters) { emitRow(rows_.coordinates(counters), {}); });
    } else if (isWindow() && !fusion_.isRowProgram()) {
      emitWindows(task_, reductions_[0], rows_.withUsefulLanes(lanes_), columns_, lanes_);
    } else {
      forEachVectorOfShare(
          task_, rows_.withUsefulLanes(lanes_), lanes_, cost,
          [&](const Coordinates& row, const Lanes& lanes) { emitRow(row, lanes); }, Unrolling::never);
    }
    return toText(fusion_.isRowProgram() ? "row program " : "reduction ", ir::str(rows_.shape), " over ",
                  ir::str(columns_.shape), alongRows_ ? "" : ", lanes across rows");
  }

 private:
  // Whichever way makes more of the loads consecutive and fills the lanes.
  bool prefersLanesAlong(const Sweep& columns) const {
    const Coordinates row = ir::indicesOver(rows_.shape);
    const Coordinates column = ir::indicesOver(columns.shape, static_cast<int>(row.size()));
    const std::vector<Expr> offsets =
        offsetsRead(fusion_, source_, joined(rows_.coordinates(row), columns.coordinates(column)));
    const auto merit = [&](const Expr& index, const Expr& extent) {
      constexpr double kGatherCost = 6;
      const bool gathers = llvm::any_of(offsets, [&](const Expr& offset) {
        const auto stride = ir::strideAlong(offset, index);
        return !stride || stride->bounds().low < -1 || (stride->bounds().high > 1 && *stride != 2);
      });
      const bool skips = llvm::any_of(
          offsets, [&](const Expr& offset) { return ir::strideAlong(offset, index) == Expr(2); });
      return static_cast<double>(std::min<int64_t>(passes::typicalSize(extent), lanes_)) / (gathers
                                                                                                ? kGatherCost
                                                                                            : skips ? 2
                                                                                                    : 1);
    };
    return merit(column.back(), columns.shape.back()) >= merit(row.back(), rows_.shape.back());
  }

  bool isWindow() const { return !alongRows_ && cpu::isWindow(columns_); }

  void emitRow(const Coordinates& row, const Lanes& lanes) {
    Elements elements(task_, lanes);
    Val total;
    for (ir::ReduceOp reduce : reductions_) {
      total = isWindow() ? reduceWindows(task_, reduce, columns_, elements, {row}, lanes)[0]
                         : reduceAxes(reduce, elements, row, lanes, {});
      if (alongRows_) total = reduceLanes(total, [&](Val a, Val b) { return combine(reduce, a, b); });
      elements.provide(reduce, total);
    }
    if (!fusion_.isRowProgram()) return elements.finish(row, total);
    const auto finisher = [&](bool isKept) {
      return [&, isKept](const Expr& column, const Lanes& some) {
        Elements each = elements.with(some);
        const Coordinates at = joined(row, {column});
        if (isKept) each.provide(keptValue_, task_.at(kept_, column - some.index).load(lanes_));
        if (keptValue_ && !alongRows_) each.provide(keptValue_, exponential(each, at));
        each.finish(at, each.read(fusion_.hero()->getResult(0), at));
      };
    };
    const auto finish = finisher(false);
    const Expr& length = columns_.shape[0];
    if (!alongRows_) return task_.forEach(length, [&](const Expr& column) { finish(column, lanes); });
    if (!keptValue_) return task_.forEachVector(length, lanes_, finish, task_.unrollingOfFusion());
    task_.when(
        kLongestKeptRow - length, [&] { task_.forEachVector(length, lanes_, finisher(true)); },
        [&] { task_.forEachVector(length, lanes_, finish); });
  }

  Val exponential(Elements& elements, const Coordinates& at) {
    const Val difference = elements.read(keptValue_.getDefiningOp()->getOperand(0), at).spread(lanes_);
    return isDouble(difference) ? exp(difference) : expOfDifference(difference);
  }

  // A row that is too long to keep overwrites one last place.
  Val keepExponential(Elements& elements, const Coordinates& at, const Expr& column) {
    const Val value = exponential(elements, at);
    if (!alongRows_) return value;
    task_
        .at(kept_, provablyAtMost(columns_.shape[0], kLongestKeptRow) ? column : min(column, kLongestKeptRow))
        .aligned(kept_.elementBytes())
        .store(value);
    return value;
  }

  Val combine(ir::ReduceOp reduce, Val a, Val b) const {
    // A NaN reaches a softmax's sum anyway.
    if (keptValue_ && reduce.getReduction() == ir::Reduction::maximum) return max(a, b);
    return codegen::combine(reduce.getReduction(), ir::dtypeOf(reduce), a, b);
  }
  Val identity(ir::ReduceOp reduce) {
    return identityOf(task_, reduce.getReduction(), ir::dtypeOf(reduce)).spread(lanes_);
  }

  // Combines along the loops for which `counters` has no value yet.
  Val reduceAxes(ir::ReduceOp reduce, const Elements& elements, const Coordinates& row, const Lanes& lanes,
                 const Coordinates& counters) {
    const auto read = [&](const Expr& counter, const Lanes& some) {
      Elements each = elements.with(some);
      const Coordinates at = joined(row, columns_.coordinates(joined(counters, {counter})));
      return reduce.getSource() == keptValue_ ? keepExponential(each, at, counter - some.index)
                                              : each.read(reduce.getSource(), at);
    };
    const bool isInnermost = counters.size() + 1 == columns_.shape.size();
    const auto part = [&](const Expr& start, const Expr& count) {
      if (isInnermost && alongRows_) {
        const int64_t dividing = std::gcd(count.knownDivisor(), kVectorsPerTurn * lanes_) / lanes_;
        const bool needsRemainder = dividing <= 1 && !provablyAtMost(count, 2 * kVectorsPerTurn * lanes_);
        const bool isCheap =
            reduce.getSource() == keptValue_ ||
            llvm::count_if(fusion_.body(), llvm::IsaPred<ir::MapOp>) <= kMostRepeatedOperations;
        const int64_t together = needsRemainder && isCheap ? kVectorsPerTurn : dividing;
        const Expr turns = together > 1 ? floorDiv(count, together * lanes_) : 0;
        const Lanes all = task_.makeLanes(lanes_);
        const auto addTurn = [&](const Expr& turn, const Vals& total) {
          Val sum;
          task_.interleave([&] {
            for (int64_t vector = 0; vector < together; ++vector) {
              const Val next =
                  read(start + (turn * together + vector) * lanes_ + all.index, all).spread(lanes_);
              sum = sum ? combine(reduce, sum, next) : next;
            }
          });
          return Vals{combine(reduce, total[0], sum)};
        };
        const Vals most =
            turns == 0 ? Vals{identity(reduce)} : task_.fold(turns, {identity(reduce)}, addTurn);
        const Expr done = turns * together * lanes_;
        if (done == count) return most[0];
        return task_.foldVectors(count - done, lanes_, most,
                                 [&](const Expr& at, const Lanes& some, const Vals& total) {
                                   const Val next = combine(reduce, total[0], read(start + done + at, some));
                                   return Vals{some.mask ? select(some.mask, next, total[0]) : next};
                                 })[0];
      }
      return task_.fold(count, {identity(reduce)}, [&](const Expr& at, const Vals& total) {
        const Val next = isInnermost
                             ? read(start + at, lanes)
                             : reduceAxes(reduce, elements, row, lanes, joined(counters, {start + at}));
        return Vals{combine(reduce, total[0], next)};
      })[0];
    };
    const Expr& extent = columns_.shape[counters.size()];
    const int64_t longest = kLongestSum * (isInnermost && alongRows_ ? lanes_ : 1);
    if (!isFloat(ir::dtypeOf(reduce)) || reduce.getReduction() != ir::Reduction::sum ||
        provablyAtMost(extent, longest))
      return part(0, extent);
    return task_.fold(
        ceilDiv(extent, longest), {identity(reduce)}, [&](const Expr& block, const Vals& total) {
          return Vals{total[0] +
                      part(block * longest, task_.let(min(extent - block * longest, longest), longest + 1))};
        })[0];
  }

  Task& task_;
  const codegen::Fusion& fusion_;
  std::vector<ir::ReduceOp> reductions_;
  mlir::Value source_;
  mlir::Value keptValue_;
  Pointer kept_;
  int lanes_ = 0;
  Sweep rows_;
  Sweep columns_;
  bool alongRows_ = false;
};

}  // namespace

std::string emitReduction(Task& task) { return ReductionEmitter(task).emit(); }

}  // namespace planish::cpu
