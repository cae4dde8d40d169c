#include "targets/spirv/spirv_target.h"

#include <llvm/IR/Module.h>

#include "passes/long_work.h"
#include "targets/common/llvm_backend.h"
#include "targets/cuda/ptx_kernel.h"
#include "targets/gpu/lines.h"
#include "targets/gpu/one_row.h"
#include "targets/gpu/sweeps.h"
#include "targets/gpu/tiled.h"
#include "targets/spirv/function_writer.h"
#include "targets/spirv/matrix_multiplier.h"
#include "targets/spirv/spirv_kernel.h"

namespace planish::spirv {
namespace {

using codegen::CompiledFusion;
using gpu::Fusion;
using gpu::Plan;

class SpirvTarget final : public codegen::Target {
 public:
  explicit SpirvTarget(Profile profile) : profile_(std::move(profile)), hardware_(profile_.hardware()) {}

  codegen::Requirements requirements() const override {
    const bool isPtx = profile_.has(feature::kPtx);
    codegen::Requirements needed{
        .device = profile_.device, .name = profile_.name, .listingExtension = isPtx ? "ptx" : "spv"};
    if (isPtx) needed.features.emplace_back(feature::kPtx);
    if (profile_.subgroup() != 0)
      needed.features.push_back(toText(feature::kSubgroup, "=", profile_.subgroup()));
    return needed;
  }

  Precision precisionFor(Precision asked) const override {
    return asked == Precision::tf32 ? Precision::f32 : asked;
  }
  bool emitsAttention(ir::AttentionOp attention) const override {
    // Precision is applied later, and may yet make it one for matrices.
    return gpu::fitsTiles(attention, hardware_, gpu::registerTiles());
  }
  int64_t channelMultiple() const override { return gpu::chunkElements(gpu::Arithmetic::f16); }
  void balanceWork(ir::Graph& graph) const override {
    gpu::spreadLines(graph, hardware_);
    passes::spreadOverBlocks(graph);
  }
  void chooseLayouts(ir::Graph& graph) const override { gpu::layOutOperands(graph, hardware_); }
  bool hasFormForOneToken() const override { return true; }

  CompiledFusion compile(const Fusion& fusion, const std::string& name, bool wantsListing) const override {
    std::vector<Plan> plans = plansFor(fusion);
    gpu::coverLargeSizes(fusion, plans);
    // The variants share one array, whose size is part of the code.
    const int sharedBytes = std::ranges::max(plans, {}, &Plan::sharedBytes).sharedBytes;
    CompiledFusion compiled{.workspaceBytes = gpu::workspaceBytesOf(fusion, plans)};
    for (const Plan& plan : plans)
      compiled.launches.push_back({.symbol = toText(name, "_", compiled.launches.size()),
                                   .description = plan.description,
                                   .grid = {plan.blocks * plan.applies, 1, 1},
                                   .threads = plan.threads,
                                   .sharedBytes = sharedBytes});
    profile_.has(feature::kPtx) ? writePtx(fusion, plans, compiled) : writeSpirv(fusion, plans, compiled);
    if (wantsListing) compiled.listing = compiled.code;
    return compiled;
  }

  // Drivers compile modules side by side.
  std::vector<std::string> link(std::vector<std::string> codes) const override { return codes; }

 private:
  std::optional<gpu::Unit> matricesFor(const Fusion& fusion) const {
    if (!profile_.matrix() || gpu::isOneRow(fusion) ||
        gpu::arithmeticOf(fusion.hero()) != gpu::Arithmetic::f16)
      return std::nullopt;
    gpu::Unit unit = cooperativeMatrices(*profile_.matrix(), profile_.subgroup());
    auto attention = mlir::dyn_cast<ir::AttentionOp>(fusion.hero());
    if (attention && !gpu::fitsTiles(attention, hardware_, unit)) return std::nullopt;
    return unit;
  }

  std::vector<Plan> plansFor(const Fusion& fusion) const {
    if (gpu::isOneRow(fusion)) return gpu::planOneRow(fusion, hardware_);
    if (!gpu::arithmeticOf(fusion.hero())) return gpu::planSweep(fusion, hardware_);
    const gpu::Unit unit = matricesFor(fusion).value_or(gpu::registerTiles());
    if (mlir::isa<ir::AttentionOp>(fusion.hero())) return {gpu::planTiledAttention(fusion, hardware_, unit)};
    return gpu::planTiledProduct(fusion, hardware_, unit);
  }

  void writeSpirv(const Fusion& fusion, const std::vector<Plan>& plans, CompiledFusion& compiled) const {
    const mlir::OwningOpRef<mlir::ModuleOp> functions = mlir::ModuleOp::create(fusion.op().getLoc());
    Module module(profile_, ir::nodeOf(fusion.op()), matricesFor(fusion).has_value());
    for (const auto [plan, launch] : llvm::zip(plans, compiled.launches))
      SpirvKernel(fusion, plan.indexBits, profile_).define(*functions, launch.symbol, plan);
    const SharedArray shared(module, *functions, compiled.launches[0].sharedBytes);
    for (const auto [plan, function] : llvm::zip(plans, functions.get().getOps<mlir::LLVM::LLVMFuncOp>()))
      FunctionWriter(module, shared).writeKernel(function, plan.threads);
    const Words words = module.finish();
    // Debian's validator is older than cooperative matrices. The tests check those with a newer one.
    if (!module.usesMatrices()) validate(words, profile_.isOpenCl());
    compiled.code.assign(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint32_t));
    compiled.features = module.features();
    if (profile_.device != DeviceKind::metal) return;
    for (const codegen::Launch& launch : compiled.launches)
      compiled.otherListings[launch.symbol + ".metal"] = metalSourceOf(words, launch.symbol);
  }

  static void writePtx(const Fusion& fusion, const std::vector<Plan>& plans, CompiledFusion& compiled) {
    const mlir::OwningOpRef<mlir::ModuleOp> module =
        cuda::makePtxModule(fusion.op().getContext(), compiled.launches[0].sharedBytes);
    for (const auto [plan, launch] : llvm::zip(plans, compiled.launches)) {
      cuda::PtxKernel kernel(fusion, plan.indexBits, false);
      codegen::defineFunction(kernel, *module, launch.symbol, kernel.parameterTypes(),
                              [&](const Vals& arguments) {
                                kernel.beginWith(arguments);
                                plan.emit(kernel);
                              });
    }
    const auto markKernels = [&](llvm::Module& translated) {
      for (const codegen::Launch& launch : compiled.launches) {
        llvm::Function& function = *translated.getFunction(launch.symbol);
        cuda::markAsPtxKernel(function);
        function.addFnAttr("nvvm.reqntid", toText(launch.threads, ",1,1"));
      }
    };
    compiled.code = codegen::compileModule(
        *module, {"nvptx64-nvidia-nvcl", "sm_75", "+ptx70", markKernels, true, cuda::keepQuotientsApart},
        codegen::CodeForm::assembly);
  }

  Profile profile_;
  gpu::Hardware hardware_;
};

}  // namespace

std::unique_ptr<codegen::Target> makeTarget(const std::string& name, const CompileOptions& options) {
  Profile profile(name);
  if (!options.subgroups) profile.drop(feature::kSubgroup);
  if (!options.tensorCores) profile.drop(feature::kMatrix);
  return std::make_unique<SpirvTarget>(std::move(profile));
}

}  // namespace planish::spirv
