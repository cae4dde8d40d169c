// Products, and convolutions as products whose left operand is read through windows.
#include "passes/passes.h"
#include "targets/common/scalar_ops.h"
#include "targets/cpu/byte_products.h"
#include "targets/cpu/product_schedule.h"
#include "targets/cpu/task.h"

namespace planish::cpu {
namespace {

constexpr int64_t kCacheLineBytes = 64;
// For more rows than this, encoded weights are decoded into scratch memory rather than in registers.
constexpr int kMostRowsWhileDecoding = 4;
// Steps that share one load of a word of codes, and of its scale.
constexpr int64_t kStepsDecodedTogether = 16;
constexpr int64_t kPrefetchedCodeBytes = 4096;
// Up to this depth, passing a tile's sums through memory is a noticeable share of its time.
constexpr int64_t kLongestShortDepth = 128;

class ContractionEmitter {
 public:
  explicit ContractionEmitter(Task& task)
      : task_(task),
        op_(mlir::cast<ir::ContractionOp>(task.fusion().hero())),
        schedule_(scheduleProduct(op_, task.processor())),
        tile_(schedule_.tile),
        rows_(ir::shapeOf(op_)[1]),
        columns_(ir::shapeOf(op_)[2]),
        depth_(schedule_.depth),
        decodes_(op_->hasAttr(passes::kDecodesAttribute)),
        isPacked_(ir::operandRoot(op_.getRhs()) == op_.getRhs() &&
                  ir::typeOf(op_.getRhs()).layout() == tile_.panels()) {}

  std::string emit() {
    // Blocks of rows, and the tasks within them, are as even as whole tiles allow.
    const Expr tiles = ceilDiv(rows_, tile_.rows);
    const Expr blocks = ceilDiv(tiles, schedule_.tilesPerBlock);
    const Expr tilesPerBlock = ceilDiv(tiles, max(blocks, 1));
    const Expr parts = schedule_.tilesPerTask == schedule_.tilesPerBlock
                           ? 1
                           : ceilDiv(tilesPerBlock, schedule_.tilesPerTask);
    const Expr panels = ceilDiv(columns_, tile_.width());
    const Coordinates at =
        task_.split({ir::shapeOf(op_)[0], blocks, floorDiv(panels, schedule_.panelsPerStage), parts});
    batch_ = at[0];
    const auto tileAtPart = [&](const Expr& part) {
      return task_.let(floorDiv((at[1] * parts + part) * tiles, blocks * parts), tiles + 1);
    };
    const Expr blockStart = tileAtPart(0);
    const Expr firstTile = tileAtPart(at[3]);
    const Expr endTile = tileAtPart(at[3] + 1);

    const bool resumes = schedule_.stagesPerPanel != 1;
    const int64_t tileElements = tile_.rows * tile_.width();
    const Pointer sums = task_.allocate(task_.computeType(ir::dtypeOf(op_)),
                                        tileElements * (resumes ? schedule_.tilesPerTask : 1));
    if (!ir::traceOperand(op_.getLhs(), ir::indicesOver(ir::shapeOf(op_.getLhs()))).guards.empty())
      makeZeros();
    if (schedule_.tabulatesSteps) makeStepTable();
    if (isPacked_) prefetchStep_ = task_.let(ceilDiv(rowBytes(), max(tilesPerBlock, 2)), rowBytes() + 1);

    const auto multiplyAll = [&](const std::vector<int>& heights) {
      task_.forEach(schedule_.stagesPerPanel, [&](const Expr& stage) {
        if (decoded_) decodeStage(at[2], stage);
        task_.forEach(firstTile, endTile, tiles, [&](const Expr& tile) {
          const Expr firstRow = tile * tile_.rows;
          const Expr rowCount = rows_.knownDivisor() % tile_.rows == 0
                                    ? tile_.rows
                                    : task_.let(min(rows_ - firstRow, tile_.rows), tile_.rows + 1);
          task_.forEach(schedule_.panelsPerStage, [&](const Expr& inGroup) {
            const Work work{
                firstRow,
                rowCount,
                at[2] * schedule_.panelsPerStage + inGroup,
                inGroup,
                stage,
                task_.at(sums, resumes ? (tile - firstTile) * tileElements : 0),
                isPacked_
                    ? shareOfNextStage(at[2], stage, (tile - blockStart) * schedule_.panelsPerStage + inGroup)
                    : Pointer()};
            multiplyAndFinish(work, heights);
          });
        });
      });
    };
    if (decodes_) {
      std::vector<int> few = heights();
      std::erase_if(few, [](int height) { return height > kMostRowsWhileDecoding; });
      task_.when(
          kMostRowsWhileDecoding - rows_, [&] { multiplyAll(few); },
          [&] {
            decoded_ =
                task_.allocate(sums.elementType(), schedule_.panelsPerStage * stageDepth() * tile_.width());
            multiplyAll(heights());
          });
    } else {
      multiplyAll(heights());
    }
    return toText("product ",
                  ir::str(Shape{ir::shapeOf(op_)[0], rows_, columns_, ir::shapeOf(op_.getLhs())[2]}),
                  " in tiles of ", tile_.rows, "x", tile_.width(),
                  decodes_         ? ", decoding"
                  : tile_.step > 1 ? ", of bytes"
                                   : "");
  }

