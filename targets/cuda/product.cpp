// A contraction on tensor cores. Loading warps fill a ring of steps in shared memory and multiplying warps
// empty it. The sums then pass through shared memory, where those of a cluster's blocks meet, to the
// epilogue.
#include "targets/cuda/emitters.h"
#include "targets/cuda/instructions.h"
#include "targets/gpu/product_schedule.h"
#include "targets/gpu/tile_finisher.h"

namespace planish::cuda {
namespace {

using namespace gpu;

// Columns are innermost, so that blocks that run together share rows of the left side.
Shape gridOf(const Shape& result, const ProductSchedule& schedule) {
  return {result[0], ceilDiv(result[1], schedule.rows), ceilDiv(result[2], schedule.columns), schedule.split};
}

class ProductEmitter {
 public:
  ProductEmitter(BlockKernel& kernel, const ProductSchedule& schedule, const Hardware& hardware)
      : kernel_(kernel),
        schedule_(schedule),
        hardware_(hardware),
        op_(mlir::cast<ir::ContractionOp>(kernel.fusion().hero())),
        arithmetic_(*arithmeticOf(op_)),
        shape_(ir::shapeOf(op_)),
        chunks_(ceilDiv(ir::shapeOf(op_.getLhs())[2], chunkElements(arithmetic_))),
        steps_(ceilDiv(chunks_, kStepChunks)),
        thread_(kernel.thread()),
        ring_(sharedAddress(kernel.shared(kernel.f32Type(), 0))),
        filled_(ring_ + schedule.barrierOffset()),
        emptied_(filled_[kernel.i32(schedule.stages)]),
        gathered_(filled_[kernel.i32(2 * schedule.stages)]) {
    const Shape grid = gridOf(shape_, schedule);
    const Coordinates block = ir::delinearize(kernel.bind(kernel.block(), ir::product(grid)), grid);
    batch_ = kernel.bind(kernel.value(block[0]), grid[0]);
    firstRow_ = kernel.value(block[1]) * schedule.rows;
    firstColumn_ = kernel.bind(kernel.value(block[2]), grid[2]) * schedule.columns;
    rank_ = narrow(kernel.value(block[3]));
    const Expr each = ceilDiv(steps_, schedule.split);
    firstStep_ = kernel.value(block[3] * each);
    ownSteps_ = narrow(
        kernel.value(each * schedule.split == steps_ ? each : max(min(each, steps_ - block[3] * each), 0)));
    wraps_ = !ir::provablyAtMost(each, schedule.stages);
    const Expr packedColumns = roundUp(shape_[2], kPackedColumns);
    rightBytes_ = narrow(kernel.value(min(packedColumns - firstColumn_, schedule.columns))) * kStepBytes;
  }

  void emit() {
    const Val firstFinished = rank_ * schedule_.finishedRows();
    const Val finishedRows = min(schedule_.rows - firstFinished, schedule_.finishedRows());
    prepareBarriers(finishedRows);
    const Val firstRow = firstRow_ + kernel_.index(firstFinished);
    TileFinisher finisher(kernel_,
                          {{batch_},
                           firstRow,
                           firstRow + kernel_.index(finishedRows),
                           kernel_.value(firstColumn_),
                           schedule_.finishedRows(),
                           schedule_.columns},
                          thread_, schedule_.threads());
    finisher.preload(Inputs::constants);

    // Read from one lane, so that ptxas knows that a warp agrees on it.
    const Val warp =
        ptx(kernel_, "shfl.sync.idx.b32 $0, $1, 0, 31, -1;", {thread_ >> 5}, {thread_.type()})[0];
    const Val multiplies = warp < schedule_.multiplyingWarps();
    kernel_.ifThen(~multiplies, [&] { load(thread_ - schedule_.multiplyingWarps() * kWarp); });
    kernel_.awaitInputs();
    finisher.preload(Inputs::others);
    kernel_.ifThen(multiplies, [&] { stage(warp, multiply(warp)); });

    schedule_.split > 1 ? await(gathered_, kernel_.i32(0)) : kernel_.barrier();
    kernel_.mark(6);
finisher.finish([&](Val row, Val column, int lanes) {
      const Pointer first = staging().advance(row * pitch() + column, lanes);
      Val sum = first.load(lanes);
      for (int part = 1; part < schedule_.split; ++part)
        sum = sum + (first + part * schedule_.finishedRows() * pitch()).load(lanes);
      return sum;
    });
  }

