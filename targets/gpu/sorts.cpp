// Sorts chunks of each line in shared memory, and then merges them. A sorted run keeps no more entries than
// the result has.
#include <bit>

#include "targets/common/lines.h"
#include "targets/gpu/lines.h"

namespace planish::gpu {
namespace {

constexpr int64_t kLongestChunk = 2048;
// Short lines share a block.
constexpr int64_t kFewestInBlock = 512;
constexpr int kMergingThreads = 128;

// An element's rank and then its position, in one or two 64-bit words. No two of a line are equal.
using Entry = Vals;

Val precedes(const Entry& a, const Entry& b) {
  return a.size() == 1 ? a[0] < b[0] : (a[0] < b[0]) | (equal(a[0], b[0]) & (a[1] < b[1]));
}

class Sort {
 public:
  Sort(const Fusion& fusion, const Hardware& hardware)
      : sort_(mlir::cast<ir::SortOp>(fusion.hero())),
        lines_(codegen::Lines(fusion).shape()),
        length_(ir::shapeOf(sort_.getSource()).back()),
        count_(ir::shapeOf(sort_).back()),
        longest_(std::clamp<int64_t>(length_.bounds().high, 2, INT32_MAX)),
        words_(byteWidth(ir::dtypeOf(sort_.getSource())) > 4 ? 2 : 1),
        chunk_(std::min<int64_t>(
            {static_cast<int64_t>(std::bit_ceil<uint64_t>(longest_)), kLongestChunk,
             static_cast<int64_t>(std::bit_floor<uint64_t>(hardware.sharedBytes / (8 * words_)))})),
        inBlock_(std::max(chunk_, kFewestInBlock)),
        // Most steps for a few best have few pairs.
        threads_(static_cast<int>(std::min<int64_t>(
            inBlock_ / (ir::provablyAtMost(count_, chunk_ / 16) ? 8 : 2), hardware.mostThreads))) {}

  std::vector<Plan> plans() const {
    const Expr lines = ir::product(lines_) * min(count_, 1);
    std::vector<Plan> stages{{.description = toText("sort chunks of ", chunk_),
                              .blocks = ceilDiv(lines * runs(chunk_), inBlock_ / chunk_),
                              .threads = threads_,
                              .emit = [*this](BlockKernel& kernel) { sortChunks(kernel); },
                              .sharedBytes = static_cast<int>(inBlock_ * words_ * 8),
                              .workspaceBytes = 2 * 8 * words_ * ir::product(lines_) * pitch() *
                                                ir::isAtMost(chunk_ + 1, length_)}};
    for (int64_t span = chunk_, side = 0; span < longest_; span *= runsInMerge(), side ^= 1) {
      stages.back().isContinued = true;
      stages.push_back({.description = toText("merge runs of ", span),
                        .blocks = ceilDiv(lines * stored(span), kMergingThreads),
                        .threads = kMergingThreads,
                        .emit = [*this, span, side](BlockKernel& kernel) { merge(kernel, span, side); },
                        .applies = ir::isAtMost(span + 1, length_)});
    }
    return stages;
  }

 private:
  // A run is made of `span` elements. Each of the workspace's two sides has a line's runs one after another.
  Expr runs(int64_t span) const { return ceilDiv(length_, span); }
  Expr kept(int64_t span) const { return min(count_, span); }
  Expr stored(int64_t span) const {
    return floorDiv(length_, span) * kept(span) + min(mod(length_, span), count_);
  }
  // More at once take fewer launches, but more searches.
  int runsInMerge() const { return count_.asConstant() > chunk_ ? 4 : 8; }
  Expr pitch() const { return stored(chunk_); }

  Pointer runsOf(BlockKernel& kernel, int64_t side, const Expr& line) const {
    return kernel.at(kernel.workspace(kernel.integerType(64)),
                     (side * ir::product(lines_) + line) * pitch() * words_);
  }

  Entry load(const Pointer& entries, Val index) const {
    const Val words = entries.advance(index * words_, words_).load(words_);
    return words_ == 1 ? Entry{words} : Entry{words[0], words[1]};
  }
  void store(const Pointer& entries, Val index, const Entry& entry) const {
    entries.advance(index * words_, words_).store(words_ == 1 ? entry[0] : vectorOf(entry));
  }

  // A run that is the whole line is the result.
  void deliver(BlockKernel& kernel, int64_t span, int64_t side, const Expr& line, Val run, Val rank,
               const Entry& entry) const {
    kernel.when(
        span - length_,
        [&] {
          Elements(kernel).write(along(ir::delinearize(line, lines_), kernel.bind(rank, count_)),
                                 entry.back() & UINT32_MAX);
        },
        [&] { store(runsOf(kernel, side, line), run * kernel.value(kept(span)) + rank, entry); });
  }

  // Calls `visit` with the slots of this thread, and each one's line, run and place in the run.
  void forEachSlot(BlockKernel& kernel, const std::function<void(Val, Val, Val, Val)>& visit) const {
    kernel.forRange(kernel.index(kernel.thread()), inBlock_, threads_, [&](Val slot) {
      const Val chunk = kernel.index(kernel.block()) * (inBlock_ / chunk_) + divideUnsigned(slot, chunk_);
      const Val each = kernel.value(max(runs(chunk_), 1));
      visit(slot, divideUnsigned(chunk, each), remainderUnsigned(chunk, each), slot & (chunk_ - 1));
    });
  }

