#include "targets/cuda/cuda_target.h"

#include <llvm/IR/Module.h>

#include "passes/long_work.h"
#include "runtime/cuda/device_info.h"
#include "targets/common/llvm_backend.h"
#include "targets/cuda/emitters.h"
#include "targets/cuda/instructions.h"
#include "targets/cuda/joint_launch.h"
#include "targets/cuda/ptx_kernel.h"
#include "targets/gpu/lines.h"
#include "targets/gpu/one_row.h"
#include "targets/gpu/sweeps.h"
#include "targets/gpu/tiled.h"

namespace planish::cuda {
namespace {

// Marks every other contraction or attention. See `claimOf`.
constexpr const char* kOddTurnAttribute = "odd_turn";

struct Architecture {
  const char* processor;
  const char* ptxVersion;
  int minCapability;
  int maxCapability;  // 0 for no limit
  gpu::Hardware hardware;
};

// Code that runs on later GPUs keeps to the shared memory of the smallest of them.
constexpr int kPortableSharedBytes = 99 * 1024;
constexpr Architecture kHopper{"sm_90a",
                               "+ptx81",
                               90,
                               90,
                               {.multiprocessors = 132,
                                .sharedBytes = 227 * 1024,
                                .maxCluster = 8,
                                .launchesEarly = true,
                                .hasBulkCopies = true,
                                .hasGroupProducts = true,
                                .canClaimRegisters = true}};
constexpr Architecture kFromHopper{"sm_90",
                                   "+ptx81",
                                   90,
                                   0,
                                   {.multiprocessors = 132,
                                    .sharedBytes = kPortableSharedBytes,
                                    .maxCluster = 8,
                                    .launchesEarly = true,
                                    .hasBulkCopies = true}};
constexpr Architecture kFromAmpere{
    "sm_80", "+ptx78", 80, 0, {.multiprocessors = 108, .sharedBytes = kPortableSharedBytes}};

// What a block takes of its multiprocessor.
struct Claim {
  int sharedBytes;
  int registers;  // the most for each thread
  bool takesAllRegisters = false;
};

// The GPU puts a block wherever there is most room, so a kernel that starts early crowds onto the
// multiprocessors that its predecessor left idle. To prevent that, a block takes just over half of something:
// shared memory and registers in turn, so that there is still room for one block of the next kernel.
Claim claimOf(const gpu::Fusion& fusion, const gpu::Plan& plan, const gpu::Hardware& hardware) {
  Claim claim{plan.sharedBytes, gpu::registersEach(plan.threads, plan.residency)};
  if (!plan.residency.isOneWave || !hardware.canClaimRegisters) return claim;

  const bool hasWholeGroups = plan.threads % (4 * gpu::kWarp) == 0 && plan.threads > 4 * gpu::kWarp;
  if (plan.residency.blocks > 1 && hasWholeGroups && fusion.hero()->hasAttr(kOddTurnAttribute)) {
    // Such a block has a quarter of its threads in each quarter of the multiprocessor.
    claim.registers =
        llvm::alignTo(gpu::kQuarterRegisters / 2 / (plan.threads / 4) + 1, gpu::kRegisterGranule);
    claim.takesAllRegisters = true;
  } else {
    claim.sharedBytes =
        std::max(claim.sharedBytes, hardware.sharedBytesAmong(2) + 2 * gpu::Hardware::kSharedGranule);
  }
  return claim;
}

// Whether neighbouring threads write neighbouring elements, and none reads them.
bool streamsResult(const gpu::Fusion& fusion) {
  if (!fusion.hero()) return fusion.op().getNumResults() == 1;
  if (!mlir::isa<ir::ContractionOp>(fusion.hero()) && !fusion.isRowProgram()) return false;
  const ir::Coordinates at = ir::indicesOver(ir::shapeOf(fusion.hero()->getResult(0)));
  const ir::TensorType type = ir::typeOf(fusion.result());
  return ir::strideAlong(type.layout().offset(fusion.resultCoordinates(at), type.shape()), at.back()) == 1;
}

void markAsKernel(llvm::Function& function, const gpu::Plan& plan, const Claim& claim) {
  markAsPtxKernel(function);
  if (plan.matrix) {
    constexpr int kMapBytes = 128;
    llvm::LLVMContext& context = function.getContext();
    llvm::AttrBuilder byValue(context);
    byValue.addByValAttr(llvm::ArrayType::get(llvm::Type::getInt8Ty(context), kMapBytes))
        .addAlignmentAttr(kMapBytes / 2)
        .addAttribute("nvvm.grid_constant");
    function.addParamAttrs(function.arg_size() - 1, byValue);
  }
  // Only an exact limit makes ptxas give a kernel that sets its registers as many as it is meant to start
  // with.
  if (plan.residency.blocks > 1 || plan.threads > 256)
    function.addFnAttr("nvvm.maxnreg", std::to_string(claim.registers));
  else
    function.addFnAttr("nvvm.maxntid", std::to_string(plan.threads));
  if (plan.cluster > 1) function.addFnAttr("nvvm.cluster_dim", std::to_string(plan.cluster) + ",1,1");
}

class CudaTarget final : public codegen::Target {
 public:
  CudaTarget(const Architecture& architecture, bool usesTensorCores)
      : architecture_(architecture), usesTensorCores_(usesTensorCores) {}

