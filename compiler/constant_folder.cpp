#include "compiler/constant_folder.h"

#include "passes/passes.h"
#include "runtime/kernel_abi.h"
#include "runtime/parallel.h"
#include "targets/cpu/cpu_target.h"

namespace planish {
namespace {

bool isConstant(mlir::Operation* op) {
  auto fusion = mlir::dyn_cast<ir::FusionOp>(op);
  return fusion ? passes::isConstantFusion(fusion) : mlir::isa<ir::ConstantOp>(op);
}

size_t bytesOf(mlir::Value value) { return ir::typeOf(value).storedBytes().constantTerm(); }

// Packing a constant that is a broadcast or a tiling of a small one could fill any disk.
void limitGrowth(llvm::ArrayRef<mlir::Operation*> needed) {
  constexpr double kFreeBytes = 4e9;
  constexpr double kMostGrowth = 32;
  double given = 0;
  double made = 0;
  for (mlir::Operation* op : needed)
    (mlir::isa<ir::ConstantOp>(op) ? given : made) += static_cast<double>(bytesOf(op->getResult(0)));
  if (made <= kFreeBytes + kMostGrowth * given) return;
  mlir::Operation* largest =
      std::ranges::max(needed, {}, [](mlir::Operation* op) { return bytesOf(op->getResult(0)); });
  fail(ir::nodeOf(largest), ": the computed constants would take ", std::llround(made / 1e6),
       " MB. The limit is 4 GB, and ", kMostGrowth, " times the weights that they come from");
}

// Computes constants in the graph's order, and holds each only until its last reader has run.
class Evaluator {
 public:
  Evaluator(const ir::Graph& graph, llvm::ArrayRef<ir::FusionOp> fusions,
            const std::vector<std::string>& faults, Stages& stages)
      : graph_(graph),
        faults_(faults),
        kernels_(fusions, *cpu::makeTarget(cpu::processorsNamed({"cpu"})[0]), "folder", stages) {
    if (!fusions.empty()) code_.emplace(std::as_bytes(std::span(kernels_.modules()[0])));
    for (ir::FusionOp fusion : fusions)
      for (mlir::Value input : fusion.getInputs()) ++readers_[input];
  }

  // Call for every fusion that another one reads.
  void holdIfRead(ir::FusionOp fusion) {
    const mlir::Value value = fusion.getResult(0);
    if (!readers_.contains(value)) return;
    Pages pages(bytesOf(value));
    run(fusion, pages.bytes().data());
    held_[value] = std::move(pages);
  }

  void write(mlir::Value value, std::span<std::byte> to) {
    if (auto fusion = value.getDefiningOp<ir::FusionOp>(); fusion && !held_.contains(value))
      return run(fusion, to.data());
    std::copy_n(dataOf(value), to.size(), to.data());
    releasePages(value);
  }

 private:
  const ir::ConstantData& stored(ir::ConstantOp constant) const {
    return graph_.constants()[static_cast<int64_t>(constant.getId())];
  }

  const std::byte* dataOf(mlir::Value value) const {
    auto constant = value.getDefiningOp<ir::ConstantOp>();
    return constant ? stored(constant).bytes.data() : held_.at(value).bytes().data();
  }

  void releasePages(mlir::Value value) const {
    if (auto constant = value.getDefiningOp<ir::ConstantOp>(); constant && stored(constant).release)
      stored(constant).release(stored(constant).bytes);
  }

  void run(ir::FusionOp fusion, std::byte* result) {
    constexpr int64_t kTasksPerTurn = 16;
    const codegen::CompiledFusion& compiled = kernels_[fusion];
    std::vector<void*> buffers;
    for (mlir::Value input : fusion.getInputs()) buffers.push_back(const_cast<std::byte*>(dataOf(input)));
    buffers.push_back(result);
    uint32_t status = 0;
    for (const codegen::Launch& launch : compiled.launches) {
      const auto kernel = reinterpret_cast<CpuKernel>(code_->symbol(launch.symbol));
      const int64_t tasks = launch.grid[0].constantTerm();
      forEachInParallel(llvm::divideCeil(tasks, kTasksPerTurn), [&](size_t turn) {
        const Pages scratch(launch.scratchBytes.constantTerm());
        const auto first = static_cast<int64_t>(turn) * kTasksPerTurn;
        for (int64_t task = first; task < std::min(first + kTasksPerTurn, tasks); ++task)
          kernel(buffers.data(), nullptr, &status, scratch.bytes().data(), task);
      });
    }
    if (status != 0) fail(faults_[status - 1]);
    for (mlir::Value input : fusion.getInputs()) {
      releasePages(input);
      if (--readers_[input] == 0) held_.erase(input);
    }
  }

  const ir::Graph& graph_;
  const std::vector<std::string>& faults_;
  KernelSet kernels_;
  std::optional<LoadedCode> code_;
  llvm::DenseMap<mlir::Value, int> readers_;
  llvm::DenseMap<mlir::Value, Pages> held_;
};

}  // namespace

size_t ConstantFolder::recipeOf(mlir::Operation* op, const llvm::DenseMap<mlir::Value, size_t>& earlier) {
  auto constant = mlir::dyn_cast<ir::ConstantOp>(op);
  std::string recipe =
      constant ? std::to_string(constant.getId()) : fingerprintOf(mlir::cast<ir::FusionOp>(op));
  for (mlir::Value operand : op->getOperands()) recipe += toText(" ", earlier.at(operand));
  return recipes_.try_emplace(recipe, recipes_.size()).first->second;
}

ConstantNumbers ConstantFolder::fold(std::span<const ir::Block> fused,
                                     const std::vector<std::string>& faults) {
  std::vector<mlir::Operation*> all;
  for (const ir::Block& block : fused)
    llvm::copy_if(llvm::make_pointer_range(block.graph->body()), std::back_inserter(all), isConstant);
  ConstantNumbers numbers;
  llvm::DenseMap<mlir::Value, size_t> recipes;
  llvm::SetVector<mlir::Operation*> needed;
  for (mlir::Operation& op : llvm::make_pointee_range(all)) {
    const size_t recipe = recipeOf(&op, recipes);
    recipes[op.getResult(0)] = recipe;
    if (llvm::all_of(op.getUsers(), isConstant)) continue;
    const auto [entry, isNew] = numberOfRecipe_.try_emplace(recipe, numberOfRecipe_.size());
    numbers[op.getResult(0)] = entry->second;
    if (isNew) needed.insert(&op);
  }
  const llvm::SetVector<mlir::Operation*> toStore = needed;
  for (size_t next = 0; next < needed.size(); ++next)
    for (mlir::Value operand : needed[next]->getOperands()) needed.insert(operand.getDefiningOp());
  limitGrowth(needed.getArrayRef());
  std::vector<ir::FusionOp> fusions;
  for (mlir::Operation* op : all)
    if (auto fusion = mlir::dyn_cast<ir::FusionOp>(op); fusion && needed.contains(op))
      fusions.push_back(fusion);

  Evaluator evaluator(*fused[0].graph, fusions, faults, stages_);
  stages_.run("weights", [&] {
    for (mlir::Operation& op : llvm::make_pointee_range(all)) {
      if (auto fusion = mlir::dyn_cast<ir::FusionOp>(op)) evaluator.holdIfRead(fusion);
      if (!toStore.contains(&op)) continue;
      const mlir::Value value = op.getResult(0);
      constants_.push_back(
          writer_.addConstant(bytesOf(value), [&](std::span<std::byte> to) { evaluator.write(value, to); }));
      stages_.advance(std::ssize(toStore));
    }
  });
  return numbers;
}

}  // namespace planish
