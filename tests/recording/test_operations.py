"""Recorded operations against NumPy: values, shapes and types, with fixed and with dynamic sizes."""

import numpy as np
import pytest
from recorded import agree, random

import planish as pl

UNARY = [
    "abs", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctanh", "ceil", "cos", "cosh", "exp",
    "exp2", "expm1", "floor", "isfinite", "isinf", "isnan", "log", "log10", "log1p", "log2", "logical_not",
    "negative", "reciprocal", "round", "sign", "sin", "sinh", "sqrt", "square", "tan", "tanh", "trunc",
]  # fmt: skip
COMPARISONS = ["equal", "greater", "greater_equal", "less", "less_equal", "not_equal"]
BINARY = [
    "add", "arctan2", "divide", "floor_divide", "fmod", "logaddexp", "logical_and", "logical_or",
    "logical_xor", "maximum", "minimum", "multiply", "power", "remainder", "subtract", *COMPARISONS,
]  # fmt: skip
EDGES = [0.0, -0.0, 0.25, -0.75, 1, -1, 1.5, 2.5, -3, 7, 30, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_one_float(device, dtype):
    agree(device, lambda xp, x: {name: getattr(xp, name)(x) for name in UNARY}, np.array(EDGES, dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_two_floats(device, dtype):
    x = np.array(EDGES, dtype)
    agree(device, lambda xp, a, b: {name: getattr(xp, name)(a, b) for name in BINARY}, x[:, None], x)


def test_functions_of_integers(device):
    names = ["add", "bitwise_and", "bitwise_or", "bitwise_xor", "divide", "floor_divide", "fmod", "remainder"]
    a, b = np.arange(-7, 8, dtype=np.int32)[:, None], np.array([-3, -1, 2, 5], np.int32)
    agree(device, lambda xp, a, b: [getattr(xp, name)(a, b) for name in names + COMPARISONS], a, b)
    agree(
        device, lambda xp, a: [a << 2, a >> 1, ~a, a**3, abs(a), xp.floor(a), xp.sign(a), xp.sqrt(a * a)], a
    )


def test_activations(device):
    def defined(x):
        sigmoid, softplus = 1 / (1 + np.exp(-x)), np.logaddexp(x, 0)
        return [
            np.maximum(x, 0),
            sigmoid,
            x * sigmoid,
            softplus,
            x * np.tanh(softplus),
            np.where(x > 0, x, x * 0.2),
        ]

    def recorded(x):
        return [pl.relu(x), pl.sigmoid(x), pl.silu(x), pl.softplus(x), pl.mish(x), pl.leaky_relu(x, 0.2)]

    agree(device, lambda xp, x: (defined if xp is np else recorded)(x), random(50) * 4)


TYPES = [
    "bool",
    "uint8",
    "int8",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
]


def test_result_types_are_numpys():
    arrays = [np.ones(2, name) for name in TYPES]

    def types(*xs):
        return [(a + b).dtype for a in xs for b in (*xs, 1, 1.0, True)] + [
            f(a).dtype for a in xs for f in (np.sum, np.mean, np.exp, np.max, np.cumsum, lambda a: a / a)
        ]

    found = []
    pl.jit(lambda *xs: found.extend(types(*xs)) or xs[0]).record(*arrays)
    assert found == types(*arrays)


def test_a_number_keeps_its_value_beside_a_narrow_integer(device):
    x = np.array([0, 44, 255], np.uint8)
    agree(device, lambda xp, x, n: [x < 300, x == 300, x > -1, x < n], x, 300)
    with pytest.raises(pl.Error, match="out of range for uint8"):
        pl.jit(lambda x: x + 300)(x)
    with pytest.raises(pl.Error, match="out of range for uint8"):
        pl.jit(lambda x, n: x + n, device)(x, 300)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), ()])
