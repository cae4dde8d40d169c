// The gradient of each primitive. `g` is the gradient by its result `y`.
#include <cmath>
#include <numbers>
#include <numeric>

#include "ir/segments.h"
#include "passes/transforms.h"

namespace planish::passes {
namespace {

using namespace ir;  // NOLINT(*-using-namespace): rules are written in the builder's words

// What a `where` did not pick gets the gradient 0, and must pass that on even where its slope is not finite.
Value times(Value g, Value slope) {
  if (const auto same = knownSplat(g.mlir()); same && same->real() != 0) return g * slope;
  if (const auto same = knownSplat(slope.mlir()); same && std::isfinite(same->real())) return g * slope;
  return where(equal(g, 0) & ~less(abs(slope), INFINITY), 0, g * slope);
}

Value geluSlope(Value x) {
  constexpr double kDensityAtZero = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return (1 + erf(x * (1 / std::numbers::sqrt2))) * 0.5 + x * exp(x * x * -0.5) * kDensityAtZero;
}

Value geluTanhSlope(Value x) {
  constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715;
  const Value gate = sigmoid(x * (1 + x * x * kCubic) * kScale);
  return gate + times(gate * (1 - gate), x * (1 + x * x * (3 * kCubic)) * kScale);
}

// `own` is the operand in question, and `other` the second of a binary function.
Value mapGradient(MapOp map, size_t position, Value y, Value g) {
  using F = ScalarOp;
  Graph& graph = y.graph();
  const Value own = graph(map.getOperand(position));
  const Value first = graph(map.getArguments().front());
  const Value other = position == 0 ? graph(map.getArguments().back()) : first;
  switch (map.getFunction()) {
    case F::add: return g;
    case F::sub: return position == 0 ? g : -g;
    case F::mul: return times(g, other);
    case F::div: return times(g, position == 0 ? 1 / other : -y / own);
    case F::rem:
    case F::mod: return position == 0 ? g : times(g, -round((other - y) / own));
    case F::pow:
      return times(g, position == 0 ? where(equal(other, 0), 0, other * pow(own, other - 1))
                                    : where(equal(other, 0), 0, y * log(other)));
    case F::minimum:
    case F::maximum:
      if (map->hasAttr(kReluAttribute)) return where(lessEqual(y, 0), 0, g);
      return where(equal(own, other), g * 0.5, where(equal(other, y), 0, g));
    case F::neg: return -g;
    case F::abs: return where(less(own, 0), -g, where(equal(own, 0), 0, g));
    case F::floor:
    case F::ceil:
    case F::round: return {};
    case F::sqrt: return times(g, 0.5 / y);
    case F::exp: return times(g, y);
    case F::expm1: return times(g, exp(own));
    case F::log: return times(g, 1 / own);
    case F::log1p: return times(g, 1 / (1 + own));
    case F::sin: return times(g, cos(own));
    case F::cos: return times(g, -sin(own));
    case F::atan: return times(g, 1 / (1 + own * own));
    case F::tanh: return times(g, 1 - y * y);
    case F::erf: return times(g, exp(-own * own) * (2 * std::numbers::inv_sqrtpi));
    case F::sigmoid: return times(g, y * (1 - y));
    case F::gelu: return times(g, geluSlope(own));
    case F::geluTanh: return times(g, geluTanhSlope(own));
    case F::select: return position == 1 ? where(first, g, 0) : where(first, 0, g);
    case F::cast: return cast(g, own.dtype());
    default:
      if (isMarker(map)) return g;
      graph.fail(stringifyScalarOp(map.getFunction()).str(), " has no gradient");
  }
}

Value reversed(Value lines) { return slice(lines, -1, lines.size(-1) - 1, lines.size(-1), -1); }

// Of the elements before each one in its line.
Value productBefore(Value lines) {
  Shape before(lines.rank());
  Shape after(lines.rank());
  before.back() = 1;
  after.back() = -1;
  return scan(Reduction::product, pad(lines, before, after, 1), -1);
}

// Equal extremes share the gradient.
Value reduceGradient(Reduction reduction, Value x, Value y, Value g) {
  std::vector<int64_t> axes(x.rank() - y.rank());
  std::iota(axes.begin(), axes.end(), y.rank());
  g = unsqueeze(g, axes);
  if (reduction == Reduction::sum)
    return view(g, x.shape(), [&](Coordinates at) {
      std::fill(at.begin() + y.rank(), at.end(), 0);
      return at;
    });
  if (reduction == Reduction::product) {
    Shape shape = y.shape();
    shape.push_back(product(std::span(x.shape()).subspan(y.rank())));
    const Value lines = reshape(x, shape);
    return g * reshape(productBefore(lines) * reversed(productBefore(reversed(lines))), x.shape());
  }
  const Value isExtreme = equal(x, unsqueeze(y, axes)) | isNan(x);
  const Value ties = reduce(Reduction::sum, cast(isExtreme, widened(x).dtype()), axes, true);
  return where(isExtreme, cast(widened(g) / ties, x.dtype()), 0);
}

Value concatGradient(ConcatOp op, size_t position, Value g) {
  const auto axis = static_cast<int64_t>(op.getAxis());
  Expr start;
  for (mlir::Value part : op.getParts().take_front(position)) start = start + shapeOf(part)[axis];
  return slice(g, axis, start, shapeOf(op.getOperand(position))[axis]);
}

Value padGradient(PadOp op, Value g) {
  Shape before;
  Shape after;
  for (const auto [amount, inner, outer] : llvm::zip(op.getBefore(), shapeOf(op.getSource()), g.shape())) {
    before.push_back(-amount);
    after.push_back(inner + amount - outer);
  }
  if (!llvm::all_of(llvm::concat<Expr>(before, after),
                    [](const Expr& cut) { return provablyAtMost(cut, 0); }))
    return pad(g, before, after);
  return view(g, shapeOf(op.getSource()), [&](Coordinates at) {
    for (const auto [coordinate, amount] : llvm::zip(at, op.getBefore())) coordinate = coordinate + amount;
    return at;
  });
}

Value scatterGradient(ScatterOp op, bool isByUpdates, Value y, Value g) {
  Graph& graph = g.graph();
  const Value source = graph(op.getSource());
  const Value updates = graph(op.getUpdates());
  const Value given = graph(op.getPositions());
  const Value positions = sumsSegments(op) ? segmentOfEach(given, updates.size(-1)) : given;
  const auto there = [&](Value x) {
    return gather(x, updates.shape(), std::identity(), {positions}, {x.rank() - 1});
  };
  if (op.getReduction() == Reduction::sum) return isByUpdates ? there(g) : g;
  if (op.getReduction() == Reduction::product) graph.fail("a scatter that multiplies has no gradient");
  if (op.getReduction()) {
    const Value stays = cast(equal(source, y), g.dtype());
    const Value wins = cast(equal(updates, there(y)), g.dtype());
    const Value share = g / scatter(stays, -1, positions, wins, Reduction::sum);
    return isByUpdates ? there(share) * wins : share * stays;
  }
  // Only the last update of a position counts.
  const Value turns = iota(graph, updates.shape(), [](const Coordinates& at) { return at.back(); });
  const Value last = scatter(full(graph, g.shape(), DType::i64, -1), -1, positions, turns);
  return isByUpdates ? where(equal(there(last), turns), there(g), 0) : where(less(last, 0), g, 0);
}

Value normalizeGradient(NormalizeOp op, Value x, Value y, Value g) {
  const auto centre = [&](Value values) {
    return op.getCentered() ? values - mean(values, {-1}, true) : values;
  };
  const Value deviation = centre(x);
  const Value scale = 1 / sqrt(mean(deviation * deviation, {-1}, true) + op.getEpsilon().convertToDouble());
  return (centre(g) - y * mean(g * y, {-1}, true)) * scale;
}

}  // namespace

Value gradientBy(mlir::OpOperand& operand, Value gradient) {
  const Value g = gradient;
  Graph& graph = g.graph();
  mlir::Operation* owner = operand.getOwner();
  const size_t position = operand.getOperandNumber();
  const Value x = graph(operand.get());
  const Value y = graph(owner->getResult(0));
  return llvm::TypeSwitch<mlir::Operation*, Value>(owner)
      .Case([&](MapOp op) { return mapGradient(op, position, y, g); })
      .Case<ReshapeOp, CopyOp>([&](auto) { return reshape(g, x.shape()); })
      .Case([&](TransposeOp op) {
        std::vector<int> inverse(x.rank());
        for (const auto [to, from] : llvm::enumerate(op.getPermutation()))
          inverse[from] = static_cast<int>(to);
        return transpose(g, inverse);
      })
      .Case([&](ViewOp op) { return unview(g, x.shape(), op.getCoordinates()); })
      .Case([&](PadOp op) { return padGradient(op, g); })
      .Case([&](ConcatOp op) { return concatGradient(op, position, g); })
      .Case([&](GatherOp op) { return writeBack(fullLike(x, 0), op, g, Reduction::sum); })
      .Case([&](ReduceOp op) { return reduceGradient(op.getReduction(), x, y, g); })
      .Case([&](ContractionOp op) {
        return position == 0 ? contraction(g, moveAxis(graph(op.getRhs()), 1, 2))
                             : contraction(moveAxis(graph(op.getLhs()), 1, 2), g);
      })
      .Case([&](ScanOp op) {
        if (op.getReduction() != Reduction::sum || op.getLogarithmic())
          graph.fail("of the running totals, only a plain sum has a gradient");
        return reversed(scan(Reduction::sum, reversed(g), -1));
      })
      .Case([&](ScatterOp op) { return scatterGradient(op, position != 0, y, g); })
      .Case([&](SoftmaxOp) {
        // A row that attention blanks out is NaN, and gets the gradient 0.
        const Value weighted = times(widened(g), widened(y));
        return cast(weighted - times(reduce(Reduction::sum, weighted, {-1}, true), widened(y)), x.dtype());
      })
      .Case([&](NormalizeOp op) {
        return cast(normalizeGradient(op, widened(x), widened(y), widened(g)), x.dtype());
      })
      .Default([&](mlir::Operation* op) -> Value {
        graph.fail(op->getName().stripDialect().str(), " has no gradient");
      });
}

}  // namespace planish::passes
