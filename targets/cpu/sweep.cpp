#include "targets/cpu/sweep.h"

#include "passes/matching.h"

namespace planish::cpu {

Sweep Sweep::over(const Shape& shape, const ir::Layout& layout) {
  const Shape physical = layout.physicalShape(shape);
  Shape loops = physical;
  std::erase(loops, 1);
  if (loops.empty()) loops = {1};
  return {loops, [=, rank = shape.size()](std::span<const Expr> counters) {
            Coordinates at;
            const Expr* next = counters.data();
            for (const Expr& size : physical) at.push_back(size == 1 ? 0 : *next++);
            return layout.logicalCoordinates(at, rank);
          }};
}

Sweep Sweep::merged(const std::function<std::vector<Expr>(const Coordinates&)>& offsets) const {
  for (size_t kept = 0; kept + 1 < shape.size(); ++kept) {
    const Shape inner(shape.begin() + static_cast<ptrdiff_t>(kept), shape.end());
    Sweep joined{shape, [=, separate = coordinates](std::span<const Expr> counters) {
                   Coordinates at(counters.begin(), counters.end() - 1);
                   llvm::append_range(at, ir::delinearize(counters.back(), inner));
                   return separate(at);
                 }};
    joined.shape.resize(kept);
    joined.shape.push_back(ir::product(inner));
    const Coordinates counters = ir::indicesOver(joined.shape);
    const auto isSteady = [&](const Expr& offset) {
      return ir::strideAlong(offset, counters.back()).has_value();
    };
    if (llvm::all_of(offsets(joined.coordinates(counters)), isSteady)) return joined;
  }
  return *this;
}

Sweep Sweep::withUsefulLanes(int lanes) const {
  const auto isShort = [&](const Expr& size) { return passes::typicalSize(size) * 4 <= lanes; };
  const auto longer = std::ranges::find_if_not(shape.rbegin(), shape.rend(), isShort);
  if (longer == shape.rbegin() || longer == shape.rend()) return *this;
  const ptrdiff_t axis = shape.rend() - longer - 1;
  Sweep moved{shape, [axis, original = coordinates](std::span<const Expr> counters) {
                Coordinates at(counters.begin(), counters.end());
                std::rotate(at.begin() + axis, at.end() - 1, at.end());
                return original(at);
              }};
  std::rotate(moved.shape.begin() + axis, moved.shape.begin() + axis + 1, moved.shape.end());
  return moved;
}

std::vector<Expr> offsetsRead(const codegen::Fusion& fusion, mlir::Value tensor, const Coordinates& at) {
  const codegen::Footprint footprint = codegen::footprintOf(tensor, at);
  std::vector<Expr> offsets = footprint.padGuards;
  for (const ir::Access& access : footprint.inputs) offsets.push_back(access.offset());
  if (llvm::any_of(fusion.body(), llvm::IsaPred<ir::GatherOp, ir::ConcatOp, ir::IotaOp, ir::ElementsOp>))
    llvm::append_range(offsets, at);
  return offsets;
}

void forEachVectorOfShare(Task& task, const Sweep& sweep, int lanes, const Expr& cost,
                          const std::function<void(const Coordinates&, const Lanes&)>& body,
                          Unrolling unrolling) {
  const Expr length = sweep.shape.back();
  // A long line is cut into pieces, so that it is shared too.
  const int64_t vectorsPerPiece =
      std::max<int64_t>(kElementsPerTask / lanes / std::max<int64_t>(passes::typicalSize(cost), 1), 4);
  const int64_t piece = vectorsPerPiece * lanes;
  const bool isCut = !provablyAtMost(length, piece);
  Shape lines = sweep.shape;
  lines.back() = isCut ? ceilDiv(length, piece) : min(length, 1);
  const Expr most = max(floorDiv(kElementsPerTask, max(min(length, piece) * cost, lanes)), 1);
  task.forEachOfShare(lines, most, [&](Coordinates counters) {
    const Expr start = counters.back() * piece;
    const int step = length.knownDivisor() % lanes == 0 ? lanes : 1;
    const Expr count =
        isCut ? task.let(min(floorDiv(length - start, step), piece / step), piece / step + 1) * step : length;
    task.forEachVector(
        count, lanes,
        [&](const Expr& position, const Lanes& some) {
          counters.back() = start + position;
          body(sweep.coordinates(counters), some);
        },
        unrolling);
  });
}

}  // namespace planish::cpu
