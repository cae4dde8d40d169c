#include "targets/cpu/windows.h"

#include "passes/matching.h"
#include "targets/common/scalar_ops.h"

namespace planish::cpu {
namespace {

constexpr int64_t kMostTaps = 256;
constexpr int64_t kMostUnrolledTaps = 9;

// The innermost axes of a window are unrolled, and a loop goes over the others.
class Taps {
 public:
  explicit Taps(const Sweep& sweep) : sweep_(sweep), looped_(sweep.shape) {
    while (!looped_.empty() &&
           (ir::product(unrolled_) * looped_.back()).constantTerm() <= kMostUnrolledTaps) {
      unrolled_.insert(unrolled_.begin(), looped_.back());
      looped_.pop_back();
    }
  }

  const Shape& looped() const { return looped_; }

  // The source's coordinates in one turn of the loop: for each tap, those of each result.
  std::vector<Coordinates> ofTurn(const Coordinates& turn, const std::vector<Coordinates>& results) const {
    std::vector<Coordinates> all;
    for (const int64_t tap : llvm::seq(ir::product(unrolled_).constantTerm()))
      for (const Coordinates& result : results)
        all.push_back(joined(result, sweep_.coordinates(joined(turn, ir::delinearize(tap, unrolled_)))));
    return all;
  }

 private:
  const Sweep& sweep_;
  Shape looped_;
  Shape unrolled_;
};

// Of guards that differ by a constant, only the lowest matters.
std::vector<Expr> guardsOfPadding(mlir::Value source, const std::vector<Coordinates>& places) {
  std::map<Expr, int64_t, ir::ExprOrder> lowest;
  for (const Coordinates& at : places) {
    for (const Expr& guard : codegen::footprintOf(source, at).padGuards) {
      int64_t& constant =
          lowest.try_emplace(guard - guard.constantTerm(), guard.constantTerm()).first->second;
      constant = std::min(constant, guard.constantTerm());
    }
  }
  std::vector<Expr> guards;
  guards.reserve(lowest.size());
  for (const auto& [variable, constant] : lowest) guards.push_back(variable + constant);
  return guards;
}

// Neighbours along one of a sweep's loops.
struct Strip {
  size_t loop = 0;
  int64_t length = 1;

