#include "targets/cuda/operand_ring.h"

#include "passes/passes.h"

namespace planish::cuda {

using namespace gpu;

Shape tileGridOf(const Shape& result, const ProductSchedule& schedule) {
  return {result[0], ceilDiv(result[1], schedule.rows), ceilDiv(result[2], schedule.columns), schedule.split};
}

std::optional<codegen::MappedMatrix> mappedLeftOf(const Fusion& fusion, const ProductSchedule& schedule) {
  const mlir::Value left = fusion.hero()->getOperand(0);
  const Shape& shape = ir::shapeOf(left);
  if (!schedule.isPersistent || shape[0] != 1 || !shape[2].isConstant()) return std::nullopt;
  const Coordinates at = ir::indicesOver(shape);
  const ir::Access access = ir::traceOperand(left, at);
  const int64_t pitch = ir::strideAlong(access.offset(), at[1]).value_or(0).asConstant().value_or(0);
  const unsigned buffer = mlir::cast<mlir::BlockArgument>(access.root).getArgNumber();
  const Shape starts = passes::bufferStarts(fusion.op());
  if (!access.guards.empty() || access.offset() != at[1] * pitch + at[2] || pitch < shape[2].constantTerm() ||
      pitch > INT32_MAX / 4 || (!starts.empty() && starts[buffer] != 0))
    return std::nullopt;
  const int width = byteWidth(ir::typeOf(access.root).storage());
  return codegen::MappedMatrix{buffer, shape[1], shape[2].constantTerm() * width, pitch * width,
                               schedule.rows};
}

OperandRing::OperandRing(BlockKernel& kernel, const ProductSchedule& schedule, const Hardware& hardware)
    : kernel_(kernel),
      schedule_(schedule),
      hasBulkCopies_(hardware.hasBulkCopies),
      op_(mlir::cast<ir::ContractionOp>(kernel.fusion().hero())),
      chunkElements_(chunkElements(*arithmeticOf(op_))),
      chunks_(ceilDiv(ir::shapeOf(op_.getLhs())[2], chunkElements_)),
      steps_(ceilDiv(chunks_, kStepChunks)),
      wraps_(schedule.isPersistent || !ir::provablyAtMost(ceilDiv(steps_, schedule.split), schedule.stages)),
      start_(sharedAddress(kernel.shared(kernel.f32Type(), 0))),
      filled_(start_ + schedule.ringBarriersOffset()),
      emptied_(filled_[kernel.i32(schedule.stages)]),
      held_(emptied_[kernel.i32(schedule.stages)]) {}

const TilePart& OperandRing::turnTo(Val number, Val earlierTiles) {
  const Shape& shape = ir::shapeOf(op_);
  const Shape grid = tileGridOf(shape, schedule_);
  const auto inOrder = [&](Shape axes) {
    if (schedule_.sharesColumns) std::swap(axes[1], axes[2]);
    return axes;
  };
  const Coordinates at = inOrder(ir::delinearize(kernel_.bind(number, ir::product(grid)), inOrder(grid)));
  const auto word = [&](const Expr& e) { return convert(kernel_.value(e), start_.type()); };
  const Expr each = ceilDiv(steps_, schedule_.split);
  part_ = {.batch = kernel_.bind(kernel_.value(at[0]), grid[0]),
           .firstRow = kernel_.value(at[1]) * schedule_.rows,
           .firstColumn = kernel_.bind(kernel_.value(at[2]), grid[2]) * schedule_.columns,
           .rank = word(at[3]),
           .firstStep = kernel_.value(at[3] * each),
           .steps = word(each * schedule_.split == steps_ ? each : max(min(each, steps_ - at[3] * each), 0))};
  earlierSteps_ = earlierTiles * part_.steps;
  rightBytes_ =
      word(min(roundUp(shape[2], kPackedColumns) - part_.firstColumn, schedule_.columns)) * kStepBytes;
  return part_;
}

Val OperandRing::slotOf(Val step) const {
  return wraps_ ? remainderUnsigned(earlierSteps_ + step, schedule_.stages) : step;
}

Val OperandRing::lapOf(Val step) const {
  return wraps_ ? divideUnsigned(earlierSteps_ + step, schedule_.stages) : step.like(0);
}

Val OperandRing::leftTile(Val step) const { return start_ + slotOf(step) * (schedule_.rows * kStepBytes); }

Val OperandRing::rightTile(Val step) const {
  return start_ + schedule_.rightOffset() +
         (holdsRight() ? step : slotOf(step)) * (schedule_.columns * kStepBytes);
}

bool OperandRing::startsWeightsEarly() const {
  return hasBulkCopies_ && !schedule_.isPersistent &&
         kernel_.fusion().isConstant(ir::operandRoot(op_->getOperand(1)));
}

void OperandRing::initialize() {
  if (kernel_.matrixMap()) ptx(kernel_, "prefetch.tensormap [$0];", {kernel_.matrixMap()});
  for (int slot = 0; slot < schedule_.stages; ++slot) {
    filled_[kernel_.i32(slot)].initialize((kernel_.matrixMap() ? 1 : ProductSchedule::kLoadingThreads) +
                                          (hasBulkCopies_ && !holdsRight() ? 1 : 0));
    if (wraps_) emptied_[kernel_.i32(slot)].initialize(schedule_.multiplyingWarps());
  }
  if (holdsRight()) {
    held_.initialize(1);
    held_.arriveExpecting(rightBytes_ * part_.steps);
  }
  if (hasBulkCopies_) fenceBulkCopies(kernel_);
}

void OperandRing::startWeights() {
  if (!startsWeightsEarly()) return;
  const Val step = spreadOverWarps(kernel_.thread(), schedule_.threads());
  kernel_.ifThen(step < min(part_.steps, std::max(schedule_.stages, schedule_.heldSteps)),
                 [&] { startRightCopy(step); });
}

Pointer OperandRing::rightSource(Val step) {
  const Expr depth =
      kernel_.bind(part_.firstStep + kernel_.index(step), steps_) * kStepChunks * chunkElements_;
  return chunkAt(kernel_, op_.getRhs(), {part_.batch, depth, part_.firstColumn}, {}).address;
}

void OperandRing::startRightCopy(Val step) {
  const Barrier barrier = holdsRight() ? held_ : filled_[slotOf(step)];
  if (!holdsRight()) barrier.arriveExpecting(rightBytes_);
  barrier.startBulkCopy(rightTile(step), rightSource(step), rightBytes_);
}

void OperandRing::loadMapped() {
  kernel_.forRange(0, part_.steps, 1, [&](Val step) {
    awaitRoom(step);
    const Barrier filled = filled_[slotOf(step)];
    filled.arriveExpecting(step.like(schedule_.rows * kStepBytes));
    filled.startTileCopy(leftTile(step), kernel_.matrixMap(), convert(part_.firstRow, step.type()),
                         step * kStepBytes);
    startRightCopy(step);
  });
}

void OperandRing::load(Val loader) {
  if (kernel_.matrixMap()) return kernel_.ifThen(equal(loader, 0), [&] { loadMapped(); });
  const Expr& allRows = ir::shapeOf(op_)[1];
  constexpr int kRowsAtOnce = ProductSchedule::kLoadingThreads / kStepChunks;
  const Val ownRow = divideUnsigned(loader, kStepChunks);
  const Val ownChunk = loader & (kStepChunks - 1);
  const Val place = ownRow * kStepBytes + (ownChunk ^ (ownRow & 7)) * kChunkBytes;
  std::vector<std::pair<Expr, Val>> rows;
  for (int first = 0; first < schedule_.rows; first += kRowsAtOnce) {
    const Val row = part_.firstRow + kernel_.index(ownRow + first);
    rows.emplace_back(kernel_.bind(row, allRows), row < kernel_.value(allRows));
  }
  kernel_.forRange(0, part_.steps, 1, [&](Val step) {
    const Val chunk = (part_.firstStep + kernel_.index(step)) * kStepChunks + kernel_.index(ownChunk);
    const Expr depth = kernel_.bind(chunk, chunks_) * chunkElements_;
    std::vector<Chunk> sources;
    for (auto [row, isReal] : rows) {
      if (steps_ * kStepChunks != chunks_) isReal = isReal & (chunk < kernel_.value(chunks_));
      sources.push_back(chunkAt(kernel_, op_.getLhs(), {part_.batch, row, depth}, isReal));
    }
    // The wait is inside the loop so that the addresses are worked out before it.
    awaitRoom(step);
    for (const auto [i, source] : llvm::enumerate(sources))
      startCopy(leftTile(step) + place + i * kRowsAtOnce * kStepBytes, source);
    loadRight(loader, step);
    filled_[slotOf(step)].arriveAfterCopies();
  });
}

void OperandRing::awaitRoom(Val step) {
  kernel_.ifThen(equal(earlierSteps_ + step, 0), [&] { kernel_.awaitInputs(); });
  if (wraps_)
    kernel_.ifThen(lapOf(step) > 0, [&] { emptied_[slotOf(step)].await(lapOf(step) - 1, hasBulkCopies_); });
}

void OperandRing::loadRight(Val loader, Val step) {
  if (!hasBulkCopies_) {
    const Pointer source = rightSource(step);
    for (int first = 0; first < schedule_.columns * kStepChunks; first += ProductSchedule::kLoadingThreads) {
      const Val chunk = loader + first;
      startCopy(rightTile(step) + chunk * kChunkBytes,
                {source + chunk * chunkElements_, chunk * kChunkBytes < rightBytes_});
    }
  } else if (!startsWeightsEarly() || (wraps_ && !holdsRight())) {
    kernel_.ifThen(equal(loader, 0) & (step >= (startsWeightsEarly() ? schedule_.stages : 0)),
                   [&] { startRightCopy(step); });
  }
}

Vals OperandRing::foldSteps(const Vals& initial, const Code::LoopBody& body) {
  if (holdsRight()) held_.await(kernel_.i32(0), hasBulkCopies_);
  return kernel_.forRange(0, part_.steps, 1, initial, [&](Val step, const Vals& carried) {
    // Group products need no proxy fence to see finished copies, and one would cost 4% of a small model's
    // time.
    filled_[slotOf(step)].await(lapOf(step), hasBulkCopies_);
    return body(step, carried);
  });
}

void OperandRing::release(Val step) {
  if (!wraps_) return;
  kernel_.ifThen(equal(kernel_.thread() & (kWarp - 1), 0) & (step >= 0),
                 [&] { emptied_[slotOf(step)].arrive(); });
}

}  // namespace planish::cuda
