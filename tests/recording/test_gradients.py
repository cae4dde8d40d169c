"""Each gradient rule against central differences in float64, and vmap against a loop."""

import numpy as np
import pytest
from recorded import assert_same, random

import planish as pl

ROWS = np.array([2, 0, 2, -1])
SMOOTH = [
    "abs", "arcsinh", "arctan", "cos", "cosh", "elu", "erf", "exp", "exp2", "expm1", "floor", "gelu",
    "gelu_tanh", "hardswish", "mish", "negative", "relu", "sigmoid", "silu", "sin", "sinh", "softplus",
    "square", "tanh",
]  # fmt: skip
ON_FRACTIONS = ["arccos", "arcsin", "arctanh", "log", "log1p", "log2", "reciprocal", "rsqrt", "sqrt", "tan"]
BINARY = [
    "add",
    "arctan2",
    "divide",
    "fmod",
    "logaddexp",
    "maximum",
    "minimum",
    "multiply",
    "remainder",
    "subtract",
]

# A function, and its arguments' shapes.
CASES = {
    "smooth": (lambda x: [pl.op(name, x) for name in SMOOTH], (6,)),
    "fractions": (lambda x: [pl.op(name, pl.sigmoid(x)) for name in ON_FRACTIONS], (6,)),
    "binary": (lambda a, b: [pl.op(name, a, b) for name in BINARY], (3, 1), (4,)),
    "powers": (lambda a, b: [abs(a) ** b, a**2, a**3, a**4, 2**b, pl.where(a > b, a * b, a)], (5,), (5,)),
    "reductions": (lambda x: [x.sum(0), x.max((0, 2)), x.min(), x.prod(1), x.std(2), pl.logsumexp(x, 1)],
        (2, 3, 4)),
    "lines": (lambda x: [x.cumsum(0), pl.sort(x), pl.top_k(x, 2)[0]], (3, 4)),
    "products": (lambda a, b, v: [a @ b, a @ v, pl.einsum("bij,jk,j->bk", a, b, v)], (2, 3, 4), (4, 2), (4,)),
    "slices": (lambda x: [x[1:], x[::2, ::-1], x[::-2, 1], x[None, :, 1:3].T, x.reshape(-1)[3::3]], (5, 4)),
    "diagonal": (lambda x: pl.einsum("ii->i", x), (4, 4)),
    "joins": (lambda a, b: [pl.concatenate([a, b, a]), pl.tile(a, (2, 2)), pl.tril(b)], (2, 3), (4, 3)),
    "pads": (lambda x: [pl.pad(x, (1, 2), mode) for mode in ["constant", "edge", "reflect", "wrap"]], (3, 4)),
    "gathers": (lambda x: [x[ROWS], x[:, ROWS], x[ROWS, ROWS], x[ROWS.reshape(2, 2)], x[x > 0]], (3, 4)),
    "scatters": (
        lambda x,
        u: [*(pl.scatter(x, ROWS, u, mode) for mode in ["set", "add", "maximum"]), x.at[1:].set(u[0])],
        (3, 2), (4, 2),
    ),
    "softmax": (lambda x: [pl.softmax(x, 0), pl.log_softmax(x), pl.cross_entropy(x, ROWS[:3])], (3, 4)),
    "norms": (
        lambda x, w: [pl.layer_norm(x, w, w), pl.rms_norm(x, w), pl.batch_norm_training(x, w, w, w, w)[0]],
        (3, 4), (4,),
    ),
    "convolution": (lambda x, w, b: pl.conv(x, w, b, padding=1), (2, 2, 4, 3), (3, 2, 3, 3), (3,)),
    "strided": (lambda x, w: pl.conv(x, w, None, (2, 3), 1, (2, 1), 2), (1, 4, 6, 5), (2, 2, 3, 2)),
    "depthwise": (lambda x, w: pl.conv(x, w, stride=2, groups=3), (2, 3, 7), (3, 1, 3)),
    "transposed": (lambda x, w: pl.conv_transpose(x, w, stride=2), (1, 2, 3), (2, 3, 4)),
    "pools": (lambda x: [pl.max_pool(x, 2), pl.max_pool(x, 3, 2, 1), pl.avg_pool(x, 2, 1)], (1, 2, 5, 4)),
    "attention": (
        lambda q, k, v, bias: [pl.attention(q, k, v, bias), pl.attention(q, k, v, is_causal=True)],
        (2, 3, 4), (1, 3, 4), (1, 3, 2), (3, 3),
    ),
    "branches": (
        lambda a, b: [
            pl.cond(a[0] * sign > 0, lambda: pl.exp(a * b), lambda: pl.cond(b[0] > 0, pl.sin, pl.cos, a + 1))
            for sign in (1, -1)
        ],
        (4,), (4,),
    ),
    "nested": (lambda x, w: pl.grad(lambda x: (pl.tanh(x @ w)[::2] ** 2).sum())(x), (3, 2), (2, 4)),
    "mapped": (lambda x, w: pl.vmap(lambda row: pl.tanh(w @ row).max())(x), (3, 2), (4, 2)),
}  # fmt: skip


