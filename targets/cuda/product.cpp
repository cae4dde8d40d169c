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
        gathered_(filled_[kernel.i32(2 * schedule.stages)]),
        held_(filled_[kernel.i32(2 * schedule.stages + 1)]) {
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
    prepareBarriers();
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

    kernel_.barrier();
    if (schedule_.split > 1) exchangeParts(warp);
    kernel_.mark(6);
    finisher.finish([&](Val row, Val column, int lanes) {
      const auto at = [&](int offset, Val stagedRow) {
        return kernel_.shared(kernel_.f32Type(), offset)
            .advance(stagedRow * pitch() + column, lanes)
            .load(lanes);
      };
      Val sum = at(0, firstFinished + row);
      for (int part = 0; part < schedule_.split - 1; ++part)
        sum = sum + at(schedule_.receivedOffset() + part * schedule_.partBytes(), row);
      return sum;
    });
    // A block must stay until the others have what it sent.
    if (schedule_.split > 1) ptx(kernel_, "barrier.cluster.wait.aligned;");
  }

 private:
  Val narrow(Val index) { return convert(index, kernel_.integerType(32)); }
  int pitch() const { return stagingPitch(schedule_.columns); }
  Val leftTile(Val slot) const { return ring_ + slot * (schedule_.rows * kStepBytes); }
  Val rightTile(Val step) const {
    return ring_ + schedule_.rightOffset() +
           (holdsRight() ? step : slotOf(step)) * (schedule_.columns * kStepBytes);
  }
  bool holdsRight() const { return schedule_.heldSteps > 0; }
  Val isFirstLane() const { return equal(thread_ & (kWarp - 1), 0); }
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
  void prepareBarriers() {
    kernel_.ifThen(equal(thread_, 0), [&] {
      for (int slot = 0; slot < schedule_.stages; ++slot) {
        filled_[kernel_.i32(slot)].initialize(schedule_.loadingThreads +
                                              (hardware_.hasBulkCopies && !holdsRight() ? 1 : 0));
        if (wraps_) emptied_[kernel_.i32(slot)].initialize(schedule_.multiplyingWarps());
      }
      if (holdsRight()) {
        held_.initialize(1);
        held_.arriveExpecting(rightBytes_ * ownSteps_);
      }
      if (schedule_.split > 1) {
        gathered_.initialize(1);
        gathered_.arriveExpecting(kernel_.i32((schedule_.split - 1) * schedule_.partBytes()));
        ptx(kernel_, "fence.mbarrier_init.release.cluster;");
      }
      if (hardware_.hasBulkCopies) ptx(kernel_, "fence.proxy.async.shared::cta;");
    });
    kernel_.barrier();
    if (copiesRightAhead()) {
      const int ahead = std::max(schedule_.stages, schedule_.heldSteps);
      // A warp starts one copy at a time.
      const Val step = (thread_ & (kWarp - 1)) * (schedule_.threads() / kWarp) + (thread_ >> 5);
      kernel_.ifThen(step < min(ownSteps_, ahead), [&] { startRightCopy(step); });
      if (wraps_ && !holdsRight() && schedule_.residency.isOneWave && knob("L2", 1))
        kernel_.ifThen((step + ahead < ownSteps_) & equal(firstRow_, 0),
                       [&] { prefetchToCache(rightSource(step + ahead), rightBytes_); });
    }
    if (schedule_.split > 1)
      ptx(kernel_, "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;");
  }

  void startRightCopy(Val step) {
    const Barrier barrier = holdsRight() ? held_ : filled_[slotOf(step)];
    if (!holdsRight()) barrier.arriveExpecting(rightBytes_);
    barrier.startBulkCopy(rightTile(step), rightSource(step), rightBytes_);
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
      kernel_.inLoader = true;  // KNOB
      kernel_.ifThen(equal(step, 0), [&] { kernel_.awaitInputs(); });
      kernel_.inLoader = false;  // KNOB

      if (wraps_) kernel_.ifThen(step >= schedule_.stages, [&] { await(emptied_[slot], lapOf(step) - 1); });
      for (const auto [i, source] : llvm::enumerate(sources))
        startCopy(leftTile(slot) + place + i * rowsAtOnce * kStepBytes, source);
      loadRight(loader, step);
      filled_[slot].arriveAfterCopies();
    });
  }

  void loadRight(Val loader, Val step) {
    if (!hardware_.hasBulkCopies) {
      const Pointer source = rightSource(step);
      for (int first = 0; first < schedule_.columns * kStepChunks; first += schedule_.loadingThreads) {
        const Val chunk = loader + first;
        startCopy(rightTile(step) + chunk * kChunkBytes,
                  {source + chunk * chunkElements(arithmetic_), chunk * kChunkBytes < rightBytes_});
      }
    } else if ((wraps_ && !holdsRight()) || !copiesRightAhead()) {
      kernel_.ifThen(equal(loader, 0) & (step >= (copiesRightAhead() ? schedule_.stages : 0)),
                     [&] { startRightCopy(step); });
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
    if (holdsRight()) await(held_, kernel_.i32(0));
    const Vals zeros(schedule_.warpRows * schedule_.warpColumns / kWarp, kernel_.f32(0));
    if (schedule_.splitsInShared) return multiplySplitInGroups(warp, zeros);
    if (schedule_.usesGroupProducts) return multiplyInGroups(warp, zeros);
    return foldSteps(zeros, [&](Val step, Vals sums) {
      multiplyInWarp(warp, step, sums);
      ptx(kernel_, "bar.warp.sync -1;");
      release(step);
      return sums;
    });
  }

  // `body` runs once a step's operands have arrived.
  Vals foldSteps(const Vals& initial, const Code::LoopBody& body) {
    return kernel_.forRange(0, ownSteps_, 1, initial, [&](Val step, const Vals& carried) {
      await(filled_[slotOf(step)], lapOf(step));
      if (getenv("TRACE")) kernel_.ifThen(equal(step, 0), [&] { kernel_.mark(4); });  // KNOB
      return body(step, carried);
    });
  }

  void release(Val step) {
    if (wraps_) kernel_.ifThen(isFirstLane() & (step >= 0), [&] { emptied_[slotOf(step)].arrive(); });
  }

  void meetMultipliers() { ptx(kernel_, toText("bar.sync 1, ", schedule_.multiplyingWarps() * kWarp, ";")); }

  Vals multiplyInGroups(Val warp, const Vals& zeros) {
    const auto multiplyStep = [&](Val step, Vals sums) {
      sums = startGroupProduct(arithmetic_, leftTile(slotOf(step)) + (warp >> 2) * (64 * kStepBytes),
                               rightTile(step), sums);
      if (wraps_) sums = awaitGroupProducts(sums, 1);
      release(step - 1);
      return sums;
    };
    return awaitGroupProducts(foldSteps(zeros, multiplyStep), 0);
  }

  // The left side is split in registers, and the right side in shared memory while the step before is
  // multiplied. Tensor cores round their sums toward zero, so they get only one step's, and the long sum is
  // kept outside them.
  Vals multiplySplitInGroups(Val warp, const Vals& zeros) {
    const auto count = std::ssize(zeros);
    const auto settle = [&](const Vals& both) {
      const Vals latest = awaitGroupProducts({both.begin() + count, both.end()}, 0);
      Vals sums;
      for (const auto [sum, term] : llvm::zip(both, latest)) sums.push_back(sum + term);
      return std::pair(sums, latest);
    };
    const auto multiplyStep = [&](Val step, const Vals& both) {
      const Val lowRight = ring_ + schedule_.lowPartsOffset() + (step & 1) * (schedule_.columns * kStepBytes);
      splitRight(rightTile(step), lowRight);
      auto [sums, latest] = settle(both);
      release(step - 1);
      std::vector<Fragment> left;
      for (int chunk = 0; chunk < kStepChunks; chunk += 2) left.push_back(leftFragment(warp, step, 0, chunk));
      meetMultipliers();
      llvm::append_range(sums, startSplitGroupProduct(left, rightTile(step), lowRight, latest));
      return sums;
    };
    return settle(foldSteps(Vals(2 * count, zeros[0]), multiplyStep)).first;
  }

  void splitRight(Val whole, Val low) {
    const int threads = schedule_.multiplyingWarps() * kWarp;
    const int chunks = schedule_.columns * kStepChunks;
    const auto chunkOf = [&](Val tile, int first) {
      // Spare threads repeat the last chunk.
      const Val chunk = first + threads <= chunks ? thread_ + first : min(thread_ + first, chunks - 1);
      return kernel_.shared(thread_.type(), 0).advance(shiftRightUnsigned(tile - ring_, 2) + chunk * 4, 4);
    };
    Vals parts;
    for (int first = 0; first < chunks; first += threads)
      parts.push_back(lowPart(chunkOf(whole, first).load(4)));
    for (const auto [i, part] : llvm::enumerate(parts)) chunkOf(low, i * threads).store(part);
    ptx(kernel_, "fence.proxy.async.shared::cta;");
  }

  Fragment leftFragment(Val warp, Val step, int row, int chunk) {
    const Val lane = thread_ & (kWarp - 1);
    const Val place =
        (firstRowOf(warp) + (lane & 15)) * kStepBytes + (((lane >> 4) + chunk) ^ (lane & 7)) * kChunkBytes;
    return {arithmetic_, loadMatrices(leftTile(slotOf(step)) + place + row * kStepBytes)};
  }

  void multiplyInWarp(Val warp, Val step, std::span<Val> sums) {
    const Val lane = thread_ & (kWarp - 1);

    const Val right = rightTile(step) + (firstColumnOf(warp) + (lane >> 4) * kPackedColumns) * kStepBytes +
                      (lane & 15) * kChunkBytes;
    const int across = schedule_.warpColumns / 8;
    for (int chunk = 0; chunk < kStepChunks; chunk += 2) {
      std::vector<Fragment> columns;
      for (int j = 0; j < across; j += 2) {
        const Vals pair = loadMatrices(right + (j * 8 * kStepBytes + chunk * kPackedColumns * kChunkBytes));
        columns.emplace_back(arithmetic_, std::span(pair).first(2));
        columns.emplace_back(arithmetic_, std::span(pair).last(2));
      }

      for (int i = 0; i < schedule_.warpRows / 16; ++i) {
        const Fragment rows = leftFragment(warp, step, i * 16, chunk);
        for (int j = 0; j < across; ++j)
          multiplyAdd(arithmetic_, rows, columns[j], sums.subspan((i * across + j) * 4, 4));
      }
    }
  }

  // Puts the sums where the operands were, once no warp reads those.
  void stage(Val warp, const Vals& sums) {
    kernel_.mark(5);
    meetMultipliers();
    const Val lane = thread_ & (kWarp - 1);
    const Val corner = (firstRowOf(warp) + (lane >> 2)) * pitch() + firstColumnOf(warp) + (lane & 3) * 2;
    const Pointer first = kernel_.shared(kernel_.f32Type(), 0).advance(corner, 2);
    const int across = schedule_.warpColumns / 8;
    for (int i = 0; i < std::ssize(sums); i += 2) {
      const int row = i / 4 / across * 16 + i / 2 % 2 * 8;
      (first + (row * pitch() + i / 4 % across * 8)).store(vectorOf(std::span(sums).subspan(i, 2)));
    }
    if (schedule_.split > 1) ptx(kernel_, "fence.proxy.async.shared::cta;");
  }

  // Sends each other block of the cluster the rows that it finishes, and waits for those of this one.
  void exchangeParts(Val warp) {
    const Val part = (thread_ & (kWarp - 1)) * (schedule_.threads() / kWarp) + warp;
    kernel_.ifThen(part < schedule_.split - 1, [&] {
      const Val owner = remainderUnsigned(rank_ + part + 1, schedule_.split);
      gathered_.startSending(owner, ring_ + schedule_.receivedOffset() + part * schedule_.partBytes(),
                             ring_ + owner * schedule_.partBytes(), schedule_.partBytes());
    });
    await(gathered_, kernel_.i32(0));
    ptx(kernel_, "barrier.cluster.arrive.relaxed.aligned;");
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
  Barrier gathered_;  // the other blocks' sums
  Barrier held_;      // the weights, if they are not in the ring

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
  const std::array samples{least, 2 * least, 4 * least, 12 * least, 64 * least};
  return planVariants(allRows, samples, [&](int64_t rows) {
    const auto guess = [](const Expr& size) { return std::max<int64_t>(size.estimate(kTypicalSize), 1); };
    const int64_t batch = shape[0].isConstant() ? guess(shape[0]) : divideUp(rows, guess(shape[1]));
    const ProductSizes sizes{
        batch,        divideUp(rows, batch), guess(shape[2]),
        guess(depth), depth.isConstant(),    fusion.isConstant(ir::operandRoot(op.getRhs()))};
    const ProductSchedule schedule = scheduleProduct(sizes, *arithmeticOf(op), hardware);
    return Plan{.description =
                    "product " + ir::str(Shape{shape[0], shape[1], shape[2], depth}) + ", " + schedule.str(),
                .blocks = ir::product(gridOf(shape, schedule)),
                .threads = schedule.threads(),
                .emit = [=](BlockKernel& kernel) { ProductEmitter(kernel, schedule, hardware).emit(); },
                .sharedBytes = schedule.sharedBytes(),
                .cluster = schedule.split,
                .residency = schedule.residency};
  });
}

}  // namespace planish::cuda