 private:
  Val narrow(Val index) { return convert(index, kernel_.integerType(32)); }
  int pitch() const { return stagingPitch(schedule_.columns); }
  Pointer staging() { return kernel_.shared(kernel_.f32Type(), schedule_.stagingOffset()); }
  Val leftTile(Val slot) const { return ring_ + slot * schedule_.stageBytes(); }
  Val rightTile(Val slot) const { return leftTile(slot) + schedule_.rows * kStepBytes; }
  Val slotOf(Val step) const { return wraps_ ? remainderUnsigned(step, schedule_.stages) : step; }
  Val lapOf(Val step) const { return wraps_ ? divideUnsigned(step, schedule_.stages) : step.like(0); }
  void await(const Barrier& barrier, Val phase) const { barrier.await(phase, hardware_.hasBulkCopies); }
  bool hasConstantRight() { return kernel_.fusion().isConstant(ir::operandRoot(op_.getRhs())); }
  bool copiesRightAhead() { return hardware_.hasBulkCopies && hasConstantRight(); }

  Pointer rightSource(Val step) {
    const Expr depth =
        kernel_.bind(firstStep_ + kernel_.index(step), steps_) * kStepChunks * chunkElements(arithmetic_);
    return chunkAt(kernel_, op_.getRhs(), {batch_, depth, firstColumn_}, {}).address;
  }

  // Weights do not depend on the kernel before this one, so their first steps are asked for right away.
  void prepareBarriers(Val finishedRows) {
    kernel_.ifThen(thread_ < schedule_.stages, [&] {
      filled_[thread_].initialize(schedule_.loadingThreads + (hardware_.hasBulkCopies ? 1 : 0));
      if (wraps_) emptied_[thread_].initialize(schedule_.multiplyingWarps());
      if (schedule_.split > 1) {
        kernel_.ifThen(equal(thread_, 0), [&] {
          gathered_.initialize(1);
          gathered_.arriveExpecting(finishedRows * (schedule_.split * schedule_.columns * 4));
        });
        ptx(kernel_, "fence.mbarrier_init.release.cluster;");
      }
      if (hardware_.hasBulkCopies) ptx(kernel_, "fence.proxy.async.shared::cta;");
    });
    if (copiesRightAhead()) {
      kernel_.ifThen(thread_ < min(ownSteps_, schedule_.stages), [&] {
        filled_[thread_].startBulkCopy(rightTile(thread_), rightSource(thread_), rightBytes_);
      });
      const Val later = thread_ - kWarp + schedule_.stages;
      if (wraps_ && knob("L2", 1))
        kernel_.ifThen((thread_ >= kWarp) & (later < ownSteps_) & equal(firstRow_, 0),
                       [&] { prefetchToCache(rightSource(later), rightBytes_); });
    }
    kernel_.barrier();
    if (schedule_.split > 1)
      ptx(kernel_, "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;");
  }

  void load(Val loader) {
    const int rowsAtOnce = schedule_.loadingThreads / kStepChunks;
    const Val ownRow = divideUnsigned(loader, kStepChunks);
    const Val ownChunk = loader & (kStepChunks - 1);
    const Val place = ownRow * kStepBytes + (ownChunk ^ (ownRow & 7)) * kChunkBytes;
    std::vector<std::pair<Expr, Val>> rows;
    for (int first = 0; first < schedule_.rows; first += rowsAtOnce) {
      const Val row = firstRow_ + kernel_.index(ownRow + first);
      rows.emplace_back(kernel_.bind(row, shape_[1]), row < kernel_.value(shape_[1]));
    }
    kernel_.forRange(0, ownSteps_, 1, [&](Val step) {
      const Val slot = slotOf(step);
      const Val chunk = (firstStep_ + kernel_.index(step)) * kStepChunks + kernel_.index(ownChunk);
      const Expr depth = kernel_.bind(chunk, chunks_) * chunkElements(arithmetic_);
      std::vector<Chunk> sources;
      for (auto [row, isReal] : rows) {
        if (steps_ * kStepChunks != chunks_) isReal = isReal & (chunk < kernel_.value(chunks_));
        sources.push_back(chunkAt(kernel_, op_.getLhs(), {batch_, row, depth}, isReal));
      }
      // The wait is inside the loop so that the addresses are worked out before it.
      kernel_.ifThen(equal(step, 0), [&] { kernel_.awaitInputs(); });
      if (wraps_) kernel_.ifThen(step >= schedule_.stages, [&] { await(emptied_[slot], lapOf(step) - 1); });
      for (const auto [i, source] : llvm::enumerate(sources))
        startCopy(leftTile(slot) + place + i * rowsAtOnce * kStepBytes, source);
      loadRight(loader, step, slot);
      filled_[slot].arriveAfterCopies();
    });
  }