  codegen::Requirements requirements() const override {
    return {.device = DeviceKind::cuda,
            .name = toText("cuda:", architecture_.processor),
            .listingExtension = "ptx",
            .minCapability = architecture_.minCapability,
            .maxCapability = architecture_.maxCapability};
  }

  Precision precisionFor(Precision asked) const override { return asked; }
  bool emitsAttention(ir::AttentionOp attention) const override {
    return usesTensorCores_ ? canEmit(attention)
                            : gpu::fitsTiles(attention, architecture_.hardware, gpu::registerTiles());
  }
  std::optional<DType> byteProductOperand() const override {
    return usesTensorCores_ ? std::optional(DType::i8) : std::nullopt;
  }
  int64_t channelMultiple() const override { return gpu::chunkElements(Arithmetic::f16); }
  bool hasFormForOneToken() const override { return true; }
  bool canJoin(const gpu::Fusion& fusion) const override { return !fusion.hero() || gpu::isOneRow(fusion); }
  void balanceWork(ir::Graph& graph) const override {
    gpu::spreadLines(graph, architecture_.hardware);
    passes::spreadOverBlocks(graph);
  }
  void chooseLayouts(ir::Graph& graph) const override {
    gpu::layOutOperands(graph, architecture_.hardware);
    for (ir::AttentionOp attention : graph.body().getOps<ir::AttentionOp>())
      if (usesTensorCores_ && gainsBySummary(attention)) passes::summarizeBias(graph, attention);
    bool isOdd = false;
    for (mlir::Operation& op : graph.body()) {
      if (!architecture_.hardware.canClaimRegisters || !gpu::arithmeticOf(&op) ||
          op.hasAttr(passes::kOneRowAttribute))
        continue;
      if (isOdd) op.setAttr(kOddTurnAttribute, graph.builder().getUnitAttr());
      isOdd = !isOdd;
    }
  }

  codegen::CompiledFusion compile(const gpu::Fusion& fusion, const std::string& name,
                                  bool wantsListing) const override {
    const std::vector<ir::FusionOp> launched = passes::launchedWith(fusion.op());
    std::vector<Member> members;
    members.reserve(launched.size());
    for (const ir::FusionOp member : launched)
      members.push_back(
          {gpu::Fusion(member), plansFor(gpu::Fusion(member, fusion.scheduleRank()), launched.size() > 1)});
    std::vector<gpu::Plan> plans = planJointly(members);
    gpu::coverLargeSizes(fusion, plans);
    const mlir::OwningOpRef<mlir::ModuleOp> module = makePtxModule(fusion.op().getContext());
    codegen::CompiledFusion compiled{.workspaceBytes = gpu::workspaceBytesOf(fusion, plans)};
    for (const gpu::Plan& plan : plans) {
      const std::string symbol = name + "_" + std::to_string(compiled.launches.size());
      define(*module, symbol, members, plan);
      compiled.launches.push_back({.symbol = symbol,
                                   .description = plan.description,
                                   .grid = {plan.blocks * plan.applies, 1, 1},
                                   .threads = plan.threads,
                                   .sharedBytes = claimOf(fusion, plan, architecture_.hardware).sharedBytes,
                                   .cluster = plan.cluster,
                                   .launchesEarly = architecture_.hardware.launchesEarly,
                                   .streamsResult = members.size() == 1 && streamsResult(fusion),
                                   .matrix = plan.matrix});
    }
    const auto markKernels = [&](llvm::Module& translated) {
      for (const auto [plan, launch] : llvm::zip(plans, compiled.launches))
        markAsKernel(*translated.getFunction(launch.symbol), plan,
                     claimOf(fusion, plan, architecture_.hardware));
    };
    compiled.code = codegen::compileModule(*module,
                                           {"nvptx64-nvidia-cuda", architecture_.processor,
                                            architecture_.ptxVersion, markKernels, true, keepQuotientsApart},
                                           codegen::CodeForm::assembly);
    if (wantsListing) compiled.listing = compiled.code;
    return compiled;
  }

