// Finds attention where it is spelled out, and spells it out for targets that do not emit it.
#include "ir/composites.h"
#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

using ir::Coordinates;
using ir::ScalarOp;

// If `value` is x times or over a number, gives x and multiplies `scale` by that factor.
mlir::Value unscaled(mlir::Value value, double& scale) {
  auto map = value.getDefiningOp<ir::MapOp>();
  const bool multiplies = asMap(value, ScalarOp::mul) != nullptr;
  for (int side = 0; side < (multiplies ? 2 : asMap(value, ScalarOp::div) ? 1 : 0); ++side) {
    const auto factor = ir::knownSplat(map.getOperand(1 - side));
    if (!factor || !std::isnormal(factor->real())) continue;
    scale = multiplies ? scale * factor->real() : scale / factor->real();
    return map.getOperand(side);
  }
  return {};
}

// Takes every constant factor out of a query or a key, however it was rearranged afterwards.
ir::Value withoutScales(ir::Value x, double& scale) {
  ir::Graph& graph = x.graph();
  if (const mlir::Value inner = unscaled(x.mlir(), scale)) return withoutScales(graph(inner), scale);
  mlir::Operation* op = x.mlir().getDefiningOp();
  if (!ir::isView(op)) return x;
  const mlir::Value source = withoutScales(graph(op->getOperand(0)), scale).mlir();
  if (source == op->getOperand(0)) return x;
  mlir::Operation* moved = graph.builder().clone(*op);
  moved->setOperand(0, source);
  return graph(moved->getResult(0));
}

// Elements of the softmax's source are `scale * product + biases`.
struct Scores {
  ir::Access product;
  double scale = 1;
  std::vector<std::pair<mlir::Value, Coordinates>> biases;
};

std::optional<Scores> matchScores(mlir::Value value, const Coordinates& at, int depth = 0) {
  constexpr int kMostSteps = 6;
  const ir::Access access = ir::traceViews(value, at);
  if (depth == kMostSteps || !value.hasOneUse() || !access.root.hasOneUse()) return std::nullopt;
  if (access.root.getDefiningOp<ir::ContractionOp>()) return Scores{access};
  if (double scale = 1; const mlir::Value inner = unscaled(access.root, scale)) {
    auto scores = matchScores(inner, access.coordinates, depth + 1);
    if (!scores || !scores->biases.empty()) return std::nullopt;
    scores->scale *= scale;
    return scores;
  }
  ir::MapOp add = asMap(access.root, ScalarOp::add);
  for (int side = 0; add && side < 2; ++side) {
    auto scores = matchScores(add.getOperand(side), access.coordinates, depth + 1);
    if (!scores) continue;
    if (!isSplatOf(add.getOperand(1 - side), 0))
      scores->biases.emplace_back(add.getOperand(1 - side), access.coordinates);
    return scores;
  }
  return std::nullopt;
}

// The x of where(isNan(x), 0, x).
mlir::Value beforeZeroingNans(mlir::Value value) {
  ir::MapOp select = asMap(value, ScalarOp::select);
  ir::MapOp negation = select ? asMap(select.getOperand(0), ScalarOp::bitNot) : nullptr;
  ir::MapOp equal = negation ? asMap(negation.getOperand(0), ScalarOp::equal) : nullptr;
  if (!equal || !isSplatOf(select.getOperand(1), 0)) return {};
  const mlir::Value x = select.getOperand(2);
  return equal.getOperand(0) == x && equal.getOperand(1) == x && x.hasNUses(3) ? x : nullptr;
}

ir::Value matchAttention(ir::Graph& graph, ir::ContractionOp mixing) {
  const mlir::Value weights = beforeReshape(mixing.getLhs());
  const mlir::Value withNans = beforeZeroingNans(weights);
  auto softmax = (withNans ? withNans : weights).getDefiningOp<ir::SoftmaxOp>();
  const ir::Shape& flat = ir::shapeOf(mixing.getLhs());
  if (!softmax || !weights.hasOneUse() || ir::shapeOf(softmax).back() != flat[2]) return {};

  ir::Shape shape = ir::shapeOf(softmax);
  if (shape.size() != 4 || shape[2] != flat[1]) shape = {1, flat[0], flat[1], flat[2]};
  const Coordinates at = ir::indicesOver(shape);
  const Coordinates inSoftmax =
      shape == ir::shapeOf(softmax) ? at : ir::delinearize(ir::linearize(at, shape), ir::shapeOf(softmax));
  const auto scores = matchScores(softmax.getSource(), inSoftmax);
  if (!scores) return {};
  const Coordinates& where = scores->product.coordinates;
  if (where[2] != at[3] || where[0].dependsOn(at[2]) || where[0].dependsOn(at[3]) ||
      where[1].dependsOn(at[3]))
    return {};

  auto product = scores->product.root.getDefiningOp<ir::ContractionOp>();
  const ir::Expr depth = ir::shapeOf(product.getLhs())[2];
  double scale = scores->scale;
  const ir::Value query =
      view(withoutScales(graph(product.getLhs()), scale), {shape[0], shape[1], shape[2], depth},
           [&](const Coordinates& i) { return Coordinates{where[0].at(i), where[1].at(i), i[3]}; });
  const ir::Value key =
      view(withoutScales(graph(product.getRhs()), scale), {shape[0], shape[1], depth, shape[3]},
           [&](const Coordinates& i) { return Coordinates{where[0].at(i), i[2], i[3]}; });
  const ir::Value value =
      reshape(graph(mixing.getRhs()), {shape[0], shape[1], shape[3], ir::shapeOf(mixing)[2]});
  ir::Value bias;
  for (const auto& [term, coordinates] : scores->biases) {
    const ir::Value part = view(graph(term), shape, [&](const Coordinates&) { return coordinates; });
    bias = bias ? bias + part : part;
  }
  return reshape(attention(query, moveAxis(key, -1, -2), value, bias, scale, withNans != nullptr),
                 ir::shapeOf(mixing));
}

}  // namespace

void recognizeAttention(ir::Graph& graph) {
  for (ir::ContractionOp contraction : llvm::to_vector(graph.body().getOps<ir::ContractionOp>())) {
    graph.insertBefore(contraction);
    if (const ir::Value attention = matchAttention(graph, contraction))
      contraction.replaceAllUsesWith(attention.mlir());
  }
  dropUnused(graph.body());
}

void decomposeAttention(ir::Graph& graph, const std::function<bool(ir::AttentionOp)>& isEmitted) {
  for (const ir::AttentionOp attention : llvm::to_vector(graph.body().getOps<ir::AttentionOp>()))
    if (!isEmitted(attention)) ir::decompose(graph, attention);
}

}  // namespace planish::passes
