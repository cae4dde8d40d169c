#include "targets/cpu/product_schedule.h"

#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::cpu {
namespace {

using ir::Expr;

// Each row costs a register for its address.
constexpr int kMostRows = 12;

int64_t largestDivisorUpTo(int64_t number, int64_t most) {
  int64_t divisor = std::clamp<int64_t>(most, 1, std::max<int64_t>(number, 1));
  while (number % divisor != 0) --divisor;
  return divisor;
}

// How many rows of sums the registers hold.
int rowsBeside(int vectors, const Processor& processor) {
  // A quarter of them is for operands.
  if (!processor.multipliesByLane()) return processor.vectorRegisters * 3 / 4 / vectors;
  // Each row's operand stays in one too, and two steps' columns do. Rows come in pairs.
  return (processor.vectorRegisters - 2 * vectors) / (vectors + 1) / 2 * 2;
}

bool rowsStepAlike(mlir::Value lhs) {
  const ir::Coordinates at = ir::indicesOver(ir::shapeOf(lhs));
  const ir::Access access = ir::traceOperand(lhs, at);
  return access.guards.empty() && !(access.offset() - access.offset().substitute(at[2], 0)).dependsOn(at[1]);
}

DotInstruction dotOf(ir::ContractionOp contraction, const Processor& processor) {
  if (contraction->hasAttr(kNarrowSumsAttribute))
    return {processor.dot.narrowIntrinsic, ir::dtypeOf(contraction.getLhs()), 4};
  if (ir::dtypeOf(contraction.getRhs()) != ir::dtypeOf(contraction)) return processor.dot;
  return contraction.getPrecision() ? processor.halfDot : DotInstruction{};
}

}  // namespace

ir::Layout RegisterTile::panels() const {
  std::vector<ir::LayoutAxis> axes{{0}, {2, width()}, {1, step()}, {2, 1, width()}};
  if (step() > 1) axes.push_back({1, 1, step()});
  if (inTileRegisters) {
    axes[2].extent = kTileRows;
    axes.insert(axes.begin() + 2, {1, int64_t{kTileRows} * step()});
  }
  return ir::Layout(axes);
}

std::optional<Expr> strideOfWholeRows(mlir::Value lhs, int lanes) {
  const ir::Coordinates at = ir::indicesOver(ir::shapeOf(lhs));
  const ir::Access access = ir::traceOperand(lhs, at);
  if (!access.guards.empty() || ir::shapeOf(lhs)[2].knownDivisor() % lanes != 0 ||
      ir::strideAlong(access.offset(), at[2]) != Expr(1))
    return std::nullopt;
  const std::optional<Expr> stride = ir::strideAlong(access.offset(), at[1]);
  return stride && !stride->hasIndices() ? stride : std::nullopt;
}

RegisterTile chooseTile(ir::ContractionOp contraction, const Processor& processor) {
  const int lanes = processor.lanes(ir::dtypeOf(contraction));
  const int64_t columns = passes::typicalSize(ir::shapeOf(contraction)[2]);
  const DotInstruction dot = dotOf(contraction, processor);
  // With less than a register's depth, bytes are quicker in vectors. Where there are tiles, bfloat16 is slow
  // there.
  const Expr& depth = ir::shapeOf(contraction.getLhs())[2];
  const bool isDeep = passes::typicalSize(depth) >= int64_t{kTileRows} * dot.depth;
  if (processor.tiles != Tiles::none && dot.depth > 1 &&
      (isDeep || (dot.lhs == DType::bf16 && depth.knownDivisor() % 8 == 0)))
    return {2 * kTileRows, columns > lanes ? 2 : 1, lanes, dot, true};
  RegisterTile best{};
  double leastCost = std::numeric_limits<double>::infinity();
  for (int vectors = 1; vectors <= processor.vectorRegisters / 8; ++vectors) {
    const RegisterTile tile{std::min(rowsBeside(vectors, processor), kMostRows), vectors, lanes, dot};
    // Vectors come from further away than scalars.
    const double loads = (tile.rows + 2.0 * vectors) / (tile.rows * vectors);
    const double cost = static_cast<double>(llvm::alignTo(columns, tile.width())) * (1 + loads / 4);
    if (cost < leastCost) std::tie(best, leastCost) = std::pair(tile, cost);
  }
  best.hasNarrowSums = contraction->hasAttr(kNarrowSumsAttribute);
  return best;
}

