// Sparse matrices, and the histograms that gradient-boosted trees are grown from, within recorded functions.
// An index or a bin that is out of range is an error when the program runs.
#pragma once

#include "planish/array.h"

namespace planish {

// In coordinate form. Entries may come in any order, and those of one place add up.
struct PLANISH_EXPORT SparseMatrix {
  Array rows;
  Array columns;
  Array values;
  Size rowCount;
  Size columnCount;
  // Set by `fromCsr`, and then used in place of `rows` where that is faster.
  std::optional<Array> offsets;

  // Row `i` has the entries from `offsets[i]` up to `offsets[i + 1]`.
  static SparseMatrix fromCsr(const Array& offsets, const Array& columns, const Array& values,
                              const Size& columnCount);
  SparseMatrix transposed() const { return {columns, rows, values, columnCount, rowCount}; }
  Array toDense() const;
};

// With a vector or a matrix.
PLANISH_EXPORT Array matmul(const SparseMatrix& a, const Array& b);
PLANISH_EXPORT Array matmul(const Array& a, const SparseMatrix& b);

// `bins` is [samples, features]. Returns float64 [features, binCount, 3]: the sums of the gradients, of the
// hessians and of 1, over the samples in `rows` or else all.
PLANISH_EXPORT Array histogram(const Array& bins, const Array& gradients, const Array& hessians,
                               const std::optional<Array>& rows = {}, const Size& binCount = 256);
// A sample is in bin 0 of each feature for which it has no entry.
PLANISH_EXPORT Array histogram(const SparseMatrix& bins, const Array& gradients, const Array& hessians,
                               const std::optional<Array>& rows = {}, const Size& binCount = 256);

// Returns the feature, the last bin that goes left, and the gain, which is -inf if no split is allowed or
// gains.
PLANISH_EXPORT Arrays bestSplit(const Array& histogram, const Array& l2 = 0.0,
                                const Array& minSamplesLeaf = 1, const Array& minHessianLeaf = 1e-3);

}  // namespace planish
