// planish-opt: runs passes on IR text and prints the result, for the tests of passes.
#include <mlir/IR/Verifier.h>
#include <mlir/Parser/Parser.h>

#include "passes/passes.h"
#include "targets/cpu/cpu_target.h"

namespace {

using planish::ir::Graph;
namespace passes = planish::passes;

const std::map<std::string, std::function<void(Graph&)>> kPasses{
    {"simplify", passes::simplify},
    {"recognize-composites", passes::recognizeComposites},
    {"recognize-attention", passes::recognizeAttention},
    {"decompose-attention",
     [](Graph& graph) { passes::decomposeAttention(graph, [](auto) { return false; }); }},
    {"hoist-slices", passes::hoistSlices},
    {"merge-products", passes::mergeProducts},
    {"winograd", passes::useWinograd},
    {"lower-convolutions", passes::lowerConvolutions},
    {"narrow-products", [](Graph& graph) { passes::narrowProducts(graph, planish::DType::u8); }},
    {"precision-f16", [](Graph& graph) { passes::applyPrecision(graph, planish::Precision::f16); }},
    {"assign-orders", passes::assignOrders},
    {"avx2-layouts",
     [](Graph& graph) {
       planish::cpu::makeTarget(planish::cpu::processorsNamed({"cpu:avx2"}).front())->chooseLayouts(graph);
     }},
    {"separate-outputs", passes::separateOutputs},
    {"number-faults",
     [](Graph& graph) {
       std::vector<std::string> messages;
       passes::numberFaults(graph, messages);
     }},
    {"fuse", passes::fuse},
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2)
    planish::fail("usage: planish-opt FILE [PASS...]. The passes are ",
                  llvm::join(llvm::make_first_range(kPasses), ", "));
  Graph graph;
  auto module = mlir::parseSourceFile<mlir::ModuleOp>(argv[1], graph.context());
  if (!module) return 1;
  graph.replaceModule(std::move(module));
  for (const char* name : std::span(argv, argc).subspan(2)) {
    const auto pass = kPasses.find(name);
    if (pass == kPasses.end()) planish::fail("there is no pass '", name, "'");
    pass->second(graph);
    if (mlir::failed(mlir::verify(graph.module()))) return 1;
  }
  graph.module().print(llvm::outs());
  return 0;
} catch (const planish::Error& error) {
  llvm::errs() << "error: " << error.what() << "\n";
  return 1;
}
