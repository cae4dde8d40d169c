"""Sparse matrices, and the histograms of boosted trees, within recorded functions and outside them."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from . import _recording
from ._jit import jit
from ._native import Error


@dataclass(frozen=True)
class SparseLayout:
    format: str
    shape: tuple[int, int]


class SparseMatrix(NamedTuple):
    """`rows` has each entry's row in "coo", and in "csr" the offsets at which the rows start and end."""

    rows: Any
    columns: Any
    values: Any
    layout: SparseLayout

    @property
    def shape(self) -> tuple[int, int]:
        return self.layout.shape

    def __matmul__(self, dense: Any) -> Any:
        return _times(self, dense)

    def __rmatmul__(self, dense: Any) -> Any:
        return _after(self, dense)

    def to_dense(self) -> Any:
        return _to_dense(self)

    def to_scipy(self) -> Any:
        scipy = import_module("scipy.sparse")
        rows, columns, values = map(np.asarray, self[:3])
        if self.layout.format == "csr":
            return scipy.csr_array((values, columns, rows), self.shape)
        return scipy.coo_array((values, (rows, columns)), self.shape)


# NumPy then leaves `dense @ sparse` to that class.
SparseMatrix.__array_ufunc__ = None  # type: ignore[attr-defined]


def csr_matrix(offsets: Any, columns: Any, values: Any, shape: tuple[int, int]) -> SparseMatrix:
    if len(offsets) != shape[0] + 1:
        raise Error(f"a matrix of {shape[0]} rows has {shape[0] + 1} offsets, not {len(offsets)}")
    return SparseMatrix(offsets, columns, values, SparseLayout("csr", (shape[0], shape[1])))


def coo_matrix(rows: Any, columns: Any, values: Any, shape: tuple[int, int]) -> SparseMatrix:
    return SparseMatrix(rows, columns, values, SparseLayout("coo", (shape[0], shape[1])))


def from_scipy(matrix: Any) -> SparseMatrix:
    """Shares the arrays of a CSR or COO matrix, and converts any other."""
    if matrix.ndim != 2:
        raise Error(f"a sparse matrix has two axes, not {matrix.ndim}")
    if matrix.format == "csr":
        return csr_matrix(
            matrix.indptr, matrix.indices[: matrix.nnz], matrix.data[: matrix.nnz], matrix.shape
        )
    listed = matrix.tocoo(copy=False)
    return coo_matrix(listed.row, listed.col, listed.data, listed.shape)


def _recorded(matrix: SparseMatrix) -> _recording._Sparse:
    if matrix.layout.format == "csr":
        return _recording._Sparse.from_csr(*matrix[:3], matrix.shape[1])
    return _recording._Sparse.from_coo(*matrix[:3], matrix.shape)


_times = jit(lambda matrix, dense: _recorded(matrix).times(dense))
_after = jit(lambda matrix, dense: _recorded(matrix).after(dense))
_to_dense = jit(lambda matrix: _recorded(matrix).to_dense())


@jit
def histogram(bins: Any, gradients: Any, hessians: Any, rows: Any = None, bin_count: int = 256) -> Any:
    """For each feature and bin, the float64 sums of the gradients, the hessians and 1, over `rows` or all.

    `bins` is [samples, features]. If it is sparse, what it leaves out is in bin 0.
    """
    given = _recorded(bins) if isinstance(bins, SparseMatrix) else bins
    return _recording._histogram(given, gradients, hessians, rows, bin_count)


@jit
def best_split(
    histogram: Any, l2: float = 0.0, min_samples_leaf: int = 1, min_hessian_leaf: float = 1e-3
) -> Any:
    """The feature, the last bin that goes left, and the gain, which is -inf if there is no split."""
    return tuple(_recording._best_split(histogram, l2, min_samples_leaf, min_hessian_leaf))
