// A contraction on tensor cores. The sums pass through shared memory, where those of a cluster's blocks meet,
// on their way to the epilogue.
#include <deque>

#include "targets/cuda/emitters.h"
#include "targets/cuda/operand_ring.h"
#include "targets/gpu/tile_finisher.h"

namespace planish::cuda {
namespace {

using namespace gpu;

// How a block with a multiprocessor to itself divides the registers among its three groups of warps.
constexpr int kMostMultiplierRegisters = 216;
constexpr int kFewestLoaderRegisters = 72;
// For addresses and the epilogue's arithmetic.
constexpr int kWorkingRegisters = 80;

Expr blocksFor(const Shape& result, const ProductSchedule& schedule, const Hardware& hardware) {
  const Expr tiles = ir::product(tileGridOf(result, schedule));
  return schedule.isPersistent ? min(tiles, hardware.multiprocessors * schedule.residency.blocks) : tiles;
}

class ProductEmitter {
 public:
  ProductEmitter(BlockKernel& kernel, const ProductSchedule& schedule, const Hardware& hardware)
      : kernel_(kernel),
        schedule_(schedule),
        hardware_(hardware),
        arithmetic_(*arithmeticOf(kernel.fusion().hero())),
        ring_(kernel, schedule, hardware),
        thread_(kernel.thread()),
        warp_(uniform(thread_ >> 5)),
        multiplies_(warp_ < schedule.multiplyingWarps()),
        loader_(thread_ - schedule.multiplyingWarps() * kWarp),
        start_(sharedAddress(kernel.shared(kernel.f32Type(), 0))),
        gathered_(start_ + schedule.clusterBarrierOffset()) {}

  // All of the block's threads finish its tile.
  void emitOneTile() {
    const TilePart& part = ring_.turnTo(kernel_.block(), kernel_.i32(0));
    prepareBarriers();
    const Val firstFinished = part.rank * schedule_.finishedRows();
    const Val firstRow = part.firstRow + kernel_.index(firstFinished);
    const Val endRow = min(firstRow + schedule_.finishedRows(), part.firstRow + schedule_.rows);
    TileFinisher finisher(kernel_,
                          {{part.batch},
                           firstRow,
                           endRow,
                           kernel_.value(part.firstColumn),
                           schedule_.finishedRows(),
                           schedule_.columns},
                          thread_, schedule_.threads());
    finisher.preload(Inputs::constants);
    kernel_.ifThen(~multiplies_, [&] { ring_.load(loader_); });
    kernel_.awaitInputs();
    finisher.preload(Inputs::others);

    const int pitch = stagingPitch(schedule_.columns);
    kernel_.ifThen(multiplies_, [&] {
      const Vals sums = multiply();
      // The sums take the operands' place, once no warp reads those.
      meetMultipliers();
      stage(sums, schedule_.warpColumns, staged(0, firstRowOf() * pitch + firstColumnOf(), 2), pitch);
      if (schedule_.split > 1) fenceBulkCopies(kernel_);
    });
    kernel_.barrier();
    if (schedule_.split > 1) exchangeParts(part.rank);
    finisher.finish([&](Val row, Val column, int lanes) {
      Val sum = staged(0, (firstFinished + row) * pitch + column, lanes).load(lanes);
      for (int other = 0; other < schedule_.split - 1; ++other)
        sum = sum +
              staged(schedule_.receivedOffset() + other * schedule_.partBytes(), row * pitch + column, lanes)
                  .load(lanes);
      return sum;
    });
    // A block must stay until the others have what it sent.
    if (schedule_.split > 1) ptx(kernel_, "barrier.cluster.wait.aligned;");
  }

