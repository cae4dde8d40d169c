"""Runs everything that a device reports as supported, and checks that the rest is refused."""

import ml_dtypes
import numpy as np
import pytest

import planish as p

BINARY = {
    *("add", "arctan2", "divide", "floor_divide", "fmod", "logaddexp", "maximum", "minimum", "multiply"),
    *("power", "remainder", "subtract", "left_shift", "right_shift", "conv", "conv_transpose", "matmul"),
    *("equal", "not_equal", "greater", "greater_equal", "less", "less_equal"),
    *(f"{kind}_{name}" for kind in ("bitwise", "logical") for name in ("and", "or", "xor")),
}
USES = {
    "attention": lambda x: p.attention(x, x, x),
    "avg_pool": lambda x: p.avg_pool(x, 2),
    "concatenate": lambda x: p.concatenate([x, x], 1),
    "max_pool": lambda x: p.max_pool(x, 2),
    "reshape": lambda x: p.reshape(x, (9, -1)),
    "scatter": lambda x: p.scatter(x, np.array([2, 0, 1]), x),
    "take": lambda x: p.take(x, np.array([2, 0]), 1),
    "where": lambda x: p.where(p.astype(x, bool), x, x),
}
EQUATIONS = ["abcd->dcba", "abii->ab", "...ij,...jk", "abij,abjk,abkl->ail"]
# Software devices compile slowly, and share their kernels' source with the rest.
CASES = [
    (device, dtype)
    for device in p.devices()
    for found in [p.capabilities(device)]
    for dtype in found.dtypes
    if found.type != "software" or dtype == "float32"
]


def use(name, x):
    if name in EQUATIONS:
        return p.einsum(name, *[x] * (name.count(",") + 1))
    if name in USES:
        return USES[name](x)
    return getattr(p, name)(*[x] * (2 if name in BINARY else 1))


@pytest.mark.parametrize(("device", "dtype"), CASES)
def test_what_is_reported_runs(device, dtype):
    found = p.capabilities(device)
    answers = {name: found.supports(name, dtype) for name in found.operations}
    answers |= {equation: found.supports_einsum(equation, dtype) for equation in EQUATIONS}
    supported = [name for name, answer in answers.items() if answer]
    assert "transpose" in supported
    assert all(found.supports_reduction(name, dtype) == answers[name] for name in found.reductions)

    x = np.ones((3, 3, 3, 3), getattr(ml_dtypes, dtype, dtype))
    results = p.jit(lambda x: {name: use(name, x) for name in supported}, device, cache=False)(x)
    assert results["transpose"].tobytes() == x.tobytes()
    for name in answers.keys() - supported:
        with pytest.raises(p.Error):
            p.jit(lambda x, name=name: use(name, x), device)(x)


@pytest.mark.parametrize("device", p.devices())
def test_the_reported_features_and_rank_hold(device):
    found = p.capabilities(device)
    x = np.arange(8, dtype=np.float32)
    assert found.autodiff and p.jit(p.grad(lambda x: p.sum(x * x)), device)(x).tolist() == (2 * x).tolist()
    assert found.batching and p.jit(p.vmap(p.sum), device)(x.reshape(2, 4)).tolist() == [6, 22]
    diagonal = p.coo_matrix(np.arange(8), np.arange(8), x, (8, 8))
    assert found.sparse and p.jit(lambda a, x: a @ x, device)(diagonal, x).tolist() == (x * x).tolist()
    tall = x.reshape((2, 2) + (1,) * (found.max_rank - 3) + (2,))
    np.testing.assert_array_equal(p.jit(lambda x: p.transpose(x) + 1, device)(tall), tall.T + 1, strict=True)


def test_what_does_not_exist_is_not_supported():
    cpu = p.capabilities()
    assert cpu.supports("Conv") and cpu.supports("tanh", np.float16)
    assert not cpu.supports("avg_pool", np.uint8)  # Its sums would wrap around.
    assert not (cpu.supports("Frobnicate") or cpu.supports("") or cpu.supports_reduction("tanh"))
    assert not any(map(cpu.supports_einsum, ["ij->k", "i1", "ij->ii", "..i", "a->b->c", "é"]))
