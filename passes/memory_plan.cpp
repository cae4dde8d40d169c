#include "passes/memory_plan.h"

#include "passes/matching.h"

namespace planish::passes {

MemoryPlan planMemory(std::span<const Lifetime> buffers) {
  // A small buffer that lives long must not keep a large slot from the large ones.
  constexpr int64_t kMostWaste = 16;
  MemoryPlan plan;
  std::vector<int64_t> sizes;
  for (const auto [index, buffer] : llvm::enumerate(buffers)) {
    const int64_t needed = typicalSize(buffer.bytes);
    // The least growth, and then the slot most likely to be in the cache.
    std::optional<std::tuple<int64_t, size_t, size_t>> best;
    for (size_t slot = 0; slot < sizes.size(); ++slot) {
      const size_t lastUse = buffers[plan.slots[slot].back()].lastStep;
      if (lastUse >= buffer.firstStep || sizes[slot] / kMostWaste > needed) continue;
      const std::tuple cost(std::max<int64_t>(needed - sizes[slot], 0), buffer.firstStep - lastUse, slot);
      best = std::min(best.value_or(cost), cost);
    }
    if (best) {
      const size_t slot = std::get<2>(*best);
      plan.slots[slot].push_back(index);
      sizes[slot] = std::max(sizes[slot], needed);
    } else {
      plan.slots.push_back({index});
      sizes.push_back(needed);
    }
  }
  return plan;
}

}  // namespace planish::passes
