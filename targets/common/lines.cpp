#include "targets/common/lines.h"

#include <numeric>

#include "ir/segments.h"
#include "planish/error.h"
#include "targets/common/math.h"
#include "targets/common/scalar_ops.h"

namespace planish::codegen {
namespace {

const Expr& lengthOf(mlir::Value tensor) { return ir::shapeOf(tensor).back(); }

struct Line {
  Kernel& kernel;
  const Coordinates& coordinates;
  const Lanes& lanes;

  Coordinates at(const Expr& position) const {
    Coordinates all = coordinates;
    all.push_back(position);
    return all;
  }
  Val read(mlir::Value tensor, const Expr& position) const {
    return Elements(kernel, lanes).read(tensor, at(position));
  }
  void write(const Expr& position, Val value) const { Elements(kernel, lanes).write(at(position), value); }
  Val readBack(const Expr& position) const {
    const ir::TensorType type = ir::typeOf(kernel.fusion().result());
    return fromStorage(kernel.load(kernel.output(), type.layout().offset(at(position), type.shape()), lanes),
                       type.storage());
  }
};

void emitScan(const Line& line, ir::ScanOp scan) {
  const Val nothing = emptyTotal(line.kernel, scan);
  line.kernel.fold(lengthOf(scan), {nothing.spread(line.lanes.count)},
                   [&](const Expr& i, const Vals& before) {
                     const Val term = line.read(scan.getSource(), i).spread(line.lanes.count);
                     const Val total = joinTotals(scan, before[0], term);
                     Elements(line.kernel, line.lanes).finish(line.at(i), total);
                     return Vals{total};
                   });
}

void emitUpdate(const Line& line, ir::ScatterOp scatter, const Sharer& sharer, const Expr& i) {
  Kernel& kernel = line.kernel;
  const Expr position = kernel.bind(line.read(scatter.getPositions(), i), lengthOf(scatter));
  const auto update = [&] {
    Val value = line.read(scatter.getUpdates(), i).spread(line.lanes.count);
    if (const auto reduction = scatter.getReduction())
      value =
          combine(*reduction, ir::dtypeOf(scatter), line.readBack(position).spread(line.lanes.count), value);
    line.write(position, value);
  };
  if (sharer.count == 1) return update();
  kernel.ifThen(equal(kernel.value(mod(position, sharer.count)), kernel.value(sharer.number)), update);
}

void emitScatter(const Line& line, ir::ScatterOp scatter, const Sharer& sharer, bool copiesSource) {
  Kernel& kernel = line.kernel;
  const Expr& length = lengthOf(scatter);
  if (copiesSource)
    kernel.forRange(kernel.value(sharer.number), kernel.value(length), kernel.value(sharer.count),
                    [&](Val i) {
                      const Expr position = kernel.bind(i, length);
                      line.write(position, line.read(scatter.getSource(), position));
                    });
  kernel.forEach(lengthOf(scatter.getUpdates()),
                 [&](const Expr& i) { emitUpdate(line, scatter, sharer, i); });
}

// A line without neighbours takes `step` terms at once, each into a sum of its own.
void emitSegment(const Line& line, ir::ScatterOp scatter, const Expr& segment, int step) {
  Kernel& kernel = line.kernel;
  const auto bound = [&](const Expr& i) {
    return convert(line.read(scatter.getPositions(), i), kernel.indexType());
  };
  const auto add = [&](Val a, Val b) { return combine(ir::Reduction::sum, ir::dtypeOf(scatter), a, b); };
  const auto addTerms = [&](const Vals& sums, Val begin, Val end) {
    return kernel.forRange(begin, end, std::ssize(sums), sums, [&](Val first, Vals next) {
      for (int i = 0; Val& sum : next) {
        const Expr position = kernel.bind(first + i++, lengthOf(scatter.getUpdates()));
        sum = add(sum, line.read(scatter.getUpdates(), position).spread(line.lanes.count));
      }
      return next;
    });
  };
  Val total = line.read(scatter.getSource(), segment).spread(line.lanes.count);
  const Val begin = bound(segment);
  const Val end = bound(segment + 1);
  const Expr& length = lengthOf(scatter.getUpdates());
  if (step == 1 || !isFloat(ir::dtypeOf(scatter)))
    return line.write(segment, addTerms({total}, begin, end)[0]);
  const Val rest = end - ((end - begin) & (step - 1));
  const Vals sums = addTerms(Vals(step, total.like(0)), begin, rest);
  // A loop over the last few would be mispredicted, and so would a select.
  const auto addLast = [&] {
    Val sum = total;
    for (int i = 0; i + 1 < step; ++i) {
      const Val term =
          line.read(scatter.getUpdates(), kernel.bind(min(rest + i, kernel.value(length - 1)), length));
      const mlir::Type bits = kernel.integerType(term.bits());
      sum = sum +
            bitcast(bitcast(term, bits) & convert((rest + i - end) >> (end.bits() - 1), bits), term.type());
    }
    return Vals{sum};
  };
  total = kernel.ifElse(kernel.value(length) > 0, addLast, [&] { return Vals{total}; })[0];
  line.write(segment, std::accumulate(sums.begin(), sums.end(), total, add));
}

// Keeps the best positions so far as a heap in the result's own memory, with the worst of them on top.
// A `keyed` entry has its element's rank above its position, so that comparing two reads nothing else.
class HeapSort {
 public:
  HeapSort(const Line& line, ir::SortOp sort, bool keyed)
      : line_(line),
        kernel_(line.kernel),
        sort_(sort),
        source_(sort.getSource()),
        count_(lengthOf(sort)),
        descends_(sort.getDescending()),
        keyed_(keyed) {}

