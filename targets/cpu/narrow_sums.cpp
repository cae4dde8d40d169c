// Products of bytes on x86 without VNNI. `pmaddubsw` multiplies twice as many bytes as `pmaddwd`, but only
// into 16 bits. That is exact wherever a row's elements are small, as most activations are. So each tile of
// rows is sorted, by groups of its depth, into those whose sums fit in 16 bits whatever the weights, those
// whose halves' do, and the rest, which are multiplied as 16-bit numbers.
#include "targets/cpu/dot_products.h"
#include "targets/cpu/product_emitter.h"

namespace planish::cpu {
namespace {

constexpr int kSteps = kNarrowGroup / 4;

class NarrowSumsEmitter : ProductEmitter {
 public:
  explicit NarrowSumsEmitter(Task& task)
      : ProductEmitter(task),
        isSigned_(ir::dtypeOf(op_.getLhs()) == DType::i16),
        groups_(floorDiv(schedule_.depth, kSteps)),
        narrow_(makeList(8)),
        halved_(makeList(8)),
        wide_(makeList(16)),
        starts_(task.allocate(task.integerType(32), tile_.rows)) {}

  std::string emit() {
    makeZeros();
    forEachTile([&](const Rows& rows) {
      sortGroups(rows);
      forEachPanel(rows, 0, [&](const Work& work) {
        evictVectors();
        withFittingHeight(rows, heights(), [&](int height) {
          multiplyWide(work, height);
          multiplyNarrow(work, height, halved_, kSteps / 2);
          multiplyNarrow(work, height, narrow_, kSteps);
        });
        finish(rows.first, rows.count, work.panel, work.sums);
      });
    });
    return description() + ", summed in 16 bits";
  }

 private:
  // Groups of one kind: each one's elements, row by row, and its number.
  struct List {
    Pointer elements;
    Pointer numbers;
    Expr count;
  };

  List makeList(int bits) {
    return {task_.allocate(task_.integerType(bits), groups_ * tile_.rows * kNarrowGroup),
            task_.allocate(task_.indexType(), groups_), 0};
  }

  mlir::Type integers(int bits, int lanes) { return Task::vectorType(task_.integerType(bits), lanes); }
  Val asIntegers(Val x, int bits) { return reinterpret(x, integers(bits, x.lanes() * x.bits() / bits)); }

  // Of the elements that meet in each of a column's two 16-bit sums. For signed ones, the total of the
  // positive and that of the negative take turns.
  Val magnitudesOf(Val group) {
    const Val pairs = asIntegers(group, 2 * group.bits());
    Val met = asIntegers(codegen::shuffle(pairs, pairs, {0, 2, 4, 6, 1, 3, 5, 7}), group.bits());
    if (isSigned_) met = task_.call("llvm.x86.avx2.packuswb", integers(8, 2 * kNarrowGroup), {met, -met});
    return task_.call(isSigned_ ? "llvm.x86.avx2.psad.bw" : "llvm.x86.sse2.psad.bw",
                      integers(64, met.lanes() / 8), {met, met.like(0)});
  }

  void append(const List& list, Val place, const Expr& number, llvm::ArrayRef<Val> rows) {
    (list.numbers + place).store(task_.value(number));
    const Pointer first = list.elements + place * (tile_.rows * kNarrowGroup);
    for (const auto [row, elements] : llvm::enumerate(rows))
      (first + static_cast<int64_t>(row) * kNarrowGroup).store(elements);
  }

  Val allFit(const Vals& magnitudes) const {
    Val any = magnitudes[0];
    for (const Val more : llvm::drop_begin(magnitudes)) any = any | more;
    // Unsigned weights are below 256, and signed ones no larger than 128.
    return ~anyLane(notEqual(any & (isSigned_ ? -128 : -256), 0));
  }

