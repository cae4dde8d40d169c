#include "compiler/program_builder.h"

#include "passes/memory_plan.h"
#include "passes/passes.h"
#include "runtime/kernel_abi.h"

namespace planish {
namespace {

using format::SizeKind;
using format::Space;
using ir::Expr;

template <class Table>
Table& append(std::vector<std::unique_ptr<Table>>& tables) {
  return *tables.emplace_back(std::make_unique<Table>());
}

// Counts products and sums over windows, which is where nearly all arithmetic is.
Expr flopsOf(ir::FusionOp fusion) {
  Expr flops;
  for (mlir::Operation& op : *fusion.getBody()) {
    if (auto contraction = mlir::dyn_cast<ir::ContractionOp>(op)) {
      flops = flops + 2 * ir::typeOf(contraction).elements() * ir::shapeOf(contraction.getLhs())[2];
    } else if (auto attention = mlir::dyn_cast<ir::AttentionOp>(op)) {
      flops = flops + 2 * (ir::typeOf(attention.getQuery()).elements() + ir::typeOf(attention).elements()) *
                          ir::shapeOf(attention.getKey())[2];
    } else if (auto reduce = mlir::dyn_cast<ir::ReduceOp>(op)) {
      flops = flops + ir::typeOf(reduce.getSource()).elements();
    }
  }
  return flops;
}

Expr trafficOf(ir::FusionOp fusion) {
  Expr bytes = ir::typeOf(fusion.getResult(0)).storedBytes();
  for (mlir::Value input : fusion.getBody()->getArguments()) {
    auto gather = input.hasOneUse() ? mlir::dyn_cast<ir::GatherOp>(*input.user_begin()) : nullptr;
    bytes =
        bytes + ir::typeOf(gather && gather.getSource() == input ? gather.getResult() : input).storedBytes();
  }
  return bytes;
}

}  // namespace

ProgramBuilder::ProgramBuilder(const ir::Graph& graph) : sizes_(graph.symbols()) {
  program_.kernel_abi = kKernelAbiVersion;
  program_.symbol_count = graph.symbols().size();
  const auto describe = [&](format::TensorT& tensor, const ir::Port& port, const ir::Shape& shape) {
    tensor.name = port.name;
    tensor.dtype = static_cast<uint8_t>(port.dtype);
    tensor.shape = sizes_(shape);
    tensor.axis_names = port.axisNames;
  };
  for (const ir::Port& port : graph.inputs()) describe(append(program_.inputs), port, port.shape);
  for (ir::OutputOp output : graph.body().getOps<ir::OutputOp>())
    describe(append(program_.outputs), graph.outputs()[output.getPosition()],
             ir::shapeOf(output.getSource()));

  for (const ir::SizeCheck& source : graph.checks()) {
    format::CheckT& check = append(program_.checks);
    check.violation = sizes_(source.violation);
    check.message = source.message;
    check.arguments = sizes_(source.arguments);
    for (const auto [id, symbol] : llvm::enumerate(graph.symbols()))
      if (source.violation.dependsOn(Expr::symbol(static_cast<int>(id))) &&
          !llvm::is_contained(check.inputs, static_cast<uint32_t>(symbol.input)))
        check.inputs.push_back(symbol.input);
  }
}

std::vector<std::vector<format::Buffer>> ProgramBuilder::assignBuffers(llvm::ArrayRef<ir::FusionOp> fusions,
                                                                       const KernelSet& kernels,
                                                                       const ConstantNumbers& constants,
                                                                       format::ExecutableT& executable) {
  // Until the plan is made, an arena buffer's index is its position among the lifetimes.
  std::vector<passes::Lifetime> lifetimes;
  llvm::DenseMap<mlir::Value, format::Buffer> places;
  std::vector<std::vector<format::Buffer>> buffers;
  for (ir::FusionOp fusion : fusions) {
    const size_t step = buffers.size();
    const auto allocate = [&](const Expr& bytes) {
      lifetimes.push_back({ir::roundUp(bytes, kBufferAlignment), step, step});
      return format::Buffer(lifetimes.size() - 1, Space::Arena);
    };
    std::vector<format::Buffer>& own = buffers.emplace_back();
    for (mlir::Value value : fusion.getInputs()) {
      auto input = value.getDefiningOp<ir::InputOp>();
      own.push_back(input                       ? format::Buffer(input.getPosition(), Space::Input)
                    : constants.contains(value) ? format::Buffer(constants.at(value), Space::Constant)
                                                : places.at(value));
      if (own.back().space() == Space::Arena) lifetimes[own.back().index()].lastStep = step;
    }
    const mlir::Value result = fusion.getResult(0);
    const auto output = llvm::find_if(result.getUsers(), llvm::IsaPred<ir::OutputOp>);
    own.push_back(places[result] =
                      output != result.user_end()
                          ? format::Buffer(mlir::cast<ir::OutputOp>(*output).getPosition(), Space::Output)
                          : allocate(ir::typeOf(result).storedBytes()));
    for (const Expr& bytes : kernels[fusion].workspaceBytes) own.push_back(allocate(bytes));
  }

  std::vector<SizeTable::Slot> offsets(lifetimes.size());
  executable.arena_bytes = sizes_(0);
  for (const std::vector<size_t>& slot : passes::planMemory(lifetimes).slots) {
    std::set<SizeTable::Slot> sizes;
    for (const size_t buffer : slot) {
      offsets[buffer] = executable.arena_bytes;
      sizes.insert(sizes_(lifetimes[buffer].bytes));
    }
    SizeTable::Slot largest = sizes_(0);
    for (const SizeTable::Slot size : sizes) largest = sizes_.combine(SizeKind::Max, largest, size);
    executable.arena_bytes = sizes_.combine(SizeKind::Add, executable.arena_bytes, largest);
  }
  for (std::vector<format::Buffer>& own : buffers)
    for (format::Buffer& buffer : own)
      if (buffer.space() == Space::Arena) buffer = {offsets[buffer.index()], Space::Arena};
  return buffers;
}

void ProgramBuilder::addExecutable(const ir::Graph& fused, const codegen::Requirements& requirements,
                                   const KernelSet& kernels, const ConstantNumbers& constants,
                                   const std::vector<std::string>& faults) {
  format::ExecutableT& executable = append(program_.executables);
  executable.device = requirements.device == codegen::Requirements::Device::cpu ? format::DeviceKind::Cpu
                                                                                : format::DeviceKind::Cuda;
  executable.target = requirements.name;
  executable.features = requirements.features;
  executable.min_capability = requirements.minCapability;
  executable.max_capability = requirements.maxCapability;
  executable.faults = faults;
  executable.scratch_bytes = sizes_(0);
  for (const std::string& code : kernels.modules())
    append(executable.modules).code.assign(code.begin(), code.end());

  auto fusions = llvm::to_vector(fused.body().getOps<ir::FusionOp>());
  llvm::erase_if(fusions, passes::isConstantFusion);
  llvm::StringMap<uint32_t> kernelNumbers;
  for (const auto [fusion, buffers] :
       llvm::zip(fusions, assignBuffers(fusions, kernels, constants, executable))) {
    for (const codegen::Launch& launch : kernels[fusion].launches) {
      const auto [number, isNew] = kernelNumbers.try_emplace(launch.symbol, executable.kernels.size());
      if (isNew) {
        format::KernelT& kernel = append(executable.kernels);
        kernel.symbol = launch.symbol;
        kernel.module_ = kernels.moduleOf(fusion);
        kernel.description = launch.description;
        kernel.threads = launch.threads;
        kernel.shared_bytes = launch.sharedBytes;
        kernel.cluster = launch.cluster;
        kernel.launches_early = launch.launchesEarly;
        executable.scratch_bytes =
            sizes_.combine(SizeKind::Max, executable.scratch_bytes, sizes_(launch.scratchBytes));
      }
      format::StepT& step = append(executable.steps);
      step.kernel = number->second;
      step.buffers = buffers;
      step.grid = sizes_(launch.grid);
      step.label = ir::nodeOf(fusion);
      step.flops = sizes_(flopsOf(fusion));
      step.bytes = sizes_(trafficOf(fusion));
    }
  }
}

const format::ProgramT& ProgramBuilder::finish(const std::vector<format::Constant>& constants) {
  program_.sizes = sizes_.sizes();
  program_.constants = constants;
  return program_;
}

}  // namespace planish
