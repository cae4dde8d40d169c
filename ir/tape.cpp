#include "ir/tape.h"

#include "ir/composites.h"

namespace planish::ir {
namespace {

// Starts after `before`, or at the first block's start if that is null.
Tape tapeOf(Graph& graph, size_t firstBlock, size_t lastBlock, mlir::Operation* before) {
  Tape tape;
  for (size_t block = firstBlock; block <= lastBlock; ++block, before = nullptr) {
    mlir::Block& body = graph.bodyOf(block);
    for (mlir::Operation& op : llvm::make_range(before ? ++before->getIterator() : body.begin(), body.end()))
      if (op.getNumOperands() > 0 && op.getNumResults() > 0)
        tape.push_back({.op = &op, .place = graph.placeOf(block)});
    const auto found = graph.regions().find(block);
    if (found == graph.regions().end()) continue;
    const auto [middle, last] = found->second.lastBlocks;
    tape.push_back({nullptr,
                    &found->second,
                    {tapeOf(graph, block + 1, middle, nullptr), tapeOf(graph, middle + 1, last, nullptr)},
                    graph.placeOf(block)});
    block = last;
  }
  return tape;
}

}  // namespace

Value marked(Value x) {
  return x.graph().create<MapOp>(x.shape(), x.dtype(), ScalarOp::bitcast, mlir::ValueRange{x.mlir()});
}

bool isMarker(mlir::Operation* op) {
  auto map = mlir::dyn_cast<MapOp>(op);
  return map && map.getFunction() == ScalarOp::bitcast && dtypeOf(map) == dtypeOf(map.getOperand(0));
}

Value stopGradient(Value x) {
  const Value stopped = marked(x);
  stopped.mlir().getDefiningOp()->setAttr(kStopsGradientAttribute, x.graph().builder().getUnitAttr());
  return stopped;
}

std::vector<InputOp> inputsBehind(Value x) {
  std::vector<InputOp> inputs;
  llvm::SetVector<mlir::Operation*> reached;
  reached.insert(x.mlir().getDefiningOp());
  for (size_t next = 0; next < reached.size(); ++next) {
    if (const auto input = mlir::dyn_cast<InputOp>(reached[next])) inputs.push_back(input);
    for (mlir::Value operand : reached[next]->getOperands()) reached.insert(operand.getDefiningOp());
  }
  return inputs;
}

std::vector<mlir::Value> Step::results() const {
  if (op) return {op->getResult(0)};
  std::vector<mlir::Value> all;
  llvm::transform(region->results, std::back_inserter(all), std::mem_fn(&Value::mlir));
  return all;
}

std::vector<mlir::Value> Step::operands() const {
  if (op) return {op->operand_begin(), op->operand_end()};
  llvm::SetVector<mlir::Value, std::vector<mlir::Value>> read;
  llvm::DenseSet<mlir::Value> made;
  for (const auto [side, given] : llvm::zip(sides, region->given)) {
    for (const Step& step : side) {
      read.insert_range(step.operands());
      made.insert_range(step.results());
    }
    read.insert_range(llvm::map_range(given, std::mem_fn(&Value::mlir)));
  }
  read.remove_if([&](mlir::Value value) { return made.contains(value); });
  return read.takeVector();
}

Tape recordTape(Graph& graph, llvm::function_ref<void()> record) {
  const size_t block = graph.currentBlock();
  mlir::Operation* before = graph.body().empty() ? nullptr : &graph.body().back();
  record();
  return tapeOf(graph, block, graph.currentBlock(), before);
}

std::pair<Tape, Value> recordDecomposition(Graph& graph, mlir::Operation* composite) {
  Value result;
  Tape tape = recordTape(graph, [&] {
    Values operands;
    for (mlir::Value operand : composite->getOperands()) operands.push_back(marked(graph(operand)));
    result = decomposed(composite, operands);
  });
  return {std::move(tape), result};
}

}  // namespace planish::ir