 private:
  // One register tile over one stage's depth.
  struct Work {
    Expr firstRow;
    Expr rowCount;
    Expr panel;
    Expr panelInStage;
    Expr stage;
    Pointer sums;
    Pointer prefetch;
  };

  // One vector of a panel.
  struct Columns {
    Expr at;
    Lanes lanes;
  };
  // One for each vector of a panel.
  using Readers = std::vector<Elements>;

  int64_t rowBytes() { return tile_.width() * tile_.step * byteWidth(ir::typeOf(op_.getRhs()).storage()); }
  Expr stageDepth() const { return schedule_.runsPerStage * schedule_.run.length; }

  // Stages follow each other in memory. Every tile of a block fetches its share of the next.
  Pointer shareOfNextStage(const Expr& group, const Expr& stage, const Expr& turn) {
    const Expr groups = floorDiv(ceilDiv(columns_, tile_.width()), schedule_.panelsPerStage);
    const Expr next = (batch_ * groups + group) * schedule_.stagesPerPanel + stage + 1;
    const Pointer bytes(task_.input(op_.getRhs()).address(), task_.integerType(8));
    return task_.at(bytes,
                    (next * schedule_.panelsPerStage * rowBytes() + turn * prefetchStep_) * stageDepth());
  }

  void makeStepTable() {
    const auto offsetAt = [&](const Expr& k) {
      return ir::traceOperand(op_.getLhs(), Coordinates{batch_, 0, k * tile_.step}).offset();
    };
    steps_ = task_.allocate(task_.indexType(), depth_);
    task_.forEach(depth_,
                  [&](const Expr& k) { task_.at(steps_, k).store(task_.value(offsetAt(k) - offsetAt(0))); });
  }

  // What a row reads where its window lies in the padding.
  void makeZeros() {
    const Expr count = ir::roundUp(schedule_.run.length * tile_.step, tile_.lanes);
    const mlir::Type element = task_.input(ir::operandRoot(op_.getLhs())).elementType();
    zeros_ = task_.allocate(element, count);
    const Val zero = task_.make<mlir::LLVM::ZeroOp>(element);
    task_.forEachVector(count, tile_.lanes,
                        [&](const Expr& at, const Lanes& lanes) { task_.store(zeros_, at, zero, lanes); });
  }

  // The heights that are compiled, tallest first. A tile between two repeats its last row.
  std::vector<int> heights() const {
    std::set<int, std::greater<>> heights;
    if (!provablyAtMost(rows_, tile_.rows - 1)) heights.insert(tile_.rows);
    const int64_t step = std::gcd<int64_t>((rows_ - rows_.constantTerm()).knownDivisor(), tile_.rows);
    for (int rest = 1; rest < tile_.rows; ++rest)
      if ((rest - rows_.constantTerm()) % step == 0)
        heights.insert(rows_.isConstant() || rest == 1 ? rest : rest + rest % 2);
    return {heights.begin(), heights.end()};
  }

