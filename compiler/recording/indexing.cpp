// NumPy's indexing, for reading and for writing. Any index becomes one view or one gather.
#include "compiler/onnx/operators.h"
#include "compiler/recording/recorder.h"
#include "ir/known_elements.h"
#include "ir/tape.h"

namespace planish {
namespace {

using ir::Coordinates;
using ir::Expr;
using ir::Value;

Expr whereNegative(const Expr& bound, const Expr& then, const Expr& otherwise) {
  const Expr isNegative = isAtMost(bound, -1);
  return isNegative * then + (1 - isNegative) * otherwise;
}

// Its first position and its length. They are clamped no further than an empty slice needs, so that
// `x[1:]` and `x[:-1]` are seen to be equally long.
std::pair<Expr, Expr> rangeOf(const Recorder& recorder, const Slice& slice, const Expr& size) {
  const auto resolved = [&](const std::optional<Size>& bound, const Expr& otherwise,
                            const std::optional<Expr>& low, const std::optional<Expr>& high) {
    if (!bound) return otherwise;
    Expr given = recorder(*bound);
    if (given.isConstant()) given = std::clamp(given.constantTerm(), -ir::kMaxSize, ir::kMaxSize);
    return whereNegative(given, low ? ir::max(size + given, *low) : size + given,
                         high ? ir::min(given, *high) : given);
  };
  if (slice.step > 0) {
    const Expr first = resolved(slice.start, 0, Expr(0), {});
    return {first, ir::max(ceilDiv(resolved(slice.stop, size, {}, size) - first, slice.step), 0)};
  }
  const Expr first = resolved(slice.start, size - 1, {}, size - 1);
  return {first, ir::max(ceilDiv(first - resolved(slice.stop, -1, Expr(-1), {}), -slice.step), 0)};
}

class Selection {
 public:
  Selection(const Recorder& recorder, Value x, const std::vector<Index>& indices)
      : recorder_(recorder), graph_(recorder.graph()), x_(x) {
    int named = 0;
    for (const Index& index : indices) {
      const auto* array = std::get_if<Array>(&index);
      named += array ? (array->dtype() == DType::boolean ? array->rank() : 1)
                     : std::holds_alternative<Slice>(index);
    }
    if (named > x.rank()) graph_.fail(named, " indices are too many for ", graph_.describe(x.shape()));
    if (llvm::count_if(indices, [](const Index& index) { return std::holds_alternative<Ellipsis>(index); }) >
        1)
      graph_.fail("there can be only one ellipsis");
    unnamed_ = x.rank() - named;
    for (const auto [place, index] : llvm::enumerate(indices)) {
      std::visit([&](const auto& given) { add(given); }, index);
      if (std::holds_alternative<Array>(index)) arrayPlaces_.push_back(place);
    }
    add(Ellipsis());
    placeGatheredAxes();
  }

  const ir::Shape& shape() const { return shape_; }
  bool gathers() const { return !indices_.empty(); }
  Coordinates coordinates(const Coordinates& at) const {
    Coordinates source;
    for (const Read& read : reads_)
      source.push_back(read.first + (read.axis ? at[*read.axis] * read.step : 0));
    return source;
  }
  Value from(Value x) const {
    const auto map = [&](const Coordinates& at) { return coordinates(at); };
    return gathers() ? gather(x, shape_, map, indices_, gatheredAxes_) : view(x, shape_, map);
  }

 private:
  struct Read {
    Expr first;
    std::optional<size_t> axis;  // of the result
    int64_t step = 1;
  };

  const Expr& nextSize() const { return x_.shape()[reads_.size()]; }

  void add(Slice slice) {
    if (slice.step == 0) graph_.fail("a slice's step cannot be 0");
    slice.step = std::clamp(slice.step, -ir::kMaxSize, ir::kMaxSize);
    const auto [first, count] = rangeOf(recorder_, slice, nextSize());
    reads_.push_back({first, shape_.size(), slice.step});
    shape_.push_back(count);
  }
  void add(NewAxis) { shape_.emplace_back(1); }
  void add(Ellipsis) {
    for (; unnamed_ > 0; --unnamed_) add(Slice());
  }

  void add(const Array& array) {
    if (arrayPlaces_.empty()) firstGathered_ = shape_.size();
    const Value index = recorder_(array);
    if (index.dtype() != DType::boolean) return addIntegers(index);
    if (index.rank() == 0) graph_.fail("an index cannot be a single bool");
    const std::span<const Expr> masked = std::span(x_.shape()).subspan(reads_.size(), index.rank());
    importer::requireShape(index, {masked.begin(), masked.end()}, "the mask");
    const Value found = importer::coordinatesOfTrue(index);
    for (int axis = 0; axis < index.rank(); ++axis) addIntegers(ir::squeeze(slice(found, 0, axis, 1), {0}));
  }

