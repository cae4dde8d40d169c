// Scatters that add floats, as atomic additions of integers in shared memory, whose order makes no
// difference.
//
// A round sums the bits that the updates have within one window of exponents, exactly. The first window ends
// at the largest update, and further rounds are only for the updates that have bits below it.
#include <bit>

#include "ir/segments.h"
#include "passes/long_work.h"
#include "targets/common/math.h"
#include "targets/common/scalar_ops.h"
#include "targets/gpu/lines.h"
#include "targets/gpu/team.h"

namespace planish::gpu {
namespace {

constexpr int kMostChannels = 4;
// A thread takes this many columns at once, and this many such groups of an update.
constexpr int kColumnsInGroup = 8;
constexpr int kGroupsInThread = 2;

// A float, as a whole number whose lowest bit stands at `place`.
struct Digits {
  Val magnitude;
  Val place;
  Val top;  // above its highest bit
  Val isNegative;
};

class Emitter {
 public:
  Emitter(BlockKernel& kernel, ir::ScatterOp scatter, const SharedSums& block, Team team)
      : kernel_(kernel),
        scatter_(scatter),
        block_(block),
        team_(team),
        format_(ir::dtypeOf(scatter)),
        places_(ir::shapeOf(scatter).back().constantTerm()),
        updates_(ir::shapeOf(scatter.getUpdates()).back()),
        window_(63 -
                static_cast<int>(std::bit_width<uint64_t>(std::max<int64_t>(updates_.bounds().high, 1)))),
        own_(std::min(block.columns, kColumnsInGroup)),
        first_(
            ir::delinearize(kernel.bind(kernel.index(kernel.block()), ir::product(block.grid)), block.grid)) {
    if (block.columnAxis) first_[*block.columnAxis] = first_[*block.columnAxis] * block.columns;
  }

  void emit() {
    kernel_.awaitInputs();
    const Val thread = kernel_.index(kernel_.thread());
    const Val count = kernel_.value(updates_);
    Vals state = largest(kernel_.forRange(thread, count, team_.size, Vals(block_.channels, kernel_.i32(1)),
                                          [&](Val update, Vals tops) {
                                            for (int channel = 0; Val& top : tops)
                                              top = max(top, digitsOf(update, channel++).top);
                                            return tops;
                                          }));
    // The tops are followed by the range of this thread's updates, and whether it is the first round.
    llvm::append_values(state, divideUnsigned(thread, sharers()), count, kernel_.i32(1));
    const auto topsOf = [&](const Vals& all) { return Vals(all.begin(), all.begin() + block_.channels); };
    kernel_.whileLoop(
        state, [&](const Vals& now) { return reduceLanes(vectorOf(padded(topsOf(now))), higher) > 0; },
        [&](const Vals& now) {
          clear();
          const Vals left = addWindow(topsOf(now), now.end()[-3], now.end()[-2]);
          kernel_.barrier();
          flush(topsOf(now), now.back() > 0);
          kernel_.barrier();
          Vals next = largest(topsOf(left));
          llvm::append_values(next, left.end()[-2], left.back(), kernel_.i32(0));
          return next;
        });
  }

 private:
  static Val higher(Val a, Val b) { return max(a, b); }
  static Vals padded(Vals values) {
    values.resize(kMostChannels, values[0]);
    return values;
  }

  // The threads that have one update, each for its own columns.
  int sharers() const { return std::max(groups() / kGroupsInThread, 1); }
  int groups() const { return block_.columns / own_; }
  int64_t planeWords() const { return places_ * block_.columns; }
  // The place of what is not finite, which is a window above all else.
  int infinitePlace() const { return format_.notFinite() + 64; }

  Vals largest(Vals tops) {
    for (Val& top : tops) top = combineOver(kernel_, team_, top, higher);
    return tops;
  }

  Coordinates at(int channel, const Expr& column, const Expr& position) const {
    Coordinates line = first_;
    if (block_.channelAxis) line[*block_.channelAxis] = channel;
    if (block_.columnAxis) line[*block_.columnAxis] = column;
    return along(line, position);
  }
  Expr firstColumn() const { return block_.columnAxis ? first_[*block_.columnAxis] : 0; }
  Expr allColumns() const {
    return block_.columnAxis ? ir::shapeOf(scatter_->getResult(0))[*block_.columnAxis] : 1;
  }

  // A column has a bank of its own.
  Pointer wordOf(int channel, int half, Val slot) {
    return kernel_.shared(kernel_.integerType(32), 0) + slot + (2 * channel + half) * planeWords();
  }

