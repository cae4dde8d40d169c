// Chooses the kernels of a scan, a sort or a scatter, and has the plainest two for scatters.
#include "targets/gpu/lines.h"

#include "ir/segments.h"
#include "targets/common/lines.h"
#include "targets/gpu/sweeps.h"

namespace planish::gpu {
namespace {

constexpr int kThreads = 128;

// The last updates start first, and a maximum of their numbers then has few to store.
void emitAtomicUpdate(BlockKernel& kernel, ir::ScatterOp scatter) {
  const ir::TensorType type = ir::typeOf(scatter);
  const Shape& shape = ir::shapeOf(scatter.getUpdates());
  const Val number = kernel.value(ir::product(shape) - 1) -
                     (kernel.index(kernel.block()) * kThreads + kernel.index(kernel.thread()));
  kernel.awaitInputs();
  kernel.ifThen(number >= 0, [&] {
    const ir::Layout& layout = type.layout();
    Coordinates at = layout.logicalCoordinates(
        ir::delinearize(kernel.bind(number, ir::product(shape)), layout.physicalShape(shape)), shape.size());
    Elements elements(kernel);
    const Val update = elements.read(scatter.getUpdates(), at);
    at.back() = kernel.bind(elements.read(scatter.getPositions(), at), type.shape().back());
    const Pointer place = kernel.at(kernel.output(), layout.offset(at, type.shape()));
    if (scatter.getReduction() == ir::Reduction::maximum)
      return kernel.ifThen(place.load() < update, [&] { kernel.atomicMaximum(place, update); });
    kernel.ifThen(notEqual(update, 0), [&] { kernel.atomicAccumulate(place, update); });
  });
}

std::vector<Plan> planAtomicScatter(const Fusion& fusion, ir::ScatterOp scatter) {
  Plan copy = planMap(fusion, kThreads);
  copy.isContinued = true;
  return {copy,
          {.description = "atomic scatter",
           .blocks = ceilDiv(ir::typeOf(scatter.getUpdates()).elements(), kThreads) *
                     min(ir::shapeOf(scatter).back(), 1),
           .threads = kThreads,
           .emit = [scatter](BlockKernel& kernel) { emitAtomicUpdate(kernel, scatter); }}};
}

// Neighbouring threads take neighbouring sums of segments.
Coordinates lineAt(const Fusion& fusion, const Shape& shape, const Expr& number) {
  if (!ir::sumsSegments(fusion.hero())) return ir::delinearize(number, shape);
  const ir::Layout& layout = ir::typeOf(fusion.result()).layout();
  return layout.logicalCoordinates(ir::delinearize(number, layout.physicalShape(shape)), shape.size());
}

// Gives each line a thread, or several where lines are few.
Plan planInOrder(const Fusion& fusion) {
  constexpr int64_t kEnoughThreads = 1 << 14;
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

}  // namespace

bool isAtomic(ir::ScatterOp scatter) {
  const DType dtype = ir::dtypeOf(scatter);
  if (ir::sumsSegments(scatter)) return false;
  if (scatter.getReduction() == ir::Reduction::maximum) return dtype == DType::i32;
  return scatter.getReduction() == ir::Reduction::sum && isInteger(dtype) && byteWidth(dtype) >= 4;
}

std::vector<Plan> planLines(const Fusion& fusion, const Hardware& hardware) {
  if (mlir::isa<ir::ScanOp>(fusion.hero())) return {planScan(fusion, hardware)};
  if (mlir::isa<ir::SortOp>(fusion.hero())) return planSort(fusion, hardware);
  auto scatter = mlir::cast<ir::ScatterOp>(fusion.hero());
  if (hardware.hasGlobalAtomics && isAtomic(scatter)) return planAtomicScatter(fusion, scatter);
  const auto sums = SharedSums::of(scatter, hardware);
  if (sums && ir::shapeOf(scatter.getUpdates()).back().bounds().high <= SharedSums::kMostUpdates)
    return {sums->plan(scatter, hardware)};
  return {planInOrder(fusion)};
}

}  // namespace planish::gpu
