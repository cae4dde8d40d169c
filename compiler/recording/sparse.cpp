#include "planish/sparse.h"

#include <cmath>

#include "compiler/recording/recorder.h"
#include "ir/segments.h"

namespace planish {
namespace {

// As int64, with 0 for one that is refused. Unlike other indices, these do not count from the end.
Array checked(const char* operation, const Array& indices, const Array& isValid, const std::string& problem) {
  const Recorder& recorder = Recorder::begin(operation);
  if (!isInteger(indices.dtype()))
    recorder.graph().fail("indices and bins must be integers, not ", indices.dtype());
  return recorder.array(ir::where(recorder(isValid), cast(recorder(indices), DType::i64), 0) +
                        zeroOrFault(recorder(isValid), problem));
}

Array below(const char* operation, const Array& indices, const Size& limit, const char* what) {
  return checked(operation, indices, (indices >= 0) & (indices < limit), toText(what, " is out of range"));
}

void requireVector(const char* operation, const Array& x, const Size& length, const char* what) {
  const Recorder& recorder = Recorder::begin(operation);
  const std::string problem = toText(what, " must be a vector of ", length.text(), ", not ", x.typeText());
  if (x.rank() != 1) recorder.graph().fail(problem);
  recorder.graph().requireEqual(recorder(x.size(0)), recorder(length), problem);
}

SparseMatrix validated(const SparseMatrix& a) {
  constexpr const char* kName = "sparse matrix";
  for (const auto& [part, what] :
       {std::pair(a.values, "its values"), {a.rows, "its rows"}, {a.columns, "its columns"}})
    requireVector(kName, part, a.values.size(-1), what);
  return {below(kName, a.rows, a.rowCount, "a row"), below(kName, a.columns, a.columnCount, "a column"),
          a.values, a.rowCount, a.columnCount};
}

// [samples, 3].
Array statisticsOf(const Array& gradients, const Array& hessians, const Size& samples) {
  requireVector("histogram", gradients, samples, "the gradients");
  requireVector("histogram", hessians, samples, "the hessians");
  return stack({astype(gradients, DType::f64), astype(hessians, DType::f64), full({samples}, 1, DType::f64)},
               1);
}

}  // namespace

SparseMatrix SparseMatrix::fromCsr(const Array& offsets, const Array& columns, const Array& values,
                                   const Size& columnCount) {
  constexpr const char* kName = "sparse matrix";
  requireVector(kName, offsets, offsets.size(-1), "its offsets");
  const Size entries = values.size(-1);
  const Array next = concatenate({subscript(offsets, {Slice{1}}), full({1}, entries, offsets.dtype())});
  const Array isOrdered = all(offsets <= next) & (subscript(offsets, {Array(0)}) == 0) &
                          (subscript(offsets, {Array(-1)}) == entries);
  const Array starts =
      checked(kName, offsets, isOrdered, "its offsets do not rise from 0 to the number of its entries");
  const Recorder& recorder = Recorder::begin(kName);
  const Array rows = recorder.array(segmentOfEach(recorder(starts), recorder(entries)));
  return {rows, columns, values, offsets.size(0) - 1, columnCount, starts};
}

Array SparseMatrix::toDense() const {
  const SparseMatrix a = validated(*this);
  return scatter(full({rowCount, columnCount}, 0, values.dtype()), {a.rows, a.columns}, values, "add");
}

Array matmul(const SparseMatrix& sparse, const Array& b) {
  if (b.rank() == 1) return squeeze(matmul(sparse, expandDims(b, {1})), {{1}});
  const SparseMatrix a = validated(sparse);
  const Recorder& recorder = Recorder::begin("matmul");
  const std::string what = toText("cannot multiply sparse [", a.rowCount.text(), ", ", a.columnCount.text(),
                                  "] by ", b.typeText());
  if (b.rank() != 2) recorder.graph().fail(what);
  recorder.graph().requireEqual(recorder(a.columnCount), recorder(b.size(0)), what);
  const Array terms = expandDims(a.values, {1}) * take(b, a.columns, 0);
  if (sparse.offsets)
    return recorder.array(sumSegments(Recorder::begin("matmul")(terms), recorder(*sparse.offsets)));
  return scatter(full({a.rowCount, b.size(1)}, 0, terms.dtype()), {a.rows}, terms, "add");
}

Array matmul(const Array& a, const SparseMatrix& b) {
  return transpose(matmul(b.transposed(), transpose(a)));
}

Array histogram(const Array& bins, const Array& gradients, const Array& hessians,
                const std::optional<Array>& rows, const Size& binCount) {
  if (bins.rank() != 2) fail("histogram: the bins must be [samples, features], not ", bins.typeText());
  const auto chosen = [&](const Array& x) {
    return rows ? take(x, below("histogram", reshape(*rows, {-1}), bins.size(0), "a row"), 0) : x;
  };
  const Array statistics = chosen(statisticsOf(gradients, hessians, bins.size(0)));
  const bool isAlwaysValid = bins.dtype() == DType::u8 && binCount.fixed() > UINT8_MAX;
  const Array places = isAlwaysValid ? chosen(bins) : below("histogram", chosen(bins), binCount, "a bin");
  const Array zeros = full({bins.size(1), binCount, 3}, 0, DType::f64);
  const Array updates = broadcastTo(statistics, {bins.size(1), statistics.size(0), 3});
  const Array positions = expandDims(transpose(places), {2});
  const Recorder& recorder = Recorder::begin("histogram");
  recorder.graph().requireAtMost(1, recorder(binCount), "there must be a bin");
  return recorder.array(
      ir::scatter(recorder(zeros), 1, recorder(positions), recorder(updates), ir::Reduction::sum));
}

Array histogram(const SparseMatrix& sparse, const Array& gradients, const Array& hessians,
                const std::optional<Array>& rows, const Size& binCount) {
  const SparseMatrix bins = validated(sparse);
  Array statistics = statisticsOf(gradients, hessians, bins.rowCount);
  if (rows) {
    const Array chosen = below("histogram", reshape(*rows, {-1}), bins.rowCount, "a row");
    const Array times = scatter(full({bins.rowCount, 1}, 0, DType::f64), {chosen}, 1, "add");
    statistics = where(times == 0, 0, statistics * times);
  }
  const Array places = bins.columns * binCount + below("histogram", bins.values, binCount, "a bin");
  const Array listed = reshape(scatter(full({bins.columnCount * binCount, 3}, 0, DType::f64), {places},
                                       take(statistics, bins.rows, 0), "add"),
                               {bins.columnCount, binCount, 3});
  return scatter(listed, {Slice(), Array(0)}, sum(statistics, {{0}}) - sum(listed, {{1}}), "add");
}

Arrays bestSplit(const Array& histogram, const Array& l2, const Array& minSamplesLeaf,
                 const Array& minHessianLeaf) {
  if (histogram.rank() != 3 || histogram.size(2) != 3)
    fail("best_split: a histogram is [features, bins, 3], not ", histogram.typeText());
  const Array left = cumsum(histogram, 1);
  const Array whole = subscript(left, {Slice(), Slice{-1}});
  const auto part = [](const Array& sums, int which) { return subscript(sums, {Ellipsis(), Array(which)}); };
  const auto score = [&](const Array& sums) { return square(part(sums, 0)) / (part(sums, 1) + l2); };
  const auto isLeaf = [&](const Array& sums) {
    return (part(sums, 2) >= maximum(minSamplesLeaf, 1)) & (part(sums, 1) >= minHessianLeaf);
  };
  const Array gain = score(left) + score(whole - left) - score(whole);
  const Array gains = where(isLeaf(left) & isLeaf(whole - left) & (gain > 0), gain, -INFINITY);
  const Array best = argmax(gains);
  return {floorDivide(best, histogram.size(1)), best % histogram.size(1), max(gains)};
}

}  // namespace planish
