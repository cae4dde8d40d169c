#include "targets/cuda/cuda_target.h"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/Module.h>

#include "runtime/cuda/device_info.h"
#include "targets/common/llvm_backend.h"
#include "targets/cuda/emitters.h"
#include "targets/cuda/instructions.h"
#include "targets/gpu/sweeps.h"

namespace planish::cuda {
namespace {

namespace LLVM = mlir::LLVM;

constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;
constexpr const char* kSharedSymbol = "shared";
// Marks every other contraction or attention. See `claimOf`.
constexpr const char* kOddTurnAttribute = "odd_turn";
// Swizzled tiles repeat with this period.
constexpr int kSharedAlignment = 1024;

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

class PtxKernel final : public gpu::BlockKernel {
 public:
  PtxKernel(const gpu::Fusion& fusion, int indexBits, bool launchesEarly)
      : BlockKernel(fusion, indexBits), launchesEarly_(launchesEarly) {}

  Val thread() override { return call("llvm.nvvm.read.ptx.sreg.tid.x", integerType(32), {}); }
  Val block() override { return call("llvm.nvvm.read.ptx.sreg.ctaid.x", integerType(32), {}); }
  void barrier() override { ptx(*this, "bar.sync 0;"); }
  Pointer shared(mlir::Type element, int64_t byteOffset) override {
    const Pointer start(make<LLVM::AddressOfOp>(pointerType(kSharedSpace), kSharedSymbol), element,
                        kSharedAlignment);
    return start + byteOffset / start.elementBytes();
  }
  Val exchange(Val word, int distance) override {
    return ptx(*this, "shfl.sync.bfly.b32 $0, $1, " + std::to_string(distance) + ", 31, -1;", {word},
               {word.type()})[0];
  }
  void awaitInputs() override {
    // The next kernel may start once the one before this has left the GPU.
    if (launchesEarly_) ptx(*this, "griddepcontrol.wait; griddepcontrol.launch_dependents;");
  }

  Val exp2NonPositive(Val x) override {
    for (int lane = 0; lane < x.lanes(); ++lane)
      x = x.with(lane, assembly("ex2.approx.ftz.f32 $0, $1;", "=f,f", {f32Type()}, {x[lane]}, false)[0]);
    return x;
  }
  Val roundToBf16(Val x) override {
    return bitcast(convert(x, builder().getBF16Type()), storageType(DType::bf16));
  }

 private:
  bool launchesEarly_;
};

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

void markAsKernel(llvm::Function& function, const gpu::Plan& plan, const Claim& claim) {
  function.setCallingConv(llvm::CallingConv::PTX_Kernel);
  function.setConvergent();
  // Only an exact limit makes ptxas give a kernel that sets its registers as many as it is meant to start
  // with.
  if (plan.residency.blocks > 1 || plan.threads > 256)
    function.addFnAttr("nvvm.maxnreg", std::to_string(claim.registers));
  else
    function.addFnAttr("nvvm.maxntid", std::to_string(plan.threads));
  if (plan.cluster > 1) function.addFnAttr("nvvm.cluster_dim", std::to_string(plan.cluster) + ",1,1");
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    // ptxas would move such loads down past the waits that they are meant to overlap.
    instruction.setMetadata(llvm::LLVMContext::MD_invariant_load, nullptr);
    if (auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction); call && call->isInlineAsm())
      call->setConvergent();
  }
}

class CudaTarget final : public codegen::Target {
 public:
  explicit CudaTarget(const Architecture& architecture) : architecture_(architecture) {}

  codegen::Requirements requirements() const override {
    return {.device = DeviceKind::cuda,
            .name = toText("cuda:", architecture_.processor),
            .listingExtension = "ptx",
            .minCapability = architecture_.minCapability,
            .maxCapability = architecture_.maxCapability};
  }

  Precision precisionFor(Precision asked) const override { return asked; }
  bool emitsAttention(ir::AttentionOp attention) const override { return canEmit(attention); }
  int64_t channelMultiple() const override { return gpu::chunkElements(Arithmetic::f16); }
  void chooseLayouts(ir::Graph& graph) const override {
    gpu::layOutOperands(graph);
    bool isOdd = false;
    for (mlir::Operation& op : graph.body()) {
      if (!architecture_.hardware.canClaimRegisters || !gpu::arithmeticOf(&op)) continue;
      if (isOdd) op.setAttr(kOddTurnAttribute, graph.builder().getUnitAttr());
      isOdd = !isOdd;
    }
  }

