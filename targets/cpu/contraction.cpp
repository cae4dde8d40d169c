// Products, and convolutions as products whose left operand is read through windows.
#include "passes/matching.h"
#include "targets/common/scalar_ops.h"
#include "targets/cpu/dot_products.h"
#include "targets/cpu/product_emitter.h"

namespace planish::cpu {
namespace {

// For more rows than this, encoded weights are decoded into scratch memory rather than in registers.
constexpr int kMostRowsWhileDecoding = 4;
// Steps that share one load of a word of codes, and of its scale.
constexpr int64_t kStepsDecodedTogether = 16;
constexpr int64_t kPrefetchedCodeBytes = 4096;
constexpr int64_t kOwnPrefetchBytes = 2048;
constexpr int kMostSplitSums = 12;
// Up to this depth, passing a tile's sums through memory is a noticeable share of its time.
constexpr int64_t kLongestShortDepth = 128;

class ContractionEmitter : ProductEmitter {
 public:
  explicit ContractionEmitter(Task& task) : ProductEmitter(task), depth_(schedule_.depth) {}

  std::string emit() {
    makeZeros();
    if (schedule_.tabulatesSteps) makeStepTable();

    const auto multiplyAll = [&](const std::vector<int>& heights) {
      task_.forEach(schedule_.stagesPerPanel, [&](const Expr& stage) {
        if (decoded_) decodeStage(group_, stage);
        forEachTile([&](const Rows& rows) {
          forEachPanel(rows, stage, [&](const Work& work) { multiplyAndFinish(work, heights); });
        });
      });
    };
    if (decodes_) {
      std::vector<int> few = heights();
      std::erase_if(few, [](int height) { return height > kMostRowsWhileDecoding; });
      task_.when(
          kMostRowsWhileDecoding - rows_, [&] { multiplyAll(few); },
          [&] {
            decoded_ = task_.allocate(task_.computeType(ir::dtypeOf(op_)),
                                      schedule_.panelsPerStage * stageDepth() * tile_.width());
            multiplyAll(heights());
          });
    } else {
      multiplyAll(heights());
    }
    return description();
  }

 private:
  // One vector of a panel.
  struct Columns {
    Expr at;
    Lanes lanes;
  };
  // One for each vector of a panel.
  using Readers = std::vector<Elements>;

  void makeStepTable() {
    const auto offsetAt = [&](const Expr& k) {
      return ir::traceOperand(op_.getLhs(), Coordinates{batch_, 0, k * tile_.step()}).offset();
    };
    steps_ = task_.allocate(task_.indexType(), depth_);
    task_.forEach(depth_,
                  [&](const Expr& k) { task_.at(steps_, k).store(task_.value(offsetAt(k) - offsetAt(0))); });
  }

  void multiplyAndFinish(const Work& work, const std::vector<int>& heights) {
    const auto throughMemory = [&] {
      evictVectors();
      withFittingHeight(work.rows, heights, [&](int height) { keep(work, multiply(work, height)); });
      task_.when(work.stage - (schedule_.stagesPerPanel - 1),
                 [&] { finish(work.rows.first, work.rows.count, work.panel, work.sums); });
    };
    // A long epilogue would gain little, and take long to compile once for each sum.
    const auto isCheap = [](mlir::Operation& op) {
      using enum ir::ScalarOp;
      auto map = mlir::dyn_cast<ir::MapOp>(op);
      return !map || llvm::is_contained({add, sub, mul, maximum, minimum, less, select, cast, bitcast},
                                        map.getFunction());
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
          elements.finish({batch_, work.rows.first + row,
                           work.panel * tile_.width() + vector * tile_.lanes + lanes.index},
                          sums[row * tile_.vectors + vector]);
      }
    };
    task_.when(work.rows.count - tile_.rows, inRegisters, throughMemory);
  }

  Vals multiply(const Work& work, int height, bool isWhole = false) {
    const DotInstruction& dot = tile_.dot;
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
    for (int row = 0; row < height; ++row) rows.push_back(work.rows.first + row);
    if (!isWhole && !rows_.isConstant() && height > 1)
      rows.back() = task_.let(min(rows.back(), rows_ - 1), rows_);
    rows.resize(count / tile_.vectors, Expr(rows.back()));
    // A short tile would wait for each multiply-add, so its steps take turns among several sets of sums.
    const int64_t sets =
        sums[0].isFloat() && hasFewRows()
            ? std::gcd<int64_t>(schedule_.run.length.knownDivisor(),
                                std::bit_floor<unsigned>(std::max(kMostSplitSums / count, 1)))
            : 1;
    sums.resize(sets * count, sums[0].like(0));
    sums = task_.fold(
        schedule_.runsPerStage, swapBlocks(dot, sums, tile_.vectors),
        [&](const Expr& run, const Vals& carried) { return multiplyRun(work, rows, run, carried); });
    for (; std::ssize(sums) > count; sums.pop_back())
      sums[sums.size() - 1 - count] = sums[sums.size() - 1 - count] + sums.back();
    return swapBlocks(dot, sums, tile_.vectors);
  }

