#include "targets/cpu/product_emitter.h"

#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::cpu {

ProductEmitter::ProductEmitter(Task& task)
    : task_(task),
      op_(mlir::cast<ir::ContractionOp>(task.fusion().hero())),
      schedule_(scheduleProduct(op_, task.processor())),
      tile_(schedule_.tile),
      rows_(ir::shapeOf(op_)[1]),
      columns_(ir::shapeOf(op_)[2]),
      decodes_(op_->hasAttr(passes::kDecodesAttribute)),
      isPacked_(ir::operandRoot(op_.getRhs()) == op_.getRhs() &&
                ir::typeOf(op_.getRhs()).layout() == tile_.panels()) {
  // Blocks of rows, and the tasks within them, are as even as whole tiles allow.
  const Expr tiles = ceilDiv(rows_, tile_.rows);
  const Expr blocks = ceilDiv(tiles, schedule_.tilesPerBlock);
  const Expr tilesPerBlock = ceilDiv(tiles, max(blocks, 1));
  const Expr parts =
      schedule_.tilesPerTask == schedule_.tilesPerBlock ? 1 : ceilDiv(tilesPerBlock, schedule_.tilesPerTask);
  const Expr panels = ceilDiv(columns_, tile_.width());
  const Coordinates at =
      task_.split({ir::shapeOf(op_)[0], blocks, floorDiv(panels, schedule_.panelsPerStage), parts});
  batch_ = at[0];
  group_ = at[2];
  const auto tileAtPart = [&](const Expr& part) {
    return task_.let(floorDiv((at[1] * parts + part) * tiles, blocks * parts), tiles + 1);
  };
  blockStart_ = tileAtPart(0);
  firstTile_ = tileAtPart(at[3]);
  endTile_ = tileAtPart(at[3] + 1);
  sums_ = task_.allocate(
      task_.computeType(ir::dtypeOf(op_)),
      tile_.rows * tile_.width() * (schedule_.stagesPerPanel != 1 ? schedule_.tilesPerTask : 1));
  const Expr fetches = min(max(rows_ - kMostWaitingRows, 0), 1);
  if (isPacked_)
    prefetchStep_ = task_.let(ceilDiv(rowBytes(), max(tilesPerBlock, 2)) * fetches, rowBytes() + 1);
}

void ProductEmitter::forEachTile(const std::function<void(const Rows&)>& body) {
  task_.forEach(firstTile_, endTile_, ceilDiv(rows_, tile_.rows), [&](const Expr& tile) {
    const Expr first = tile * tile_.rows;
    body({tile, first,
          rows_.knownDivisor() % tile_.rows == 0
              ? tile_.rows
              : task_.let(min(rows_ - first, tile_.rows), tile_.rows + 1)});
  });
}

void ProductEmitter::forEachPanel(const Rows& rows, const Expr& stage,
                                  const std::function<void(const Work&)>& body) {
  const int64_t panels = schedule_.panelsPerStage;
  task_.forEach(panels, [&](const Expr& inGroup) {
    const Expr kept = schedule_.stagesPerPanel != 1 ? rows.tile - firstTile_ : 0;
    Work work{
        rows, group_ * panels + inGroup, inGroup, stage, task_.at(sums_, kept * tile_.rows * tile_.width()),
        {}};
    if (isPacked_) {
      // Stages follow each other in memory. Every tile of a block fetches its share of the next.
      const Expr groups = floorDiv(ceilDiv(columns_, tile_.width()), panels);
      const Expr next = (batch_ * groups + group_) * schedule_.stagesPerPanel + stage + 1;
      const Expr turn = (rows.tile - blockStart_) * panels + inGroup;
      work.prefetch = task_.at(task_.asBytes(task_.input(op_.getRhs())),
                               (next * panels * rowBytes() + turn * prefetchStep_) * stageDepth());
    }
    body(work);
  });
}

bool ProductEmitter::hasFewRows() const {
  constexpr int64_t kFewRows = 64;
  return decodes_ || passes::typicalSize(rows_) <= kFewRows;
}

std::vector<int> ProductEmitter::heights() const {
  std::set<int, std::greater<>> heights;
  if (!provablyAtMost(rows_, tile_.rows - 1)) heights.insert(tile_.rows);
  const int64_t step = std::gcd<int64_t>((rows_ - rows_.constantTerm()).knownDivisor(), tile_.rows);
  for (int rest = 1; rest < tile_.rows; ++rest)
    if ((rest - rows_.constantTerm()) % step == 0)
      heights.insert(rows_.isConstant() || rest <= (hasFewRows() ? 3 : 1) ? rest : rest + rest % 2);
  return {heights.begin(), heights.end()};
}

void ProductEmitter::withFittingHeight(const Rows& rows, llvm::ArrayRef<int> heights,
                                       const std::function<void(int)>& body) {
  if (heights.size() <= 1) return body(heights.empty() ? 1 : heights[0]);
  task_.when(
      rows.count - heights[1] - 1, [&] { body(heights[0]); },
      [&] { withFittingHeight(rows, heights.drop_front(), body); });
}