  codegen::CompiledFusion compile(const gpu::Fusion& fusion, const std::string& name,
                                  bool wantsListing) const override {
    std::vector<gpu::Plan> plans = plansFor(fusion);
    gpu::coverLargeSizes(fusion, plans);
    const mlir::OwningOpRef<mlir::ModuleOp> module = makeModule(fusion.op().getContext());
    codegen::CompiledFusion compiled;
    for (const gpu::Plan& plan : plans) {
      const std::string symbol = name + "_" + std::to_string(compiled.launches.size());
      define(*module, symbol, fusion, plan);
      compiled.launches.push_back({.symbol = symbol,
                                   .description = plan.description,
                                   .grid = {plan.blocks * plan.applies, 1, 1},
                                   .threads = plan.threads,
                                   .sharedBytes = claimOf(fusion, plan, architecture_.hardware).sharedBytes,
                                   .cluster = plan.cluster,
                                   .launchesEarly = architecture_.hardware.launchesEarly});
    }
    const auto markKernels = [&](llvm::Module& translated) {
      for (const auto [plan, launch] : llvm::zip(plans, compiled.launches))
        markAsKernel(*translated.getFunction(launch.symbol), plan,
                     claimOf(fusion, plan, architecture_.hardware));
    };
    compiled.code = codegen::compileModule(
        *module,
        {"nvptx64-nvidia-cuda", architecture_.processor, architecture_.ptxVersion, markKernels, true},
        codegen::CodeForm::assembly);
    if (wantsListing) compiled.listing = compiled.code;
    return compiled;
  }

  // The driver compiles modules side by side.
  std::vector<std::string> link(std::vector<std::string> codes) const override { return codes; }

 private:
  std::vector<gpu::Plan> plansFor(const gpu::Fusion& fusion) const {
    mlir::Operation* hero = fusion.hero();
    if (!hero) return {gpu::planMap(fusion)};
    if (ir::worksOnLines(hero)) return {gpu::planLines(fusion)};
    if (!gpu::arithmeticOf(hero)) return {gpu::planReduction(fusion, architecture_.hardware)};
    return (mlir::isa<ir::AttentionOp>(hero) ? planAttention : planProduct)(fusion, architecture_.hardware);
  }

  static mlir::OwningOpRef<mlir::ModuleOp> makeModule(mlir::MLIRContext* context) {
    Code code(context);
    mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(code.location());
    code.builder().setInsertionPointToEnd(module->getBody());
    code.create<LLVM::GlobalOp>(LLVM::LLVMArrayType::get(code.integerType(8), 0), false,
                                LLVM::Linkage::External, kSharedSymbol, mlir::Attribute(), kSharedAlignment,
                                kSharedSpace);
    return module;
  }

  void define(mlir::ModuleOp module, const std::string& symbol, const gpu::Fusion& fusion,
              const gpu::Plan& plan) const {
    PtxKernel kernel(fusion, plan.indexBits, architecture_.hardware.launchesEarly);
    const size_t buffers = fusion.body().getNumArguments() + 1;
    const std::vector parameters(buffers + 2, kernel.pointerType(kGlobalSpace));
    codegen::defineFunction(kernel, module, symbol, parameters, [&](const Vals& arguments) {
      if (const Claim claim = claimOf(fusion, plan, architecture_.hardware); claim.takesAllRegisters)
        setRegisters(kernel, claim.registers, false);

      kernel.begin({.buffers = {arguments.begin(), arguments.begin() + buffers},
                    .sizes = arguments[buffers],
                    .status = arguments[buffers + 1],
                    .bufferAlignment = gpu::kChunkBytes,
                    .inputsAreSettled = false});
      plan.emit(kernel);
    });
  }

  Architecture architecture_;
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

std::vector<std::unique_ptr<codegen::Target>> makeTargets(const std::string& name) {
  const std::optional<CudaDeviceInfo> device = name == "cuda" ? cudaDeviceInfo(0) : std::nullopt;
  std::vector<std::unique_ptr<codegen::Target>> targets;
  const auto add = [&](Architecture architecture) {
    if (device) architecture.hardware.multiprocessors = device->multiprocessors;
    targets.push_back(std::make_unique<CudaTarget>(architecture));
  };
  const int capability = device ? device->capability : capabilityOf(name);
  if (capability == kHopper.minCapability) add(kHopper);
  // Code for this machine's GPU, or for sm_90a by name, needs no fallback.
  if (targets.empty() || !(device || name.ends_with(kHopper.processor)))
    add(capability >= kFromHopper.minCapability ? kFromHopper : kFromAmpere);
  return targets;
}

}  // namespace planish::cuda