  void multiplyAndFinish(const Work& work, const std::vector<int>& heights) {
    const auto throughMemory = [&] {
      evictVectors();
      multiplyWithFittingRows(work, heights);
      task_.when(work.stage - (schedule_.stagesPerPanel - 1), [&] { finish(work); });
    };
    // A long epilogue would gain little, and take long to compile once for each sum.
    const auto isCheap = [](mlir::Operation& op) {
      auto map = mlir::dyn_cast<ir::MapOp>(op);
      return !map || map.getFunction() == ir::ScalarOp::add || map.getFunction() == ir::ScalarOp::mul ||
             map.getFunction() == ir::ScalarOp::maximum || map.getFunction() == ir::ScalarOp::minimum;
    };
    if (schedule_.stagesPerPanel != 1 || decodes_ || !llvm::all_of(task_.fusion().body(), isCheap) ||
        !provablyAtMost(depth_, kLongestShortDepth) || columns_.knownDivisor() % tile_.width() != 0)
      return throughMemory();
    const auto inRegisters = [&] {
      const Vals sums = multiply(work, tile_.rows, /*isWhole=*/true);
      for (int vector = 0; vector < tile_.vectors; ++vector) {
        const Lanes lanes = task_.makeLanes(tile_.lanes);
        Elements elements(task_, lanes);
        for (int row = 0; row < tile_.rows; ++row)
          elements.finish(
              {batch_, work.firstRow + row, work.panel * tile_.width() + vector * tile_.lanes + lanes.index},
              sums[row * tile_.vectors + vector]);
      }
    };
    task_.when(work.rowCount - tile_.rows, inRegisters, throughMemory);
  }

  // LLVM keeps an epilogue's constants in registers from tile to tile, and with only 16 it then spills the
  // sums.
  void evictVectors() {
    const Processor& processor = task_.processor();
    if (processor.architecture != Architecture::x86 || processor.vectorRegisters > 16) return;
    std::vector<std::string> clobbers(processor.vectorRegisters);
    for (const auto [number, clobber] : llvm::enumerate(clobbers)) clobber = toText("~{xmm", number, "}");
    task_.assembly("", llvm::join(clobbers, ","), {}, {});
  }

  void multiplyWithFittingRows(const Work& work, llvm::ArrayRef<int> heights) {
    if (heights.size() <= 1) return keep(work, multiply(work, heights.empty() ? 1 : heights[0]));
    task_.when(
        work.rowCount - heights[1] - 1, [&] { keep(work, multiply(work, heights[0])); },
        [&] { multiplyWithFittingRows(work, heights.drop_front()); });
  }

  void keep(const Work& work, const Vals& sums) const {
    for (const auto [i, sum] : llvm::enumerate(sums))
      (work.sums + static_cast<int64_t>(i) * tile_.lanes).store(sum);
  }

  Vals multiply(const Work& work, int height, bool isWhole = false) {
    const DotInstruction dot = tile_.step > 1 ? task_.processor().dot : DotInstruction{};
    const int count = static_cast<int>(llvm::alignTo(height, dot.rows)) * tile_.vectors;
    const auto place = [&](int sum) { return work.sums + int64_t{sum} * tile_.lanes; };
    Vals sums(count, identityOf(task_, ir::Reduction::sum, ir::dtypeOf(op_)).spread(tile_.lanes));
    if (schedule_.stagesPerPanel != 1) {
      const auto resume = [&] {
        Vals earlier;
        for (int sum = 0; sum < count; ++sum) earlier.push_back(place(sum).load(tile_.lanes));
        return earlier;
      };
      sums = task_.ifElse(task_.value(work.stage) > 0, resume, [&] { return sums; });
    }
    Coordinates rows;
    for (int row = 0; row < height; ++row) rows.push_back(work.firstRow + row);
    if (!isWhole && !rows_.isConstant() && height > 1)
      rows.back() = task_.let(min(rows.back(), rows_ - 1), rows_);
    rows.resize(count / tile_.vectors, Expr(rows.back()));
    sums = task_.fold(
        schedule_.runsPerStage, swapBlocks(dot, sums, tile_.vectors),
        [&](const Expr& run, const Vals& carried) { return multiplyRun(work, rows, run, carried); });
    return swapBlocks(dot, sums, tile_.vectors);
  }