  // The loading warps run ahead into the next tile while each multiplying warp finishes its own rows.
  void emitManyTiles() {
    const Shape& shape = ir::shapeOf(kernel_.fusion().hero()->getResult(0));
    const auto forEachTile = [&](const std::function<void(const TilePart&)>& body) {
      const Val tiles = kernel_.value(ir::product(tileGridOf(shape, schedule_)));
      const int stride = hardware_.multiprocessors * schedule_.residency.blocks;
      kernel_.forRange(kernel_.index(kernel_.block()), tiles, stride, {kernel_.i32(0)},
                       [&](Val tile, const Vals& earlier) {
                         body(ring_.turnTo(tile, earlier[0]));
                         return Vals{earlier[0] + 1};
                       });
    };
    prepareBarriers();
    kernel_.ifThen(
        multiplies_,
        [&] {
          if (movesRegisters()) setRegisters(kernel_, kMostMultiplierRegisters, true);
          kernel_.awaitInputs();
          forEachTile([&](const TilePart& part) { multiplyAndFinishInWarp(part); });
        },
        [&] {
          if (movesRegisters()) setRegisters(kernel_, kFewestLoaderRegisters, false);
          forEachTile([&](const TilePart&) { ring_.load(loader_); });
          awaitCopies(kernel_);
        });
  }

 private:
  bool movesRegisters() const { return schedule_.multiplyingWarps() == 8 && schedule_.residency.blocks == 1; }
  int multiplierRegisters() const {
    return movesRegisters() ? kMostMultiplierRegisters
                            : registersEach(schedule_.threads(), schedule_.residency);
  }

  Val zero() { return arithmetic_ == Arithmetic::i8 ? kernel_.i32(0) : kernel_.f32(0); }

  Pointer staged(int byteOffset, Val position, int multipleOf) {
    return kernel_.shared(zero().type(), byteOffset).advance(position, multipleOf);
  }

  void prepareBarriers() {
    kernel_.ifThen(equal(thread_, 0), [&] {
      if (schedule_.split > 1) {
        gathered_.initialize(1);
        gathered_.arriveExpecting(kernel_.i32((schedule_.split - 1) * schedule_.partBytes()));
        ptx(kernel_, "fence.mbarrier_init.release.cluster;");
      }
      ring_.initialize();
    });
    kernel_.barrier();
    ring_.startWeights();
    if (schedule_.split > 1)
      ptx(kernel_, "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;");
  }

  Val firstRowOf() const {
    return remainderUnsigned(warp_, schedule_.rows / schedule_.warpRows) * schedule_.warpRows;
  }
  Val firstColumnOf() const {
    return schedule_.warpColumns == schedule_.columns
               ? warp_.like(0)
               : divideUnsigned(warp_, schedule_.rows / schedule_.warpRows) * schedule_.warpColumns;
  }

  // The warp's sums, tile by tile along its rows.
  Vals multiply() {
    const Vals zeros(schedule_.warpRows * schedule_.warpColumns / kWarp, zero());
    if (schedule_.splitsInShared) return multiplySplitInGroups(zeros);
    if (schedule_.usesGroupProducts) return multiplyInGroups(zeros);
    return ring_.foldSteps(zeros, [&](Val step, Vals sums) {
      multiplyInWarp(step, sums);
      // Nothing else keeps a bulk copy from overtaking loads that are still queued.
      if (hardware_.hasBulkCopies && ring_.wraps()) fenceBulkCopies(kernel_);
      meetWarp(kernel_);
      ring_.release(step);
      return sums;
    });
  }

  void meetMultipliers() { ptx(kernel_, toText("bar.sync 1, ", schedule_.multiplyingWarps() * kWarp, ";")); }

  Vals multiplyInGroups(const Vals& zeros) {
    const auto multiplyStep = [&](Val step, Vals sums) {
      sums = startGroupProduct(arithmetic_, ring_.leftTile(step) + (warp_ >> 2) * (64 * kStepBytes),
                               ring_.rightTile(step), sums);
      if (ring_.wraps()) sums = awaitGroupProducts(sums, 1);
      ring_.release(step - 1);
      return sums;
    };
    return awaitGroupProducts(ring_.foldSteps(zeros, multiplyStep), 0);
  }

