#include "compiler/program_builder.h"

#include <llvm/ADT/StringExtras.h>

#include "compiler/places.h"
#include "passes/memory_plan.h"
#include "passes/passes.h"
#include "runtime/cpu/guards.h"
#include "runtime/kernel_abi.h"

namespace planish {
namespace {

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

Expr overLaunch(ir::FusionOp first, Expr (*measure)(ir::FusionOp)) {
  Expr sum;
  for (const ir::FusionOp fusion : passes::launchedWith(first)) sum = sum + measure(fusion);
  return sum;
}

constexpr const char* kArgumentAttribute = "argument";

uint32_t argumentOf(mlir::Operation* op) {
  return op->getAttrOfType<mlir::IntegerAttr>(kArgumentAttribute).getInt();
}

}  // namespace

ProgramBuilder::ProgramBuilder(const ir::Graph& graph, std::span<const ir::Block> blocks)
    : sizes_(graph.symbols()), places_(placesOf(blocks)), slots_(blocks.size()) {
  if (!places_.empty() && !graph.states().empty())
    fail("a program with a state runs on one device, so no part of it can be placed on ", places_[0]);
  for (const Device place : places_) append(program_.places).device = place.name();
  program_.variable_count = graph.variableCount();
  for (const ir::StatePort& port : graph.states()) {
    format::StateT& state = append(program_.states);
    state.name = port.name;
    state.fixed_bytes = port.fixedBytes();
    state.has_batch = !port.shape.empty() && !port.shape[0].isConstant();
    state.has_length = port.lengthAxis.has_value();
    state.same_length_as = port.lengthAxis ? graph.symbols()[sizes_(port.shape[*port.lengthAxis])].position
                                           : program_.states.size() - 1;
  }
  program_.kernel_abi = kKernelAbiVersion;
  program_.symbol_count = graph.symbols().size();
  const auto describe = [&](format::TensorT& tensor, const ir::Port& port, const ir::Shape& shape) {
    tensor.name = port.name;
    tensor.dtype = static_cast<uint8_t>(port.dtype);
    tensor.shape = sizes_(shape);
    tensor.axis_names = port.axisNames;
  };
  for (const ir::Port& port : graph.inputs()) describe(append(program_.inputs), port, port.shape);
  for (const auto [number, block] : llvm::enumerate(blocks)) {
    for (ir::OutputOp output : block.graph->body().getOps<ir::OutputOp>()) {
      if (output->hasAttr(ir::kVariableAttribute)) continue;
      describe(append(program_.outputs), graph.outputs()[output.getPosition()],
               ir::shapeOf(output.getSource()));
      program_.overwritten_count += output->hasAttr(ir::kOverwritesAttribute) ? 1 : 0;
    }
    describeBlock(block, append(program_.blocks));
    chargeSlots(number);
  }
}

// Also leaves each input and output its place among the arguments.
void ProgramBuilder::describeArguments(const ir::Graph& graph, format::BlockT& block) {
  using format::Role;
  const auto add = [&](mlir::Operation* op, mlir::Value value, uint64_t position, Role role) {
    op->setAttr(kArgumentAttribute,
                mlir::Builder(graph.context()).getI64IntegerAttr(std::ssize(block.arguments)));
    const auto kept = op->getAttrOfType<ir::ExprsAttr>(ir::kKeptAttribute);
    const Expr keptBytes = kept ? kept.value()[0] * byteWidth(ir::dtypeOf(value)) : 0;
    block.arguments.emplace_back(position, sizes_(keptBytes + ir::typeOf(value).storedBytes()),
                                 sizes_(keptBytes), role);
  };
  std::set<uint64_t> read;
  for (ir::InputOp input : graph.body().getOps<ir::InputOp>()) {
    const bool isVariable = input->hasAttr(ir::kVariableAttribute);
    if (isVariable) read.insert(input.getPosition());
    add(input, input, input.getPosition(), isVariable ? Role::Read : Role::Input);
  }
  for (ir::OutputOp output : graph.body().getOps<ir::OutputOp>()) {
    const bool isStillNeeded =
        read.contains(output.getPosition()) || output.getPosition() < graph.states().size();
    const bool replaces = isStillNeeded && !output->hasAttr(ir::kKeptAttribute);
    add(output, output.getSource(), output.getPosition(),
        !output->hasAttr(ir::kVariableAttribute) ? Role::Output
        : replaces                               ? Role::Replace
                                                 : Role::Write);
  }
}

size_t ProgramBuilder::siteOf(std::optional<Device> place) const {
  return place ? 1 + (llvm::find(places_, *place) - places_.begin()) : 0;
}

void ProgramBuilder::describeCall(const ir::HostCall& call, format::BlockT& block) {
  if (call.ptx) {
    for (const auto [number, tensor] : llvm::enumerate(call.tensors))
      block.arguments.emplace_back(tensor.variable,
                                   sizes_(ir::product(tensor.shape) * byteWidth(tensor.dtype)), sizes_(0),
                                   number < call.inputCount ? format::Role::Read : format::Role::Write);
    return;
  }
  block.call = std::make_unique<format::CallT>();
  block.call->name = call.name;
  block.call->input_count = call.inputCount;
  for (const ir::HostCall::Tensor& given : call.tensors) {
    format::CallTensorT& tensor = append(block.call->tensors);
    tensor.variable = given.variable;
    tensor.dtype = static_cast<uint8_t>(given.dtype);
    tensor.shape = sizes_(given.shape);
  }
}

// It is launched like any other kernel. The sizes and the status follow its parameters, and so go unread.
void ProgramBuilder::addPtxStep(const ir::HostCall& call, const ir::PtxLaunch& ptx,
                                format::ExecutableT& executable) {
  const std::string label = toText("kernel '", call.name, "'");
  if (executable.device != format::DeviceKind::Cuda)
    fail(label, " is PTX, which the target '", executable.target, "' cannot run. Place it on a CUDA device");
  format::StepT& step = append(executable.routines.back()->steps);
  step.kernel = executable.kernels.size();
  for (size_t index = 0; index < call.tensors.size(); ++index)
    step.buffers.emplace_back(index, Space::Argument);
  step.grid = sizes_(ptx.grid);
  step.label = label;
  step.flops = step.bytes = sizes_(0);
  format::KernelT& kernel = append(executable.kernels);
  kernel.symbol = call.name;
  kernel.module_ = executable.modules.size();
  kernel.description = "the application's PTX";
  kernel.threads = ptx.threads;
  kernel.shared_bytes = ptx.sharedBytes;
  append(executable.modules).code.assign(ptx.code.begin(), ptx.code.end());
}

void ProgramBuilder::describeBlock(const ir::Block& source, format::BlockT& block) {
  const ir::Graph& graph = *source.graph;
  describeArguments(graph, block);
  for (const ir::SizeRead& read : source.exit.reads)
    block.reads.emplace_back(read.variable, read.firstSymbol, read.count);
  for (const ir::Assignment& assignment : source.exit.assignments)
    block.assignments.emplace_back(sizes_(assignment.symbol), sizes_(assignment.value));
  for (const ir::StateUpdate& update : source.exit.stateUpdates) {
    block.state_updates.emplace_back(update.state, sizes_(update.length), update.replaces);
    program_.states[update.state]->grows |= update.extends;
  }
  if (source.exit.call) describeCall(*source.exit.call, block);
  block.site = siteOf(graph.place());
  block.condition = sizes_(source.exit.condition);
  block.next = source.exit.next;
  block.otherwise = source.exit.otherwise;

  for (const ir::SizeCheck& condition : graph.checks()) {
    format::CheckT& check = append(block.checks);
    check.violation = sizes_(condition.violation);
    check.message = condition.message;
    check.arguments = sizes_(condition.arguments);
    std::set<uint32_t> inputs;
    condition.violation.contains([&](const ir::Atom& atom) {
      if (atom.kind == ir::Atom::Kind::symbol &&
          graph.symbols()[atom.id].kind == ir::SymbolSource::Kind::input)
        inputs.insert(graph.symbols()[atom.id].position);
      return false;
    });
    check.inputs.assign(inputs.begin(), inputs.end());
  }
}

// Sizes that are known only at run time are rounded up to `granule`.
ProgramBuilder::Memory ProgramBuilder::assignBuffers(const ir::Graph& fused, const KernelSet& kernels,
                                                     const ConstantNumbers& constants, int64_t granule) {
  // Until the plan is made, an arena buffer's index is its position among the lifetimes.
  std::vector<passes::Lifetime> lifetimes;
  llvm::DenseMap<mlir::Value, format::Buffer> places;
  std::vector<std::vector<format::Buffer>> buffers;
  for (ir::FusionOp fusion : passes::runTimeFusions(fused)) {
    if (!passes::joinsEarlierLaunch(fusion)) buffers.emplace_back();
    const size_t step = buffers.size() - 1;
    const auto allocate = [&](const Expr& bytes) {
      lifetimes.push_back({ir::roundUp(bytes, bytes.isConstant() ? kBufferAlignment : granule), step, step});
      return format::Buffer(lifetimes.size() - 1, Space::Arena);
    };
    std::vector<format::Buffer>& own = buffers.back();
    for (mlir::Value value : fusion.getInputs()) {
      auto input = value.getDefiningOp<ir::InputOp>();
      own.push_back(input                       ? format::Buffer(argumentOf(input), Space::Argument)
                    : constants.contains(value) ? format::Buffer(constants.at(value), Space::Constant)
                                                : places.at(value));
      if (own.back().space() == Space::Arena) lifetimes[own.back().index()].lastStep = step;
    }
    const auto addResult = [&](mlir::Value result) {
      const auto output = llvm::find_if(result.getUsers(), llvm::IsaPred<ir::OutputOp>);
      own.push_back(places[result] = output != result.user_end()
                                         ? format::Buffer(argumentOf(*output), Space::Argument)
                                         : allocate(ir::typeOf(result).storedBytes()));
    };
    llvm::for_each(fusion.getResults().drop_front(), addResult);
    for (const Expr& bytes : kernels[fusion].workspaceBytes) own.push_back(allocate(bytes));
    addResult(fusion.getResult(0));
  }

  // In a slot that it shared with a larger one, a buffer would end before its guard.
  if (guardsPages())
    for (passes::Lifetime& lifetime : lifetimes) lifetime.lastStep = buffers.size();
  std::vector<SizeTable::Slot> offsets(lifetimes.size());
  SizeTable::Slot arenaBytes = sizes_(0);
  for (const std::vector<size_t>& slot : passes::planMemory(lifetimes).slots) {
    std::set<SizeTable::Slot> sizes;
    for (const size_t buffer : slot) {
      offsets[buffer] = arenaBytes;
      sizes.insert(sizes_(lifetimes[buffer].bytes));
    }

    arenaBytes = sizes_.sum(arenaBytes, sizes_.largestOf(sizes));
  }
  for (std::vector<format::Buffer>& own : buffers)
    for (format::Buffer& buffer : own)
      if (buffer.space() == Space::Arena) buffer = {offsets[buffer.index()], Space::Arena};
  return {buffers, arenaBytes};
}

void ProgramBuilder::addExecutable(std::optional<Device> place, const Lowered& lowered,
                                   const codegen::Requirements& requirements, const KernelSet& kernels,
                                   const ConstantNumbers& constants) {
  format::ExecutableT& executable =
      append(place ? program_.places[siteOf(place) - 1]->executables : program_.executables);
  executable.device = static_cast<format::DeviceKind>(requirements.device);
  executable.target = requirements.name;
  executable.features = requirements.features;
  executable.min_capability = requirements.minCapability;
  executable.max_capability = requirements.maxCapability;
  executable.faults = lowered.faults;

  for (const std::string& code : kernels.modules())
    append(executable.modules).code.assign(code.begin(), code.end());

  llvm::StringMap<uint32_t> kernelNumbers;
  const auto kernelOf = [&](const codegen::Launch& launch, size_t module) {
    const auto [number, isNew] = kernelNumbers.try_emplace(launch.symbol, executable.kernels.size());
    if (!isNew) return number->second;
    format::KernelT& kernel = append(executable.kernels);
    kernel.symbol = launch.symbol;
    kernel.module_ = module;
    kernel.description = launch.description;
    kernel.threads = launch.threads;
    kernel.shared_bytes = launch.sharedBytes;
    kernel.cluster = launch.cluster;
    kernel.launches_early = launch.launchesEarly;
    kernel.streams_result = launch.streamsResult;
    return number->second;
  };
  const auto addSteps = [&](const ir::Graph& fused, const Expr& applies, int64_t granule) {
    format::RoutineT& routine = *executable.routines.back();
    const Memory memory = assignBuffers(fused, kernels, constants, granule);
    std::set<SizeTable::Slot> scratch{routine.scratch_bytes};
    const auto firsts =
        llvm::filter_to_vector(passes::runTimeFusions(fused), std::not_fn(passes::joinsEarlierLaunch));
    for (const auto [fusion, buffers] : llvm::zip(firsts, memory.buffers)) {
      for (const std::string& feature : kernels[fusion].features)
        if (!llvm::is_contained(executable.features, feature)) executable.features.push_back(feature);
      for (const codegen::Launch& launch : kernels[fusion].launches) {
        format::StepT& step = append(routine.steps);
        step.kernel = kernelOf(launch, kernels.moduleOf(fusion));
        step.buffers = buffers;
        step.grid = sizes_(launch.grid);
        step.grid[0] = sizes_.onlyIf(applies, step.grid[0]);
        step.label = llvm::join(
            llvm::map_range(passes::launchedWith(fusion), [](ir::FusionOp each) { return ir::nodeOf(each); }),
            ", ");
        step.flops = sizes_(overLaunch(fusion, flopsOf));
        step.bytes = sizes_(overLaunch(fusion, trafficOf));
        if (const auto& matrix = launch.matrix)
          step.matrix = std::make_unique<format::MappedMatrix>(
              matrix->buffer, sizes_(matrix->rows), matrix->rowBytes, matrix->pitch, matrix->tileRows);
        scratch.insert(sizes_(launch.scratchBytes));
      }
    }
    routine.scratch_bytes = sizes_.largestOf(scratch);
    routine.arena_bytes = sizes_.largestOf({routine.arena_bytes, sizes_.onlyIf(applies, memory.arenaBytes)});
  };
  const size_t count = program_.blocks.size();
  for (const auto [number, block] : llvm::enumerate(std::span(lowered.blocks).first(count))) {
    format::RoutineT& routine = append(executable.routines);
    routine.scratch_bytes = routine.arena_bytes = sizes_(0);
    Expr applies = 1;
    for (const auto [index, shortcut] : llvm::enumerate(lowered.shortcuts)) {
      if (shortcut.block != number) continue;
      // A mask that grows with each token must not move the other buffers each time.
      constexpr int64_t kCoarseGranule = 16 << 10;
      addSteps(*lowered.blocks[count + index].graph, shortcut.applies, kCoarseGranule);
      applies = applies - shortcut.applies;
    }
    if (applies != 0) addSteps(*block.graph, applies, kBufferAlignment);
    if (const auto& call = block.exit.call; call && call->ptx) addPtxStep(*call, *call->ptx, executable);
    chargeSlots(number);
  }
}

const format::ProgramT& ProgramBuilder::finish(const std::vector<format::Constant>& constants) {
  program_.sizes = sizes_.sizes();
  for (const auto [block, slots] : llvm::zip(program_.blocks, slots_))
    block->slots.assign(slots.begin(), slots.end());
  program_.constants = constants;
  return program_;
}

}  // namespace planish
