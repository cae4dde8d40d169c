#include "targets/common/squares.h"

#include "passes/passes.h"

namespace planish::codegen {
namespace {

// Exchanges the two corners of each block of a square, for ever smaller blocks.
Vals transposed(Vals rows) {
  const int side = static_cast<int>(rows.size());
  for (int half = side / 2; half > 0; half /= 2) {
    std::array<llvm::SmallVector<int64_t>, 2> orders;
    for (const int lane : llvm::seq(side)) {
      orders[0].push_back((lane & half) != 0 ? side + lane - half : lane);
      orders[1].push_back(orders[0].back() + half);
    }
    for (const int row : llvm::seq(side)) {
      if ((row & half) != 0) continue;
      const Val first = codegen::shuffle(rows[row], rows[row + half], orders[0]);
      rows[row + half] = codegen::shuffle(rows[row], rows[row + half], orders[1]);
      rows[row] = first;
    }
  }
  return rows;
}

}  // namespace

bool isRepeatable(const Fusion& fusion) {
  constexpr int64_t kMostOperations = 24;
  const ir::TensorType type = ir::typeOf(fusion.result());
  return !fusion.op()->hasAttr(passes::kInPlaceAttribute) && !type.layout().hasPadding(type.shape()) &&
         std::ssize(fusion.body().getOperations()) <= kMostOperations;
}

std::optional<Squares> Squares::find(const Fusion& fusion, const Shape& loops, Placing place, int side) {
  const auto fits = [&](const Expr& size) { return !provablyAtMost(size, side - 1); };
  if (side < 2 || loops.empty() || !fits(loops.back()) || !isRepeatable(fusion) ||
      llvm::any_of(fusion.body(), llvm::IsaPred<ir::GatherOp, ir::ConcatOp, ir::PadOp>))
    return std::nullopt;
  const Coordinates counters = ir::indicesOver(loops);
  const std::vector<ir::Access> inputs = footprintOf(fusion.mapped(), place(counters)).inputs;
  Squares squares;
  squares.place_ = std::move(place);
  squares.side_ = side;
  for (size_t& across = squares.across_; across + 1 < loops.size(); ++across) {
    for (const ir::Access& input : inputs) {
      const auto isSame = [&](const ir::Access& other) { return other.root == input.root; };
      const Expr offset = input.offset();
      if (fits(loops[across]) && ir::strideAlong(offset, counters[across]) == Expr(1) &&
          offset.dependsOn(counters.back()) && ir::strideAlong(offset, counters.back()) != Expr(1) &&
          llvm::count_if(inputs, isSame) == 1)
        squares.turned_.push_back(input);
    }
    if (!squares.turned_.empty()) return squares;
  }
  return std::nullopt;
}

void Squares::emit(Kernel& kernel, const Coordinates& corner) const {
  const Lanes lanes = kernel.makeLanes(side_);
  const auto countersAt = [&](const Expr& row, const Expr& column) {
    Coordinates counters = corner;
    counters[across_] = counters[across_] + row;
    counters.back() = counters.back() + column;
    return counters;
  };
  std::vector<Elements> rows(side_, Elements(kernel, lanes));
  for (const ir::Access& input : turned_) {
    Vals columns;
    for (const int column : llvm::seq(side_)) {
      Coordinates at;
      for (const Expr& coordinate : input.coordinates)
        at.push_back(coordinate.at(countersAt(lanes.index, column)));
      columns.push_back(Elements(kernel, lanes).read(input.root, at));
    }
    for (const auto [row, value] : llvm::zip(rows, transposed(columns))) row.provide(input.root, value);
  }
  for (const int row : llvm::seq(side_)) {
    const Coordinates at = place_(countersAt(row, lanes.index));
    rows[row].write(at, rows[row].read(kernel.fusion().mapped(), at));
  }
}

}  // namespace planish::codegen
