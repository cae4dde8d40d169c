// Makes the form of a decoder's block that adds one position to one sequence.
#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

using ir::Coordinates;
using ir::Expr;

// The write in place that `whole`, a state with its new positions, depends on.
ir::OutputOp extensionOf(ir::Graph& graph, mlir::Value whole) {
  auto load = whole.getDefiningOp<ir::InputOp>();
  if (!load || !load->hasAttr(ir::kVariableAttribute)) return nullptr;
  for (ir::OutputOp store : graph.body().getOps<ir::OutputOp>())
    if (store->hasAttr(ir::kKeptAttribute) && store.getPosition() == load.getPosition() &&
        store->isBeforeInBlock(load))
      return store;
  return nullptr;
}

// Null unless `operand` has the positions of a state that this block extends by one.
ir::Value inTwoParts(ir::Graph& graph, mlir::Value operand) {
  ir::Shape shape = ir::shapeOf(operand);
  const Coordinates at = ir::indicesOver(shape);
  const ir::Access access = ir::traceViews(operand, at);
  ir::OutputOp store = extensionOf(graph, access.root);
  if (!store || ir::shapeOf(store.getSource())[0] != 1) return {};
  const int axis = *graph.states()[store.getPosition()].lengthAxis;
  Coordinates others = access.coordinates;
  others.erase(others.begin() + axis);
  if (access.coordinates[axis] != at[2] || shape[2] != ir::shapeOf(access.root)[axis] ||
      llvm::any_of(others, [&](const Expr& coordinate) { return coordinate.dependsOn(at[2]); }))
    return {};

  shape[2] = shape[2] - 1;
  const ir::Value past = view(graph(access.root), shape, [&](const Coordinates& i) {
    Coordinates where = access.coordinates;
    for (Expr& coordinate : where) coordinate = coordinate.at(i);
    return where;
  });
  shape[2] = 1;
  others.insert(others.begin(), 0);
  const ir::Value newest = view(graph(store.getSource()), shape, [&](const Coordinates&) { return others; });
  if (newest.definedBy<ir::ViewOp>())
    newest.mlir().getDefiningOp()->setAttr(kRecomputesAttribute, graph.builder().getUnitAttr());
  return graph.create<ir::ConcatOp>(ir::shapeOf(operand), past.dtype(),
                                    mlir::ValueRange{past.mlir(), newest.mlir()}, 2);
}

}  // namespace

std::optional<OneToken> formForOneToken(const ir::Graph& graph) {
  std::vector<Expr> symbols;
  symbols.reserve(graph.symbols().size());
  Expr applies = 1;
  for (int id = 0; id < std::ssize(graph.symbols()); ++id) symbols.push_back(Expr::symbol(id));
  bool extends = false;
  for (ir::OutputOp store : graph.body().getOps<ir::OutputOp>()) {
    if (!store->hasAttr(ir::kKeptAttribute)) continue;
    extends = true;
    const Expr added = ir::typeOf(store.getSource()).elements();
    for (Expr& symbol : symbols)
      if (added.dependsOn(symbol)) applies = applies * isEqual(std::exchange(symbol, 1), 1);
  }
  if (!extends) return std::nullopt;
  OneToken form{graph.clone(), applies};
  form.graph->substituteSymbols(symbols);
  ir::tidy(form.graph->body());
  return form;
}

void readCacheApart(ir::Graph& graph, ir::AttentionOp attention) {
  graph.insertBefore(attention);
  const ir::Value keys = inTwoParts(graph, attention.getKey());
  const ir::Value values = inTwoParts(graph, attention.getValue());
  if (!keys || !values) return;
  attention.getKeyMutable().set(keys.mlir());
  attention.getValueMutable().set(values.mlir());
  attention->setAttr(kCachedAttribute, graph.builder().getUnitAttr());
}

}  // namespace planish::passes
