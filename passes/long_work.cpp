// Reshapes work that would keep one thread, one lane or one stride busy for too long. The parts depend on
// sizes alone, so results do not depend on the number of threads.
#include "passes/long_work.h"

#include <numeric>

#include "ir/segments.h"
#include "passes/matching.h"
#include "passes/passes.h"
#include "passes/scatters.h"

namespace planish::passes {
namespace {

using ir::Coordinates;
using ir::Expr;
using ir::Shape;
using ir::Value;

// With fewer results or lines than this, threads cannot share the work evenly.
constexpr int64_t kFewResults = 32;
constexpr int64_t kElementsInPart = 1 << 13;
// Prefetchers follow about this many rows at once.
constexpr int64_t kRowsInPart = 16;

std::vector<int64_t> axesFrom(int first, int end) {
  std::vector<int64_t> axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

// Whether some input lies in memory along a kept axis, and not along a reduced one.
bool runsAcrossResults(mlir::Value x, Coordinates at, size_t kept) {
  const Coordinates all = at;
  for (int depth = 0; depth < 8; ++depth) {
    const ir::Access access = ir::traceViews(x, at);
    const auto map = access.root.getDefiningOp<ir::MapOp>();
    if (!map) {
      const auto along = [&](const Expr& index) { return strideAlong(access.offset(), index) == Expr(1); };
      return mlir::isa<ir::InputOp, ir::ContractionOp, ir::ReduceOp>(access.root.getDefiningOp()) &&
             llvm::any_of(std::span(all).first(kept), along);
    }
    // Follow the operand that is not merely repeated.
    const auto weight = [](mlir::Value operand) {
      const mlir::Value root = beforeMoves(operand);
      return ir::knownSplat(root) ? 0 : typicalSize(ir::typeOf(root).elements());
    };
    x = *llvm::max_element(map->getOperands(),
                           [&](mlir::Value a, mlir::Value b) { return weight(a) < weight(b); });
    at = access.coordinates;
  }
  return false;
}

// Null if it is fine as it is.
Value inTwoStages(ir::Graph& graph, ir::ReduceOp op, int64_t leastIfDynamic = 0) {
  const Value x = graph(op.getSource());
  const int kept = static_cast<int>(ir::shapeOf(op).size());
  int axis = kept;
  while (axis + 1 < x.rank() && x.size(axis) == 1) ++axis;
  const int64_t results = expected(graph, ir::typeOf(op).elements());
  const int64_t outer =
      std::max(expected(graph, x.size(axis)), x.size(axis).isConstant() ? 0 : leastIfDynamic);
  const int64_t inner =
      std::max<int64_t>(expected(graph, product(std::span(x.shape()).subspan(axis + 1))), 1);
  if (results * outer * inner < 8 * kElementsInPart) return {};
  const bool isStrided = runsAcrossResults(x.mlir(), indicesOver(x.shape()), kept);
  const int64_t wanted = results < kFewResults
                             ? kElementsInPart / (isStrided ? std::max<int64_t>(results, 1) : 1)
                         : isStrided ? kRowsInPart
                                     : INT64_MAX / 4;
  const int64_t length = std::max<int64_t>(wanted / inner, 1);
  if (outer < 4 * length || length * inner == 1) return {};
  const Value parts = inParts(widened(x), axis, partLength(x.size(axis), length),
                              identityOf(op.getReduction(), widened(x).dtype()));
  return cast(
      reduce(op.getReduction(), reduce(op.getReduction(), parts, axesFrom(kept + 1, parts.rank())), {0}),
      x.dtype());
}

bool mayVary(mlir::Value x, const Coordinates& at, const Expr& index, int depth = 0) {
  constexpr int kDeepest = 10;
  const auto depends = [&](const Expr& e) { return e.dependsOn(index); };
  mlir::Operation* op = x.getDefiningOp();
  if (llvm::none_of(at, depends) || mlir::isa_and_present<ir::SplatOp>(op)) return false;
  if (auto pad = mlir::dyn_cast_if_present<ir::PadOp>(op); pad && llvm::any_of(padGuards(pad, at), depends))
    return true;
  if (onlyMoves(op)) return mayVary(op->getOperand(0), ir::sourceCoordinates(op, at), index, depth);
  return depth == kDeepest || !mlir::isa_and_present<ir::MapOp>(op) ||
         llvm::any_of(op->getOperands(), [&](mlir::Value y) { return mayVary(y, at, index, depth + 1); });
}

// Rows that are replaced need not be copied first.
Value withRowsGathered(ir::Graph& graph, ir::ScatterOp op) {
  if (op.getReduction()) return {};
  const Value positions = withoutRepeats(positionsOf(graph, op));
  const Value updates = graph(op.getUpdates());
  return movesRows(positions, updates) ? asGather(graph(op.getSource()), positions, updates) : Value();
}

// Three lines with the same positions get a fourth, since a masked store costs several whole ones.
Value withWholeVectors(ir::Graph& graph, ir::ScatterOp op) {
  const Value x = graph(op.getSource());
  const Value updates = graph(op.getUpdates());
  const std::vector<int> shared = repeatingAxes(op.getPositions());
  if (ir::sumsSegments(op) || shared.empty() || x.size(shared.back()) != 3 || !ir::knownSplat(x.mlir()))
    return {};
  const int axis = shared.back();
  const Value once = moveAxis(withoutRepeats(updates), axis, -1);
  if (once.size(-1) != 3) return {};
  Shape shape = updates.shape();
  shape[axis] = 4;
  const Value terms =
      broadcastTo(moveAxis(ir::concat({once, fullLike(slice(once, -1, 0, 1), 0)}, -1), -1, axis), shape);
  shape.back() = x.size(-1);
  const Value results = scatter(full(graph, shape, x.dtype(), ir::knownSplat(x.mlir()).value_or(0)), -1,
                                slice(positionsOf(graph, op), axis, 0, 1), terms, op.getReduction());
  return slice(results, axis, 0, 3);
}

// Each part of the updates gets a copy of its own to add to. Fewer and longer parts spend less on the copies.
Value withPrivateCopies(ir::Graph& graph, ir::ScatterOp op) {
  const Value x = graph(op.getSource());
  const Value updates = graph(op.getUpdates());
  const int64_t count = expected(graph, updates.size(-1));
  int64_t length = std::max<int64_t>(kElementsInPart, 32 * expected(graph, x.size(-1)));
  if (op.getReduction() != ir::Reduction::sum || ir::sumsSegments(op) || count < 4 * length) return {};
  if (count / (4 * length) >= kFewResults / 2) length *= 4;
  const Value sums = sumOfParts(graph(op.getPositions()), widened(updates), x.size(-1),
                                partLength(updates.size(-1), length));
  return cast(widened(x) + sums, x.dtype());
}

// A register tile would be nearly empty, and packing an operand would cost more than the product.
Value asSumOfProducts(ir::Graph& graph, ir::ContractionOp op, const Constness& isConstant) {
  const Value a = graph(op.getLhs());
  const Value b = graph(op.getRhs());
  const bool isThin = b.size(2) == 1 || a.size(2) == 1 || (a.size(1) == 1 && !isConstant.isStatic(b.mlir()));
  if (!isThin || !isFloat(a.dtype()) || isConstant.isEncoded(b.mlir())) return {};
  const Value terms = widened(unsqueeze(a, {2})) * widened(unsqueeze(moveAxis(b, 1, 2), {1}));
  return cast(reduce(ir::Reduction::sum, terms, {3}), a.dtype());
}

// A small result of very long rows, as a convolution's gradient is, has too few tiles to share.
struct LongRows {
  int64_t mostResults;
  int64_t leastDepth;
};
Value inBatchOfParts(ir::Graph& graph, ir::ContractionOp op, const Constness& isConstant, LongRows limits) {
  constexpr int64_t kParts = 16;
  const Value a = graph(op.getLhs());
  const Value b = graph(op.getRhs());
  const int64_t depth = a.size(2).asConstant().value_or(0);
  if (depth < limits.leastDepth || depth % kParts != 0 || a.size(0) != 1 || a.dtype() != DType::f32 ||
      expected(graph, ir::typeOf(op).elements()) > limits.mostResults || isConstant.isStatic(b.mlir()))
    return {};
  const Value parts = contraction(moveAxis(reshape(a, {a.size(1), kParts, depth / kParts}), 1, 0),
                                  reshape(b, {kParts, depth / kParts, b.size(2)}));
  return reduce(ir::Reduction::sum, parts, {0}, true);
}

}  // namespace

int64_t expected(const ir::Graph& graph, const Expr& size) {
  return size.evaluate(graph.exampleSizes()).value_or(typicalSize(size));
}

int64_t partLength(const Expr& size, int64_t wanted) {
  for (const int64_t step : {16, 1})
    for (int64_t length = wanted / step * step; length > wanted / 3; length -= step)
      if (size.knownDivisor() % length == 0) return length;
  return wanted;
}

Value inParts(Value x, int axis, int64_t length, ir::Scalar fill) {
  const Expr parts = ceilDiv(x.size(axis), length);
  Shape after(x.rank());
  after[axis] = parts * length - x.size(axis);
  Shape shape = x.shape();
  shape[axis] = length;
  shape.insert(shape.begin() + axis, parts);
  return moveAxis(reshape(pad(x, Shape(x.rank()), after, fill), shape), axis, 0);
}

Value sumOfParts(Value positions, Value updates, const Expr& places, int64_t length) {
  const int axis = updates.rank() - 1;
  const Value terms = inParts(updates, axis, length, 0);
  Shape shape = terms.shape();
  shape.back() = places;
  const Value sums = scatter(full(updates.graph(), shape, terms.dtype(), 0), -1,
                             inParts(positions, axis, length, 0), terms, ir::Reduction::sum);
  return reduce(ir::Reduction::sum, sums, {0});
}

bool repeatsAlong(mlir::Value x, int axis) {
  const Coordinates at = indicesOver(ir::shapeOf(x));
  return !mayVary(x, at, at[axis]);
}

std::vector<int> repeatingAxes(mlir::Value x) {
  const Shape& shape = ir::shapeOf(x);
  std::vector<int> axes;
  for (int axis = 0; axis + 1 < std::ssize(shape); ++axis)
    if (shape[axis] != 1 && repeatsAlong(x, axis)) axes.push_back(axis);
  return axes;
}

Value positionsOf(ir::Graph& graph, ir::ScatterOp op) {
  ir::MapOp cast = asMap(op.getPositions(), ir::ScalarOp::cast);
  return graph(cast && isInteger(ir::dtypeOf(cast.getOperand(0))) ? cast.getOperand(0) : op.getPositions());
}

Value withoutRepeats(Value x) {
  for (const int axis : repeatingAxes(x.mlir()))
    if (ir::provablyAtMost(1, x.size(axis))) x = slice(x, axis, 0, 1);
  return x;
}

void spreadOverBlocks(ir::Graph& graph) {
  constexpr int64_t kMostTermsForABlock = 1 << 18;
  const Constness isConstant(graph);
  rewriteAll<ir::ContractionOp>(graph, [&](ir::ContractionOp op) {
    const Shape& right = ir::shapeOf(op.getRhs());
    return right[1] == 1 || right[2] == 1 ? asSumOfProducts(graph, op, isConstant)
                                          : inBatchOfParts(graph, op, isConstant, {1 << 12, 1 << 14});
  });
  // A needless second launch costs little beside a missing one, so a dynamic size counts as long.
  rewriteAll<ir::ReduceOp>(graph, [&](ir::ReduceOp op) {
    const auto results = ir::typeOf(op).elements().asConstant();
    const bool isLong =
        results && *results < kFewResults &&
        !ir::provablyAtMost(ir::typeOf(op.getSource()).elements(), *results * kMostTermsForABlock);
    return isLong ? inTwoStages(graph, op, kMostTermsForABlock) : Value();
  });
}

void balanceLongWork(ir::Graph& graph) {
  spellOutGroupNorms(graph);
  const Constness isConstant(graph);
  rewriteAll<ir::ContractionOp>(graph, [&](auto op) {
    const Value sum = asSumOfProducts(graph, op, isConstant);
    return sum ? sum : inBatchOfParts(graph, op, isConstant, {1 << 16, 1 << 12});
  });
  rewriteAll<ir::ScatterOp>(graph, [&](auto op) { return withRowsGathered(graph, op); });
  rewriteAll<ir::ScatterOp>(graph, [&](auto op) { return withWholeVectors(graph, op); });
  rewriteAll<ir::ScatterOp>(graph, [&](auto op) { return withPrivateCopies(graph, op); });
  // A second stage may be long too.
  constexpr int kMostStages = 4;
  for (int stage = 1; stage < kMostStages; ++stage)
    if (!rewriteAll<ir::ReduceOp>(graph, [&](auto op) { return inTwoStages(graph, op); })) break;
}

}  // namespace planish::passes
