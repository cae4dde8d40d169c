"""Random functions at changing sizes: values against NumPy, and gradients against differences."""

import os

import numpy as np
import pytest

import planish as pl

# Each takes a module, two matrices and a small number.
STEPS = [
    lambda xp, a, b, k: xp.tanh(a) * b,
    lambda xp, a, b, k: a - b[:1] / (2 + xp.sin(a)),
    lambda xp, a, b, k: xp.where(a > 0.1, b, a * 2),
    lambda xp, a, b, k: a @ b.T,
    lambda xp, a, b, k: a.T @ b,
    lambda xp, a, b, k: xp.einsum("ij,kj,kl->il", a, b, b),
    lambda xp, a, b, k: a.sum(k % 2, keepdims=True) + b,
    lambda xp, a, b, k: a.max(k % 2, keepdims=True),
    lambda xp, a, b, k: a - a.mean(k % 2, keepdims=True),
    lambda xp, a, b, k: a.T,
    lambda xp, a, b, k: a[k:, ::-1],
    lambda xp, a, b, k: a[:: k + 1, -k - 1 :],
    lambda xp, a, b, k: a[1:] * a[:-1],
    lambda xp, a, b, k: a[xp.argsort(a[:, 0])[::2]],
    lambda xp, a, b, k: a.reshape(a.shape[::-1]),
    lambda xp, a, b, k: xp.concatenate([a, b], k % 2),
    lambda xp, a, b, k: xp.pad(a, [(k, 0), (0, 1)]),
    lambda xp, a, b, k: xp.tile(a, (k + 1, 1)),
    lambda xp, a, b, k: xp.cumsum(a, k % 2),
    lambda xp, a, b, k: (a[:, None] * b).sum(k),
]
SIZES = [(3, 4, 3), (5, 9, 5), (1, 9, 4), (17, 1, 1), (0, 2, 2), (6, 6, 6)]


def evaluate(steps, xp, *values):
    values = list(values)
    for step, a, b, k in steps:
        values.append(STEPS[step](xp, values[-a], values[-b], k))
    return values[-1], values[-2]


def fits(steps, arrays):
    try:
        with np.errstate(all="ignore"):
            evaluate(steps, np, *arrays)
    except (ValueError, IndexError):
        return False
    return True


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("seed", range(int(os.environ.get("PLANISH_TEST_FUNCTIONS", "12"))))
def test_a_random_function(seed):
    generator = np.random.default_rng(seed)
    calls = [[generator.standard_normal(shape) for shape in [(m, n), (k, n)]] for m, n, k in SIZES]
    steps = []
    while len(steps) < 6:
        step = generator.integers([0, 1, 1, 0], [len(STEPS), 3, len(steps) + 3, 3]).tolist()
        steps += [step] * fits([*steps, step], calls[0])

    def total(xp, *arrays):
        return sum(xp.sin(y / 9).sum() for y in evaluate(steps, xp, *arrays))

    compiled = pl.jit(lambda *x: (evaluate(steps, pl, *x), pl.grad(lambda x: total(pl, *x))(x)))
    for arrays in filter(lambda arrays: fits(steps, arrays), calls):
        values, gradients = compiled(*arrays)
        directions = [generator.standard_normal(x.shape) * 1e-7 for x in arrays]
        with np.errstate(all="ignore"):
            for found, expected in zip(values, evaluate(steps, np, *arrays), strict=True):
                np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9, strict=True)
            ahead, behind = (
                total(np, *(x + sign * d for x, d in zip(arrays, directions, strict=True)))
                for sign in (1, -1)
            )
        if np.isfinite(ahead):
            slope = sum(np.vdot(*pair) for pair in zip(gradients, directions, strict=True))
            assert slope == pytest.approx((ahead - behind) / 2, rel=1e-3, abs=1e-11)
