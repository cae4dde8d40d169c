// A row times constant weights. Each block computes the whole row into shared memory while its first weights
// are on their way. A thread takes runs along the depth, each of which is one chunk of weights.
#include <llvm/Support/FormatVariadic.h>

#include <numeric>

#include "passes/matching.h"
#include "targets/gpu/one_row.h"
#include "targets/gpu/product_schedule.h"
#include "targets/gpu/team.h"

namespace planish::gpu {
namespace {

using ir::ScalarOp;
using passes::asMap;

// Chunks that a thread has on their way at once.
constexpr int kMostLoads = 12;
constexpr int kMostGroups = 4;
constexpr int kMostRowVectors = 16;

// The row follows the room for combining sums, with a spare chunk after every 32 numbers to spread the banks.
int rowOffset(int threads) { return threads * kMostGroups * 4; }
int sharedBytesFor(int64_t depth, int threads) { return rowOffset(threads) + divideUp(depth, 32) * 36 * 4; }

int rowLanes(int64_t depth, int threads) { return std::gcd<int64_t>(depth, depth > 4 * threads ? 8 : 4); }

struct Schedule {
  int64_t depth;
  int threads;
  // A chunk has `lanes` elements of memory, each with `fields` weights.
  int lanes;
  int fields;
  // A thread loads `steps` runs of one column in each of `groups` at once, and does so `batches` times.
  int groups = 1;
  int steps = 1;
  int batches = 1;

  int run() const { return lanes * fields; }
  int64_t runs() const { return divideUp(depth, run()); }
  int teams() const { return threads / kGroupColumns; }
};

Schedule scheduleFor(ir::ContractionOp op, const Hardware& hardware) {
  const Shape& shape = ir::shapeOf(op.getRhs());
  const ir::TensorType codes =
      ir::typeOf(std::ranges::max(codegen::footprintOf(op.getRhs(), ir::indicesOver(shape)).inputs, {},
                                  [](const ir::Access& input) {
                                    return ir::typeOf(input.root).storedBytes().constantTerm();
                                  })
                     .root);
  Schedule schedule{.depth = shape[1].constantTerm(),
                    .threads = oneRowThreads(hardware),
                    .lanes = kChunkBytes / byteWidth(codes.storage()),
                    .fields = static_cast<int>(shape[1].constantTerm() / codes.shape()[1].constantTerm())};
  const int64_t each = divideUp(schedule.runs(), schedule.teams());
  // Columns that share a thread also share its reading of the row, which is the limit for narrow weights.
  const auto gainsByDoubling = [&] {
    return (2 * schedule.groups * each <= kMostLoads || schedule.run() > 16 * schedule.groups) &&
           shape[2].constantTerm() / (2 * schedule.groups * kGroupColumns) >=
               hardware.multiprocessors * 9 / 10;
  };
  while (schedule.groups < kMostGroups && gainsByDoubling()) schedule.groups *= 2;
  schedule.batches = divideUp(each, kMostLoads / schedule.groups);
  schedule.steps = divideUp(each, schedule.batches);
  return schedule;
}

// Weights as `(code - zero) * scale`, as far as they have that form.
struct Decoding {
  Decoding(mlir::Value weights, const Schedule& schedule) : unscaled(weights) {
    const Shape& shape = ir::shapeOf(weights);
    const Expr within = Expr::index(3, schedule.run());
    const Coordinates at{0, Expr::index(1, schedule.runs()) * schedule.run() + within,
                         Expr::index(2, shape[2])};
    if (ir::MapOp product = asMap(weights, ScalarOp::mul)) {
      const auto differs = [&](const ir::Access& input) { return input.offset().dependsOn(within); };
      if (llvm::none_of(codegen::footprintOf(product.getOperand(1), at).inputs, differs)) {
        unscaled = product.getOperand(0);
        scale = product.getOperand(1);
      }
    }
    ir::MapOp difference = asMap(unscaled, ScalarOp::sub);
    if (difference && !isWhole(difference.getOperand(1))) return;
    ir::MapOp widening = asMap(difference ? difference.getOperand(0) : unscaled, ScalarOp::cast);
    ir::MapOp code = widening ? asMap(widening.getOperand(0), ScalarOp::cast) : nullptr;
    ir::MapOp shift = code ? asMap(code.getOperand(0), ScalarOp::shiftRight) : nullptr;
    if (!shift || schedule.fields == 1) return;
    words = shift.getOperand(0);
    isSigned = isSignedInteger(ir::dtypeOf(code));
    if (difference) zero = difference.getOperand(1);
  }

  static bool isWhole(mlir::Value zero) {
    if (const auto same = ir::knownSplat(zero))
      return std::abs(same->real()) <= 256 && same->real() == std::floor(same->real());
    ir::MapOp cast = asMap(zero, ScalarOp::cast);
    return cast && isSmallInteger(ir::dtypeOf(cast.getOperand(0)));
  }

