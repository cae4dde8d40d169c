// Running totals. A team takes a line a stretch at a time, and each member a few neighbours of it.
#include <bit>

#include "targets/common/lines.h"
#include "targets/gpu/lines.h"
#include "targets/gpu/team.h"

namespace planish::gpu {
namespace {

constexpr int kThreads = 256;

class Scan {
 public:
  Scan(const Fusion& fusion, const Hardware& hardware)
      : scan_(mlir::cast<ir::ScanOp>(fusion.hero())),
        lines_(codegen::Lines(fusion).shape()),
        length_(ir::shapeOf(scan_).back()),
        threads_(std::min(kThreads, hardware.mostThreads)),
        isAcross_(codegen::Lines(fusion).laneAxis().has_value()),
        width_(lanesDividing(length_, ir::dtypeOf(scan_))) {
    constexpr int64_t kMostLinesAcross = 16;
    const int64_t count = std::max<int64_t>(ir::product(lines_).estimate(kTypicalSize), 1);
    const int64_t fewestTeams = isAcross_ ? std::bit_ceil<uint64_t>(std::min(count, kMostLinesAcross)) : 1;
    while (team_.size * fewestTeams < threads_ && team_.size * width_ < length_.estimate(kThreads))
      team_.size *= 2;
    team_.warp = hardware.warp;
    if (isAcross_) team_.stride = threads_ / team_.size;
  }

  Plan plan() const {
    return {.description = toText("scan, teams of ", team_.size, isAcross_ ? " across" : " along"),
            .blocks = ceilDiv(ir::product(lines_), threads_ / team_.size) * min(length_, 1),
            .threads = threads_,
            .emit = [*this](BlockKernel& kernel) { emit(kernel); },
            .sharedBytes = team_.spansWarps() ? threads_ * std::max(byteWidth(ir::dtypeOf(scan_)), 4) : 0};
  }

 private:
  void emit(BlockKernel& kernel) const {
    const int teams = threads_ / team_.size;
    const Val thread = kernel.index(kernel.thread());
    const Val member = isAcross_ ? divideUnsigned(thread, teams) : thread & (team_.size - 1);
    const Val number = kernel.index(kernel.block()) * teams +
                       (isAcross_ ? thread & (teams - 1) : divideUnsigned(thread, team_.size));
    const Coordinates line = lineAt(kernel.bindClamped(number, ir::product(lines_)));
    const Expr vectors = floorDiv(length_, width_);
    const Lanes lanes = kernel.makeLanes(width_);
    const Val nothing = codegen::emptyTotal(kernel, scan_);
    const auto combine = [&](Val a, Val b) { return codegen::joinTotals(scan_, a, b); };
    kernel.awaitInputs();
    // Members beyond the end come last, so what they read changes nothing.
    kernel.forRange(0, kernel.value(vectors), team_.size, {nothing}, [&](Val first, const Vals& earlier) {
      const Coordinates at = along(line, kernel.bindClamped(first + member, vectors) * width_ + lanes.index);
      Elements elements(kernel, lanes);
      Val totals = elements.read(scan_.getSource(), at).spread(width_);
      for (int lane = 1; lane < width_; ++lane)
        totals = totals.with(lane, combine(totals[lane - 1], totals[lane]));
      const Scanned others = scanOver(kernel, team_, totals[width_ - 1], nothing, combine);
      kernel.ifThen(
          (number < kernel.value(ir::product(lines_))) & (first + member < kernel.value(vectors)),
          [&] { elements.finish(at, combine(combine(earlier[0], others.before).spread(width_), totals)); });
      return Vals{combine(earlier[0], others.total)};
    });
  }

  // In the order of memory.
  Coordinates lineAt(const Expr& number) const {
    const ir::Layout& layout = ir::typeOf(scan_).layout();
    const Shape shape = along(lines_, 1);
    Coordinates at =
        layout.logicalCoordinates(ir::delinearize(number, layout.physicalShape(shape)), shape.size());
    at.pop_back();
    return at;
  }

  mutable ir::ScanOp scan_;
  Shape lines_;
  Expr length_;
  int threads_;
  bool isAcross_;
  int width_;
  Team team_;
};

}  // namespace

Plan planScan(const Fusion& fusion, const Hardware& hardware) { return Scan(fusion, hardware).plan(); }

}  // namespace planish::gpu