  Digits digitsOf(Val update, int channel) {
    const Val x = Elements(kernel_).read(scatter_.getUpdates(),
                                         at(channel, firstColumn(), kernel_.bind(update, updates_)));
    const Val bits = bitcast(x, kernel_.integerType(format_.bits));
    const Val exponent = convert(bits >> format_.fraction, kernel_.integerType(32)) & format_.notFinite();
    const int64_t hidden = int64_t{1} << format_.fraction;
    const Val fraction = convert(bits & (hidden - 1), kernel_.integerType(64));
    const Val isFinite = exponent < format_.notFinite();
    const Val infinities = select(fraction > 0, kPlusInfinity + kMinusInfinity,
                                  select(bits < 0, fraction.like(kMinusInfinity), kPlusInfinity));
    return {select(isFinite, select(exponent > 0, fraction | hidden, fraction), infinities),
            select(isFinite, max(exponent, 1), infinitePlace()),
            select(isFinite, max(exponent, 1) + format_.fraction + 1, infinitePlace() + window_),
            isFinite & (bits < 0)};
  }

  void clear() {
    kernel_.forRange(kernel_.thread(), 2 * block_.channels * planeWords(), team_.size,
                     [&](Val word) { wordOf(0, 0, word).store(kernel_.i32(0)); });
    kernel_.barrier();
  }

  // Of an update, in one of this thread's groups. Threads with other updates take theirs in other orders, so
  // that no two meet in a bank.
  Vals slotsOf(Val update, int turn) {
    const Val thread = kernel_.thread();
    const Val start = ((thread & (groups() - 1)) ^ (turn * sharers())) * own_;
    const int width = std::min(own_, lanesDividing(allColumns(), DType::u8));
    const Lanes lanes = kernel_.makeLanes(width);
    Vals slots;
    for (int column = 0; column < own_; column += width) {
      const Val vector = divideUnsigned(kernel_.value(firstColumn()) + kernel_.index(start + column), width);
      const Expr columns = kernel_.bindClamped(vector, floorDiv(allColumns(), width)) * width + lanes.index;
      const Val positions =
          Elements(kernel_, lanes)
              .read(scatter_.getPositions(), at(0, columns, kernel_.bind(update, updates_)));
      for (int lane = 0; lane < width; ++lane)
        slots.push_back(convert(positions.spread(width)[lane], kernel_.integerType(32)) * block_.columns +
                        start + column + lane);
    }
    for (int distance = 1; distance < own_; distance *= 2) {
      const Val swaps = (thread & (distance * groups())) > 0;
      const Vals before = slots;
      for (int i = 0; i < own_; ++i) slots[i] = select(swaps, before[i ^ distance], before[i]);
    }
    return slots;
  }

  void add(int channel, const Vals& slots, Val term) {
    const Val low = convert(term, kernel_.integerType(32));
    const Val high = convert(term >> 32, low.type());
    const auto addHigh = [&](const Vals& before) {
      for (size_t i = 0; i < slots.size(); ++i)
        kernel_.atomicAdd(wordOf(channel, 1, slots[i]),
                          before.empty() ? high : high + carryOf(before[i], low));
    };
    kernel_.ifThen(
        notEqual(low, 0),
        [&] {
          Vals before;
          for (const Val slot : slots) before.push_back(kernel_.atomicAdd(wordOf(channel, 0, slot), low));
          addHigh(before);
        },
        [&] { kernel_.ifThen(notEqual(high, 0), [&] { addHigh({}); }); });
  }

  // Gives the top of what each channel has left, and then the range of the updates that have any.
  Vals addWindow(const Vals& tops, Val begin, Val end) {
    Vals nothingLeft(block_.channels, kernel_.i32(0));
    llvm::append_values(nothingLeft, end, end.like(0));
    return kernel_.forRange(begin, end, team_.size / sharers(), nothingLeft, [&](Val update, Vals left) {
      std::vector<Vals> slots;
      for (int turn = 0; turn * sharers() < groups(); ++turn) slots.push_back(slotsOf(update, turn));
      Vals terms;
      Val hasRest;
      for (int channel = 0; channel < block_.channels; ++channel) {
        const Digits digits = digitsOf(update, channel);
        const Val bottom = tops[channel] - window_;
        const auto shift = [&](Val bits) {
          return convertUnsigned(min(max(bits, 0), 63), digits.magnitude.type());
        };
        const Val dropped = shift(bottom - digits.place);
        const Val upper = shiftRightUnsigned(digits.magnitude, dropped);
        const Val within = (upper << shift(digits.place - bottom)) & ((int64_t{1} << window_) - 1);
        terms.push_back(select(digits.isNegative, -within, within));
        const Val isCut = notEqual(upper << dropped, digits.magnitude);
        left[channel] = select(isCut, max(left[channel], min(digits.top, bottom)), left[channel]);
        hasRest = hasRest ? hasRest | isCut : isCut;
      }
      for (const Vals& group : slots)
        for (int channel = 0; const Val term : terms) add(channel++, group, term);
      left.end()[-2] = select(hasRest, min(left.end()[-2], update), left.end()[-2]);
      left.back() = select(hasRest, update + 1, left.back());
      return left;
    });
  }

  Val valueOf(Val sum, Val top) {
    const Val number = convert(sum, kernel_.computeType(ir::dtypeOf(scatter_)));
    const auto power = [&](Val exponent) {
      return bitcast(convert(exponent + format_.bias, kernel_.integerType(format_.bits)) << format_.fraction,
                     number.type());
    };
    const Val exponent = top - window_ - format_.bias - format_.fraction;
    const auto infinity = [&](Val count) {
      return select(count > 0, number.like(std::numeric_limits<double>::infinity()), 0);
    };
    return select(top > infinitePlace(), infinity(sum & UINT32_MAX) - infinity(sum >> 32),
                  number * power(exponent >> 1) * power(exponent - (exponent >> 1)));
  }