def weighted(function):
    def total(*arguments):
        results = function(*arguments)
        flat = pl.concatenate([y.ravel() for y in (results if isinstance(results, list) else [results])])
        return (flat * pl.cos(pl.arange(flat.shape[0]))).sum()

    return total


def differences(function, arguments, step=1e-6):
    slopes = [np.zeros_like(x) for x in arguments]
    for x, slope in zip(arguments, slopes, strict=True):
        for at in np.ndindex(x.shape):
            middle = x[at]
            for direction in (1, -1):
                x[at] = middle + direction * step
                slope[at] += direction * function(*arguments) / (2 * step)
            x[at] = middle
    return slopes


def arguments_for(shapes):
    generator = np.random.default_rng(len(shapes))
    return [generator.standard_normal(shape) for shape in shapes]


@pytest.mark.parametrize("name", CASES)
def test_rule(device, name):
    function, *shapes = CASES[name]
    arguments = arguments_for(shapes)
    expected = differences(pl.jit(weighted(function)), arguments)
    gradient = pl.jit(pl.grad(weighted(function), tuple(range(len(shapes)))), device)
    dynamic = gradient.record(*arguments).compile(device)
    with_any_size = dynamic.run({spec.name: x for spec, x in zip(dynamic.inputs, arguments, strict=True)})
    for found in [gradient(*arguments), with_any_size.values()]:
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", sorted(set(CASES) - {"gathers"}))
@pytest.mark.parametrize("shared", [None, 0, -1])
def test_vmap_matches_a_loop(device, name, shared):
    function, *shapes = CASES[name]
    axes = [0] * len(shapes)
    if shared is not None:
        if len(shapes) == 1:
            axes[0] = shared or 1
        else:
            axes[shared] = None
    items = [[random(*shape, dtype=np.float64) for shape in shapes] for _ in range(3)]
    items = [
        [first if axis is None else x for x, first, axis in zip(item, items[0], axes, strict=True)]
        for item in items
    ]
    batches = [
        xs[0] if axis is None else np.stack(xs, axis)
        for xs, axis in zip(zip(*items, strict=True), axes, strict=True)
    ]
    alone = pl.jit(weighted(function))
    found = pl.jit(pl.vmap(weighted(function), axes), device)(*batches)
    np.testing.assert_allclose(found, [alone(*item) for item in items], rtol=1e-11, atol=1e-11)


def test_gradients_of_each_item(device):
    w, x = random(3), random(5, 3)
    each = pl.vmap(pl.grad(lambda w, x: pl.tanh(x @ w)), (None, 0))
    assert_same(pl.jit(each, device)(w, x), x * (1 - np.tanh(x @ w) ** 2)[:, None])