ProductSchedule scheduleProduct(ir::ContractionOp contraction, const Processor& processor) {
  // Enough to hide the fetching of the next stage.
  constexpr int64_t kLeastRowsPerBlock = 256;
  constexpr int64_t kRowsWorthSharing = 128;
  const ir::Shape& shape = ir::shapeOf(contraction);
  const RegisterTile tile = chooseTile(contraction, processor);
  // About ten microseconds, whatever the vectors' width. Tile registers take two.
  const int64_t multiplicationsPerTask = int64_t{processor.vectorBytes} << 14;
  const int64_t stepsTogether = tile.inTileRegisters ? kTileRows : 1;
  const Expr depth =
      ceilDiv(ir::shapeOf(contraction.getLhs())[2], tile.step() * stepsTogether) * stepsTogether;
  // A task decodes each stage for itself, so it should have all the rows of a block.
  const bool decodes = contraction->hasAttr(passes::kDecodesAttribute);
  const int64_t elementBytes = std::max(byteWidth(ir::dtypeOf(contraction)), std::max(tile.step(), 4));
  const int64_t typicalDepth = std::max<int64_t>(passes::typicalSize(depth), 1);
  // The cache also holds the next stage and the rows.
  const int64_t stageDepth = processor.l2Bytes / 4 / (tile.width() * elementBytes);

  ProductSchedule schedule{tile, depth, ir::longestRun(contraction.getLhs(), 2), false, 1, 1, 1, 0, 0};
  Expr& run = schedule.run.length;
  run = ceilDiv(run, tile.step());
  schedule.run.stride = schedule.run.stride * tile.step();
  if (tile.inTileRegisters) {
    run = depth;
  } else if (!tile.hasNarrowSums && run != depth && provablyAtMost(run, kShortestRun - 1) &&
             rowsStepAlike(contraction.getLhs())) {
    schedule.tabulatesSteps = true;
    run = depth;
  }
  if (!tile.inTileRegisters && !tile.hasNarrowSums && depth.isConstant() && run.isConstant() &&
      typicalDepth > stageDepth) {
    const int64_t shorter = largestDivisorUpTo(run.constantTerm(), stageDepth);
    if (shorter * 8 >= std::min(stageDepth, run.constantTerm())) run = shorter;
    schedule.runsPerStage =
        largestDivisorUpTo(typicalDepth / run.constantTerm(), stageDepth / run.constantTerm());
    schedule.stagesPerPanel = floorDiv(depth, run * schedule.runsPerStage);
  } else {
    schedule.runsPerStage = run == depth ? 1 : floorDiv(depth, run);
  }
  if (depth.isConstant() && shape[2].isConstant()) {
    // With few rows, it is the panels that threads must share.
    const int64_t panels = ceilDiv(shape[2], tile.width()).constantTerm();
    const bool hasManyRows = !decodes && (shape[0] * shape[1]).estimate(1) >= kRowsWorthSharing;
    schedule.panelsPerStage =
        largestDivisorUpTo(panels, std::min(stageDepth / typicalDepth, hasManyRows ? panels : panels / 16));
    // Tile registers leave little time to fetch weights, so threads share rows instead, unless they gather
    // them. A few panels go together if a tile's rows stay in the first-level cache meanwhile.
    constexpr int64_t kStepsInFirstLevel = 384;
    if (tile.inTileRegisters && strideOfWholeRows(contraction.getLhs(), kTileRows * tile.step()))
      schedule.panelsPerStage = largestDivisorUpTo(
          panels, typicalDepth > kStepsInFirstLevel ? 1 : std::min<int64_t>(panels / 12, 4));
    // Enough of them must share the sorting of a tile's rows.
    constexpr int64_t kPanelsPerSorting = 12;
    if (tile.hasNarrowSums)
      schedule.panelsPerStage =
          std::max(schedule.panelsPerStage, largestDivisorUpTo(panels, kPanelsPerSorting));
    // With no next stage to make room for, threads can keep to their own rows from kernel to kernel.
    // With few rows, weights of half a stage take less time than sharing them would.
    if (schedule.stagesPerPanel == 1 &&
        panels * typicalDepth <=
            (hasManyRows ? 2 * stageDepth : stageDepth / 2) / (tile.inTileRegisters ? 4 : 1))
      schedule.panelsPerStage = std::max<int64_t>(panels, 1);
  }
  const int64_t rowsInCache = processor.l2Bytes / 2 / (typicalDepth * elementBytes);
  schedule.tilesPerBlock = std::max<int64_t>(rowsInCache, kLeastRowsPerBlock) / tile.rows;
  const int64_t perTile = tile.rows * typicalDepth * tile.width() * schedule.panelsPerStage;
  schedule.tilesPerTask =
      schedule.stagesPerPanel != 1 || decodes
          ? schedule.tilesPerBlock
          : std::clamp<int64_t>(multiplicationsPerTask / perTile, 1, schedule.tilesPerBlock);
  return schedule;
}

}  // namespace planish::cpu
