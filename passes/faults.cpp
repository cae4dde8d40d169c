#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

// Empty if nothing can go wrong.
std::string possibleFault(ir::Graph& graph, mlir::Operation& op) {
  using enum ir::ScalarOp;
  if (const auto problem = op.getAttrOfType<mlir::StringAttr>(ir::kProblemAttribute)) return problem.str();
  if (auto gather = mlir::dyn_cast<ir::GatherOp>(op); gather && !isLookUp(gather))
    return "an index is out of range for the shape " + graph.describe(ir::shapeOf(gather.getSource()));
  auto map = mlir::dyn_cast<ir::MapOp>(op);
  if (!map || !isInteger(ir::dtypeOf(map)) || !llvm::is_contained({div, rem, mod}, map.getFunction()))
    return "";
  const auto divisor = ir::knownSplat(map.getOperand(1));
  return divisor && divisor->integer() != 0 ? "" : "an integer was divided by zero";
}

}  // namespace

void numberFaults(ir::Graph& graph, std::vector<std::string>& messages) {
  for (mlir::Operation& op : graph.body()) {
    const std::string fault = possibleFault(graph, op);
    if (fault.empty()) continue;
    op.setAttr(kFaultAttribute, graph.builder().getI64IntegerAttr(std::ssize(messages)));
    const std::string node = ir::nodeOf(&op);
    messages.push_back(node.empty() ? fault : toText(node, ": ", fault));
  }
}

}  // namespace planish::passes