def test_reductions(device, axis):
    def reduced(xp, x):
        names = ["sum", "prod", "min", "max", "mean", "var", "std"]
        floats = [getattr(xp, name)(x, axis=axis, keepdims=len(name) == 4) for name in names]
        return [*floats, xp.any(x > 1, axis), xp.all(x > -1, axis), (x > 0).sum(axis)]

    agree(device, reduced, random(3, 4, 5), then=[random(2, 7, 1)])


def test_positions_totals_and_sorting(device):
    def f(xp, x):
        return [
            x.argmax(), x.argmin(1), xp.argmax(x, keepdims=True), x.cumsum(), xp.cumprod(x, 0), xp.sort(x, 0),
            xp.argsort(x), x.var(1, ddof=1),
        ]  # fmt: skip

    agree(device, f, random(4, 6), then=[random(9, 3)])
    x = random(3, 10)
    values, positions = pl.jit(lambda x: pl.top_k(x, 2), device)(x)
    np.testing.assert_array_equal(positions, np.argsort(-x)[:, :2])
    np.testing.assert_array_equal(values, -np.sort(-x)[:, :2])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ik,kj->ij", [(5, 7), (7, 3)]),
        ("ij,jk,kl,l->i", [(9, 8), (8, 7), (7, 6), (6,)]),
        ("bij,bij->b", [(3, 4, 5), (3, 4, 5)]),
        ("i,j,ij", [(4,), (5,), (4, 5)]),
        ("...ii->...i", [(2, 4, 4)]),
        ("abcd,cdef,efgh->abgh", [(2, 3, 2, 3)] * 3),
    ],
)
def test_einsum(device, equation, shapes):
    larger = [random(*(size + 2 for size in shape)) for shape in shapes]
    agree(device, lambda xp, *xs: xp.einsum(equation, *xs), *(random(*s) for s in shapes), then=larger)


def test_einsum_multiplies_the_cheapest_pair_first():
    n = 200
    operands = random(n, n), random(n, n), random(n)
    program = pl.jit(lambda *xs: pl.einsum("ij,jk,k->i", *xs)).program(*operands)
    assert (
        sum(step["flops"] for step in program.profile(dict(zip(["x0", "x1", "x2"], operands, strict=True))))
        <= 4 * n * n
    )


def test_products(device):
    def f(xp, a, b, v):
        return [a @ b, a @ v, v @ b, v @ v, xp.dot(a, b), xp.outer(v, v)]

    agree(
        device,
        f,
        random(2, 3, 4),
        random(2, 4, 5),
        random(4),
        then=[random(1, 6, 9), random(3, 9, 2), random(9)],
    )


def test_moving_elements(device):
    def f(xp, x):
        return [
            x.reshape(-1, x.shape[2]), x.T, x.transpose(1, 0, 2), xp.moveaxis(x, 0, -1), x.swapaxes(0, 1),
            x.mT, xp.expand_dims(x, (0, 2)), x[:1].squeeze(0), xp.flip(x), xp.flip(x, 1), xp.tile(x, (2, 1)),
            x.ravel(), xp.concatenate([x, x * 2], 1), xp.stack([x, x], -1), *xp.split(x, 2, 2),
            *xp.split(x, [1, 2], 1), xp.broadcast_to(x[0], x.shape), xp.tril(x), xp.triu(x, 1),
            xp.pad(x, 1, constant_values=3), xp.pad(x, [(0, 0), (1, 2), (2, 0)], "reflect"), xp.zeros_like(x),
            xp.arange(x.shape[1], 0, -2), xp.full((x.shape[0] + 1, 2), 1.5), xp.eye(x.shape[1]),
            xp.clip(x, -0.5, None), x.astype("int32"),
        ]  # fmt: skip

    agree(device, f, random(2, 3, 4), then=[random(3, 5, 6)])


def test_rank_eight(device):
    x = random(2, 3, 1, 2, 3, 2, 1, 2)
    agree(
        device,
        lambda xp, x: (x.transpose(7, 5, 3, 1, 0, 2, 4, 6) * x.T.sum((0, 3), keepdims=True).max()).sum(
            (1, 6)
        ),
        x,
    )


