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

// Exports in half precision take the softmax in float32.
mlir::Value beforeCast(mlir::Value value, DType from, DType to) {
  ir::MapOp cast = asMap(value, ScalarOp::cast);
  const bool fits = cast && ir::dtypeOf(cast.getOperand(0)) == from && ir::dtypeOf(value) == to;
  return fits && cast.getOperand(0).hasOneUse() ? cast.getOperand(0) : value;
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
  const DType dtype = ir::dtypeOf(weights);
  const mlir::Value withNans = beforeZeroingNans(weights);
  auto softmax =
      (withNans ? withNans : beforeCast(weights, DType::f32, dtype)).getDefiningOp<ir::SoftmaxOp>();
  const ir::Shape& flat = ir::shapeOf(mixing.getLhs());
  if (!softmax || !weights.hasOneUse() || ir::shapeOf(softmax).back() != flat[2]) return {};

  ir::Shape shape = ir::shapeOf(softmax);
  if (shape.size() != 4 || shape[2] != flat[1]) shape = {1, flat[0], flat[1], flat[2]};
  const Coordinates at = ir::indicesOver(shape);
  const Coordinates inSoftmax =
      shape == ir::shapeOf(softmax) ? at : ir::delinearize(ir::linearize(at, shape), ir::shapeOf(softmax));
  const auto scores = matchScores(beforeCast(softmax.getSource(), dtype, DType::f32), inSoftmax);
  if (!scores || ir::dtypeOf(scores->product.root) != dtype) return {};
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

void summarizeBias(ir::Graph& graph, ir::AttentionOp attention) {
  const ir::Shape& whole = ir::shapeOf(attention.getBias());
  const Coordinates at = ir::indicesOver(whole);
  const ir::Access access = ir::traceViews(attention.getBias(), at);
  if (!access.offset().dependsOn(at[2])) return;
  // What heads or batch items share is summarised once.
  ir::Shape shape{whole[0], whole[1], whole[2], 2, whole[3]};
  for (const int axis : {0, 1})
    if (!access.offset().dependsOn(at[axis])) shape[axis] = 1;
  graph.insertBefore(attention);
  const ir::Value bias = view(graph(attention.getBias()), shape,
                              [](const Coordinates& i) { return Coordinates{i[0], i[1], i[2], i[4]}; });
  const auto numbers = [&](const ir::Formula& formula) {
    return cast(iota(graph, shape, formula), DType::i32);
  };
  const ir::Value key = numbers([](const Coordinates& i) { return i[4]; });
  const ir::Value keys = numbers([&](const Coordinates&) { return whole[3]; });
  const double lowest = bias.dtype() == DType::f16 ? -65504 : -3.38e38;
  // A bias near the lowest float does not outweigh that one, so then no key counts as hidden.
  const ir::Value ends = where(lessEqual(bias, lowest), 0, where(lessEqual(bias, lowest / 2), keys, key + 1));
  const ir::Value found = reduce(ir::Reduction::maximum,
                                 where(equal(numbers([](const Coordinates& i) { return i[3]; }), 0), ends,
                                       -where(equal(bias, 0), keys, key)),
                                 {4});
  attention.getMasksMutable().append(broadcastTo(found, {whole[0], whole[1], whole[2], 2}).mlir());
}

void decomposeAttention(ir::Graph& graph, const std::function<bool(ir::AttentionOp)>& isEmitted) {
  for (const ir::AttentionOp attention : llvm::to_vector(graph.body().getOps<ir::AttentionOp>()))
    if (!isEmitted(attention)) ir::decompose(graph, attention);
}

}  // namespace planish::passes