  void addIntegers(Value index) {
    if (!isInteger(index.dtype())) graph_.fail("an index must hold integers or bools, not ", index.dtype());
    if (const auto known = index.rank() == 0 ? knownElements(index) : std::nullopt) {
      const Expr& given = known->front();
      const std::string what = toText("index ", graph_.describe(given), " is out of range for axis ",
                                      reads_.size(), " of ", graph_.describe(x_.shape()));
      if (given.constantTerm() < -ir::kMaxSize || given.constantTerm() > ir::kMaxSize) graph_.fail(what);
      graph_.requireAtMost(whereNegative(given, -given, given + 1), nextSize(), what);
      reads_.push_back({whereNegative(given, nextSize() + given, given)});
      return;
    }
    gathered_ = broadcastShapes(graph_, gathered_, index.shape());
    indices_.push_back(index);
    gatheredAxes_.push_back(static_cast<int>(reads_.size()));
    reads_.emplace_back();
  }

  // The arrays' axes stand where the arrays do if those are side by side, and otherwise come first.
  void placeGatheredAxes() {
    if (!gathers()) return;
    const size_t first =
        arrayPlaces_.back() - arrayPlaces_.front() < arrayPlaces_.size() ? firstGathered_ : 0;
    const auto later = std::ssize(shape_) - static_cast<int64_t>(first);
    shape_.insert(shape_.end() - later, gathered_.begin(), gathered_.end());
    for (Read& read : reads_)
      if (read.axis && *read.axis >= first) *read.axis += gathered_.size();
    for (Value& index : indices_) index = unsqueeze(index, importer::countUp(-later, 0));
  }

  const Recorder& recorder_;
  ir::Graph& graph_;
  Value x_;
  int unnamed_ = 0;
  ir::Shape shape_;
  std::vector<Read> reads_;
  ir::Values indices_;
  std::vector<int> gatheredAxes_;
  ir::Shape gathered_;
  std::vector<size_t> arrayPlaces_;
  size_t firstGathered_ = 0;
};

std::optional<ir::Reduction> reductionFor(std::string_view mode) {
  if (mode == "set") return std::nullopt;
  if (mode == "add") return ir::Reduction::sum;
  if (mode == "multiply") return ir::Reduction::product;
  if (mode == "minimum") return ir::Reduction::minimum;
  if (mode == "maximum") return ir::Reduction::maximum;
  fail("scatter: the mode is '", mode, "', but must be set, add, multiply, minimum or maximum");
}

}  // namespace

Array subscript(const Array& x, const std::vector<Index>& indices) {
  const Recorder& recorder = Recorder::begin("indexing");
  return recorder.array(Selection(recorder, recorder(x), indices).from(recorder(x)));
}

Array scatter(const Array& array, const std::vector<Index>& indices, const Array& updates,
              std::string_view mode) {
  const std::optional<ir::Reduction> reduction = reductionFor(mode);
  const Recorder& recorder = Recorder::begin("scatter");
  const Value x = recorder(array);
  const Selection selection(recorder, x, indices);
  if (product(selection.shape()) == 0) return array;
  const Value given = ir::broadcastTo(recorder.as(updates, x.dtype()), selection.shape());
  // A marker keeps the gather from being simplified into something else.
  const Value read = selection.from(marked(x));
  if (auto gather = read.definedBy<ir::GatherOp>())
    return recorder.array(writeBack(x, gather, given, reduction));
  if (selection.gathers()) {
    const Value flat = ir::reshape(x, {product(x.shape())});
    const Value positions =
        selection.from(ir::reshape(importer::countTo(x.graph(), flat.size(0)), x.shape()));
    return recorder.array(ir::reshape(ir::scatter(flat, 0, ir::reshape(positions, {product(given.shape())}),
                                                  ir::reshape(given, {product(given.shape())}), reduction),
                                      x.shape()));
  }
  const Value next =
      reduction ? recorder(elementwise(mode, {recorder.array(read), recorder.array(given)})) : given;
  const Coordinates stored = storedForm(x.graph(), selection.coordinates(indicesOver(given.shape())));
  const Value isWritten = unview(ir::full(x.graph(), given.shape(), DType::boolean, 1), x.shape(), stored);
  return recorder.array(ir::where(isWritten, unview(next, x.shape(), stored), x));
}

Array take(const Array& x, const Array& indices, std::optional<int64_t> axis) {
  const Array source = axis ? x : reshape(x, {-1});
  const Recorder& recorder = Recorder::begin("take");
  return recorder.array(ir::take(recorder(source), recorder(indices), axis.value_or(0)));
}

Array takeAlongAxis(const Array& array, const Array& indices, int64_t axis) {
  const Recorder& recorder = Recorder::begin("take_along_axis");
  const Value x = recorder(array);
  const Value positions = recorder(indices);
  if (x.rank() != positions.rank())
    x.graph().fail("the indices ", indices.typeText(), " and ", array.typeText(), " differ in rank");
  const int along = x.axis(axis);
  ir::Shape shape = x.shape();
  shape[along] = 1;
  shape = broadcastShapes(x.graph(), shape, positions.shape());
  ir::Shape whole = shape;
  whole[along] = x.size(along);
  return recorder.array(gather(ir::broadcastTo(x, whole), shape, std::identity(), {positions}, {along}));
}

Array oneHot(const Array& indices, const Size& classes) {
  const Array all = arange(0, classes);
  return astype(expandDims(take(all, indices), {-1}) == all, DType::f32);
}

}  // namespace planish