  Vals multiplyRun(const Work& work, const Coordinates& rows, const Expr& run, const Vals& initial) {
    const Expr& length = schedule_.run.length;
    const Expr start = (work.stage * schedule_.runsPerStage + run) * length;
    const DType storage = ir::typeOf(ir::operandRoot(op_.getLhs())).storage();
    const auto accessOf = [&](const Expr& row) {
      return ir::traceOperand(op_.getLhs(),
                              Coordinates{batch_, row, schedule_.tabulatesSteps ? 0 : start * tile_.step});
    };
    const Expr firstOffset = accessOf(rows[0]).offset();
    std::vector<std::pair<Pointer, Val>> left;
    for (const Expr& row : rows) {
      const ir::Access access = accessOf(row);
      Pointer address = task_.at(task_.input(access.root), access.offset());
      Val stride = task_.value(schedule_.run.stride);
      if (const Val isInside = task_.allHold(access.guards)) {
        address = {select(isInside, address.address(), zeros_.address()), address.elementType()};
        if (schedule_.run.stride != tile_.step) stride = select(isInside, stride, 0);
      }
      left.emplace_back((access.offset() - firstOffset).isConstant() ? address : task_.pinned(address),
                        stride);
    }
    const std::vector<Columns> right = columnsOf(work.panel);
    const bool decodesHere = decodes_ && !decoded_;
    const mlir::Type word =
        tile_.step > 1 ? task_.integerType(32 * task_.processor().dot.rows) : left[0].first.elementType();
    const int loaded = stepsLoadedTogether(word);
    Vals words(rows.size());
    return foldSteps(
        length, decodesHere ? kStepsDecodedTogether : loaded, right, initial,
        [&](const Expr& k, Readers& readers, const Vals& sums) {
          const Val tabulated = schedule_.tabulatesSteps ? task_.at(steps_, start + k).load() : Val();
          const int lane = static_cast<int>(k.constantTerm() % loaded);
          for (int64_t line = 0; isPacked_ && lane == 0 && line * 2 * kCacheLineBytes < rowBytes() * loaded;
               ++line)
            task_.prefetch(
                task_.at(work.prefetch, (run * length + k) * prefetchStep_ + line * kCacheLineBytes));
          if (decodesHere) prefetchCodes(work.panel, start + k);
          const auto ofRow = [&](int row) {
            const auto& [address, stride] = left[row];
            if (lane == 0)
              words[row] =
                  Pointer((address + (tabulated ? tabulated : task_.value(k) * stride)).address(), word)
                      .load(loaded);
            return words[row];
          };
          if (tile_.step > 1)
            return addDotProducts(task_, sums, tile_.vectors, ofRow, lane,
                                  [&](int vector) { return bytesAt(work.panel, start + k, vector); });
          return task_.addOuterProduct(
              sums, tile_.vectors, [&](int row) { return codegen::fromStorage(ofRow(row)[lane], storage); },
              [&](int vector) {
                return decoded_ ? decodedAt(work.panelInStage, run * length + k, vector).load(tile_.lanes)
                                : readers[vector].read(op_.getRhs(), {batch_, start + k, right[vector].at});
              });
        });
  }

  // How many steps of a row one load takes, each into a lane.
  int stepsLoadedTogether(mlir::Type word) const {
    const int lanes = task_.processor().vectorBytes * 8 / static_cast<int>(word.getIntOrFloatBitWidth());
    const bool isConsecutive = !schedule_.tabulatesSteps && schedule_.run.stride == tile_.step;
    return task_.processor().multipliesByLane() && isConsecutive
               ? static_cast<int>(std::gcd<int64_t>(schedule_.run.length.knownDivisor(), lanes))
               : 1;
  }

  std::vector<Columns> columnsOf(const Expr& panel) {
    // A step of decoding that does not grow, as for a very short depth, is folded and has no padding.
    const auto isFolded = [&](mlir::Value input) {
      return ir::shapeOf(input) == ir::shapeOf(op_.getRhs()) && ir::typeOf(input).layout() != tile_.panels();
    };
    const bool isPadded =
        isPacked_ || (decodes_ && llvm::none_of(task_.fusion().body().getArguments(), isFolded));
    std::vector<Columns> all;
    for (int vector = 0; vector < tile_.vectors; ++vector) {
      // Without a panel's padding to read, a vector past the end repeats the last.
      Expr position = panel * tile_.vectors + vector;
      const Expr vectors = ceilDiv(columns_, tile_.lanes);
      if (!isPadded && !provablyAtMost(position, vectors - 1))
        position = task_.let(min(position, vectors - 1), vectors);
      const Lanes lanes =
          task_.firstLanes(tile_.lanes, isPadded ? tile_.lanes : columns_ - position * tile_.lanes);
      all.push_back({position * tile_.lanes + lanes.index, lanes});
    }
    return all;
  }