  void sortChunks(BlockKernel& kernel) const {
    ir::SortOp sort = sort_;
    const Pointer entries = kernel.shared(kernel.integerType(64), 0);
    const Expr lines = ir::product(lines_);
    kernel.awaitInputs();
    forEachSlot(kernel, [&](Val slot, Val line, Val run, Val place) {
      const Val position = run * chunk_ + place;
      const Coordinates at = ir::delinearize(kernel.bindClamped(line, lines), lines_);
      const Val element =
          Elements(kernel).read(sort.getSource(), along(at, kernel.bindClamped(position, length_)));
      const Val wide = convertUnsigned(position, kernel.integerType(64));
      // What is beyond the end comes last, since its position breaks a tie.
      const Val rank = select(position < kernel.value(length_), codegen::rankOf(sort, element),
                              words_ == 1 ? INT32_MAX : INT64_MAX);
      store(entries, slot, words_ == 1 ? Entry{rank << 32 | wide} : Entry{rank, wide});
    });
    kernel.barrier();
    runNetwork(kernel, entries);
    forEachSlot(kernel, [&](Val slot, Val line, Val run, Val place) {
      const Val exists = (line < kernel.value(lines)) & (place < kernel.value(count_)) &
                         (run * chunk_ + place < kernel.value(length_));
      kernel.ifThen(exists, [&] {
        deliver(kernel, chunk_, 0, kernel.bind(line, lines), run, place, load(entries, slot));
      });
    });
  }

  // Batcher's bitonic network. Each level merges the first `2^kept` entries of runs that are `2^level` apart.
  void runNetwork(BlockKernel& kernel, const Pointer& entries) const {
    const auto word = [&](const Expr& size) { return convert(kernel.value(size), kernel.integerType(32)); };
    const auto power = [&](Val exponent) { return exponent.like(1) << exponent; };
    // `pair` gets the start of one of the runs that are `2^apart` apart, and a number below `2^each`.
    const auto orderPairs = [&](Val apart, Val each, const std::function<Vals(Val, Val)>& pair) {
      kernel.forRange(kernel.thread(), (kernel.i32(inBlock_) >> apart) << each, threads_, [&](Val number) {
        const Vals slots = pair((number >> each) << apart, number & (power(each) - 1));
        // What is beyond the end never moves.
        kernel.ifThen((slots[1] & (chunk_ - 1)) < word(min(length_, chunk_)), [&] {
          const Entry first = load(entries, slots[0]);
          const Entry second = load(entries, slots[1]);
          kernel.ifThen(precedes(second, first), [&] {
            store(entries, slots[0], second);
            store(entries, slots[1], first);
          });
        });
      });
      kernel.barrier();
    };
    const auto mergeLevel = [&](const Vals& state) {
      const Val level = state[0];
      const Val kept = state[1];
      orderPairs(level + 1, kept, [&](Val start, Val i) {
        return Vals{start + i, start + power(level) + power(kept) - 1 - i};
      });
      const Val keepsBoth = power(kept) < word(min(count_, chunk_));
      kernel.forRange(0, kept, 1, [&](Val step) {
        const Val distance = power(kept - 1 - step);
        orderPairs(select(keepsBoth, level, level + 1), kept - 1, [&](Val start, Val i) {
          const Val first = start + i + (i & -distance);
          return Vals{first, first + distance};
        });
      });
      return Vals{level + 1, select(keepsBoth, kept + 1, kept)};
    };
    kernel.whileLoop(
        {kernel.i32(0), kernel.i32(0)},
        [&](const Vals& state) { return power(state[0]) < word(min(length_, chunk_)); }, mergeLevel);
  }

  // An entry's place is the number of those before it in all runs of its group, which binary searches find.
  void merge(BlockKernel& kernel, int64_t span, int64_t side) const {
    const Expr all = ir::product(lines_) * stored(span);
    const Val thread = kernel.index(kernel.block()) * kMergingThreads + kernel.index(kernel.thread());
    kernel.awaitInputs();
    kernel.ifThen(thread < kernel.value(all), [&] {
      const Val inLine = kernel.value(stored(span));
      const Val inRun = kernel.value(kept(span));
      const Expr line = kernel.bind(divideUnsigned(thread, inLine), ir::product(lines_));
      const Val index = remainderUnsigned(thread, inLine);
      const Val run = divideUnsigned(index, inRun);
      const Pointer entries = runsOf(kernel, side, line);
      const Entry entry = load(entries, index);
      const int others = static_cast<int>(std::min<int64_t>(runsInMerge(), divideUp(longest_, span))) - 1;
      const Val group = divideUnsigned(run, others + 1);
      const auto firstStep = std::bit_floor<uint64_t>(std::clamp<int64_t>(count_.bounds().high, 1, span));
      const auto search = [&](Val halvings, Vals counts) {
        const Val step = index.like(firstStep) >> halvings;
        for (int other = 0; Val& count : counts) {
          const Val sibling = group * (others + 1) + remainderUnsigned(run + ++other, others + 1);
          const Val start = min(sibling, kernel.value(runs(span))) * inRun;
          const Val exists = count + step <= min(inLine - start, inRun);
          const Entry probed = load(entries, select(exists, start + count + step - 1, index));
          count = select(precedes(probed, entry), count + step, count);
        }
        return counts;
      };
      Val rank = index - run * inRun;
      for (const Val count :
           kernel.forRange(index.like(0), std::bit_width(firstStep), 1, Vals(others, index.like(0)), search))
        rank = rank + count;
      const int64_t merged = std::min(span * runsInMerge(), longest_);
      kernel.ifThen(rank < kernel.value(count_),
                    [&] { deliver(kernel, merged, side ^ 1, line, group, rank, entry); });
    });
  }

  ir::SortOp sort_;
  Shape lines_;
  Expr length_;
  Expr count_;
  int64_t longest_;
  int words_;
  int64_t chunk_;
  int64_t inBlock_;
  int threads_;
};

}  // namespace

std::vector<Plan> planSort(const Fusion& fusion, const Hardware& hardware) {
  return Sort(fusion, hardware).plans();
}

}  // namespace planish::gpu
