#include "targets/cpu/cpu_target.h"

#include "ir/segments.h"
#include "passes/passes.h"
#include "targets/cpu/layouts.h"
#include "targets/cpu/linker.h"
#include "targets/cpu/missing_instructions.h"
#include "targets/cpu/quantizing.h"
#include "targets/cpu/task.h"

namespace planish::cpu {
namespace {

std::string emit(Task& task) {
  mlir::Operation* hero = task.fusion().hero();
  if (!hero) return emitMap(task);
  if (ir::worksOnLines(hero)) return emitLines(task);
  if (mlir::isa<ir::ContractionOp>(hero)) return emitContraction(task);
  return mlir::isa<ir::AttentionOp>(hero) ? emitAttention(task) : emitReduction(task);
}

class CpuTarget : public codegen::Target {
 public:
  CpuTarget(Processor processor, Linking linking) : processor_(std::move(processor)), linking_(linking) {}

  codegen::Requirements requirements() const override {
    return {DeviceKind::cpu, processor_.name, ".s", processor_.features};
  }

  Precision precisionFor(Precision asked) const override {
    return asked == Precision::bf16 && processor_.halfDot.depth > 1 ? asked : Precision::f32;
  }

  bool prefersWinograd() const override { return true; }

  bool emitsAttention(ir::AttentionOp attention) const override {
    return ir::dtypeOf(attention) != DType::f64 && ir::shapeOf(attention)[3].isConstant();
  }

  std::optional<DType> byteProductOperand() const override { return processor_.dot.lhs; }

  void balanceWork(ir::Graph& graph) const override { passes::balanceLongWork(graph); }

  void chooseLayouts(ir::Graph& graph) const override {
    shortenQuantizing(graph);
    cpu::chooseLayouts(graph, processor_);
  }

  codegen::CompiledFusion compile(const codegen::Fusion& fusion, const std::string& name,
                                  bool wantsListing) const override {
    const mlir::OwningOpRef<mlir::ModuleOp> module =
        mlir::ModuleOp::create(mlir::UnknownLoc::get(fusion.op().getContext()));
    codegen::CompiledFusion compiled;
    const auto addLaunch = [&](const std::string& symbol, std::string (*emitBody)(Task&)) {
      Task task(fusion, processor_);
      const mlir::Type pointer = task.pointerType();
      std::string description;
      const auto function =
          defineFunction(task, *module, symbol, {pointer, pointer, pointer, pointer, task.indexType()},
                         [&](const Vals& parameters) {
                           task.begin(parameters);
                           const bool isEmpty = ir::typeOf(fusion.result()).elements() == 0;
                           description = isEmpty ? "nothing" : emitBody(task);
                         });
      replaceMissingInstructions(task, function);
      // No task may read for a result that has no elements.
      const Expr tasks = task.taskCount() * min(ir::typeOf(fusion.result()).elements(), 1);
      compiled.launches.push_back({symbol, description, {tasks}, task.scratchBytes()});
    };
    // All threads share the copy, in the order of memory, even if the updates are one line.
    if (mlir::isa_and_present<ir::ScatterOp>(fusion.hero()) && !ir::sumsSegments(fusion.hero()))
      addLaunch(name + "_copy", emitMap);
    addLaunch(name, emit);
    const codegen::Machine machine = machineOf(processor_);
    compiled.code = compileModule(*module, machine, codegen::CodeForm::object);
    if (wantsListing) compiled.listing = compileModule(*module, machine, codegen::CodeForm::assembly);
    return compiled;
  }

  std::vector<std::string> link(std::vector<std::string> codes) const override {
    return linking_ == Linking::none ? codes : std::vector{linkSharedObject(codes)};
  }

 private:
  Processor processor_;
  Linking linking_;
};

}  // namespace

std::unique_ptr<codegen::Target> makeTarget(const Processor& processor, Linking linking) {
  return std::make_unique<CpuTarget>(processor, linking);
}

codegen::Machine machineOf(const Processor& processor) {
  const std::string features = "+" + llvm::join(processor.features, ",+");
  switch (processor.architecture) {
    case Architecture::x86: return {"x86_64-unknown-linux-gnu", "x86-64", features};
    case Architecture::aarch64:
      // Cores with i8mm split a load of two vectors into three operations, where two loads would be two.
      return {"aarch64-unknown-linux-gnu", "generic",
              features + (processor.dot.rows == 2 ? ",+slow-paired-128" : "")};
    case Architecture::wasm: return {"wasm32-unknown-unknown", "generic", features};
  }
  llvm_unreachable("each architecture has a machine");
}

}  // namespace planish::cpu