  void emit(int lanes) const {
    const Val count = kernel_.value(count_);
    const Val top = count.like(0);
    const Val next = fill(keyed_ && lanes > 1 ? boundOfBest(lanes) : Val());
    // From the leaves up, so that a slot's children are in order before it.
    kernel_.forRange(0, count, 1, [&](Val i) { sink(get(count - 1 - i), count - 1 - i, count); });
    const auto offer = [&](Val position) {
      const Val entry = entryOf(position);
      kernel_.ifThen(precedes(entry, get(top)), [&] { sink(entry, top, count); });
    };
    const Val length = kernel_.value(lengthOf(source_));
    const Val rest = lanes == 1 ? next : length - (length - next) % lanes;
    if (lanes > 1)
      kernel_.forRange(next, rest, lanes, [&](Val first) {
        kernel_.ifThen(anyBeats(first, lanes, positionOf(get(top))),
                       [&] { kernel_.forRange(first, first + lanes, 1, offer); });
      });
    kernel_.forRange(rest, length, 1, offer);
    kernel_.forRange(1, count, 1, [&](Val i) {
      const Val displaced = get(count - i);
      set(count - i, get(top));
      sink(displaced, top, count - i);
    });
    if (keyed_) kernel_.forRange(0, count, 1, [&](Val slot) { set(slot, positionOf(get(slot))); });
  }

 private:
  Val get(Val slot) const { return convert(line_.readBack(kernel_.bind(slot, count_)), kernel_.indexType()); }
  void set(Val slot, Val position) const {
    line_.write(kernel_.bind(slot, count_), convert(position, kernel_.integerType(64)));
  }

  Val positionOf(Val entry) const { return keyed_ ? entry & UINT32_MAX : entry; }
  Val entryOf(Val position) const {
    if (!keyed_) return position;
    const Val rank = rankOf(line_.read(source_, kernel_.bind(position, lengthOf(source_))));
    return convert(rank, position.type()) << 32 | position;
  }

  // In 32 bits, and the lowest comes first.
  Val rankOf(Val x) const { return convert(codegen::rankOf(sort_, x), kernel_.integerType(32)); }

  // A rank that no fewer elements reach than are wanted, and few more. Finding it by bisection spares the
  // heap most elements that it would drop again, which pays if a large part of the line is wanted.
  Val boundOfBest(int count) const {
    constexpr int kLeastShare = 64;
    const Val wanted = kernel_.value(count_);
    const Val length = kernel_.value(lengthOf(source_));
    const Lanes lanes = kernel_.makeLanes(count);
    const auto reaching = [&](Val bound) {
      const Val tallies = kernel_.forRange(
          0, length - length % count, count, {kernel_.i32(0).spread(count)},
          [&](Val first, const Vals& sums) {
            const Val reaches = rankOf(readVector(first, lanes)) <= convert(bound, sums[0].elementType());
            return Vals{sums[0] + convertUnsigned(reaches, sums[0].elementType())};
          })[0];
      return convertUnsigned(reduceLanes(tallies, [](Val a, Val b) { return a + b; }), length.type());
    };
    const Val pays = (wanted * kLeastShare >= length) & (wanted * 2 <= length) & (wanted >= kLeastShare);
    return kernel_.whileLoop(
        {select(pays, length.like(INT32_MIN), INT32_MAX), length.like(INT32_MAX)},
        [](const Vals& range) { return range[0] < range[1]; },
        [&](const Vals& range) {
          const Val middle = (range[0] + range[1]) >> 1;
          const Val spare = reaching(middle) - wanted;
          return Vals{select(spare * 8 > wanted, range[0], middle + 1), select(spare < 0, range[1], middle)};
        })[1];
  }

