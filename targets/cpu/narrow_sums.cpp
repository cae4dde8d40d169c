// Products of bytes on x86 without VNNI. `pmaddubsw` multiplies twice as many bytes as `pmaddwd`, but only
// into 16 bits. That is exact wherever a row's elements are small, as most activations are. So each tile of
// rows is sorted, by groups of its depth, into those whose sums fit in 16 bits whatever the weights, and the
// rest, which are multiplied as 16-bit numbers.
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
          multiplyNarrow(work, height);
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

  void append(const List& list, Val place, const Expr& number, const Vals& rows) {
    (list.numbers + place).store(task_.value(number));
    const Pointer first = list.elements + place * (tile_.rows * kNarrowGroup);
    for (const auto [row, elements] : llvm::enumerate(rows))
      (first + static_cast<int64_t>(row) * kNarrowGroup).store(elements);
  }

  // Takes and gives the number of narrow groups so far, and then each row's magnitudes if they are signed.
  Vals sortGroup(const Expr& number, Vals rows, Vals totals) {
    Val any;
    for (const auto [row, elements] : llvm::enumerate(rows)) {
      const Val magnitudes = magnitudesOf(elements);
      any = any ? any | magnitudes : magnitudes;
      if (isSigned_) totals[1 + row] = totals[1 + row] + magnitudes;
    }
    // Unsigned weights are below 256, and signed ones no larger than 128.
    const int limit = isSigned_ ? 128 : 256;
    const auto asNarrow = [&] {
      Vals bytes = rows;
      for (Val& row : bytes) row = isSigned_ ? convert(min(max(row, -128), 127), task_.integerType(8)) : row;
      append(narrow_, totals[0], number, bytes);
      return Vals{totals[0] + 1};
    };
    const auto asWide = [&] {
      for (Val& row : rows)
        row = convertUnsigned(
            codegen::shuffle(row, row, {0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15}),
            task_.integerType(16));
      append(wide_, task_.value(number) - totals[0], number, rows);
      return Vals{totals[0]};
    };
    totals[0] = task_.ifElse(~anyLane(notEqual(any & -limit, 0)), asNarrow, asWide)[0];
    return totals;
  }

  void sortGroups(const Rows& rows) {
    Coordinates numbers;
    for (const int row : llvm::seq(tile_.rows)) numbers.push_back(task_.clamped(rows.first + row, rows_));
    const Expr groupsPerRun = floorDiv(schedule_.run.length, kSteps);
    Vals totals(isSigned_ ? 1 + tile_.rows : 1, task_.integer(integers(64, 4), 0));
    totals[0] = task_.value(0);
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
    wide_.count = task_.let(groups_ - narrow_.count, groups_ + 1);
    for (int row = 0; isSigned_ && row < tile_.rows; ++row) {
      const Val parts = totals[1 + row];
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
          const auto weights = llvm::map_to_vector(llvm::seq(tile_.vectors), [&](int vector) {
            const Val pairs =
                asIntegers(packedAt(work.panel, first + step, vector).load(4 * tile_.lanes), 16);
            if (isSigned_) return odd ? shiftRightUnsigned(pairs, 8) : pairs & 255;
            return (odd ? pairs : pairs << 8) >> 8;
          });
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

  // The registers hold a group's 16-bit sums, so the whole ones stay in memory.
  void multiplyNarrow(const Work& work, int height) {
    task_.forEach(narrow_.count, [&](const Expr& place) {
      const Expr first = numberAt(narrow_, place) * kSteps;
      prefetch(work, first);
      Vals halves(int64_t{height} * tile_.vectors);
      for (const int step : llvm::seq(kSteps)) {
        const auto weights = llvm::map_to_vector(llvm::seq(tile_.vectors), [&](int vector) {
          return packedAt(work.panel, first + step, vector).load(4 * tile_.lanes);
        });
        for (const int row : llvm::seq(height)) {
          const Val left = asIntegers(spreadWord(narrow_, place, row, step), 8);
          for (const int vector : llvm::seq(tile_.vectors)) {
            // Its first operand is the unsigned one.
            const Val pairs =
                task_.call(tile_.dot.intrinsic, integers(16, 2 * tile_.lanes),
                           isSigned_ ? Vals{weights[vector], left} : Vals{left, weights[vector]});
            Val& half = halves[row * tile_.vectors + vector];
            half = task_.settled(half ? half + pairs : pairs);
          }
        }
      }
      const Val ones = halves[0].like(1);
      for (const auto [i, half] : llvm::enumerate(halves)) {
        const Pointer sum = work.sums + static_cast<int64_t>(i) * tile_.lanes;
        sum.store(addDot(task_.processor().dot, sum.load(tile_.lanes), half, ones));
      }
    });
  }

  void prefetch(const Work& work, const Expr& step) {
    task_.prefetch(task_.at(work.prefetch, step * prefetchStep_));
  }

  // The weights are then unsigned: they hold `kWeightBias` more than they stand for.
  bool isSigned_;
  Expr groups_;
  List narrow_;
  List wide_;
  // For each row, what takes the weights' bias out of its sums.
  Pointer starts_;
};

}  // namespace

std::string emitNarrowSums(Task& task) { return NarrowSumsEmitter(task).emit(); }

}  // namespace planish::cpu
