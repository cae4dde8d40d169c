// A group's elements make no row if its channels lie last in memory. Sums over each channel suit either
// order.
#include <numeric>

#include "passes/matching.h"
#include "passes/passes.h"

namespace planish::passes {
namespace {

using ir::Coordinates;
using ir::Shape;
using ir::Value;

constexpr int kPasses = 3;

// `x` is [batch, channels, positions...].
Value normalizedInGroups(Value x, int64_t groups, ir::NormalizeOp op) {
  const int64_t members = x.size(1).constantTerm() / groups;
  std::vector<int64_t> positions(x.rank() - 2);
  std::iota(positions.begin(), positions.end(), 2);
  const auto groupMean = [&](Value terms) {
    return mean(reshape(mean(terms, positions), {x.size(0), groups, members}), {2});
  };
  // From [batch, groups] to the shape of `x`. It is stored for each channel, which vectors can load.
  const auto spread = [&](Value ofGroups, int pass) {
    const Value ofChannels = view(ofGroups, {kPasses, x.size(0), x.size(1)}, [&](const Coordinates& at) {
      return Coordinates{at[1], floorDiv(at[2], members)};
    });
    return view(copy(ofChannels, {}, x.dtype()), x.shape(),
                [&](const Coordinates& at) { return Coordinates{pass, at[0], at[1]}; });
  };
  // As a sum, since an image may be empty.
  Value corner = x;
  for (const int64_t axis : positions)
    corner = slice(corner, static_cast<int>(axis), 0, min(x.size(axis), 1));
  const Value first = slice(reduce(ir::Reduction::sum, corner, positions), 1, 0, groups, members);
  // Measuring from the first element keeps the sum small. Each pass has its own copy of what it subtracts, or
  // the differences would be merged and stored.
  const Value rest = groupMean(x - spread(first, 0));
  const auto centered = [&](int pass) { return x - spread(first, pass) - spread(rest, pass); };
  const Value deviations = centered(1);
  return centered(2) *
         spread(1 / sqrt(groupMean(deviations * deviations) + op.getEpsilon().convertToDouble()), 0);
}

// Exporters leave a scale of ones and a shift of zeros between the norm and the reshape that undoes the
// groups.
void replaceInOwnShape(mlir::Value grouped, Value result) {
  ir::Graph& graph = result.graph();
  while (auto map = mlir::dyn_cast_or_null<ir::MapOp>(onlyUser(grouped))) {
    const auto number = map->getNumOperands() == 2 ? ir::knownSplat(map.getOperand(1)) : std::nullopt;
    if (!number) break;
    result = apply(map.getFunction(), {result, full(graph, result.shape(), result.dtype(), *number)});
    grouped = map;
  }
  if (auto back = mlir::dyn_cast_or_null<ir::ReshapeOp>(onlyUser(grouped))) grouped = back;
  grouped.replaceAllUsesWith(reshape(result, ir::shapeOf(grouped)).mlir());
}

}  // namespace

void spellOutGroupNorms(ir::Graph& graph) {
  for (ir::NormalizeOp op : llvm::to_vector(graph.body().getOps<ir::NormalizeOp>())) {
    const Value x = graph(beforeReshape(op.getSource()));
    const Shape& rows = ir::shapeOf(op);
    if (!op.getCentered() || rows.size() != 3 || x.rank() < 3 || rows[0] != x.size(0)) continue;
    const int64_t groups = rows[1].asConstant().value_or(0);
    const int64_t channels = x.size(1).asConstant().value_or(0);
    // An input lies in the order of its axes.
    if (groups == 0 || channels <= groups || channels % groups != 0 || x.definedBy<ir::InputOp>()) continue;
    graph.insertBefore(op);
    replaceInOwnShape(op, cast(normalizedInGroups(widened(x), groups, op), x.dtype()));
  }
  dropUnused(graph.body());
}

}  // namespace planish::passes
