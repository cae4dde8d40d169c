#include "targets/cuda/joint_launch.h"

#include "targets/common/llvm_backend.h"
#include "targets/cuda/ptx_kernel.h"

namespace planish::cuda {
namespace {

using gpu::Plan;

const Member& leaderOf(std::span<const Member> members) {
  return *std::ranges::max_element(members, {}, [](const Member& member) {
    return std::pair(member.plans.back().cluster, member.plans.size());
  });
}

}  // namespace

std::vector<Plan> planJointly(std::span<const Member> members) {
  const Member& leader = leaderOf(members);
  std::vector<Plan> plans = leader.plans;
  for (Plan& plan : plans) {
    for (const Member& member : members) {
      if (&member == &leader) continue;
      const Plan& own = member.plans.back();
      plan.description += " + " + own.description;
      plan.blocks = plan.blocks + roundUp(own.blocks, plan.cluster);
      plan.sharedBytes = std::max(plan.sharedBytes, own.sharedBytes);
    }
  }
  return plans;
}

void defineJointly(mlir::ModuleOp module, const std::string& symbol, std::span<const Member> members,
                   const Plan& plan, bool launchesEarly) {
  codegen::Code code(module.getContext());
  std::vector<size_t> firstBuffers{0};
  for (const Member& member : members)
    firstBuffers.push_back(firstBuffers.back() + member.fusion.body().getNumArguments() + 1);
  const std::vector types(firstBuffers.back() + 2, code.pointerType(gpu::kGlobalSpace));
  codegen::defineFunction(code, module, symbol, types, [&](const codegen::Vals& arguments) {
    // The others' blocks are counted back from the end.
    ir::Expr end = plan.blocks;
    const auto emit = [&](size_t number, const Plan& own, const ir::Expr& first, const ir::Expr& blocks) {
      PtxKernel kernel(members[number].fusion, plan.indexBits, launchesEarly);
      kernel.builder().restoreInsertionPoint(code.builder().saveInsertionPoint());
      codegen::Vals parameters;
      for (size_t i = firstBuffers[number]; i < firstBuffers[number + 1]; ++i)
        parameters.emplace_back(kernel, arguments[i].mlir());
      for (const Val last : std::span(arguments).last(2)) parameters.emplace_back(kernel, last.mlir());
      kernel.beginWith(parameters);
      const auto word = [&](const ir::Expr& count) {
        return convert(kernel.value(count), kernel.integerType(32));
      };
      kernel.setFirstBlock(word(first));
      kernel.ifThen(lessUnsigned(kernel.block(), word(blocks)), [&] { own.emit(kernel); });
    };
    const size_t leader = &leaderOf(members) - members.data();
    for (const auto [number, member] : llvm::enumerate(members)) {
      if (number == leader) continue;
      const Plan& own = member.plans.back();
      end = end - roundUp(own.blocks, plan.cluster);
      emit(number, own, end, own.blocks);
    }
    emit(leader, plan, 0, end);
  });
}

}  // namespace planish::cuda