  // Unrolling makes the place of each code in its word a constant.
  Vals foldSteps(const Expr& length, int64_t mostTogether, const std::vector<Columns>& columns,
                 const Vals& initial, const std::function<Vals(const Expr&, Readers&, const Vals&)>& body) {
    const int64_t together = std::gcd(length.knownDivisor(), mostTogether);
    return task_.fold(floorDiv(length, together), initial, [&](const Expr& turn, Vals carried) {
      Readers readers;
      for (const Columns& some : columns) readers.emplace_back(task_, some.lanes);
      for (int64_t step = 0; step < together; ++step)
        carried = body(turn * together + step, readers, carried);
      return carried;
    });
  }

  // Codes lie in the order in which they are decoded. Call for every step, to fetch those of a later one.
  void prefetchCodes(const Expr& panel, const Expr& k) {
    for (const mlir::Value input : task_.fusion().body().getArguments()) {
      const ir::TensorType type = ir::typeOf(input);
      if (type.layout() != tile_.panels()) continue;
      const int64_t steps = ceilDiv(depth_, type.shape()[1]).constantTerm();
      if (steps > kStepsDecodedTogether || mod(k, steps) != 0) continue;
      const Coordinates at{type.shape()[0] == 1 ? 0 : batch_, floorDiv(k, steps), panel * tile_.width()};
      const Pointer row(task_.at(task_.input(input), type.layout().offset(at, type.shape())).address(),
                        task_.integerType(8));
      for (int64_t byte = 0; byte < tile_.width() * byteWidth(type.storage()); byte += kCacheLineBytes)
        task_.prefetch(row + (kPrefetchedCodeBytes + byte));
    }
  }

  Pointer decodedAt(const Expr& panelInStage, const Expr& k, int vector) {
    return task_.at(*decoded_,
                    (panelInStage * stageDepth() + k) * tile_.width() + int64_t{vector} * tile_.lanes);
  }

  void decodeStage(const Expr& group, const Expr& stage) {
    task_.forEach(schedule_.panelsPerStage, [&](const Expr& inGroup) {
      const std::vector<Columns> columns = columnsOf(group * schedule_.panelsPerStage + inGroup);
      foldSteps(stageDepth(), kStepsDecodedTogether, columns, {},
                [&](const Expr& k, Readers& readers, const Vals&) {
                  prefetchCodes(group * schedule_.panelsPerStage + inGroup, stage * stageDepth() + k);
                  for (int vector = 0; vector < tile_.vectors; ++vector) {
                    const Val weights = readers[vector].read(
                        op_.getRhs(), {batch_, stage * stageDepth() + k, columns[vector].at});
                    decodedAt(inGroup, k, vector).store(weights.spread(tile_.lanes));
                  }
                  return Vals{};
                });
    });
  }

  Pointer bytesAt(const Expr& panel, const Expr& k, int vector) {
    const ir::TensorType type = ir::typeOf(op_.getRhs());
    const Coordinates at{batch_, k * tile_.step, (panel * tile_.vectors + vector) * tile_.lanes};
    return task_.at(task_.input(op_.getRhs()), type.layout().offset(at, type.shape()));
  }

  void finish(const Work& work) {
    const Expr firstColumn = work.panel * tile_.width();
    const int step = columns_.knownDivisor() % tile_.lanes == 0 ? tile_.lanes : 1;
    const Expr left = min(floorDiv(columns_ - firstColumn, step), tile_.width() / step);
    const Expr width = columns_.knownDivisor() % tile_.width() == 0
                           ? tile_.width()
                           : task_.let(left, tile_.width() / step + 1) * step;
    task_.forEach(work.rowCount, [&](const Expr& row) {
      task_.forEachVector(width, tile_.lanes, [&](const Expr& column, const Lanes& lanes) {
        const Val sum = task_.at(work.sums, row * tile_.width() + column - lanes.index).load(tile_.lanes);
        Elements(task_, lanes).finish({batch_, work.firstRow + row, firstColumn + column}, sum);
      });
    });
  }

  Task& task_;
  ir::ContractionOp op_;
  ProductSchedule schedule_;
  RegisterTile tile_;
  Expr rows_;
  Expr columns_;
  Expr depth_;
  bool decodes_;
  bool isPacked_;
  Expr batch_;
  Expr prefetchStep_;
  Pointer zeros_;
  Pointer steps_;
  // While tiles read a decoded stage.
  std::optional<Pointer> decoded_;
};

}  // namespace

std::string emitContraction(Task& task) { return ContractionEmitter(task).emit(); }

}  // namespace planish::cpu