def test_vmap_nests_and_gathers(device):
    table, rows = random(2, 6, 3), np.array([[0, 5], [2, -1], [4, 4]])
    pick = pl.vmap(pl.vmap(lambda table, rows: table[rows].sum(0), (None, 0)), (0, None), out_axes=2)
    assert_same(pl.jit(pick, device)(table, rows), table[:, rows].sum(2).transpose(1, 2, 0))


def test_a_size_of_one_stretches_at_run_time(device):
    gradient = pl.grad(lambda a, b: (a * b).sum()).record(random(4), random(4)).compile(device)
    b = random(5)
    assert_same(gradient.run({"a": random(1), "b": b})["y"], b.sum(keepdims=True))
    assert_same(gradient.run({"a": random(5), "b": b})["y"], b)


@pytest.mark.parametrize(
    ("function", "at", "slope"),
    [
        (pl.relu, 0, 0),
        (pl.softplus, 0, 0.5),
        (pl.arcsinh, 0, 1),
        (pl.elu, 1000, 1),
        (lambda x: pl.logaddexp(x, 0), 0, 0.5),
        (lambda x: pl.where(x > 0, pl.sqrt(x), 0), -1, 0),
        (lambda x: pl.log_softmax(pl.stack([x, x * 0]))[0], 0, 0.5),
        (lambda x: pl.stack([x, x - 2, x + 1]).prod(), 2, 6),
        (lambda x: x * pl.stop_gradient(x), 3, 3),
        (pl.grad(pl.grad(lambda x: x**4)), 2, 48),
    ],
)
def test_awkward_points(device, function, at, slope):
    assert pl.jit(pl.grad(function), device)(np.float32(at)) == pytest.approx(slope, abs=1e-6)


def test_a_blind_query_has_a_finite_gradient(device):
    q, mask = random(2, 4), np.array([[True, True], [False, False]])
    gradient = pl.jit(pl.grad(lambda q: pl.attention(q, q, q, mask).sum()), device)(q)
    assert_same(gradient, pl.grad(lambda q: pl.attention(q[:1], q, q).sum())(q))


def test_trees_values_and_extras():
    def loss(parameters, x):
        y = x * parameters["scale"] + parameters["shifts"][1]
        return y.sum(), {"y": y}

    parameters = {"scale": np.float32(2), "shifts": [random(2), random(3)]}
    x = random(3)
    (value, extra), gradient = pl.value_and_grad(loss, has_aux=True)(parameters, x)
    assert_same((value, extra), loss(parameters, x))
    assert_same(gradient, {"scale": x.sum(), "shifts": [np.zeros(2, np.float32), np.ones(3, np.float32)]})


def test_vjp():
    a, b, weights = random(3, 4), random(4, 2), random(3, 2)
    y, pull_back = pl.vjp(pl.matmul, a, b)
    assert_same((y, pull_back(weights)), (a @ b, (weights @ b.T, a.T @ weights)))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda x: pl.while_loop(lambda y: y.sum() < 9, lambda y: y + 1, x).sum(),
            "while_loop: a loop has no gradient",
        ),
        (lambda x: x.cumprod().sum(), "cumprod: .* only a plain sum"),
        (lambda x: x.at[ROWS].multiply(2).sum(), "scatter: a scatter that multiplies"),
        (lambda x: x * 2, r"must give a float scalar, not float32 \[3\]"),
        (lambda x: x.argmax(), "must give a float scalar, not int64"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(pl.Error, match=message):
        pl.grad(function)(random(3))


def test_vmap_refuses_what_differs_in_shape_or_turns():
    with pytest.raises(pl.Error, match="vmap: an item's value decides a size"):
        pl.vmap(lambda x: x[x > 0].sum())(random(2, 3))
    with pytest.raises(pl.Error, match="a loop cannot take values that vmap maps over"):
        pl.vmap(lambda x: pl.while_loop(lambda y: y < 9, lambda y: y + 1, x))(random(2))
    with pytest.raises(pl.Error, match=r"\[2\] and float32 \[3\] differ in their number of items"):
        pl.vmap(pl.add)(random(2), random(3))