BOUNDS = [None, -9, -2, 0, 1, 3, 9]


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_every_slice(device, step):
    def f(xp, x):
        return xp.concatenate([x[start:stop:step] for start in BOUNDS for stop in BOUNDS])

    agree(device, f, random(5), then=[random(2)])


def indices(rows, columns):
    s = np.s_
    return [
        s[1], s[-1, ..., None, 0], s[1:, ::2], s[::-1, 1], s[rows], s[:, columns], s[rows, columns],
        s[rows, :, columns], s[1, :, columns], s[rows[:, None], columns], s[..., [2, 0]], s[None, rows, 1:],
        s[[0, 1]],
    ]  # fmt: skip


ROWS, COLUMNS = np.array([2, -1, 0]), np.array([1, 1, -3], np.int32)


def test_indexing(device):
    def f(xp, x, rows, columns):
        along = xp.take_along_axis(x, xp.argsort(x, 1)[:1], 1)
        return [*(x[index] for index in indices(rows, columns)), along, xp.take(x, rows), x.take(rows, 2)]

    agree(device, f, random(4, 3, 5), ROWS, COLUMNS, then=[random(5, 6, 3), ROWS, COLUMNS])


def test_masks_select(device):
    agree(device, lambda xp, x: [x[x > 0], x[:, x[0] > 0], x[x > 9]], random(4, 5), then=[random(2, 9)])


@pytest.mark.parametrize("mode", ["set", "add", "multiply", "minimum", "maximum"])
def test_updates(device, mode):
    def updated(xp, x, index):
        if xp is pl:
            return pl.scatter(x, index, x[index] * 2 - 1, mode)
        y = x.copy()
        y.__setitem__(index, x[index] * 2 - 1) if mode == "set" else getattr(np, mode).at(
            y, index, x[index] * 2 - 1
        )
        return y

    def f(xp, x, rows, columns):
        return [updated(xp, x, index) for index in [*indices(rows, columns), x > 0]]

    agree(device, f, random(4, 3, 5), ROWS, COLUMNS)


def windows_of(x, window, stride, padding, dilation, fill=0):
    """[batch, channels, positions..., window...]"""
    spatial = x.ndim - 2
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * spatial, constant_values=fill)
    spans = [(window - 1) * dilation + 1] * spatial
    every = np.lib.stride_tricks.sliding_window_view(x, spans, range(2, x.ndim))
    return every[
        (slice(None),) * 2 + (slice(None, None, stride),) * spatial + (slice(None, None, dilation),) * spatial
    ]


