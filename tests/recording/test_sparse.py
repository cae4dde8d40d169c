"""Sparse products against SciPy, and histograms and splits against scikit-learn."""

import numpy as np
import pytest
import scipy.sparse
from recorded import assert_same, random
from sklearn.ensemble import HistGradientBoostingRegressor

import planish as pl


def sparse_matrix(rows, columns, form):
    dense = random(rows, columns)
    dense[dense < 0.7] = dense[::3] = 0
    return scipy.sparse.coo_array(dense).asformat(form)


@pytest.mark.parametrize("form", ["csr", "coo", "csc"])
def test_products_and_their_gradient(device, form):
    a, b, c = sparse_matrix(7, 9, form), random(9, 5), random(4, 7)

    def f(a, b, c):
        return [a @ b, a @ b[:, 0], c @ a, a.to_dense(), pl.grad(lambda b: (c @ (a @ b)).sum())(b)]

    by_b = np.repeat((c @ a).sum(0)[:, None], 5, 1)
    assert_same(pl.jit(f, device)(a, b, c), [a @ b, a @ b[:, 0], c @ a, a.toarray(), by_b])
    assert (pl.from_scipy(a).to_scipy() != a).nnz == 0


def test_gradients_by_the_values_and_batches_of_compressed_rows(device):
    a, b, weights = sparse_matrix(7, 9, "csr"), random(3, 9, 40), random(7, 40)

    def f(offsets, columns, values, b):
        def product(values, b):
            return pl.csr_matrix(offsets, columns, values, a.shape) @ b

        by_values = pl.grad(lambda values, b: (product(values, b) * weights).sum())
        return pl.vmap(lambda b: (product(values, b), by_values(values, b)))(b)

    expected = np.stack([a @ x for x in b]), (weights @ b.swapaxes(1, 2))[:, *a.nonzero()]
    assert_same(pl.jit(f, device)(a.indptr, a.indices, a.data, b), expected)


@pytest.mark.parametrize(("mode", "updates"), [("add", 50_003), ("add", 200), ("max", 1003)])
def test_many_updates_of_few_places(device, mode, updates):
    """Seven lines share their updates. Small integers add up exactly in any order."""
    generator = np.random.default_rng(0)
    x = generator.integers(-9, 9, (7, 5)).astype(np.float32)
    places, values = (
        generator.integers(0, 5, (7, updates)),
        generator.integers(-99, 99, updates).astype(np.float32),
    )
    expected = x.copy()
    {"add": np.add, "max": np.maximum}[mode].at(expected, (np.arange(7)[:, None], places), values)

    def f(x, places, values):
        return pl.op(
            "ScatterElements", x, places, pl.broadcast_to(values, places.shape), axis=1, reduction=mode
        )

    assert_same(pl.jit(f, device)(x, places, values), expected)


def test_long_sums_and_products_with_few_results(device):
    """Small integers again. The length of the sums has no useful divisor."""
    generator = np.random.default_rng(0)
    x, a, b = (
        generator.integers(-3, 4, shape).astype(np.float32)
        for shape in [(2, 300_007), (1 << 14, 3), (1 << 14, 5)]
    )
    found = pl.jit(lambda x, a, b: [x.sum(1), x.max(), a.T @ b], device)(x, a, b)
    assert_same(found, [x.sum(1), x.max(), a.T @ b])


def test_outside_a_recording():
    for a in [sparse_matrix(5, 6, "csr"), scipy.sparse.csr_array((5, 6), dtype=np.float32)]:
        b = random(6, 5)
        assert_same([pl.from_scipy(a) @ b, b @ pl.from_scipy(a)], [a @ b, b @ a])


