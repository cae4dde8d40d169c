#include "ir/index_maps.h"

namespace planish::ir {
namespace {

Coordinates substituted(std::span<const Expr> formulas, std::span<const Expr> at) {
  Coordinates result;
  for (const Expr& formula : formulas) result.push_back(formula.at(at));
  return result;
}

// Works on each group of axes that the shapes split differently, and leaves the others' coordinates alone.
Coordinates reshaped(std::span<const Expr> at, std::span<const Expr> from, std::span<const Expr> to) {
  Coordinates result;
  for (size_t i = 1; i <= from.size(); ++i) {
    for (size_t j = 1; j <= to.size(); ++j) {
      if ((i == from.size() && j == to.size()) || product(from.first(i)) != product(to.first(j))) continue;
      result = delinearize(linearize(at.first(i), from.first(i)), to.first(j));
      llvm::append_range(result, reshaped(at.subspan(i), from.subspan(i), to.subspan(j)));
      return result;
    }
  }
  return delinearize(linearize(at, from), to);
}

int countAtoms(const Expr& e, bool (*matches)(const Atom&)) {
  int count = 0;
  e.contains([&](const Atom& atom) {
    count += matches(atom);
    return false;
  });
  return count;
}

bool isZeroPad(mlir::Operation* op) {
  auto pad = mlir::dyn_cast_or_null<PadOp>(op);
  if (!pad) return false;
  if (auto real = mlir::dyn_cast<mlir::FloatAttr>(pad.getFill())) return real.getValue().isPosZero();
  return mlir::cast<mlir::IntegerAttr>(pad.getFill()).getValue().isZero();
}

Access trace(mlir::Value value, std::span<const Expr> at, bool throughPads) {
  Access access{value, {at.begin(), at.end()}, {}};
  while (true) {
    mlir::Operation* op = access.root.getDefiningOp();
    if (throughPads && isZeroPad(op))
      llvm::append_range(access.guards, padGuards(mlir::cast<PadOp>(op), access.coordinates));
    else if (!isView(op))
      return access;
    access.coordinates = sourceCoordinates(op, access.coordinates);
    access.root = op->getOperand(0);
  }
}

std::optional<Expr> strideWithinRuns(mlir::Value value, size_t axis, const Expr& length) {
  const Shape& shape = shapeOf(value);
  const int rank = static_cast<int>(shape.size());
  Coordinates at = indicesOver(shape);
  const Expr within = Expr::index(rank, length);
  at[axis] = Expr::index(rank + 1, floorDiv(shape[axis], length)) * length + within;
  const Access access = traceOperand(value, at);
  if (llvm::any_of(access.guards, [&](const Expr& guard) { return guard.dependsOn(within); }))
    return std::nullopt;
  const auto stride = strideAlong(access.offset(), within);
  return stride && !stride->hasIndices() ? stride : std::nullopt;
}

}  // namespace

bool isView(mlir::Operation* op) { return mlir::isa_and_nonnull<ReshapeOp, TransposeOp, ViewOp>(op); }

bool isPermutation(mlir::Operation* op) { return mlir::isa_and_nonnull<ReshapeOp, TransposeOp>(op); }

bool worksOnLines(mlir::Operation* op) { return mlir::isa_and_nonnull<ScanOp, SortOp, ScatterOp>(op); }

bool isHero(mlir::Operation* op) {
  return worksOnLines(op) ||
         mlir::isa_and_nonnull<ReduceOp, ContractionOp, SoftmaxOp, NormalizeOp, AttentionOp>(op);
}

int indexUses(std::span<const Expr> formulas) {
  int most = 0;
  for (const Expr& formula : formulas)
    most =
        std::max(most, countAtoms(formula, [](const Atom& atom) { return atom.kind == Atom::Kind::index; }));
  return most;
}

bool isUnwieldy(std::span<const Expr> formulas) {
  constexpr int kMostIndexUses = 100;
  constexpr int kMostAtoms = 500;
  const auto isLongSize = [](const Expr& e) {
    return !e.hasIndices() && countAtoms(e, [](const Atom&) { return true; }) > kMostAtoms;
  };
  return indexUses(formulas) > kMostIndexUses || llvm::any_of(formulas, isLongSize);
}

Coordinates sourceCoordinates(mlir::Operation* op, std::span<const Expr> at) {
  if (auto view = mlir::dyn_cast<ViewOp>(op)) return substituted(view.getCoordinates(), at);
  if (auto gather = mlir::dyn_cast<GatherOp>(op)) return substituted(gather.getCoordinates(), at);
  if (auto reshape = mlir::dyn_cast<ReshapeOp>(op))
    return reshaped(at, shapeOf(reshape), shapeOf(reshape.getSource()));
  Coordinates source(at.size());
  if (auto pad = mlir::dyn_cast<PadOp>(op)) {
    for (size_t axis = 0; axis < at.size(); ++axis) source[axis] = at[axis] - pad.getBefore()[axis];
    return source;
  }
  const auto permutation = mlir::cast<TransposeOp>(op).getPermutation();
  for (size_t axis = 0; axis < at.size(); ++axis) source[permutation[axis]] = at[axis];
  return source;
}

Coordinates resultCoordinates(mlir::Operation* op, std::span<const Expr> at) {
  if (auto reshape = mlir::dyn_cast<ReshapeOp>(op))
    return reshaped(at, shapeOf(reshape.getSource()), shapeOf(reshape));
  Coordinates result;
  for (const int axis : mlir::cast<TransposeOp>(op).getPermutation()) result.push_back(at[axis]);
  return result;
}

std::vector<Expr> padGuards(PadOp pad, std::span<const Expr> at) {
  std::vector<Expr> guards;
  const Shape& source = shapeOf(pad.getSource());
  for (size_t axis = 0; axis < at.size(); ++axis) {
    const Expr& before = pad.getBefore()[axis];
    const Expr position = at[axis] - before;
    if (!provablyAtMost(before, 0) && !provablyNonNegative(position)) guards.push_back(position);
    if (!provablyAtMost(shapeOf(pad)[axis], before + source[axis]) &&
        !provablyAtMost(position, source[axis] - 1))
      guards.push_back(source[axis] - 1 - position);
  }
  return guards;
}

Access traceViews(mlir::Value value, std::span<const Expr> at) { return trace(value, at, false); }

Access traceOperand(mlir::Value value, std::span<const Expr> at) { return trace(value, at, true); }

mlir::Value operandRoot(mlir::Value value) {
  while (isView(value.getDefiningOp()) || isZeroPad(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

Run longestRun(mlir::Value value, size_t axis) {
  const Expr& extent = shapeOf(value)[axis];
  if (extent == 0) return {1, 0};
  if (const auto stride = strideWithinRuns(value, axis, extent)) return {extent, *stride};
  // A run of any length is also a run of each of that length's divisors, so it can grow a prime at a time.
  Run run{1, 0};
  int64_t rest = extent.knownDivisor();
  for (int64_t prime = 2; rest > 1; ++prime) {
    if (prime * prime > rest) prime = rest;
    for (; rest % prime == 0; rest /= prime)
      if (const auto stride = strideWithinRuns(value, axis, run.length * prime))
        run = {run.length * prime, *stride};
  }
  return run;
}

}  // namespace planish::ir