  // Takes and gives the numbers of narrow and of halved groups so far, and then the totals of signed rows.
  Vals sortGroup(const Expr& number, const Vals& rows, Vals totals) {
    const auto ofRows = [&](const std::function<Val(Val)>& function) {
      return llvm::map_to_vector(rows, function);
    };
    const auto bytes = [&](Val row) {
      return isSigned_ ? convert(min(max(row, -128), 127), task_.integerType(8)) : row;
    };
    const auto evenThenOdd = [&](Val row) {
      const Val pairs = codegen::shuffle(row, row, {0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15});
      return convertUnsigned(pairs, task_.integerType(16));
    };
    const Val narrow = totals[0];
    const Val halved = totals[1];
    Vals magnitudes;
    for (const Val row : rows) magnitudes.push_back(magnitudesOf(row));
    const auto asNarrow = [&] {
      append(narrow_, narrow, number, ofRows(bytes));
      return Vals{narrow + 1, halved};
    };
    const auto asHalved = [&] {
      append(halved_, halved, number, ofRows(bytes));
      return Vals{narrow, halved + 1};
    };
    const auto asWide = [&] {
      append(wide_, task_.value(number) - narrow - halved, number, ofRows(evenThenOdd));
      return Vals{narrow, halved};
    };
    const auto asHalvedOrWide = [&] {
      const Val isEarly = task_.laneNumbers(task_.integerType(8), kNarrowGroup) < kNarrowGroup / 2;
      Vals halves;
      for (const auto [row, whole] : llvm::zip(rows, magnitudes)) {
        const Val first = magnitudesOf(select(isEarly, row, 0));
        halves.push_back(first | (whole - first));
      }
      return task_.ifElse(allFit(halves), asHalved, asWide);
    };
    llvm::copy(task_.ifElse(allFit(magnitudes), asNarrow, asHalvedOrWide), totals.begin());
    for (const auto [total, more] : llvm::zip(llvm::drop_begin(totals, 2), magnitudes)) total = total + more;
    return totals;
  }

  void sortGroups(const Rows& rows) {
    Coordinates numbers;
    for (const int row : llvm::seq(tile_.rows)) numbers.push_back(task_.clamped(rows.first + row, rows_));
    const Expr groupsPerRun = floorDiv(schedule_.run.length, kSteps);
    Vals totals(2, task_.value(0));
    if (isSigned_) totals.resize(2 + tile_.rows, task_.integer(integers(64, 4), 0));
    totals = task_.fold(schedule_.runsPerStage, totals, [&](const Expr& run, const Vals& earlier) {
      const auto left = leftRuns(numbers, run * schedule_.run.length);
      return task_.fold(groupsPerRun, earlier, [&](const Expr& group, const Vals& carried) {
        Vals elements;
        for (const LeftRun& row : left)
          elements.push_back(task_.at(row.address, group * kNarrowGroup).load(kNarrowGroup));
        return sortGroup(run * groupsPerRun + group, elements, carried);
      });
    });
    narrow_.count = task_.bind(totals[0], groups_ + 1);
    halved_.count = task_.bind(totals[1], groups_ + 1);
    wide_.count = task_.let(groups_ - narrow_.count - halved_.count, groups_ + 1);
    for (int row = 0; isSigned_ && row < tile_.rows; ++row) {
      const Val parts = totals[2 + row];
      const Val total = parts[0] - parts[1] + parts[2] - parts[3];
      (starts_ + row).store(convert(total * -kWeightBias, task_.integerType(32)));
    }
  }

  // Word `word` of a row's group, in every lane.
  Val spreadWord(const List& list, const Expr& place, int row, const Expr& word) {
    const Pointer first = task_.at(list.elements, (place * tile_.rows + row) * kNarrowGroup);
    return task_.at(Pointer(first.address(), task_.integerType(32)), word).load().spread(tile_.lanes);
  }

  Expr numberAt(const List& list, const Expr& place) {
    return task_.bind(task_.at(list.numbers, place).load(), groups_);
  }