@pytest.mark.parametrize("spatial", [1, 2, 3])
@pytest.mark.parametrize(
    ("stride", "padding", "dilation", "groups"), [(1, 0, 1, 1), (2, 1, 2, 2), (1, 1, 1, 4)]
)
def test_convolutions(device, spatial, stride, padding, dilation, groups):
    def f(xp, x, weight, bias):
        if xp is pl:
            return pl.conv(x, weight, bias, stride, padding, dilation, groups)
        patches = windows_of(x, 3, stride, padding, dilation)
        shape = patches.shape[2 : 2 + spatial]
        patches = patches.reshape(len(x), groups, 4 // groups, np.prod(shape), -1)
        y = np.einsum("ngcpk,gock->ngop", patches, weight.reshape(groups, 4 // groups, 4 // groups, -1))
        return (y.reshape(len(x), 4, -1) + bias[:, None]).reshape(len(x), 4, *shape)

    rest = random(4, 4 // groups, *[3] * spatial), random(4)
    agree(device, f, random(2, 4, *[6] * spatial), *rest, then=[random(1, 4, *[9] * spatial), *rest])


def test_pools(device):
    def f(xp, x):
        if xp is pl:
            return pl.max_pool(x, 2), pl.max_pool(x, 3, 2, 1), pl.avg_pool(x, 3, 1, 1)
        return (
            windows_of(x, 2, 2, 0, 1).max((-2, -1)),
            windows_of(x, 3, 2, 1, 1, -np.inf).max((-2, -1)),
            windows_of(x, 3, 1, 1, 1).mean((-2, -1)),
        )

    agree(device, f, random(2, 3, 7, 6), then=[random(1, 3, 4, 9)])


def test_norms(device):
    def standard(x, axes):
        return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)

    def f(xp, x, w, b):
        if xp is pl:
            trained = pl.batch_norm_training(x, b, w * w, w, b, 0.25)
            inferred = pl.batch_norm(x, b, w * w, w, b)
            return [pl.layer_norm(x, w, b), pl.rms_norm(x, w), pl.group_norm(x, 2, w, b), inferred, *trained]
        return [
            standard(x, 1) * w + b,
            x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * w,
            standard(x.reshape(len(x), 2, -1), 2).reshape(x.shape) * w + b,
            (x - b) / np.sqrt(w * w + 1e-5) * w + b,
            standard(x, 0) * w + b,
            0.75 * b + 0.25 * x.mean(0),
            0.75 * w * w + 0.25 * x.var(0, ddof=1),
        ]

    agree(device, f, random(5, 8), random(8), random(8), then=[random(3, 12), random(12), random(12)])


@pytest.mark.parametrize("leading", [(), (2,), (2, 3), (2, 1, 2)])
def test_attention(device, leading):
    def f(xp, q, k, v, bias):
        if xp is pl:
            return [pl.attention(q, k, v), pl.attention(q, k, v, bias), pl.attention(q, k, v, is_causal=True)]
        scores = q @ k.swapaxes(-1, -2) / 4
        weights = np.exp([scores, scores + bias, np.where(np.tri(*bias.shape), scores, -np.inf)])
        return list(weights / weights.sum(-1, keepdims=True) @ v)

    def inputs(n):
        return (
            random(*leading, n, 16),
            random(*leading, n + 2, 16),
            random(*leading, n + 2, 8),
            random(n, n + 2),
        )

    agree(device, f, *inputs(5), then=inputs(9))


def test_operators_by_name(device):
    def f(xp, x):
        if xp is np:
            return [np.tanh(x), np.where(x > 0, x, 2 * x), np.minimum(x, 0.5), *np.split(x, 2)]
        halves = pl.op("Split", x, outputs=2, num_outputs=2)
        return [pl.op("tanh", x), pl.op("LeakyRelu", x, alpha=2), pl.op("Clip", x, None, 0.5), *halves]

    agree(device, f, random(4, 3))


def test_numpys_own_functions_record(device):
    weights = random(3, 2)
    agree(
        device,
        lambda xp, x: np.sum(np.abs(np.where(x > 0, np.exp(x), 1) @ weights) * weights[0], axis=0),
        random(4, 3),
    )


@pytest.mark.parametrize("shape", [(200003,), (3, 70001), (70001, 3), (1031, 257), (9, 1000, 40)])
def test_long_reductions(device, shape):
    def f(xp, x):
        return [
            x.sum(),
            (x * x).sum(0),
            x.max(0),
            x.min(-1),
            x.astype("int8").sum(0),
            (x > 4).any(0),
            x.T @ x.ravel()[: x.shape[0]] if x.ndim < 3 else x.sum((0, 1)),
        ]

    # Small whole numbers add up exactly in any order.
    agree(device, f, random(*shape).round(), then=[random(*(size + 1 for size in shape)).round()])


def test_a_long_scatter(device):
    places, terms = np.arange(100003) ** 2 % 37, random(100003).round()
    found = pl.jit(lambda places, terms: pl.ones(37, terms.dtype).at[places].add(terms), device)(
        places, terms
    )
    np.testing.assert_array_equal(found, np.bincount(places, terms, 37) + 1)