  // The left side is split in registers, and the right side in shared memory while the step before is
  // multiplied. Tensor cores round their sums toward zero, so they get only one step's, and the long sum is
  // kept outside them.
  Vals multiplySplitInGroups(const Vals& zeros) {
    const auto count = std::ssize(zeros);
    const auto settle = [&](const Vals& both) {
      const Vals latest = awaitGroupProducts({both.begin() + count, both.end()}, 0);
      Vals sums;
      for (const auto [sum, term] : llvm::zip(both, latest)) sums.push_back(sum + term);
      return std::pair(sums, latest);
    };
    const auto multiplyStep = [&](Val step, const Vals& both) {
      const Val lowRight =
          start_ + schedule_.lowPartsOffset() + (step & 1) * (schedule_.columns * kStepBytes);
      splitRight(ring_.rightTile(step), lowRight);
      auto [sums, latest] = settle(both);
      ring_.release(step - 1);
      std::vector<Fragment> left;
      for (int chunk = 0; chunk < kStepChunks; chunk += 2) left.push_back(leftFragment(step, 0, chunk));
      meetMultipliers();
      llvm::append_range(sums, startSplitGroupProduct(left, ring_.rightTile(step), lowRight, latest));
      return sums;
    };
    return settle(ring_.foldSteps(Vals(2 * count, zeros[0]), multiplyStep)).first;
  }

  void splitRight(Val whole, Val low) {
    const int threads = schedule_.multiplyingWarps() * kWarp;
    const int chunks = schedule_.columns * kStepChunks;
    const auto chunkOf = [&](Val tile, int first) {
      // Spare threads repeat the last chunk.
      const Val chunk = first + threads <= chunks ? thread_ + first : min(thread_ + first, chunks - 1);
      return kernel_.shared(thread_.type(), 0).advance(shiftRightUnsigned(tile - start_, 2) + chunk * 4, 4);
    };
    Vals parts;
    for (int first = 0; first < chunks; first += threads)
      parts.push_back(lowPart(chunkOf(whole, first).load(4)));
    for (const auto [i, part] : llvm::enumerate(parts)) chunkOf(low, i * threads).store(part);
    fenceBulkCopies(kernel_);
  }

  Fragment leftFragment(Val step, int row, int chunk) {
    const Val lane = thread_ & (kWarp - 1);
    const Val place =
        (firstRowOf() + (lane & 15)) * kStepBytes + (((lane >> 4) + chunk) ^ (lane & 7)) * kChunkBytes;
    return {arithmetic_, loadMatrices(ring_.leftTile(step) + place + row * kStepBytes)};
  }

  void multiplyInWarp(Val step, std::span<Val> sums) {
    const Val lane = thread_ & (kWarp - 1);

    const Val right = ring_.rightTile(step) + (firstColumnOf() + (lane >> 4) * kPackedColumns) * kStepBytes +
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
        const Fragment rows = leftFragment(step, i * 16, chunk);
        for (int j = 0; j < across; ++j)
          multiplyAdd(arithmetic_, rows, columns[j], sums.subspan((i * across + j) * 4, 4));
      }
    }
  }

  // Stores a warp's tiles of sums, which are `columns` wide in all.
  void stage(std::span<const Val> sums, int columns, const Pointer& corner, int pitch) {
    const Val lane = thread_ & (kWarp - 1);
    const Pointer first = corner.advance((lane >> 2) * pitch + (lane & 3) * 2, 2);
    const int across = columns / 8;
    for (int i = 0; i < std::ssize(sums); i += 2) {
      const int row = i / 4 / across * 16 + i / 2 % 2 * 8;
      (first + (row * pitch + i / 4 % across * 8)).store(vectorOf(sums.subspan(i, 2)));
    }
  }

  // Sends each other block of the cluster the rows that it finishes, and waits for those of this one.
  void exchangeParts(Val rank) {
    const Val other = spreadOverWarps(thread_, schedule_.threads());
    kernel_.ifThen(other < schedule_.split - 1, [&] {
      const Val owner = remainderUnsigned(rank + other + 1, schedule_.split);
      gathered_.startSending(owner, start_ + schedule_.receivedOffset() + other * schedule_.partBytes(),
                             start_ + owner * schedule_.partBytes(), schedule_.partBytes());
    });
    gathered_.await(kernel_.i32(0), true);
    ptx(kernel_, "barrier.cluster.arrive.relaxed.aligned;");
  }