  // Converting an integer is slow. Instead the field is left where it is, under the exponent that makes its
  // lowest bit 1, and that power of two is taken off with the zero point.
  Val read(BlockKernel& kernel, Elements& elements, const Coordinates& at, int field, int fields) const {
    if (!words) return elements.read(unscaled, at);
    const int bits = 32 / fields;
    const int place = field * bits % 16;
    const int sign = isSigned ? 1 << (bits - 1) : 0;
    const Val half = shiftRightUnsigned(elements.read(words, at), field * bits - place);
    const Val number =
        kernel.maskAndFlip(half, ((1 << bits) - 1) << place, (127 + 23 - place) << 23 | sign << place);
    const Val offset = kernel.f32((1 << (23 - place)) + sign);
    return bitcast(number, kernel.f32Type()) - (zero ? elements.read(zero, at) + offset : offset);
  }

  mlir::Value unscaled;
  mlir::Value scale;  // the same over a run
  mlir::Value words;
  mlir::Value zero;
  bool isSigned = false;
};

class Emitter {
 public:
  Emitter(BlockKernel& kernel, const Schedule& schedule, int warp)
      : kernel_(kernel),
        schedule_(schedule),
        warp_(warp),
        op_(mlir::cast<ir::ContractionOp>(kernel.fusion().hero())),
        decoding_(op_.getRhs(), schedule),
        columns_(ir::shapeOf(op_)[2]),
        thread_(kernel.thread()),
        firstColumn_(kernel.block() * (schedule.groups * kGroupColumns)),
        lanes_(kernel.makeLanes(schedule.lanes)) {
    for (int group = 0; group < schedule.groups; ++group)
      ownColumns_.push_back(columnAt(firstColumn_ + group * kGroupColumns + (thread_ & (kGroupColumns - 1))));
  }

  void emit() {
    const Fusion& fusion = kernel_.fusion();
    kernel_.letNextStart();
    std::vector<Run> first = startRuns(kernel_.i32(0));
    std::vector<RowPart> row = rowParts();
    const int finishers = schedule_.groups * kGroupColumns;
    const Coordinates finished{0, 0, columnAt(firstColumn_ + (thread_ & (finishers - 1)))};
    Elements epilogue(kernel_);
    const auto preloadOperands = [&](Inputs which) {
      for (RowPart& part : row) preload(part.elements, fusion, op_.getLhs(), {0, 0, part.position}, which);
      preload(epilogue, fusion, fusion.result(), fusion.resultCoordinates(finished), which);
    };
    preloadOperands(Inputs::constants);
    kernel_.awaitInputs();
    preloadOperands(Inputs::others);
    storeRow(row);

    Vals sums = accumulate(first, Vals(schedule_.groups, kernel_.f32(0)));
    if (schedule_.batches > 1)
      sums = kernel_.forRange(1, kernel_.i32(schedule_.batches), 1, sums, [&](Val batch, const Vals& before) {
        std::vector<Run> runs = startRuns(batch);
        return accumulate(runs, before);
      });
    const Val totals = combineOver(kernel_, {schedule_.teams(), kGroupColumns, warp_}, vectorOf(sums), added);
    Val total = totals[0];
    for (int group = 1; group < schedule_.groups; ++group)
      total = select(thread_ >= group * kGroupColumns, totals[group], total);
    kernel_.ifThen((thread_ < finishers) & (firstColumn_ + thread_ < columns_.constantTerm()),
                   [&] { epilogue.finish(finished, total); });
  }

 private:
  struct Run {
    Elements elements;
    Expr start;
    Val isReal;
  };
  struct RowPart {
    Elements elements;
    Expr position;
    Val start;
    Val isReal;
  };

  Expr columnAt(Val column) {
    const bool isWhole = columns_.constantTerm() % (schedule_.groups * kGroupColumns) == 0;
    return isWhole ? kernel_.bind(column, columns_) : kernel_.bindClamped(column, columns_);
  }

  Coordinates weightsAt(const Run& run, int field, const Expr& column) const {
    return {0, run.start + lanes_.index * schedule_.fields + field, column};
  }

  std::vector<Run> startRuns(Val batch) {
    std::vector<Run> runs;
    for (int step = 0; step < schedule_.steps; ++step) {
      const Val number =
          (batch * schedule_.steps + step) * schedule_.teams() + divideUnsigned(thread_, kGroupColumns);
      const bool isSure =
          ((schedule_.batches - 1) * schedule_.steps + step + 1) * schedule_.teams() <= schedule_.runs();
      const Expr bound =
          isSure ? kernel_.bind(number, schedule_.runs()) : kernel_.bindClamped(number, schedule_.runs());
      Run& run = runs.emplace_back(Elements(kernel_, lanes_), bound * schedule_.run(),
                                   isSure ? Val() : number < schedule_.runs());
      for (const Expr& column : ownColumns_)
        preload(run.elements, kernel_.fusion(), op_.getRhs(), weightsAt(run, 0, column), Inputs::constants);
    }
    return runs;
  }

