// Records an equation. After it, each line is an operand with a digit for each size, or anything else for a
// dynamic one.
#include <llvm/ADT/StringExtras.h>

#include "compiler/onnx/single_operator.h"
#include "fuzzing.h"

void planish::readInput(std::string_view input) {
  const auto [equation, shapes] = llvm::StringRef(input).split('\n');
  ir::Graph graph;
  std::vector<ir::Value> operands;
  for (const llvm::StringRef shape : llvm::split(shapes, '\n')) {
    std::vector<ir::Dimension> sizes;
    for (const char size : shape.take_front(8))
      sizes.push_back({llvm::isDigit(size) ? std::optional<int64_t>(size - '0') : std::nullopt});
    operands.push_back(graph.addInput(toText("x", operands.size()), DType::f32, sizes));
  }
  importer::recordOperator(graph, "Einsum", operands, {{"equation", equation.str()}}, 1);
}
