// Reverse-mode differentiation: walks a tape backwards and sums what each use of a value gives it.
#include "passes/transforms.h"

namespace planish::passes {
namespace {

using ir::Value;
using ir::Values;

class Differentiator {
 public:
  explicit Differentiator(ir::Graph& graph) : graph_(graph) {}

  Values run(const ir::Tape& tape, const Values& sources, const Values& results, const Values& weights) {
    for (const Value& source : sources) active_.insert(source.mlir());
    activate(tape);
    return gradientsOver(tape, sources, results, weights);
  }

 private:
  using Gradients = llvm::DenseMap<mlir::Value, Value>;

  bool isActive(mlir::Value value) const { return active_.contains(value); }

  // Finds the floats that depend on the sources.
  void activate(const ir::Tape& tape) {
    for (const ir::Step& step : tape) {
      for (const ir::Tape& side : step.sides) activate(side);
      if (step.op && step.op->hasAttr(ir::kStopsGradientAttribute)) continue;
      if (llvm::none_of(step.operands(), [&](mlir::Value operand) { return isActive(operand); })) continue;
      for (mlir::Value result : step.results())
        if (isFloat(ir::dtypeOf(result))) active_.insert(result);
    }
  }

  void add(Gradients& gradients, mlir::Value value, Value gradient) const {
    if (!gradient || !isActive(value)) return;
    gradient = reshape(gradient, ir::shapeOf(value));
    Value& sum = gradients[value];
    sum = sum ? sum + gradient : gradient;
  }

  Values gradientsOver(const ir::Tape& tape, const Values& sources, const Values& results,
                       const Values& weights) {
    Gradients gradients;
    for (const auto [result, weight] : llvm::zip_equal(results, weights))
      add(gradients, result.mlir(), weight);
    walk(tape, gradients);
    Values wanted;
    for (const Value& source : sources) {
      const Value found = gradients.lookup(source.mlir());
      wanted.push_back(found ? found : fullLike(source, 0));
    }
    return wanted;
  }

  void walk(const ir::Tape& tape, Gradients& gradients) {
    const std::optional<Device> outside = graph_.place();
    for (const ir::Step& step : llvm::reverse(tape)) {
      Values weights;
      for (mlir::Value result : step.results()) weights.push_back(gradients.lookup(result));
      if (llvm::none_of(weights, [](Value weight) { return !!weight; })) continue;
      const std::string node = ir::nodeOf(step.results()[0].getDefiningOp());
      graph_.moveTo(step.place);
      graph_.beginNode(node.starts_with("gradient of ") ? node : "gradient of " + node);
      step.op ? passOperation(step.op, weights[0], gradients) : passRegion(step, weights, gradients);
    }
    graph_.moveTo(outside);
  }

  void passOperation(mlir::Operation* op, Value gradient, Gradients& gradients) {
    if (mlir::isa<ir::AttentionOp>(op)) {
      // The NaN weights of a query that sees no key must not reach the values' gradient.
      op = graph_.builder().clone(*op);
      mlir::cast<ir::AttentionOp>(op).setZeroNanRows(true);
    }
    if (mlir::isa<ir::AttentionOp, ir::ConvolutionOp>(op)) {
      const auto [tape, result] = ir::recordDecomposition(graph_, op);
      activate(tape);
      add(gradients, result.mlir(), gradient);
      return walk(tape, gradients);
    }
    for (mlir::OpOperand& operand : op->getOpOperands())
      if (isActive(operand.get())) add(gradients, operand.get(), gradientBy(operand, gradient));
  }

  // The gradient takes the side that the values took, and finds there what that side computed.
  void passRegion(const ir::Step& step, const Values& weights, Gradients& gradients) {
    const ir::Region& region = *step.region;
    if (!region.condition) graph_.fail(region.name, " has no gradient");
    Values sources;
    for (mlir::Value operand : step.operands())
      if (isActive(operand)) sources.push_back(graph_(operand));
    const auto side = [&](size_t which) {
      return [&, which] { return gradientsOver(step.sides[which], sources, region.given[which], weights); };
    };
    for (const auto [source, gradient] :
         llvm::zip(sources, branch(graph_, *region.condition, side(0), side(1))))
      add(gradients, source.mlir(), gradient);
  }

  ir::Graph& graph_;
  llvm::DenseSet<mlir::Value> active_;
};

}  // namespace

Values pullBack(const ir::Tape& tape, const Values& sources, const Values& results, const Values& weights) {
  return sources.empty() ? Values() : Differentiator(sources[0].graph()).run(tape, sources, results, weights);
}

}  // namespace planish::passes