void ProductEmitter::makeZeros() {
  if (ir::traceOperand(op_.getLhs(), ir::indicesOver(ir::shapeOf(op_.getLhs()))).guards.empty()) return;
  const Expr count = ir::roundUp(schedule_.run.length * tile_.step(), tile_.lanes);
  const mlir::Type element = task_.input(ir::operandRoot(op_.getLhs())).elementType();
  zeros_ = task_.allocate(element, count);
  const Val zero = task_.make<mlir::LLVM::ZeroOp>(element);
  task_.forEachVector(count, tile_.lanes,
                      [&](const Expr& at, const Lanes& lanes) { task_.store(zeros_, at, zero, lanes); });
}

std::vector<ProductEmitter::LeftRun> ProductEmitter::leftRuns(const Coordinates& rows,
                                                              const Expr& firstStep) {
  const auto accessOf = [&](const Expr& row) {
    return ir::traceOperand(op_.getLhs(), Coordinates{batch_, row, firstStep * tile_.step()});
  };
  const Expr firstOffset = accessOf(rows[0]).offset();
  std::vector<LeftRun> left;
  for (const Expr& row : rows) {
    const ir::Access access = accessOf(row);
    Pointer address = task_.at(task_.input(access.root), access.offset());
    Val stride = task_.value(schedule_.run.stride);
    if (const Val isInside = task_.allHold(access.guards)) {
      address = {select(isInside, address.address(), zeros_.address()), address.elementType()};
      if (schedule_.run.stride != tile_.step()) stride = select(isInside, stride, 0);
    }
    left.push_back({(access.offset() - firstOffset).isConstant() ? address : task_.pinned(address), stride});
  }
  return left;
}

void ProductEmitter::evictVectors() {
  const Processor& processor = task_.processor();
  if (processor.architecture != Architecture::x86 || processor.vectorRegisters > 16) return;
  std::vector<std::string> clobbers(processor.vectorRegisters);
  for (const auto [number, clobber] : llvm::enumerate(clobbers)) clobber = toText("~{xmm", number, "}");
  task_.assembly("", llvm::join(clobbers, ","), {}, {});
}

void ProductEmitter::keep(const Work& work, const Vals& sums) const {
  for (const auto [i, sum] : llvm::enumerate(sums))
    (work.sums + static_cast<int64_t>(i) * tile_.lanes).store(sum);
}

void ProductEmitter::finish(const Expr& firstRow, const Expr& rows, const Expr& panel, const Pointer& sums) {
  const Expr firstColumn = panel * tile_.width();
  const int step = columns_.knownDivisor() % tile_.lanes == 0 ? tile_.lanes : 1;
  const Expr left = min(floorDiv(columns_ - firstColumn, step), tile_.width() / step);
  const Expr width = columns_.knownDivisor() % tile_.width() == 0
                         ? tile_.width()
                         : task_.let(left, tile_.width() / step + 1) * step;
  const auto finishRow = [&](const Expr& row) {
    task_.forEachVector(width, tile_.lanes, [&](const Expr& column, const Lanes& lanes) {
      const Val sum = task_.at(sums, row * tile_.width() + column - lanes.index).load(tile_.lanes);
      Elements(task_, lanes).finish({batch_, firstRow + row, firstColumn + column}, sum);
    });
  };
  const int together =
      task_.hasLongChains() && width.isConstant() ? (kChains + tile_.vectors - 1) / tile_.vectors : 1;
  const Expr turns = together > 1 ? floorDiv(rows, together) : 0;
  task_.forEach(turns, [&](const Expr& turn) {
    task_.interleave([&] {
      for (const int row : llvm::seq(together)) finishRow(turn * together + row);
    });
  });
  task_.forEach(turns * together, rows, rows, [&](const Expr& row) {
    task_.hasLongChains() ? task_.interleave([&] { finishRow(row); }) : finishRow(row);
  });
}

int64_t ProductEmitter::rowBytes() {
  return tile_.width() * tile_.step() * byteWidth(ir::typeOf(op_.getRhs()).storage());
}

Pointer ProductEmitter::packedAt(const Expr& panel, const Expr& k, int vector) {
  const ir::TensorType type = ir::typeOf(op_.getRhs());
  const Coordinates at{batch_, k * tile_.step(), (panel * tile_.vectors + vector) * tile_.lanes};
  return task_.at(task_.input(op_.getRhs()), type.layout().offset(at, type.shape()));
}

std::string ProductEmitter::description() {
  return toText(
      "product ", ir::str(Shape{ir::shapeOf(op_)[0], rows_, columns_, ir::shapeOf(op_.getLhs())[2]}),
      tile_.inTileRegisters ? " in tile registers of " : " in tiles of ", tile_.rows, "x", tile_.width(),
      decodes_                       ? ", decoding"
      : tile_.step() == 1            ? ""
      : tile_.dot.lhs == DType::bf16 ? ", of bfloat16"
                                     : ", of bytes");
}

}  // namespace planish::cpu