  void loadRight(Val loader, Val step, Val slot) {
    if (!hardware_.hasBulkCopies) {
      const Pointer source = rightSource(step);
      for (int first = 0; first < schedule_.columns * kStepChunks; first += schedule_.loadingThreads) {
        const Val chunk = loader + first;
        startCopy(rightTile(slot) + chunk * kChunkBytes,
                  {source + chunk * chunkElements(arithmetic_), chunk * kChunkBytes < rightBytes_});
      }
    } else if (wraps_ || !copiesRightAhead()) {
      kernel_.ifThen(equal(loader, 0) & (step >= (copiesRightAhead() ? schedule_.stages : 0)),
                     [&] { filled_[slot].startBulkCopy(rightTile(slot), rightSource(step), rightBytes_); });
    }
  }

  Val firstRowOf(Val warp) const {
    return remainderUnsigned(warp, schedule_.rows / schedule_.warpRows) * schedule_.warpRows;
  }
  Val firstColumnOf(Val warp) const {
    return schedule_.warpColumns == schedule_.columns
               ? warp.like(0)
               : divideUnsigned(warp, schedule_.rows / schedule_.warpRows) * schedule_.warpColumns;
  }

  // The warp's sums, tile by tile along its rows.
  Vals multiply(Val warp) {
    const Val isFirstLane = equal(thread_ & (kWarp - 1), 0);
    const Vals zeros(schedule_.warpRows * schedule_.warpColumns / kWarp, kernel_.f32(0));
    const Vals sums = kernel_.forRange(0, ownSteps_, 1, zeros, [&](Val step, Vals next) {
      const Val slot = slotOf(step);
      await(filled_[slot], lapOf(step));
if (getenv("TRACE")) kernel_.ifThen(equal(step, 0), [&] { kernel_.mark(4); });  // KNOB

      if (schedule_.usesGroupProducts) {
        if (knob("FENCE", 0)) ptx(kernel_, "fence.proxy.async.shared::cta;");
        next = startGroupProduct(arithmetic_, leftTile(slot) + (warp >> 2) * (64 * kStepBytes),
                                 rightTile(slot), next);
        if (wraps_) kernel_.ifThen(isFirstLane & (step > 0), [&] { emptied_[slotOf(step - 1)].arrive(); });
      } else {
        multiplyInWarp(warp, slot, next);
        if (wraps_) {
          ptx(kernel_, "bar.warp.sync -1;");
          kernel_.ifThen(isFirstLane, [&] { emptied_[slot].arrive(); });
        }
      }
      return next;
    });
    return schedule_.usesGroupProducts ? awaitGroupProducts(sums) : sums;
  }

  void multiplyInWarp(Val warp, Val slot, std::span<Val> sums) {
    const Val lane = thread_ & (kWarp - 1);
    const Val left = leftTile(slot) + (firstRowOf(warp) + (lane & 15)) * kStepBytes;
    const Val right = rightTile(slot) + (firstColumnOf(warp) + (lane >> 4) * kPackedColumns) * kStepBytes +
                      (lane & 15) * kChunkBytes;
    const int across = schedule_.warpColumns / 8;
    for (int chunk = 0; chunk < kStepChunks; chunk += 2) {
      std::vector<Fragment> columns;
      for (int j = 0; j < across; j += 2) {
        const Vals pair = loadMatrices(right + (j * 8 * kStepBytes + chunk * kPackedColumns * kChunkBytes));
        columns.emplace_back(arithmetic_, std::span(pair).first(2));
        columns.emplace_back(arithmetic_, std::span(pair).last(2));
      }
      const Val swizzled = left + (((lane >> 4) + chunk) ^ (lane & 7)) * kChunkBytes;
      for (int i = 0; i < schedule_.warpRows / 16; ++i) {
        const Fragment rows(arithmetic_, loadMatrices(swizzled + i * 16 * kStepBytes));
        for (int j = 0; j < across; ++j)
          multiplyAdd(arithmetic_, rows, columns[j], sums.subspan((i * across + j) * 4, 4));
      }
    }
  }