  Vals multiplyRun(const Work& work, const Coordinates& rows, const Expr& run, const Vals& initial) {
    const Expr& length = schedule_.run.length;
    const Expr start = (work.stage * schedule_.runsPerStage + run) * length;
    const DType storage = ir::typeOf(ir::operandRoot(op_.getLhs())).storage();
    const std::vector<LeftRun> left = leftRuns(rows, schedule_.tabulatesSteps ? 0 : start);
    const std::vector<Columns> right = columnsOf(work.panel);
    const bool decodesHere = decodes_ && !decoded_;
    const mlir::Type word =
        tile_.step() > 1 ? task_.integerType(32 * tile_.dot.rows) : left[0].address.elementType();
    const int loaded = stepsLoadedTogether(word);
    // Half of a turn's weights. Pairing rows leaves a core little room for other instructions.
    const int64_t prefetchedLines =
        isPacked_ ? llvm::divideCeil(rowBytes() * loaded, 2 * kCacheLineBytes * tile_.dot.rows) : 0;
    // With one row, the processor looks far enough ahead by itself.
    const bool fetchesOwnPanel =
        isPacked_ && hasFewRows() && rows.size() > 1 && rows.size() <= kMostWaitingRows;
    Vals words(rows.size());
    const auto addStep = [&](const Expr& k, Readers& readers, const Vals& sums) {
      const Val tabulated = schedule_.tabulatesSteps ? task_.at(steps_, start + k).load() : Val();
      const int lane = static_cast<int>(k.constantTerm() % loaded);
      for (int64_t line = 0; lane == 0 && line < prefetchedLines; ++line)
        task_.prefetch(task_.at(work.prefetch, (run * length + k) * prefetchStep_ + line * kCacheLineBytes));
      for (int64_t byte = 0; fetchesOwnPanel && byte < rowBytes(); byte += kCacheLineBytes)
        task_.prefetch(task_.asBytes(packedAt(work.panel, start + k, 0)) + (kOwnPrefetchBytes + byte), 1);
      if (decodesHere) prefetchCodes(work.panel, start + k);
      const auto ofRow = [&](int row) {
        const auto& [address, stride] = left[row];
        if (lane == 0)
          words[row] = Pointer((address + (tabulated ? tabulated : task_.value(k) * stride)).address(), word)
                           .load(loaded);
        return words[row];
      };
      if (tile_.step() > 1)
        return addDotProducts(task_, tile_.dot, sums, tile_.vectors, ofRow, lane,
                              [&](int vector) { return packedAt(work.panel, start + k, vector); });
      return task_.addOuterProduct(
          sums, tile_.vectors, [&](int row) { return codegen::fromStorage(ofRow(row)[lane], storage); },
          [&](int vector) {
            return decoded_ ? decodedAt(work.panelInStage, run * length + k, vector).load(tile_.lanes)
                            : readers[vector].read(op_.getRhs(), {batch_, start + k, right[vector].at});
          });
    };
    const int64_t count = std::ssize(rows) * tile_.vectors;
    const int64_t together =
        std::lcm(decodesHere ? kStepsDecodedTogether : loaded, std::ssize(initial) / count);
    return foldSteps(
        length, together, right, initial, [&](const Expr& k, Readers& readers, const Vals& sets) {
          Vals next(sets.begin() + count, sets.end());
          llvm::append_range(next, addStep(k, readers, Vals(sets.begin(), sets.begin() + count)));
          return next;
        });
  }

  // How many steps of a row one load takes, each into a lane.
  int stepsLoadedTogether(mlir::Type word) const {
    const int lanes = task_.processor().vectorBytes * 8 / static_cast<int>(word.getIntOrFloatBitWidth());
    const bool isConsecutive = !schedule_.tabulatesSteps && schedule_.run.stride == tile_.step();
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

  Expr depth_;
  Pointer steps_;
  // While tiles read a decoded stage.
  std::optional<Pointer> decoded_;
};

}  // namespace

std::string emitContraction(Task& task) {
  const RegisterTile tile = chooseTile(mlir::cast<ir::ContractionOp>(task.fusion().hero()), task.processor());
  if (tile.hasNarrowSums) return emitNarrowSums(task);
  return tile.inTileRegisters ? emitTileProduct(task) : ContractionEmitter(task).emit();
}

}  // namespace planish::cpu