  std::vector<Coordinates> results(const Sweep& sweep, Coordinates counters) const {
    std::vector<Coordinates> all;
    for (int64_t i = 0; i < length; ++i, counters[loop] = counters[loop] + 1)
      all.push_back(sweep.coordinates(counters));
    return all;
  }
};

// The one with the fewest loads for each result.
Strip chooseStrip(ir::ReduceOp reduce, const Sweep& results, const Taps& taps) {
  constexpr int64_t kLongest = 7;
  constexpr int64_t kUsual = 4;
  const Coordinates turn = ir::indicesOver(taps.looped(), static_cast<int>(results.shape.size()));
  const auto loadsOf = [&](const Strip& strip) {
    Shape strips = results.shape;
    strips[strip.loop] = floorDiv(strips[strip.loop], strip.length);
    Coordinates counters = ir::indicesOver(strips);
    counters[strip.loop] = counters[strip.loop] * strip.length;
    llvm::DenseMap<mlir::Value, std::set<Expr, ir::ExprOrder>> offsets;
    double loads = 0;
    for (const Coordinates& at : taps.ofTurn(turn, strip.results(results, counters)))
      for (const ir::Access& access : codegen::footprintOf(reduce.getSource(), at).inputs)
        if (offsets[access.root].insert(access.offset()).second) ++loads;
    return loads / static_cast<double>(strip.length);
  };
  Strip best;
  double fewest = loadsOf(best);
  for (size_t loop = results.shape.size() - 1; loop-- > 0;) {
    const Expr& size = results.shape[loop];
    if (passes::typicalSize(size) < 2 || (loop == 0 && !size.isConstant() && results.shape.size() > 3))
      continue;
    const bool isShort = size.isConstant() && size.constantTerm() <= kLongest;
    for (const int64_t length : {kUsual, isShort ? size.constantTerm() : kLongest}) {
      if (length == kUsual ? provablyAtMost(size, kUsual - 1) : size.knownDivisor() % length != 0) continue;
      if (const double loads = loadsOf({loop, length}); loads < fewest)
        std::tie(best, fewest) = std::pair(Strip{loop, length}, loads);
    }
  }
  return best;
}

}  // namespace

bool isWindow(const Sweep& taps) {
  return ir::product(taps.shape).asConstant().value_or(kMostTaps + 1) <= kMostTaps &&
         llvm::all_of(taps.shape, [](const Expr& size) { return size.isConstant(); });
}

Vals reduceWindows(Task& task, ir::ReduceOp reduce, const Sweep& sweep, const Elements& elements,
                   const std::vector<Coordinates>& results, const Lanes& lanes) {
  const Taps taps(sweep);
  const DType dtype = ir::dtypeOf(reduce);
  Vals identities(results.size(), identityOf(task, reduce.getReduction(), dtype).spread(lanes.count));
  if (ir::product(sweep.shape) == 0) return identities;
  // A window without a loop starts from its first tap.
  const Vals initial = taps.looped().empty() ? Vals(results.size()) : identities;
  const auto addTurn = [&](const Expr& turn, const Vals& earlier) {
    const std::vector<Coordinates> places = taps.ofTurn(task.unravel(turn, taps.looped()), results);
    const auto add = [&](bool isClear) {
      Elements each = elements.with(lanes);
      if (isClear) each.assumeNoPadding();
      Vals totals = earlier;
      for (const auto [i, at] : llvm::enumerate(places)) {
        Val& total = totals[i % totals.size()];
        const Val value = each.read(reduce.getSource(), at).spread(lanes.count);
        total = total ? codegen::combine(reduce.getReduction(), dtype, total, value) : value;
      }
      return totals;
    };
    // Taps that lie clear of any padding, as most do, are read without checks.
    const std::vector<Expr> guards = guardsOfPadding(reduce.getSource(), places);
    if (guards.empty()) return add(false);
    return task.ifElse(
        ~anyLane(~task.allHold(guards, lanes)), [&] { return add(true); }, [&] { return add(false); });
  };
  return task.fold(ir::product(taps.looped()), initial, addTurn);
}

void emitWindows(Task& task, ir::ReduceOp reduce, const Sweep& results, const Sweep& taps, int lanes) {
  const Strip strip = chooseStrip(reduce, results, Taps(taps));
  const Expr& size = results.shape[strip.loop];
  Sweep strips{results.shape,
               [](std::span<const Expr> counters) { return Coordinates(counters.begin(), counters.end()); }};
  strips.shape[strip.loop] = ceilDiv(size, strip.length);
  const auto emitStrip = [&](Coordinates counters, const Lanes& some) {
    const Expr first = counters[strip.loop] * strip.length;
    const auto emit = [&](const Expr& start, int64_t length) {
      counters[strip.loop] = start;
      const std::vector<Coordinates> places = Strip{strip.loop, length}.results(results, counters);
      Elements elements(task, some);
      const Vals totals = reduceWindows(task, reduce, taps, elements, places, some);
      task.interleave([&] {
        for (const auto [at, total] : llvm::zip(places, totals)) elements.finish(at, total);
      });
    };
    if (size.knownDivisor() % strip.length == 0) return emit(first, strip.length);
    // What is left over goes in strips of its binary digits.
    const Expr rest = mod(size, strip.length);
    task.when(
        size - first - strip.length, [&] { emit(first, strip.length); },
        [&] {
          for (int64_t length = strip.length / 2; length > 0; length /= 2)
            task.when(mod(rest, 2 * length) - length,
                      [&] { emit(task.let(size - mod(rest, 2 * length), size - length + 1), length); });
        });
  };
  forEachVectorOfShare(task, strips, lanes, ceilDiv(ir::product(taps.shape) * strip.length, 4), emitStrip,
                       strip.length == 1 ? Unrolling::ifFew : Unrolling::never);
}

}  // namespace planish::cpu
