#include "targets/cuda/attention_schedule.h"

namespace planish::cuda {

using namespace gpu;

AttentionSchedule scheduleAttention(ir::AttentionOp op, int64_t allQueries, const Hardware& hardware) {
  constexpr int kMostWarps = 8;
  const Arithmetic arithmetic = *arithmeticOf(op);
  const Expr& keys = ir::shapeOf(op.getKey())[2];
  AttentionSchedule schedule{
      .depth = static_cast<int>(
          roundUp(ir::shapeOf(op.getKey())[3], 2 * chunkElements(arithmetic)).constantTerm()),
      .width = static_cast<int>(roundUp(ir::shapeOf(op)[3], 16).constantTerm()),
      .elementBytes = byteWidth(storageOf(arithmetic))};
  const int64_t typicalKeys = std::max<int64_t>(keys.estimate(kTypicalSize), 1);
  const int64_t tiles =
      std::max<int64_t>(divideUp(ir::shapeOf(op)[2].estimate(kTypicalSize), kWarpQueries), 1);
  const int64_t heads = divideUp(allQueries, tiles * kWarpQueries);
  const bool allowsGroups = hardware.hasGroupProducts && schedule.elementBytes == 2;
  const auto isOneWave = [&] {
    return heads * divideUp(tiles, schedule.queryWarps) <= hardware.multiprocessors;
  };
  while (!isOneWave() && schedule.queryWarps < std::min<int64_t>(tiles, kMostWarps)) schedule.queryWarps *= 2;
  if (isOneWave()) {
    schedule.keyWarps = kMostWarps / schedule.queryWarps;
    schedule.residency = {hardware.launchesEarly && schedule.width <= 64 ? 2 : 1, true};
  } else {
    schedule.queryWarps = divideUp(tiles, divideUp(tiles, kMostWarps));
    if (allowsGroups && tiles >= 3) schedule.queryWarps = llvm::alignTo(schedule.queryWarps, 4);
    // A mask makes blocks unequal. Unless they are many, the one with the most keys sets the time.
    if (op.getBiasSummary() && heads * tiles < 3 * kMostWarps * hardware.multiprocessors) {
      schedule.queryWarps = std::min(schedule.queryWarps, 4);
      schedule.keyWarps = 2;
    }
    if (schedule.width <= 64 && schedule.elementBytes == 2)
      schedule.residency.blocks = 16 / (schedule.queryWarps * schedule.keyWarps);
  }
  schedule.usesGroupProducts = allowsGroups && schedule.queryWarps % 4 == 0;
  // As few steps as registers allow, and equal ones.
  const int64_t mostKeys = schedule.elementBytes == 2 ? 64 : 32;
  const int64_t steps = divideUp(typicalKeys, mostKeys * schedule.keyWarps);
  schedule.warpKeys = 16 * divideUp(typicalKeys, 16 * steps * schedule.keyWarps);
  while (true) {
    schedule.buffers = ir::provablyAtMost(keys, schedule.keys()) ? 1 : 2;
    if (schedule.sharedBytes() <=
        std::min(hardware.sharedBytes, std::max(hardware.sharedBytesAmong(2), 96 * 1024)))
      return schedule;
    if (schedule.warpKeys > 16) {
      schedule.warpKeys -= 16;
    } else {
      int& cut = schedule.keyWarps > 1 ? schedule.keyWarps : schedule.queryWarps;
      cut = (cut + 1) / 2;
      schedule.usesGroupProducts &= schedule.queryWarps % 4 == 0;
    }
  }
}

}  // namespace planish::cuda
