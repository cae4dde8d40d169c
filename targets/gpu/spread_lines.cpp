// A scatter takes its updates in order, and threads have none. So it becomes scatters of integers, whose
// order makes no difference, and maps.
#include "ir/segments.h"
#include "passes/long_work.h"
#include "passes/matching.h"
#include "passes/scatters.h"
#include "targets/gpu/lines.h"

namespace planish::gpu {
namespace {

using ir::Reduction;
using ir::Value;
using passes::expected;
using passes::filledLike;
using passes::lastUpdates;
using passes::pick;
using passes::pickNumbered;
using passes::withCheckedLength;

// An int32 in the order of `x`, or in the reverse, with NaN above all.
Value extremeThroughIntegers(Value x, Value positions, Value updates, bool isMinimum) {
  const bool isReal = isFloat(x.dtype());
  // Each of these undoes itself.
  const auto ordered = [&](Value bits) {
    if (x.dtype() == DType::u32) return bits ^ INT32_MIN;
    return isReal ? where(less(bits, 0), bits ^ INT32_MAX, bits) : bits;
  };
  const auto directed = [&](Value key) { return isMinimum ? ~key : key; };
  const auto keyOf = [&](Value y) {
    if (!isReal) return directed(ordered(cast(y, DType::i32)));
    return where(isNan(y), INT32_MAX, directed(ordered(bitcast(widened(y), DType::i32))));
  };
  const Value bits = ordered(directed(scatter(keyOf(x), -1, positions, keyOf(updates), Reduction::maximum)));
  return cast(isReal ? bitcast(bits, DType::f32) : bits, x.dtype());
}

// Each place sums whole multiples of a unit that its largest update sets, far below that one's last bit.
Value sumThroughIntegers(Value positions, Value updates, const Expr& places) {
  const DType real = updates.dtype();
  const FloatFormat format(real);
  const DType word = format.bits == 64 ? DType::i64 : DType::i32;
  const int64_t one = int64_t{1} << format.fraction;
  const int bits = 62 - static_cast<int>(std::bit_width<uint64_t>(
                            std::clamp<int64_t>(updates.size(-1).bounds().high, 1, INT32_MAX)));
  const auto scaled = [&](Value x, Value exponent) {
    const auto power = [&](Value n) { return bitcast(cast(n + format.bias, word) * one, real); };
    return x * power(exponent / 2) * power(exponent - exponent / 2);
  };
  const auto sumsOf = [&](Value terms) {
    return scatter(filledLike(terms, places, DType::i64), -1, positions,
                   withCheckedLength(terms, terms.size(-1)), Reduction::sum);
  };
  const Value exponents = cast((bitcast(updates, word) & (format.notFinite() * one)) / one, DType::i32);
  const Value tops =
      scatter(filledLike(updates, places, DType::i32), -1, positions, exponents, Reduction::maximum);
  const Value top = pick(tops, positions);
  const Value units = scaled(updates, (bits - 1 + format.bias) - top);
  const Value infinities = where(equal(exponents, format.notFinite()),
                                 cast(~less(updates, 0), DType::i64) * kPlusInfinity +
                                     cast(~less(0, updates), DType::i64) * kMinusInfinity,
                                 0);
  const Value sums =
      sumsOf(where(equal(top, format.notFinite()), infinities, cast(round(units), DType::i64)));
  Value total = cast(sums, real);
  if (format.fraction > bits / 2 + 8) {
    const double finer = std::ldexp(1, bits);
    total = total + cast(sumsOf(cast((units - round(units)) * finer, DType::i64)), real) / finer;
  }
  const auto infinity = [&](Value count) { return where(less(0, count), fullLike(total, INFINITY), 0); };
  return where(equal(tops, format.notFinite()), infinity(sums & UINT32_MAX) - infinity(sums / kMinusInfinity),
               scaled(total, tops - (bits - 1 + format.bias)));
}

// Each part of the updates has sums of its own. The parts fill the GPU once, if they are long enough for
// that.
int64_t updatesInPart(const ir::Graph& graph, ir::ScatterOp op, const SharedSums& block,
                      const Hardware& hardware) {
  const Expr& count = ir::shapeOf(op.getUpdates()).back();
  const int64_t atOnce = hardware.multiprocessors * std::clamp(hardware.sharedBytes / block.bytes, 1, 4);
  const int64_t parts =
      std::max<int64_t>(atOnce / std::max<int64_t>(expected(graph, ir::product(block.grid)), 1), 1);
  const int64_t shortest =
      std::max<int64_t>((count.isConstant() ? 4 : 32) * ir::shapeOf(op).back().constantTerm(), 4096);
  const int64_t length =
      std::min(std::max(divideUp(expected(graph, count), parts), shortest), SharedSums::kMostUpdates);
  // A divisor spares the padding.
  for (int64_t longer = length; longer <= std::min(length + length / 8, SharedSums::kMostUpdates); ++longer)
    if (count.knownDivisor() % longer == 0) return longer;
  return length;
}

// Null if it is fine as it is.
Value spreadSum(ir::Graph& graph, ir::ScatterOp op, Value positions, const Hardware& hardware) {
  const Value x = graph(op.getSource());
  const Value updates = widened(graph(op.getUpdates()));
  const int64_t places = expected(graph, x.size(-1));
  const int64_t count = expected(graph, updates.size(-1));
  // A block would read and write rows an element at a time.
  const bool hasRows = passes::movesRows(positions, updates);
  const auto plus = [&](Value sums) { return cast(widened(x) + sums, x.dtype()); };
  if (const auto block = SharedSums::of(op, hardware); block && !(hasRows && count < 8 * places)) {
    const int64_t length = updatesInPart(graph, op, *block, hardware);
    if (ir::provablyAtMost(updates.size(-1), length)) return {};
    return plus(passes::sumOfParts(graph(op.getPositions()), updates, x.size(-1), length));
  }
  if (!hasRows || places < 2 * count) return plus(sumThroughIntegers(positions, updates, x.size(-1)));
  // Most rows get nothing, so the sums lie where each one's last update does.
  const Value last = lastUpdates(positions, x.size(-1));
  return plus(pickNumbered(sumThroughIntegers(pick(last, positions) - 1, updates, updates.size(-1)), last));
}

Value spreadScatter(ir::Graph& graph, ir::ScatterOp op, const Hardware& hardware) {
  constexpr int64_t kFewSteps = 16;
  const Value x = graph(op.getSource());
  const Value updates = graph(op.getUpdates());
  if (!hardware.hasGlobalAtomics && !SharedSums::of(op, hardware)) return {};
  if (ir::sumsSegments(op) || isAtomic(op) || op.getReduction() == Reduction::product ||
      (ir::provablyAtMost(updates.size(-1), kFewSteps) &&
       ir::provablyAtMost(product(x.shape()), kFewSteps * 1024)))
    return {};
  const Value positions = passes::withoutRepeats(passes::positionsOf(graph, op));
  const std::optional<Reduction> reduction = op.getReduction();
  if (!reduction) return passes::asGather(x, positions, updates);
  if (*reduction != Reduction::sum || x.dtype() == DType::boolean)
    return byteWidth(x.dtype()) > 4
               ? Value()
               : extremeThroughIntegers(x, positions, updates, *reduction == Reduction::minimum);
  if (isFloat(x.dtype())) return spreadSum(graph, op, positions, hardware);
  return cast(scatter(cast(x, DType::i32), -1, positions, cast(updates, DType::i32), Reduction::sum),
              x.dtype());
}

// Each part of a long line continues from the total of those before it.
Value spreadScan(ir::Graph& graph, ir::ScanOp op, const Hardware& hardware) {
  constexpr int64_t kPart = 4096;
  const Value x = graph(op.getSource());
  const int axis = x.rank() - 1;
  // A needless launch costs little beside a missing one, so a vector of dynamic length counts as long.
  const int64_t length = x.rank() == 1 ? x.size(0).bounds().high : expected(graph, x.size(axis));
  if (op.getLogarithmic() || length <= 4 * kPart ||
      expected(graph, product(std::span(x.shape()).first(axis))) >= hardware.multiprocessors)
    return {};
  const Reduction kind = op.getReduction();
  const ir::Scalar nothing = identityOf(kind, widened(x).dtype());
  const int64_t part = passes::partLength(x.size(axis), kPart);
  const Value parts = moveAxis(passes::inParts(widened(x), axis, part, nothing), 0, axis);
  Shape ahead(x.rank());
  ahead.back() = 1;
  Shape behind(x.rank());
  behind.back() = -1;
  const Value earlier = scan(kind, pad(reduce(kind, parts, {-1}), ahead, behind, nothing), -1);
  const auto function = kind == Reduction::sum       ? ir::ScalarOp::add
                        : kind == Reduction::product ? ir::ScalarOp::mul
                        : kind == Reduction::maximum ? ir::ScalarOp::maximum
                                                     : ir::ScalarOp::minimum;
  const Value totals =
      cast(ir::apply(function, {unsqueeze(earlier, {-1}), scan(kind, parts, -1)}), x.dtype());
  Shape shape = x.shape();
  shape.back() = parts.size(axis) * part;
  return slice(reshape(totals, shape), axis, 0, x.size(axis));
}

}  // namespace

void spreadLines(ir::Graph& graph, const Hardware& hardware) {
  passes::rewriteAll<ir::ScatterOp>(graph, [&](auto op) { return spreadScatter(graph, op, hardware); });
  passes::rewriteAll<ir::ScanOp>(graph, [&](auto op) { return spreadScan(graph, op, hardware); });
  passes::rewriteAll<ir::SortOp>(graph, [&](ir::SortOp op) {
    const Value x = graph(op.getSource());
    if (ir::provablyAtMost(x.size(-1), INT32_MAX)) return Value();
    return withCheckedLength(graph(graph.builder().clone(*op)->getResult(0)), x.size(-1));
  });
}

}  // namespace planish::gpu
