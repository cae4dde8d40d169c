#include "compiler/pipeline.h"

#include "compiler/constant_folder.h"
#include "compiler/onnx/import.h"
#include "compiler/places.h"
#include "compiler/program_builder.h"
#include "compiler/stages.h"
#include "ir/builder.h"
#include "ir/index_maps.h"
#include "passes/passes.h"
#include "passes/pixels.h"
#include "runtime/candidates.h"
#include "targets/common/llvm_backend.h"
#include "targets/cpu/cpu_target.h"
#include "targets/cuda/cuda_target.h"
#include "targets/spirv/spirv_target.h"

namespace planish {
namespace {

using Targets = std::vector<std::unique_ptr<codegen::Target>>;

Targets makeTargets(const CompileOptions& options) {
  const std::vector<std::string>& names = options.targets;
  if (names.empty()) fail("no target was given");
  Targets targets;
  std::vector<std::string> cpus;
  for (const std::string& name :
       llvm::SetVector<std::string, std::vector<std::string>, std::set<std::string>>(names.begin(),
                                                                                     names.end())) {
    const std::string family = familyOf(name);
    if (family == "cpu")
      cpus.push_back(name);
    else if (family == "wasm")
      fail("the target 'wasm' is compiled to a file, for a WebAssembly engine to run");
    else if (family == "cuda")
      std::ranges::move(cuda::makeTargets(name, options), std::back_inserter(targets));
    else if (family == "vulkan" || family == "opencl" || family == "metal")
      targets.push_back(spirv::makeTarget(name, options));
    else
      fail("unknown target '", name, "'. Targets start with cpu, cuda, vulkan, opencl or metal");
  }
  auto place = targets.begin();
  for (const cpu::Processor& processor : cpu::processorsNamed(cpus, options.maxInstructionSet))
    place = targets.insert(place, cpu::makeTarget(processor)) + 1;
  return targets;
}

// Stores each result of arithmetic, so that nothing can join the operation that computes it.
void storeEveryResult(ir::Graph& graph) {
  const passes::Constness isConstant(graph);
  for (mlir::Operation* op : llvm::to_vector(llvm::make_pointer_range(graph.body()))) {
    if ((!ir::isHero(op) && !mlir::isa<ir::MapOp>(op)) || isConstant.isStatic(op->getResult(0))) continue;
    mlir::Value result = op->getResult(0);
    graph.insertAfter(op);
    const mlir::Value stored =
        copy(graph(result), ir::typeOf(result).layout(), ir::typeOf(result).storage()).mlir();
    result.replaceAllUsesExcept(stored, stored.getDefiningOp());
  }
}

void lowerPlainly(ir::Graph& graph) {
  passes::decomposeAttention(graph, [](ir::AttentionOp) { return false; });
  passes::lowerConvolutions(graph);
  passes::simplify(graph);
}

// They are made once products have been merged, so that both forms of a block read the same weights.
void addFormsForOneToken(Lowered& lowered) {
  for (size_t block = 0, count = lowered.blocks.size(); block < count; ++block) {
    std::optional<passes::OneToken> form = passes::formForOneToken(*lowered.blocks[block].graph);
    if (!form) continue;
    lowered.blocks.push_back({std::move(form->graph), {}});
    lowered.shortcuts.push_back({block, form->applies});
  }
}

Lowered lower(std::vector<ir::Block> given, const codegen::Target& target, Precision precision,
              const PipelineMode& mode, Stages& stages) {
  Lowered lowered{std::move(given)};
  const std::vector<ir::Block>& blocks = lowered.blocks;
  stages.run("lower", blocks, [&](ir::Graph& graph) {
    if (!mode.fuses) return lowerPlainly(graph);
    passes::decomposeAttention(graph,
                               [&](ir::AttentionOp attention) { return target.emitsAttention(attention); });
    passes::mergeProducts(graph);
    passes::widenChannels(graph, target.channelMultiple());
    if (target.prefersWinograd() && target.precisionFor(precision) == Precision::f32)
      passes::useWinograd(graph);
    passes::lowerConvolutions(graph);
    if (const auto operand = target.byteProductOperand()) passes::narrowProducts(graph, *operand);
    target.balanceWork(graph);
    passes::gatherWholePixels(graph);
    passes::simplify(graph);
  });
  if (mode.fuses && target.hasFormForOneToken()) addFormsForOneToken(lowered);
  stages.run("layout", blocks, [&](ir::Graph& graph) {
    passes::applyPrecision(graph, target.precisionFor(precision));
    passes::assignOrders(graph);
    passes::storeGatheredPixels(graph);
    target.chooseLayouts(graph);
    passes::simplify(graph);
    passes::separateOutputs(graph);
  });
  stages.run("fuse", blocks, [&](ir::Graph& graph) {
    if (!mode.fuses) storeEveryResult(graph);
    passes::numberFaults(graph, lowered.faults);
    passes::fuse(graph);
    passes::writeInPlace(graph);
    if (mode.fuses)
      passes::joinLaunches(graph,
                           [&](ir::FusionOp fusion) { return target.canJoin(codegen::Fusion(fusion)); });
  });
  return lowered;
}

void noteKernels(llvm::ArrayRef<ir::FusionOp> fusions, const KernelSet& kernels, const PipelineMode& mode) {
  for (ir::FusionOp fusion : fusions)
    // A view or a number is repeated in each kernel that reads it, and computes nothing.
    for (mlir::Operation& op : llvm::make_filter_range(*fusion.getBody(), [](mlir::Operation& each) {
           return !ir::isView(&each) && !mlir::isa<ir::SplatOp>(each);
         }))
      for (const codegen::Launch& launch : kernels[fusion].launches)
        op.getLoc()->walk([&](mlir::Location place) {
          if (const auto node = mlir::dyn_cast<mlir::NameLoc>(place))
            mode.noteKernel(node.getName().str(), launch.symbol, ir::nodeOf(fusion));
          return mlir::WalkResult::advance();
        });
}

}  // namespace

bool narrowsPrecision(const std::string& target) {
  const Targets targets = makeTargets({.targets = {target}});
  return std::ranges::any_of(std::array{Precision::f16, Precision::bf16},
                             [&](Precision asked) { return targets.front()->precisionFor(asked) == asked; });
}

ArtifactInfo signatureOfOnnx(const std::filesystem::path& model, const CompileOptions& options) {
  const std::unique_ptr<ir::Graph> graph = importOnnx(model, options);
  const auto specOf = [](const ir::Port& port) {
    TensorSpec spec{port.name, port.dtype, {}, port.axisNames};
    for (const ir::Expr& size : port.shape) spec.shape.push_back(size.asConstant().value_or(-1));
    return spec;
  };
  ArtifactInfo info;
  llvm::append_range(info.inputs, llvm::map_range(graph->inputs(), specOf));
  llvm::append_range(info.outputs, llvm::map_range(graph->outputs(), specOf));
  return info;
}

SplitGraph::SplitGraph(std::unique_ptr<ir::Graph> graph)
    : whole(std::move(graph)), blocks(whole->splitIntoBlocks()) {}

SplitGraph::SplitGraph(std::unique_ptr<ir::Graph> signature, std::vector<ir::Block> blocks)
    : whole(std::move(signature)), blocks(std::move(blocks)) {}

void compileGraph(const std::function<SplitGraph()>& record, const CompileOptions& options,
                  ArtifactWriter& writer, const PipelineMode& mode) {
  const Targets named = mode.target ? Targets() : makeTargets(options);
  std::vector<const codegen::Target*> targets(mode.target ? 1 : 0, mode.target);
  for (const auto& target : named) targets.push_back(target.get());
  Stages stages(options);
  std::unique_ptr<ir::Graph> graph;
  std::vector<ir::Block> blocks;
  stages.run("import", [&] {
    SplitGraph split = record();
    graph = std::move(split.whole);
    blocks = std::move(split.blocks);
    passes::planStateUpdates(blocks);
  });
  codegen::loadCodegenDialects(*graph->context());
  stages.run("simplify", blocks, [](ir::Graph& block) {
    passes::simplify(block);
    passes::cutLongChains(block);
  });
  stages.run("recognize", blocks, [&](ir::Graph& block) {
    if (!mode.fuses) return;
    passes::recognizeComposites(block);
    passes::recognizeAttention(block);
    passes::hoistSlices(block);
    passes::simplify(block);
  });

  ProgramBuilder program(*graph, blocks);
  ConstantFolder folder(writer, stages);
  const auto compileFor = [&](const codegen::Target& target, std::optional<Device> place) {
    stages.beginTarget(place ? toText(*place, ".", target.requirements().name) : target.requirements().name);
    const Lowered lowered = lower(blocksAt(place, blocks), target, options.precision, mode, stages);
    const ConstantNumbers constants = folder.fold(lowered.blocks, lowered.faults);
    std::vector<ir::FusionOp> fusions;
    for (const ir::Block& block : lowered.blocks)
      llvm::append_range(fusions, passes::runTimeFusions(*block.graph));
    const KernelSet kernels(fusions, target, mode.kernelPrefix + "kernel", stages, mode.scheduleRank);
    if (mode.noteKernel) noteKernels(fusions, kernels, mode);
    program.addExecutable(place, lowered, target.requirements(), kernels, constants);
  };
  for (const codegen::Target* target : targets) compileFor(*target, std::nullopt);
  for (const Device place : placesOf(blocks)) {
    CompileOptions there = options;
    there.targets = targetsForPlace(place, options.targets);
    for (const auto& target : makeTargets(there)) compileFor(*target, place);
  }
  stages.run("write", [&] { writer.finish(program.finish(folder.constants())); });
}

}  // namespace planish
