// Gives each line of a scan, a sort or a scatter a thread, or several where lines are few.
#include "targets/common/lines.h"

#include <bit>

#include "ir/segments.h"
#include "targets/common/scalar_ops.h"
#include "targets/gpu/sweeps.h"

namespace planish::gpu {
namespace {

// A scatter with far more updates than places, whose lines each stay in shared memory until they are done.
class StagedScatter {
 public:
  static std::optional<Plan> plan(const Fusion& fusion, const Hardware& hardware) {
    constexpr int64_t kFewestThreads = 8;
    auto scatter = mlir::dyn_cast<ir::ScatterOp>(fusion.hero());
    if (!scatter || ir::sumsSegments(scatter) || !scatter.getReduction()) return std::nullopt;
    const int64_t places = ir::shapeOf(scatter).back().asConstant().value_or(0);
    const int64_t updates = ir::shapeOf(scatter.getUpdates()).back().asConstant().value_or(0);
    const int64_t width = byteWidth(ir::dtypeOf(scatter));
    if (places == 0 || width < 4 || updates < 4 * std::max(places, kBatch)) return std::nullopt;
    const int64_t threads =
        std::min<int64_t>(std::bit_floor<uint64_t>(hardware.sharedBytes / width / places), kWarp);
    if (threads < kFewestThreads) return std::nullopt;
    const codegen::Lines lines(fusion);
    const StagedScatter staged(scatter, lines.shape(), threads);
    return Plan{.description = lines.description() + " in shared memory",
                .blocks = ceilDiv(ir::product(lines.shape()), threads),
                .threads = static_cast<int>(threads),
                .emit = [staged](BlockKernel& kernel) { staged.emit(kernel); },
                .sharedBytes = static_cast<int>(threads * places * width)};
  }

 private:
  // Updates that are fetched while as many earlier ones are applied.
  static constexpr int64_t kBatch = 16;
  // Updates whose places are loaded together.
  static constexpr int64_t kGroup = 4;

  StagedScatter(ir::ScatterOp scatter, Shape lines, int64_t threads)
      : scatter_(scatter), lines_(std::move(lines)), threads_(threads) {}

  void emit(BlockKernel& kernel) const {
    const Expr count = ir::product(lines_);
    const Val line = kernel.index(kernel.block()) * threads_ + kernel.index(kernel.thread());
    kernel.awaitInputs();
    kernel.ifThen(line < kernel.value(count),
                  [&] { emitLine(kernel, ir::delinearize(kernel.bind(line, count), lines_)); });
  }

  void emitLine(BlockKernel& kernel, const Coordinates& line) const {
    ir::ScatterOp scatter = scatter_;
    const auto at = [&](const Expr& position) {
      Coordinates all = line;
      all.push_back(position);
      return all;
    };
    const auto read = [&](mlir::Value tensor, const Expr& position) {
      return Elements(kernel, {}).read(tensor, at(position));
    };
    const Expr& places = ir::shapeOf(scatter).back();
    const int64_t updates = ir::shapeOf(scatter.getUpdates()).back().constantTerm();
    // Each thread has a bank of its own.
    const Pointer own = kernel.shared(kernel.computeType(ir::dtypeOf(scatter)), 0) + kernel.thread();
    kernel.forEach(places, [&](const Expr& place) {
      (own + kernel.value(place * threads_)).store(read(scatter.getSource(), place));
    });

    // A slot and a value for each.
    const auto fetch = [&](const Expr& first, int64_t count) {
      Vals pairs;
      for (int64_t i = 0; i < count; ++i) {
        pairs.push_back(convert(read(scatter.getPositions(), first + i), kernel.integerType(32)) * threads_);
        pairs.push_back(read(scatter.getUpdates(), first + i));
      }
      return pairs;
    };
    const Vals last =
        kernel.fold(updates / kBatch - 1, fetch(0, kBatch), [&](const Expr& batch, const Vals& ready) {
          Vals next = fetch((batch + 1) * kBatch, kBatch);
          apply(own, ready);
          return next;
        });
    apply(own, last);
    apply(own, fetch(updates / kBatch * kBatch, updates % kBatch));

    kernel.forEach(places, [&](const Expr& place) {
      Elements(kernel, {}).write(at(place), (own + kernel.value(place * threads_)).load());
    });
  }

  // In order. Within a group, an update takes an earlier one's result from its register, so no load waits.
  void apply(const Pointer& own, std::span<const Val> pairs) const {
    ir::ScatterOp scatter = scatter_;
    for (size_t first = 0; first < pairs.size(); first += 2 * kGroup) {
      const std::span<const Val> group =
          pairs.subspan(first, std::min<size_t>(2 * kGroup, pairs.size() - first));
      Vals totals;
      for (size_t i = 0; i < group.size(); i += 2) {
        Val before = (own + group[i]).load();
        for (size_t j = 0; j < i; j += 2) before = select(equal(group[j], group[i]), totals[j / 2], before);
        totals.push_back(
            codegen::combine(*scatter.getReduction(), ir::dtypeOf(scatter), before, group[i + 1]));
      }
      for (size_t i = 0; i < group.size(); i += 2) (own + group[i]).store(totals[i / 2]);
    }
  }

  ir::ScatterOp scatter_;
  Shape lines_;
  int64_t threads_;
};

// Neighbouring threads take neighbouring sums of segments.
Coordinates lineAt(const Fusion& fusion, const Shape& shape, const Expr& number) {
  if (!ir::sumsSegments(fusion.hero())) return ir::delinearize(number, shape);
  const ir::Layout& layout = ir::typeOf(fusion.result()).layout();
  return layout.logicalCoordinates(ir::delinearize(number, layout.physicalShape(shape)), shape.size());
}

}  // namespace

Plan planLines(const Fusion& fusion, const Hardware& hardware) {
  constexpr int kThreads = 64;
  constexpr int64_t kEnoughThreads = 1 << 14;
  if (std::optional<Plan> staged = StagedScatter::plan(fusion, hardware)) return *staged;
  const codegen::Lines lines(fusion);
  const Expr count = ir::product(lines.shape());
  const Expr sharers = lines.mostSharers() == 1
                           ? 1
                           : max(min(lines.mostSharers(), floorDiv(kEnoughThreads, max(count, 1))), 1);
  const Expr threads = count * sharers * min(ir::typeOf(fusion.result()).elements(), 1);
  const auto emit = [=](BlockKernel& kernel) {
    const Val thread = kernel.index(kernel.block()) * kThreads + kernel.index(kernel.thread());
    kernel.awaitInputs();
    if (threads == 0) return;
    kernel.ifThen(thread < kernel.value(threads), [&] {
      const Expr line = kernel.bind(thread % kernel.value(count), count);
      const Expr number = kernel.bind(thread / kernel.value(count), sharers);
      lines.emit(kernel, lineAt(fusion, lines.shape(), line), {}, {number, sharers});
    });
  };
  return {.description = lines.description(),
          .blocks = ceilDiv(threads, kThreads),
          .threads = kThreads,
          .emit = emit};
}

}  // namespace planish::gpu
