// Both kinds cover an extent with whole vectors, of which the last may overlap the one before.
#include "targets/cpu/irregular_maps.h"

#include <ranges>

#include "passes/matching.h"
#include "targets/common/squares.h"

namespace planish::cpu {
namespace {

bool canRepeat(Task& task) { return codegen::isRepeatable(task.fusion()) && !task.hasLongChains(); }

Expr startOfVector(Task& task, const Expr& number, int lanes, const Expr& extent) {
  return task.let(min(number * lanes, extent - lanes), max(extent - lanes + 1, 1));
}

void mapVector(Task& task, const Coordinates& at, const Lanes& lanes) {
  Elements elements(task, lanes);
  elements.write(at, elements.read(task.fusion().mapped(), at));
}

// Whether reading takes the same way through pads and concatenations for every `index`, and moves by a
// stride.
bool isSteady(mlir::Value tensor, Coordinates at, const Expr& index) {
  const auto fails = [](const Expr& guard) { return provablyNonNegative(-guard - 1); };
  mlir::Operation* op = tensor.getDefiningOp();
  if (op == nullptr) return ir::strideAlong(ir::Access{tensor, at, {}}.offset(), index).has_value();
  if (auto concat = mlir::dyn_cast<ir::ConcatOp>(op)) {
    Expr& position = at[concat.getAxis()];
    for (const mlir::Value part : concat.getParts()) {
      const Expr& size = ir::shapeOf(part)[concat.getAxis()];
      const bool isWithin = provablyNonNegative(position) && provablyAtMost(position, size - 1);
      if (!fails(position) && !fails(size - 1 - position) &&
          ((position.dependsOn(index) && !isWithin) || !isSteady(part, at, index)))
        return false;
      position = position - size;
    }
    return true;
  }
  if (auto pad = mlir::dyn_cast<ir::PadOp>(op)) {
    const std::vector<Expr> guards = ir::padGuards(pad, at);
    if (llvm::any_of(guards, fails)) return true;
    if (llvm::any_of(guards, [&](const Expr& guard) { return guard.dependsOn(index); })) return false;
  }
  if (passes::onlyMoves(op)) return isSteady(op->getOperand(0), ir::sourceCoordinates(op, at), index);
  return mlir::isa<ir::GatherOp>(op) ||
         llvm::all_of(llvm::SetVector<mlir::Value>(op->operand_begin(), op->operand_end()),
                      [&](mlir::Value operand) { return isSteady(operand, at, index); });
}

struct Piece {
  int64_t start;
  int64_t length;
};

// None if there would be too many.
std::vector<Piece> piecesOf(mlir::Value tensor, const Sweep& sweep, int64_t length) {
  constexpr size_t kMostPieces = 12;
  const auto holds = [&](Piece piece) {
    Coordinates counters = ir::indicesOver(sweep.shape);
    const Expr index = Expr::index(static_cast<int>(counters.size()), piece.length);
    counters.back() = index + piece.start;
    return isSteady(tensor, sweep.coordinates(counters), index);
  };
  if (holds({0, length})) return {};
  std::vector<Piece> pieces;
  for (int64_t start = 0; start < length; start += pieces.back().length) {
    if (pieces.size() == kMostPieces) return {};
    const auto lengths = std::views::iota(int64_t{2}, length - start + 1);
    const auto tooLong = std::ranges::partition_point(lengths, [&](int64_t n) { return holds({start, n}); });
    pieces.push_back({start, 1 + static_cast<int64_t>(tooLong - lengths.begin())});
  }
  return pieces;
}

// The widest vector that fits.
int lanesWithin(int64_t extent, int most) {
  return static_cast<int>(std::min<int64_t>(llvm::bit_floor<uint64_t>(extent), most));
}

}  // namespace

bool emitInPieces(Task& task, const Sweep& sweep, int lanes) {
  const int64_t length = sweep.shape.back().asConstant().value_or(0);
  if (length < 2 || !canRepeat(task)) return false;
  const std::vector<Piece> pieces = piecesOf(task.fusion().mapped(), sweep, length);
  if (pieces.empty()) return false;
  // A long line is shared, and each share has its part of every piece.
  const int64_t shares = llvm::divideCeil(length, kElementsPerTask);
  Shape lines = sweep.shape;
  lines.back() = shares;
  task.forEachOfShare(lines, std::max<int64_t>(kElementsPerTask / length, 1), [&](Coordinates counters) {
    const Expr share = counters.back();
    for (const Piece& piece : pieces) {
      const Lanes some = task.makeLanes(lanesWithin(piece.length, lanes));
      const auto mapFrom = [&](const Expr& first) {
        counters.back() = piece.start + first + some.index;
        mapVector(task, sweep.coordinates(counters), some);
      };
      const int64_t whole = piece.length / some.count;
      task.forEach(floorDiv(share * whole, shares), floorDiv((share + 1) * whole, shares), whole,
                   [&](const Expr& vector) { mapFrom(vector * some.count); });
      if (piece.length % some.count != 0)
        task.when(share + 1 - shares, [&] { mapFrom(piece.length - some.count); });
    }
  });
  return true;
}

bool emitInSquares(Task& task, const Sweep& sweep, int lanes) {
  constexpr int kLongestSide = 8;
  const int side = std::min(lanes, kLongestSide);
  const auto found = codegen::Squares::find(task.fusion(), sweep.shape, sweep.coordinates, side);
  if (!found || !canRepeat(task)) return false;
  const size_t across = found->across();
  const size_t last = sweep.shape.size() - 1;
  // Two squares take whole cache lines of the inputs, and a row of squares whole lines of the result.
  const Expr& height = sweep.shape[across];
  const Expr& width = sweep.shape[last];
  const int band = provablyAtMost(height, 2 * side - 1) ? side : 2 * side;
  Shape squares = sweep.shape;
  squares[across] = ceilDiv(height, band);
  squares[last] = ceilDiv(width, side);
  const auto turn = [&](Coordinates corner) {
    const Expr top = startOfVector(task, corner[across], band, height);
    corner[last] = startOfVector(task, corner[last], side, width);
    task.forEach(band / side, [&](const Expr& square) {
      corner[across] = top + square * side;
      found->emit(task, corner);
    });
  };
  const auto gather = [&](Coordinates at) {
    const Expr top = at[across] * band;
    const Lanes some = task.firstLanes(side, width - at[last] * side);
    at[last] = at[last] * side + some.index;
    task.forEach(top, min(top + band, height), height, [&](const Expr& row) {
      at[across] = row;
      mapVector(task, sweep.coordinates(at), some);
    });
  };
  task.forEachOfShare(squares, kElementsPerTask / band / side, [&](const Coordinates& square) {
    task.when(min(height - band, width - side), [&] { turn(square); }, [&] { gather(square); });
  });
  return true;
}

}  // namespace planish::cpu