  // With the first elements that reach `bound`, which may be null. Returns the position after them.
  Val fill(Val bound) const {
    const Val count = kernel_.value(count_);
    return kernel_.whileLoop(
        {count.like(0), count.like(0)}, [&](const Vals& state) { return state[0] < count; },
        [&](const Vals& state) {
          const Val entry = entryOf(state[1]);
          set(state[0], entry);
          const Val isNeeded = kernel_.value(lengthOf(source_)) - state[1] <= count - state[0];
          const Val stays =
              bound ? convertUnsigned(((entry >> 32) <= bound) | isNeeded, count.type()) : count.like(1);
          return Vals{state[0] + stays, state[1] + 1};
        })[1];
  }

  Val readVector(Val first, const Lanes& lanes) const {
    const Expr start = kernel_.bind(first, max(lengthOf(source_) - lanes.count + 1, 1));
    return Elements(kernel_, lanes).read(source_, line_.at(start + lanes.index)).spread(lanes.count);
  }

  Val isLess(Val a, Val b) const {
    const Val less = applyScalarOp(ir::ScalarOp::less, ir::dtypeOf(source_), {a, b});
    return a.isFloat() ? less | (isNan(b) & ~isNan(a)) : less;
  }

  Val precedes(Val first, Val second) const {
    if (keyed_) return first < second;
    Val a = line_.read(source_, kernel_.bind(first, lengthOf(source_)));
    Val b = line_.read(source_, kernel_.bind(second, lengthOf(source_)));
    if (descends_) std::swap(a, b);
    return isLess(a, b) | (~isLess(b, a) & (first < second));
  }

  // For `count` elements from `first` on, which come after `worst`.
  Val anyBeats(Val first, int count, Val worst) const {
    Val a = readVector(first, kernel_.makeLanes(count));
    Val b = line_.read(source_, kernel_.bind(worst, lengthOf(source_))).spread(count);
    if (descends_) std::swap(a, b);
    return anyLane(isLess(a, b));
  }

  // Puts `entry` into the slot `start` or one below it.
  void sink(Val entry, Val start, Val size) const {
    // The next slot is the worse child whether or not that rises, so that no level waits for the answer.
    const Vals end = kernel_.whileLoop(
        {start, start < size / 2, start}, [](const Vals& state) { return state[1]; },
        [&](const Vals& state) {
          const Val slot = state[2];
          const Val left = slot * 2 + 1;
          const Val right = min(left + 1, size - 1);
          const std::array children{get(left), get(right)};
          const Val isRight = precedes(children[0], children[1]);
          const Val worse = left + convertUnsigned(isRight, left.type());
          const Val child = select(isRight, children[1], children[0]);
          const Val rises = precedes(entry, child);
          set(slot, child);
          return Vals{select(rises, worse, slot), rises & (worse < size / 2), worse};
        });
    set(end[0], entry);
  }