  // The driver compiles modules side by side.
  std::vector<std::string> link(std::vector<std::string> codes) const override { return codes; }

 private:
  std::vector<gpu::Plan> plansFor(const gpu::Fusion& fusion, bool isJoined) const {
    const gpu::Hardware& hardware = architecture_.hardware;
    if (gpu::isOneRow(fusion)) return gpu::planOneRow(fusion, hardware);
    if (isJoined) return {gpu::planMap(fusion, gpu::oneRowThreads(hardware))};
    if (!gpu::arithmeticOf(fusion.hero())) return gpu::planSweep(fusion, hardware);
    const bool attends = mlir::isa<ir::AttentionOp>(fusion.hero());
    if (usesTensorCores_) return (attends ? planAttention : planProduct)(fusion, hardware);
    if (attends) return {gpu::planTiledAttention(fusion, hardware, gpu::registerTiles())};
    return gpu::planTiledProduct(fusion, hardware, gpu::registerTiles());
  }

  void define(mlir::ModuleOp module, const std::string& symbol, std::span<const Member> members,
              const gpu::Plan& plan) const {
    if (members.size() > 1)
      return defineJointly(module, symbol, members, plan, architecture_.hardware.launchesEarly);
    const gpu::Fusion& fusion = members[0].fusion;
    PtxKernel kernel(fusion, plan.indexBits, architecture_.hardware.launchesEarly);
    std::vector<mlir::Type> parameters = kernel.parameterTypes();
    if (plan.matrix) parameters.push_back(kernel.pointerType());
    codegen::defineFunction(kernel, module, symbol, parameters, [&](const Vals& arguments) {
      if (const Claim claim = claimOf(fusion, plan, architecture_.hardware); claim.takesAllRegisters)
        setRegisters(kernel, claim.registers, false);

      kernel.beginWith(arguments);
      plan.emit(kernel);
    });
  }

  Architecture architecture_;
  bool usesTensorCores_;
};

int capabilityOf(const std::string& name) {
  if (name == "cuda") return kFromAmpere.minCapability;
  if (name == toText("cuda:", kHopper.processor)) return kHopper.minCapability;
  llvm::StringRef number = name;
  int capability = 0;
  if (!number.consume_front("cuda:sm_") || number.getAsInteger(10, capability) ||
      capability < kFromAmpere.minCapability)
    fail("unknown target '", name, "'. CUDA targets are cuda, and cuda:sm_80 or later, such as cuda:sm_90");
  return capability;
}

}  // namespace

std::vector<std::unique_ptr<codegen::Target>> makeTargets(const std::string& name,
                                                          const CompileOptions& options) {
  const std::optional<CudaDeviceInfo> device = name == "cuda" ? cudaDeviceInfo(0) : std::nullopt;
  std::vector<std::unique_ptr<codegen::Target>> targets;
  const auto add = [&](Architecture architecture) {
    if (device) architecture.hardware.multiprocessors = device->multiprocessors;
    if (!options.subgroups) architecture.hardware.warp = architecture.hardware.maxCluster = 1;
    targets.push_back(std::make_unique<CudaTarget>(architecture, options.tensorCores && options.subgroups));
  };
  const int capability = device ? device->capability : capabilityOf(name);
  if (capability == kHopper.minCapability) add(kHopper);
  // Code for this machine's GPU, or for sm_90a by name, needs no fallback.
  if (targets.empty() || !(device || name.ends_with(kHopper.processor)))
    add(capability >= kFromHopper.minCapability ? kFromHopper : kFromAmpere);
  return targets;
}

}  // namespace planish::cuda