  // Puts each row of sums in the shared memory of the block that finishes it.
  void stage(Val warp, const Vals& sums) {
kernel_.mark(5);
    if (schedule_.split == 1)
      ptx(kernel_, "bar.sync 1, " + std::to_string(schedule_.multiplyingWarps() * kWarp) + ";");
    const Val lane = thread_ & (kWarp - 1);
    const Val column = firstColumnOf(warp) + (lane & 3) * 2;
    const int across = schedule_.warpColumns / 8;
    for (int eighth = 0; eighth < schedule_.warpRows / 8; ++eighth) {
      const Val row = firstRowOf(warp) + (lane >> 2) + eighth * 8;
      const Val owner = divideUnsigned(row, schedule_.finishedRows());
      const Val stagedRow = schedule_.split == 1 ? row : row + (rank_ - owner) * schedule_.finishedRows();
      const Pointer to = staging().advance(stagedRow * pitch() + column, 2);
      for (int j = 0; j < across; ++j) {
        const std::span pair(&sums[(eighth / 2 * across + j) * 4 + eighth % 2 * 2], 2);
        if (schedule_.split == 1)
          (to + j * 8).store(vectorOf(pair));
        else
          gathered_.sendPair(owner, sharedAddress(to), j * 8 * 4, pair[0], pair[1]);
      }
    }
  }

  BlockKernel& kernel_;
  ProductSchedule schedule_;
  Hardware hardware_;
  ir::ContractionOp op_;
  Arithmetic arithmetic_;
  Shape shape_;
  Expr chunks_;  // along K, as are the steps
  Expr steps_;
  Val thread_;
  Val ring_;
  Barrier filled_;
  Barrier emptied_;
  Barrier gathered_;

  Expr batch_;
  Val firstRow_;
  Expr firstColumn_;
  Val rank_;  // in the cluster
  Val firstStep_;
  Val ownSteps_;
  bool wraps_;  // whether the ring may have to be used more than once
  Val rightBytes_;
};

}  // namespace

std::vector<Plan> planProduct(const Fusion& fusion, const Hardware& hardware) {
  auto op = mlir::cast<ir::ContractionOp>(fusion.hero());
  const Shape& shape = ir::shapeOf(op);
  const Expr& depth = ir::shapeOf(op.getLhs())[2];
  // Rows come one by one as tokens do, or many at a time as the pixels of images do.
  const Expr allRows = shape[0] * shape[1];
  const int64_t least = allRows.estimate(1) >= 32 ? allRows.estimate(1) : kTypicalSize;
  const std::array samples{least, 3 * least, 12 * least, 64 * least};
  return planVariants(allRows, samples, [&](int64_t rows) {
    const auto guess = [](const Expr& size) { return std::max<int64_t>(size.estimate(kTypicalSize), 1); };
    const int64_t batch = shape[0].isConstant() ? guess(shape[0]) : divideUp(rows, guess(shape[1]));
    const ProductSizes sizes{batch, divideUp(rows, batch), guess(shape[2]), guess(depth), depth.isConstant()};
    const ProductSchedule schedule = scheduleProduct(sizes, *arithmeticOf(op), hardware);
    return Plan{.description =
                    "product " + ir::str(Shape{shape[0], shape[1], shape[2], depth}) + ", " + schedule.str(),
                .blocks = ir::product(gridOf(shape, schedule)),
                .threads = schedule.threads(),
                .emit = [=](BlockKernel& kernel) { ProductEmitter(kernel, schedule, hardware).emit(); },
                .sharedBytes = schedule.sharedBytes(),
                .cluster = schedule.split,
                .residentBlocks = schedule.residentBlocks};
  });
}

}  // namespace planish::cuda