  // A thread has the same elements in every round, and a few neighbours have neighbouring places.
  void flush(const Vals& tops, Val isFirst) {
    constexpr int kRun = 4;
    const ir::TensorType type = ir::typeOf(kernel_.fusion().result());
    kernel_.forRange(
        kernel_.thread(), divideUp(places_, kRun) * kRun * block_.columns, team_.size, [&](Val i) {
          const Val column = divideUnsigned(i, kRun) & (block_.columns - 1);
          const Val place = divideUnsigned(i, kRun * block_.columns) * kRun + (i & (kRun - 1));
          const Val whole = kernel_.value(firstColumn()) + kernel_.index(column);
          kernel_.ifThen((place < places_) & (whole < kernel_.value(allColumns())), [&] {
            for (int channel = 0; channel < block_.channels; ++channel) {
              const auto half = [&](int which) {
                return convertUnsigned(wordOf(channel, which, place * block_.columns + column).load(),
                                       kernel_.integerType(64));
              };
              const Val sum = half(1) << 32 | half(0);
              const Coordinates where =
                  at(channel, kernel_.bind(whole, allColumns()), kernel_.bind(place, places_));
              kernel_.ifThen(isFirst | notEqual(sum, 0), [&] {
                const Val before = kernel_.ifElse(
                    isFirst, [&] { return Vals{Elements(kernel_).read(scatter_.getSource(), where)}; },
                    [&] {
                      const Val stored =
                          kernel_.load(kernel_.output(), type.layout().offset(where, type.shape()), {});
                      return Vals{fromStorage(stored, type.storage())};
                    })[0];
                Elements(kernel_).write(where,
                                        select(equal(sum, 0), before, before + valueOf(sum, tops[channel])));
              });
            }
          });
        });
  }

  BlockKernel& kernel_;
  ir::ScatterOp scatter_;
  const SharedSums& block_;
  Team team_;
  FloatFormat format_;
  int64_t places_;
  Expr updates_;
  int window_;  // in bits, so that a sum cannot overflow
  int own_;
  Coordinates first_;
};

}  // namespace

std::optional<SharedSums> SharedSums::of(ir::ScatterOp scatter, const Hardware& hardware) {
  const Shape& shape = ir::shapeOf(scatter);
  const int64_t lineBytes = 8 * shape.back().asConstant().value_or(0);
  if (!isFloat(ir::dtypeOf(scatter)) || scatter.getReduction() != ir::Reduction::sum ||
      ir::sumsSegments(scatter) || lineBytes == 0 || lineBytes > hardware.sharedBytes)
    return std::nullopt;
  const int64_t room = hardware.sharedBytes / lineBytes;
  SharedSums block{.grid = {shape.begin(), shape.end() - 1}};
  for (const int axis : passes::repeatingAxes(scatter.getPositions()))
    if (const int64_t size = shape[axis].asConstant().value_or(0);
        size > 1 && size <= std::min<int64_t>(kMostChannels, room)) {
      block.channelAxis = axis;
      block.channels = static_cast<int>(size);
    }
  if (block.channelAxis) block.grid[*block.channelAxis] = 1;
  for (const int axis : passes::repeatingAxes(scatter.getUpdates()))
    if (axis != block.channelAxis) block.columnAxis = axis;
  if (const auto axis = block.columnAxis) {
    const auto wanted = std::bit_ceil<uint64_t>(std::clamp<int64_t>(shape[*axis].bounds().high, 1, kWarp));
    block.columns = static_cast<int>(std::min(wanted, std::bit_floor<uint64_t>(room / block.channels)));
    block.grid[*axis] = ceilDiv(shape[*axis], block.columns);
  }
  block.bytes = static_cast<int>(lineBytes * block.channels * block.columns);
  return block;
}

Plan SharedSums::plan(ir::ScatterOp scatter, const Hardware& hardware) const {
  const int64_t work =
      std::max<int64_t>(ir::shapeOf(scatter.getUpdates()).back().estimate(kMostUpdates) * columns, bytes / 8);
  // Blocks that leave room for others need not be so large.
  const int most =
      4 * bytes > hardware.sharedBytes ? hardware.largestBlock : std::min(hardware.mostThreads, 256);
  const Team team{.size = std::clamp(static_cast<int>(std::bit_ceil<uint64_t>(work / 8)), 2 * kWarp, most),
                  .warp = hardware.warp};
  return {
      .description = toText("exact sums of ", columns, "x", channels, " lines in shared memory"),
      .blocks = ir::product(grid),
      .threads = team.size,
      .emit = [*this, scatter, team](BlockKernel& kernel) { Emitter(kernel, scatter, *this, team).emit(); },
      .sharedBytes = std::max(bytes, 4 * team.size)};
}

}  // namespace planish::gpu