  // Leaves the sums in memory.
  void multiplyWide(const Work& work, int height) {
    Vals sums;
    for (const int row : llvm::seq(height))
      sums.insert(sums.end(), tile_.vectors,
                  (isSigned_ ? (starts_ + row).load() : task_.i32(0)).spread(tile_.lanes));
    sums = task_.fold(wide_.count, sums, [&](const Expr& place, Vals next) {
      const Expr first = numberAt(wide_, place) * kSteps;
      prefetch(work, first);
      for (const int odd : {0, 1}) {
        next = task_.fold(kSteps, next, [&](const Expr& step, Vals carried) {
          Vals weights = weightsAt(work, first + step);
          for (Val& vector : weights) vector = widened(vector, odd == 1);
          for (const int row : llvm::seq(height)) {
            const Val left = asIntegers(spreadWord(wide_, place, row, 2 * step + odd), 16);
            for (const int vector : llvm::seq(tile_.vectors)) {
              Val& sum = carried[row * tile_.vectors + vector];
              sum = task_.settled(addDot(task_.processor().dot, sum, left, weights[vector]));
            }
          }
          return carried;
        });
      }
      return next;
    });
    keep(work, sums);
  }

  void multiplyNarrow(const Work& work, int height, const List& list, int stepsTogether) {
    task_.forEach(list.count, [&](const Expr& place) {
      const Expr first = numberAt(list, place) * kSteps;
      prefetch(work, first);
      task_.forEach(kSteps / stepsTogether, [&](const Expr& part) {
        Vals pairs(int64_t{height} * tile_.vectors);
        for (const int inPart : llvm::seq(stepsTogether)) {
          const Expr step = part * stepsTogether + inPart;
          const Vals weights = weightsAt(work, first + step);
          for (const int row : llvm::seq(height)) {
            const Val left = asIntegers(spreadWord(list, place, row, step), 8);
            for (const int vector : llvm::seq(tile_.vectors))
              addNarrow(pairs[row * tile_.vectors + vector], left, weights[vector]);
          }
        }
        // The 16-bit sums fill the registers, so the whole ones stay in memory.
        for (const auto [i, pair] : llvm::enumerate(pairs)) {
          const Pointer sum = work.sums + static_cast<int64_t>(i) * tile_.lanes;
          sum.store(addDot(task_.processor().dot, sum.load(tile_.lanes), pair, pair.like(1)));
        }
      });
    });
  }

  // `sums` is null at first.
  void addNarrow(Val& sums, Val left, Val weights) {
    // The instruction's first operand is the unsigned one.
    if (isSigned_) std::swap(left, weights);
    const Val more = task_.call(tile_.dot.intrinsic, integers(16, 2 * tile_.lanes), {left, weights});
    sums = task_.settled(sums ? sums + more : more);
  }

  Vals weightsAt(const Work& work, const Expr& step) {
    Vals weights;
    for (const int vector : llvm::seq(tile_.vectors))
      weights.push_back(packedAt(work.panel, step, vector).load(4 * tile_.lanes));
    return weights;
  }

  // The even or the odd ones of a vector of weights, in 16 bits.
  Val widened(Val weights, bool odd) {
    const Val pairs = asIntegers(weights, 16);
    if (isSigned_) return odd ? shiftRightUnsigned(pairs, 8) : pairs & 255;
    return (odd ? pairs : pairs << 8) >> 8;
  }

  void prefetch(const Work& work, const Expr& step) {
    task_.prefetch(task_.at(work.prefetch, step * prefetchStep_));
  }

  // The weights are then unsigned: they hold `kWeightBias` more than they stand for.
  bool isSigned_;
  Expr groups_;
  List narrow_;
  List halved_;
  List wide_;
  // For each row, what takes the weights' bias out of its sums.
  Pointer starts_;
};

}  // namespace

std::string emitNarrowSums(Task& task) { return NarrowSumsEmitter(task).emit(); }

}  // namespace planish::cpu
