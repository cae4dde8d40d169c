#include "targets/cpu/product_schedule.h"

#include "passes/matching.h"

namespace planish::cpu {
namespace {

using ir::Expr;

int64_t knob(const char* name, int64_t otherwise) { return getenv(name) ? atoll(getenv(name)) : otherwise; }

// Each row costs a register for its address.
constexpr int kMostRows = 12;

int64_t largestDivisorUpTo(int64_t number, int64_t most) {
  int64_t divisor = std::clamp<int64_t>(most, 1, std::max<int64_t>(number, 1));
  while (number % divisor != 0) --divisor;
  return divisor;
}

}  // namespace

RegisterTile chooseTile(ir::ContractionOp contraction, const Processor& processor) {
  const int lanes = processor.lanes(ir::dtypeOf(contraction));
  const int64_t columns = passes::typicalSize(ir::shapeOf(contraction)[2]);
  RegisterTile best{};
  double leastCost = std::numeric_limits<double>::infinity();
  for (int vectors = 1; vectors <= processor.vectorRegisters / 8; ++vectors) {
    // A quarter of the registers is for operands.
    const RegisterTile tile{std::min(processor.vectorRegisters * 3 / 4 / vectors, kMostRows), vectors, lanes};
    // Vectors come from further away than scalars.
    const double loads = (tile.rows + 2.0 * vectors) / (tile.rows * vectors);
    const double cost = static_cast<double>(llvm::alignTo(columns, tile.width())) * (1 + loads / 4) *
                        (vectors == knob("NV", 0) ? 0.9 : 1);
    if (cost < leastCost) std::tie(best, leastCost) = std::pair(tile, cost);
  }
  return best;
}

ProductSchedule scheduleProduct(ir::ContractionOp contraction, const Processor& processor) {
  const int64_t kMultiplicationsPerTask = knob("TASK", 1 << 20);
  constexpr int64_t kRowsWorthSharing = 128;
  const ir::Shape& shape = ir::shapeOf(contraction);
  const Expr& depth = ir::shapeOf(contraction.getLhs())[2];
  const RegisterTile tile = chooseTile(contraction, processor);
  const int64_t elementBytes = processor.vectorBytes / tile.lanes;
  const int64_t typicalDepth = std::max<int64_t>(passes::typicalSize(depth), 1);
  // The cache also holds the next stage and the rows.
  const int64_t stageDepth = knob("STAGE", processor.l2Bytes / 4) / (tile.width() * elementBytes);

  ProductSchedule schedule{tile, ir::longestRun(contraction.getLhs(), 2), 1, 1, 1, 0, 0};
  Expr& run = schedule.run.length;
  if (depth.isConstant() && run.isConstant() && typicalDepth > stageDepth) {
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
    const bool hasManyRows = (shape[0] * shape[1]).estimate(1) >= kRowsWorthSharing;
    schedule.panelsPerStage =
        largestDivisorUpTo(panels, std::min(stageDepth / typicalDepth, hasManyRows ? panels : panels / 16));
  }
  const int64_t rowsInCache = processor.l2Bytes / 2 / (typicalDepth * elementBytes);
  schedule.tilesPerBlock = std::max<int64_t>(rowsInCache, knob("BLOCK", 256)) / tile.rows;
  const int64_t perTile = tile.rows * typicalDepth * tile.width() * schedule.panelsPerStage;
  schedule.tilesPerTask =
      schedule.stagesPerPanel != 1
          ? schedule.tilesPerBlock
          : std::clamp<int64_t>(kMultiplicationsPerTask / perTile, 1, schedule.tilesPerBlock);
  return schedule;
}

}  // namespace planish::cpu