  const Line& line_;
  Kernel& kernel_;
  ir::SortOp sort_;
  mlir::Value source_;
  Expr count_;
  bool descends_;
  bool keyed_;
};

void emitSort(const Line& line, ir::SortOp sort, int lanes) {
  const auto emit = [&](bool keyed) { HeapSort(line, sort, keyed).emit(lanes); };
  if (byteWidth(ir::dtypeOf(sort.getSource())) > 4 || line.kernel.value(0).bits() < 64) return emit(false);
  line.kernel.when(UINT32_MAX - lengthOf(sort.getSource()), [&] { emit(true); }, [&] { emit(false); });
}

}  // namespace

Val emptyTotal(Code& code, ir::ScanOp scan) {
  return identityOf(code, scan.getLogarithmic() ? ir::Reduction::maximum : scan.getReduction(),
                    ir::dtypeOf(scan));
}

Val joinTotals(ir::ScanOp scan, Val a, Val b) {
  if (!scan.getLogarithmic()) return combine(scan.getReduction(), ir::dtypeOf(scan), a, b);
  // Equal infinities have no difference.
  return select(a < b, b, a) + log1p(exp(-abs(select(equal(a, b), 0, a - b))));
}

Val rankOf(ir::SortOp sort, Val element) {
  Code& code = element.code();
  const DType dtype = ir::dtypeOf(sort.getSource());
  const int64_t highest = element.bits() == 64 ? INT64_MAX : INT32_MAX;
  Val rank = element;
  if (element.isFloat()) {
    // Both zeros are equal, and every NaN is above infinity.
    const Val bits = bitcast(element, code.integerType(element.bits()));
    rank = select(isNan(element), highest, select(bits < 0, -(bits & highest), bits));
  }
  const mlir::Type wide = code.integerType(64);
  rank =
      isFloat(dtype) || isSignedInteger(dtype) ? convert(rank, wide) : convertUnsigned(rank, wide) + ~highest;
  return sort.getDescending() ? ~rank : rank;
}

Shape Lines::shape() const {
  const Shape& all = ir::shapeOf(hero_->getResult(0));
  return {all.begin(), all.end() - (ir::sumsSegments(hero_) ? 0 : 1)};
}

Expr Lines::steps() const {
  const Expr& first = lengthOf(hero_->getOperand(0));
  const Expr& last = lengthOf(hero_->getOperands().back());
  return ir::sumsSegments(hero_) ? floorDiv(last, max(first, 1)) : first + last;
}

std::optional<int> Lines::laneAxis() const {
  const ir::TensorType type = ir::typeOf(hero_->getResult(0));
  std::vector<int> order = type.layout().order(type.rank());
  std::erase_if(order, [&](int axis) { return type.shape()[axis] == 1; });
  if (mlir::isa<ir::SortOp>(hero_) || order.empty() || std::cmp_equal(order.back() + 1, type.rank()))
    return std::nullopt;
  return order.back();
}

std::optional<int> Lines::bundleAxis() const {
  auto scatter = mlir::dyn_cast<ir::ScatterOp>(hero_);
  if (!scatter || ir::sumsSegments(scatter)) return std::nullopt;
  const Coordinates at = ir::indicesOver(ir::shapeOf(scatter.getUpdates()));
  const Footprint footprint = footprintOf(scatter.getUpdates(), at);
  for (int axis = static_cast<int>(at.size()) - 1; axis-- > 0;) {
    const auto varies = [&](const ir::Access& input) { return input.offset().dependsOn(at[axis]); };
    if (axis != laneAxis() && shape()[axis] != 1 && !footprint.inputs.empty() &&
        llvm::none_of(footprint.inputs, varies))
      return axis;
  }
  return std::nullopt;
}

Expr Lines::mostSharers() const {
  return mlir::isa<ir::ScatterOp>(hero_) && !ir::sumsSegments(hero_) ? lengthOf(hero_->getResult(0)) : 1;
}

std::string Lines::description() const {
  return toText(hero_->getName().stripDialect().str(), " ", ir::str(ir::shapeOf(hero_->getResult(0))));
}

void Lines::emit(Kernel& kernel, const Coordinates& line, const Lanes& lanes, const Sharer& sharer) const {
  if (ir::sumsSegments(hero_))
    return emitSegment({kernel, {line.begin(), line.end() - 1}, lanes}, mlir::cast<ir::ScatterOp>(hero_),
                       line.back(), lanes.count == 1 ? 4 : 1);
  const Line one{kernel, line, lanes};
  llvm::TypeSwitch<mlir::Operation*>(hero_)
      .Case([&](ir::ScanOp scan) { emitScan(one, scan); })
      .Case([&](ir::ScatterOp scatter) { emitScatter(one, scatter, sharer, options_.copiesSource); })
      .Case([&](ir::SortOp sort) { emitSort(one, sort, options_.skimmedLanes); });
}

void Lines::emitBundle(Kernel& kernel, const Coordinates& first, const Lanes& lanes, int count) const {
  auto scatter = mlir::cast<ir::ScatterOp>(hero_);
  const int axis = bundleAxis().value_or(0);
  kernel.forEach(lengthOf(scatter.getUpdates()), [&](const Expr& i) {
    Coordinates line = first;
    for (int member = 0; member < count; ++member, line[axis] = line[axis] + 1)
      kernel.when(shape()[axis] - 1 - line[axis], [&] { emitUpdate({kernel, line, lanes}, scatter, {}, i); });
  });
}

}  // namespace planish::codegen