  Pointer rowAt(Val position, int multipleOf) {
    return kernel_.shared(kernel_.f32Type(), rowOffset(schedule_.threads))
        .advance(position + (position >> 5) * 4, std::min(multipleOf, 4));
  }

  // They reach to the end of the last run.
  std::vector<RowPart> rowParts() {
    const Lanes lanes = kernel_.makeLanes(rowLanes(schedule_.depth, schedule_.threads));
    const int64_t vectors = schedule_.depth / lanes.count;
    std::vector<RowPart> parts;
    for (int64_t first = 0; first * lanes.count < schedule_.runs() * schedule_.run();
         first += schedule_.threads) {
      const Val number = thread_ + first;
      const bool isSure = first + schedule_.threads <= vectors;
      const Expr vector = isSure ? kernel_.bind(number, vectors) : kernel_.bindClamped(number, vectors);
      parts.push_back({Elements(kernel_, lanes), vector * lanes.count + lanes.index, number * lanes.count,
                       isSure ? Val() : number < vectors});
    }
    return parts;
  }

  void storeRow(std::vector<RowPart>& parts) {
    const int lanes = rowLanes(schedule_.depth, schedule_.threads);
    const auto read = [&](RowPart& part, mlir::Value tensor) {
      Coordinates at(ir::shapeOf(tensor).size());
      at.back() = part.position;
      const Val value = part.elements.read(tensor, at).spread(lanes);
      return part.isReal ? select(part.isReal, value, 0) : value;
    };
    // They are a norm's sums.
    for (ir::ReduceOp statistic : kernel_.fusion().reductions()) {
      Val sum = kernel_.f32(0, lanes);
      for (RowPart& part : parts) sum = sum + read(part, statistic.getSource());
      sum = combineOver(kernel_, {schedule_.threads, 1, warp_}, reduceLanes(sum, added), added);
      for (RowPart& part : parts) part.elements.provide(statistic, sum);
    }
    for (RowPart& part : parts) {
      const Val value = read(part, op_.getLhs());
      const auto store = [&] { rowAt(part.start, lanes).store(value); };
      part.isReal ? kernel_.ifThen(part.start < schedule_.runs() * schedule_.run(), store) : store();
    }
    kernel_.barrier();
  }

  Vals accumulate(std::vector<Run>& runs, Vals sums) {
    for (Run& run : runs) {
      Vals row;
      for (int first = 0; first < schedule_.run(); first += 32) {
        const Pointer start = rowAt(convert(kernel_.value(run.start), thread_.type()) + first, 4);
        for (int i = 0; i < std::min(schedule_.run(), 32); i += 4) {
          const Val four = (start + i).load(4);
          row.insert(row.end(), {four[0], four[1], four[2], four[3]});
        }
      }
      for (const auto [sum, column] : llvm::zip(sums, ownColumns_)) {
        Val part = decoding_.scale ? kernel_.f32(0) : sum;
        for (int field = 0; field < schedule_.fields; ++field) {
          const Val weights =
              decoding_.read(kernel_, run.elements, weightsAt(run, field, column), field, schedule_.fields);
          for (int lane = 0; lane < lanes_.count; ++lane)
            part = fma(weights[lane], row[lane * schedule_.fields + field], part);
        }
        if (decoding_.scale)
          part = fma(part, run.elements.read(decoding_.scale, {0, run.start, column}), sum);
        sum = run.isReal ? select(run.isReal, part, sum) : part;
      }
    }
    return sums;
  }

  BlockKernel& kernel_;
  Schedule schedule_;
  int warp_;
  ir::ContractionOp op_;
  Decoding decoding_;
  Expr columns_;
  Val thread_;
  Val firstColumn_;
  Lanes lanes_;
  std::vector<Expr> ownColumns_;
};

}  // namespace

bool fitsOneRow(ir::ContractionOp product, const Hardware& hardware) {
  const Shape& row = ir::shapeOf(product.getLhs());
  const int threads = oneRowThreads(hardware);
  const int64_t depth = row[2].constantTerm();
  return row[0] == 1 && row[1] == 1 && depth / rowLanes(depth, threads) <= kMostRowVectors * threads &&
         sharedBytesFor(depth, threads) <= hardware.sharedBytes;
}

Plan planOneRowProduct(const Fusion& fusion, const Hardware& hardware) {
  auto op = mlir::cast<ir::ContractionOp>(fusion.hero());
  const Schedule schedule = scheduleFor(op, hardware);
  const int columns = schedule.groups * kGroupColumns;
  return {.description =
              llvm::formatv("{0}, one row by {1} columns, {2}x{3} runs of {4}", describeProduct(fusion),
                            columns, schedule.batches, schedule.steps, schedule.run()),
          .blocks = ceilDiv(ir::shapeOf(op)[2], columns),
          .threads = schedule.threads,
          .emit = [=](BlockKernel& kernel) { Emitter(kernel, schedule, hardware.warp).emit(); },
          .sharedBytes = sharedBytesFor(schedule.depth, schedule.threads),
          .residency = {3}};
}

}  // namespace planish::gpu