@pytest.mark.parametrize(
    ("make", "rows", "columns", "message"),
    [
        (pl.coo_matrix, [0, 2], [0, 1], "a row is out of range"),
        (pl.coo_matrix, [0, 1], [-1, 1], "a column is out of range"),
        (pl.coo_matrix, [0], [0, 1], r"its rows must be a vector of 2, not int64 \[1\]"),
        (pl.coo_matrix, [0.0, 1.0], [0, 1], "must be integers"),
        (pl.csr_matrix, [0, 3, 2], [0, 1], "its offsets do not rise from 0"),
        (pl.csr_matrix, [0, 1, 1], [0, 1], "its offsets do not rise from 0"),
        (pl.csr_matrix, [0, 2], [0, 1], "has 3 offsets, not 2"),
    ],
)
def test_malformed_indices(make, rows, columns, message):
    with pytest.raises(pl.Error, match=message):
        make(np.array(rows), np.array(columns), random(2), (2, 2)) @ random(2)


def summed(bins, gradients, hessians, count):
    terms = [gradients, hessians, np.ones(len(bins))]
    return np.stack([[np.bincount(feature, x, count) for feature in bins.T] for x in terms], -1)


@pytest.mark.parametrize("samples", [50, 70001])
def test_histograms(device, samples):
    generator = np.random.default_rng(0)
    bins = generator.integers(-9, 16, (samples, 3)).clip(0).astype(np.uint8)
    gradients, hessians, rows = (
        random(samples),
        random(samples) ** 2,
        generator.integers(0, samples, samples // 2),
    )
    f = pl.jit(lambda bins, g, h, rows: [pl.histogram(bins, g, h, some, 16) for some in (None, rows)], device)
    expected = [
        summed(bins, gradients, hessians, 16),
        summed(bins[rows], gradients[rows], hessians[rows], 16),
    ]
    for given in (bins, scipy.sparse.csr_array(bins)):
        np.testing.assert_allclose(f(given, gradients, hessians, rows), expected, rtol=1e-10, atol=1e-9)
    bins[-1, 1] = 16
    with pytest.raises(pl.Error, match="histogram: a bin is out of range"):
        f(bins, gradients, hessians, rows)


@pytest.mark.parametrize("features", [37, 100])
def test_a_histogram_keeps_small_sums_beside_large_ones(device, features):
    bins = np.random.default_rng(0).integers(0, 256, (5003, features), np.uint8)
    gradients, hessians = abs(random(5003)) * 1e-30, random(5003) ** 8
    gradients[77] = 1e30
    np.testing.assert_allclose(
        pl.jit(pl.histogram, device)(bins, gradients, hessians), summed(bins, gradients, hessians, 256), 1e-14
    )


def test_auto_keeps_a_small_histogram_on_the_cpu(device):
    if device == "cpu":
        pytest.skip("there is nothing to choose")
    arrays = np.zeros((100, 5), np.uint8), random(100), random(100)
    program = pl.jit(pl.histogram, "auto", order=[device, "cpu"]).program(*arrays)
    program.run({spec.name: array for spec, array in zip(program.inputs, arrays, strict=True)})
    assert [record.device for record in program.selection().devices if record.runs] == ["cpu"]


@pytest.mark.parametrize(("l2", "least"), [(0.0, 1), (30.0, 1), (1.0, 200)])
def test_the_best_split_is_scikit_learns(l2, least):
    bins = np.random.default_rng(1).integers(0, 20, (500, 6)).astype(np.uint8)
    target = (bins[:, 4] > 16) * 2.0 + (bins[:, 1] > 9) + random(500)
    booster = HistGradientBoostingRegressor(
        max_iter=1, max_leaf_nodes=2, l2_regularization=l2, min_samples_leaf=least
    )
    root = booster.fit(bins, target)._predictors[0][0].nodes[0]
    histogram = pl.histogram(bins, target.mean() - target, np.ones(500))
    assert pl.best_split(histogram, l2, least) == pytest.approx(
        (root["feature_idx"], root["bin_threshold"], root["gain"]), 1e-5
    )
    assert pl.best_split(histogram, l2, 251)[2] == -np.inf
