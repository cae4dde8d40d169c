// Kernels in which each element of the result, or each line, is computed on its own.
#include "targets/common/lines.h"
#include "targets/common/scalar_ops.h"
#include "targets/cpu/irregular_maps.h"
#include "targets/cpu/radix_sort.h"

namespace planish::cpu {
namespace {

// Lines that lie side by side advance together, so that memory is read in its order.
void emitScanAcross(Task& task, ir::ScanOp scan, Shape bands, int across) {
  constexpr int64_t kBand = 2048;
  const int lanes = task.processor().lanes(ir::dtypeOf(scan));
  const Pointer totals = task.allocate(task.computeType(ir::dtypeOf(scan)), kBand + lanes);
  const Expr width = std::exchange(bands[across], ceilDiv(bands[across], kBand));
  const Expr& steps = ir::shapeOf(scan).back();
  task.forEachOfShare(
      bands, floorDiv(kElementsPerTask, steps * min(width, kBand) + 1) + 1, [&](Coordinates at) {
        const Expr first = at[across] * kBand;
        const Expr count =
            provablyAtMost(width, kBand) ? width : task.let(min(width - first, kBand), kBand + 1);
        task.forEach(ceilDiv(count, lanes), [&](const Expr& vector) {
          task.at(totals, vector * lanes).store(codegen::emptyTotal(task, scan).spread(lanes));
        });
        task.forEach(steps, [&](const Expr& step) {
          task.forEachVector(count, lanes, [&](const Expr& line, const Lanes& some) {
            at[across] = first + line;
            Elements elements(task, some);
            const Pointer total = task.at(totals, line - some.index);
            const Val term = elements.read(scan.getSource(), joined(at, {step})).spread(lanes);
            const Val next = codegen::joinTotals(scan, total.load(lanes), term);
            total.store(next);
            elements.finish(joined(at, {step}), next);
          });
        });
      });
}

}  // namespace

std::string emitMap(Task& task) {
  const ir::TensorType type = ir::typeOf(task.fusion().result());
  const mlir::Value result = task.fusion().mapped();
  const int lanes = task.processor().lanes(type.dtype());
  const bool hasPadding = type.layout().hasPadding(type.shape());
  const auto withinShape = [&](const Coordinates& at) {
    std::vector<Expr> guards;
    for (const auto [position, size] : llvm::zip(at, type.shape()))
      if (hasPadding && !provablyAtMost(position, size - 1)) guards.push_back(size - 1 - position);
    return guards;
  };
  const auto offsets = [&](const Coordinates& at) {
    std::vector<Expr> all = offsetsRead(task.fusion(), result, at);
    llvm::append_range(all, withinShape(at));
    return all;
  };
  const Sweep merged = Sweep::over(type.shape(), type.layout()).merged(offsets);
  if (emitInPieces(task, merged, lanes)) return "map in pieces " + ir::str(merged.shape);
  if (emitInSquares(task, merged, lanes)) return "map in squares " + ir::str(merged.shape);
  const Sweep sweep = merged.withUsefulLanes(lanes);

  forEachVectorOfShare(
      task, sweep, lanes, 1,
      [&](const Coordinates& at, const Lanes& some) {
        Elements elements(task, some);
        const auto read = [&](Elements& from) { return from.read(result, at); };
        const auto zero = [&](Elements&) { return identityOf(task, ir::Reduction::sum, type.dtype()); };
        const Val value = elements.choose(withinShape(at), read, zero);
        elements.writeSideResults(at);
        elements.write(at, value);
      },
      task.unrollingOfFusion());
  return "map " + ir::str(sweep.shape);
}

std::string emitLines(Task& task) {
  constexpr int64_t kStepsPerTask = 1 << 13;
  const codegen::Lines lines(task.fusion(),
                             {.copiesSource = false, .skimmedLanes = task.processor().lanes(DType::f32)});
  const std::optional<int> across = lines.laneAxis();
  int lanes = across ? task.processor().lanes(ir::dtypeOf(task.fusion().hero()->getResult(0))) : 1;
  if (auto scan = mlir::dyn_cast<ir::ScanOp>(task.fusion().hero());
      scan && across && ir::dtypeOf(scan) != DType::boolean &&
      !provablyAtMost(lines.shape()[*across], 2 * lanes)) {
    emitScanAcross(task, scan, lines.shape(), *across);
    return lines.description();
  }
  // Each pass over the line then takes whole cache lines, and there are still two to share.
  for (const int most = 4 * lanes;
       across && lanes < most && lines.shape()[*across].knownDivisor() % (int64_t{4} * lanes) == 0;)
    lanes *= 2;
  // A short axis takes a vector that needs no mask.
  while (across && lanes > 2 && provablyAtMost(lines.shape()[*across], lanes / 2)) lanes /= 2;
  constexpr int kBundle = 4;
  const std::optional<int> bundled = lines.bundleAxis();
  Shape vectors = lines.shape();
  if (bundled) vectors[*bundled] = ceilDiv(vectors[*bundled], kBundle);
  if (across) vectors[*across] = ceilDiv(vectors[*across], lanes);
  task.forEachOfShare(vectors, floorDiv(kStepsPerTask, lines.steps() + 1) + 1, [&](Coordinates at) {
    Lanes some;
    if (across) {
      some = task.firstLanes(lanes, lines.shape()[*across] - at[*across] * lanes);
      at[*across] = at[*across] * lanes + some.index;
    }
    if (auto sort = mlir::dyn_cast<ir::SortOp>(task.fusion().hero()))
      return emitRadixSort(task, sort, at, [&] { lines.emit(task, at, some); });
    if (!bundled) return lines.emit(task, at, some);
    at[*bundled] = at[*bundled] * kBundle;
    lines.emitBundle(task, at, some, kBundle);
  });
  return lines.description();
}

}  // namespace planish::cpu
