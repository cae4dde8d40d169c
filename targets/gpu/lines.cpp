// Gives each line of a scan, a sort or a scatter a thread, or several where lines are few.
#include "targets/common/lines.h"

#include "targets/gpu/sweeps.h"

namespace planish::gpu {

Plan planLines(const Fusion& fusion) {
  constexpr int kThreads = 64;
  constexpr int64_t kEnoughThreads = 1 << 14;
  const codegen::Lines lines(fusion);
  const Expr count = ir::product(lines.shape());
  const Expr sharers = lines.mostSharers() == 1
                           ? 1
                           : max(min(lines.mostSharers(), floorDiv(kEnoughThreads, max(count, 1))), 1);
  const Expr threads = count * sharers * min(ir::typeOf(fusion.result()).elements(), 1);
  const auto emit = [=](BlockKernel& kernel) {
    const Val thread = kernel.index(kernel.block()) * kThreads + kernel.index(kernel.thread());
    kernel.awaitInputs();
    if (threads == 0) return;
    kernel.ifThen(thread < kernel.value(threads), [&] {
      const Expr line = kernel.bind(thread % kernel.value(count), count);
      const Expr number = kernel.bind(thread / kernel.value(count), sharers);
      lines.emit(kernel, ir::delinearize(line, lines.shape()), {}, {number, sharers});
    });
  };
  return {.description = lines.description(),
          .blocks = ceilDiv(threads, kThreads),
          .threads = kThreads,
          .emit = emit};
}

}  // namespace planish::gpu