  // The warp's rows go strip by strip through a small place of its own.
  void multiplyAndFinishInWarp(const TilePart& part) {
    constexpr int kStrip = ProductSchedule::kStripColumns;
    const int strips = schedule_.columns / kStrip;
    const Val firstRow = part.firstRow + kernel_.index(firstRowOf());
    std::deque<TileFinisher> finishers;
    // The epilogue's loads start as soon as there are registers for them.
    int spareRegisters = multiplierRegisters() - schedule_.columns / 2 - kWorkingRegisters;
    const auto lookAhead = [&](int fewest) {
      while (std::ssize(finishers) < strips &&
             (std::ssize(finishers) < fewest || spareRegisters >= finishers[0].heldRegisters())) {
        const Val firstColumn = kernel_.value(part.firstColumn + finishers.size() * kStrip);
        TileFinisher& finisher = finishers.emplace_back(
            kernel_, Tile{{part.batch}, firstRow, firstRow + 16, firstColumn, 16, kStrip},
            thread_ & (kWarp - 1), kWarp);
        finisher.preload(Inputs::constants);
        finisher.preload(Inputs::others);
        spareRegisters -= finisher.heldRegisters();
      }
    };
    lookAhead(1);
    const Vals sums = multiply();
    ring_.release(part.steps - 1);
    const Val lane = thread_ & (kWarp - 1);
    for (int strip = 0; strip < strips; ++strip) {
      meetWarp(kernel_);
      for (int i = 0; i < kStrip / 2; i += 2)
        (inStrip(lane >> 2, (lane & 3) * 2 + i / 4 * 8, 2) + i / 2 % 2 * 8 * kStrip)
            .store(vectorOf(std::span(sums).subspan(strip * kStrip / 2 + i, 2)));
      meetWarp(kernel_);
      spareRegisters += kStrip / 2;
      lookAhead(strip + 2);
      finishers[strip].finish([&](Val row, Val column, int lanes) {
        if (lanes <= 4) return inStrip(row, column, lanes).load(lanes);
        return shuffle(inStrip(row, column, 4).load(4), inStrip(row, column + 4, 4).load(4),
                       {0, 1, 2, 3, 4, 5, 6, 7});
      });
      spareRegisters += finishers[strip].heldRegisters();
    }
  }

  // Chunks change places within a row, so that no bank is shared by pairs from four rows, or by every other
  // chunk of two.
  Pointer inStrip(Val row, Val column, int lanes) {
    const Val flip = ((row & 3) * 2 + (row & 1)) * 4;
    return staged(schedule_.receivedOffset(),
                  (warp_ * 16 + row) * ProductSchedule::kStripColumns + (column ^ flip), lanes);
  }

  BlockKernel& kernel_;
  ProductSchedule schedule_;
  Hardware hardware_;
  Arithmetic arithmetic_;
  OperandRing ring_;
  Val thread_;
  Val warp_;
  Val multiplies_;
  Val loader_;
  Val start_;         // of shared memory
  Barrier gathered_;  // for the other blocks' sums
};

}  // namespace

std::vector<Plan> planProduct(const Fusion& fusion, const Hardware& hardware) {
  auto op = mlir::cast<ir::ContractionOp>(fusion.hero());
  const Shape& shape = ir::shapeOf(op);
  // Rows come one by one as tokens do, or many at a time as the pixels of images do.
  const Expr allRows = shape[0] * shape[1];
  const int64_t least = allRows.estimate(1) >= 32 ? allRows.estimate(1) : kTypicalSize;
  const std::array samples{least, 2 * least, 4 * least, 6 * least, 8 * least, 16 * least, 64 * least};
  return planVariants(allRows, samples, [&](int64_t rows) {
    const ProductSchedule schedule =
        scheduleProduct(productSizesOf(fusion, rows), *arithmeticOf(op), hardware, fusion.scheduleRank());
    return Plan{.description = describeProduct(fusion) + ", " + schedule.str(),
                .blocks = blocksFor(shape, schedule, hardware),
                .threads = schedule.threads(),
                .emit =
                    [=](BlockKernel& kernel) {
                      ProductEmitter emitter(kernel, schedule, hardware);
                      schedule.isPersistent ? emitter.emitManyTiles() : emitter.emitOneTile();
                    },
                .sharedBytes = schedule.sharedBytes(),
                .cluster = schedule.split,
                .residency = schedule.residency,
                .matrix = mappedLeftOf(fusion, schedule)};
  });
}

}  // namespace planish::cuda
