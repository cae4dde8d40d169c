"""Ways to go on from a value `x`: the layers of networks, and the patterns that the compiler looks for.

A pattern is often slightly wrong on purpose, so that it must not be recognised.
"""

import numpy as np

from .case import is_float
from .grower import BOOL, INT64, require
from .plain_steps import is_finite, positions

BYTES = [np.dtype("int8"), np.dtype("uint8")]
FLOAT32 = np.dtype("float32")


def width(g):
    return g.pick(1, 2, 3, 5, 8, 16, 17, 24, 32, 35, 64, 72, 130)


def swap_last(g, x):
    return g.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


def linear(g, x):
    """Products that share an input are merged."""
    require(x.rank)
    for _ in range(g.pick(1, 1, 2, 3)):
        y = g.MatMul(x, g.weights([x.shape[-1], width(g)], x.dtype, max(x.shape[-1])))
        if g.chance():
            y = g.Add(y, g.weights(y.shape[-1:], x.dtype))
        g.pool.append(y)
    return g.pool.pop()


def product(g, x):
    require(x.rank)
    batch = [g.pick(size, size, (1,) * g.runs) for size in x.shape[g.between(0, x.rank) : -2]]
    if x.rank == 1 or g.chance(0.15):
        return g.MatMul(
            *g.pick((x, g.operand(x.shape[-1:], x.dtype)), (g.operand(x.shape[-2:][:1], x.dtype), x))
        )
    return g.pick(
        lambda: g.MatMul(x, g.operand([*batch, x.shape[-1], g.size()], x.dtype)),
        lambda: g.MatMul(g.operand([*batch, g.size(), x.shape[-2]], x.dtype), x),
        lambda: g.MatMul(x, swap_last(g, g.operand(x.shape, x.dtype))),
    )()


def gemm(g, x):
    require(x.rank == 2 and is_float(x.dtype))
    flip_a, flip_b, columns = g.pick(0, 1), g.pick(0, 1), g.size()
    b = g.weights([x.shape[1 - flip_a], columns][:: 1 - 2 * flip_b], x.dtype, max(x.shape[1 - flip_a]))
    c = g.weights(g.pick([], [columns], [x.shape[flip_a], 1], [x.shape[flip_a], columns]), x.dtype)
    return g.Gemm(x, b, c, transA=flip_a, transB=flip_b, alpha=g.pick(1.0, -0.5), beta=g.pick(1.0, 2.0))


def einsum(g, x):
    # With an infinity, the order of sums and products decides between it and NaN.
    require(is_finite(x) and not g.has_specials and x.dtype != BOOL)
    sizes = dict(zip("abcdef", x.shape, strict=False))
    terms, operands = ["".join(sizes)], [x]
    sizes |= {"y": g.size(9), "z": g.size(17)}
    for _ in range(g.pick(0, 1, 1, 1, 2)):
        terms.append("".join(g.random.choices(list(sizes), k=g.between(1, 3))))
        operands.append(g.operand([sizes[letter] for letter in terms[-1]], x.dtype))
    letters = sorted(set("".join(terms)))
    require(np.prod([max(sizes[letter]) for letter in letters]) < 300_000)
    kept = g.random.sample(letters, g.between(0, len(letters)))
    return g.Einsum(*operands, equation=f"{','.join(terms)}->{''.join(kept)}")


def window(g, x):
    rank = x.rank - 2
    require(1 <= rank <= 3)
    if g.chance(0.4):
        size = g.pick(1, 3, 3)
        return {"kernel_shape": [size] * rank, "pads": [size // 2] * 2 * rank} | {
            "strides": [g.pick(1, 1, 2)] * rank,
            "dilations": [1] * rank,
        }
    kernel = [g.pick(1, 2, 3, 3, 5) for _ in range(rank)]
    return {
        "kernel_shape": kernel,
        "pads": [g.between(0, size - 1) for size in kernel * 2],
        "strides": [g.pick(1, 1, 2, 3) for _ in kernel],
        "dilations": [g.pick(1, 1, 1, 2) for _ in kernel],
    }


def filters(g, x, dtype, kernel):
    channels = x.fixed(1)
    require(channels and x.always(lambda x: x.size * np.prod(kernel) < 1e6))
    group = g.pick(1, 1, channels, g.pick(*(n for n in range(1, 9) if channels % n == 0)))
    outputs = width(g) if group == 1 else group * g.pick(1, 1, 2, 3)
    return g.weights([outputs, channels // group, *kernel], dtype, channels // group * np.prod(kernel)), group


def convolution(g, x):
    attributes = window(g, x)
    # Winograd's form may give NaN near an infinity.
    require(is_finite(x) or attributes["kernel_shape"] != [3, 3] or x.fixed(1) < 16)
    w, group = filters(g, x, x.dtype, attributes["kernel_shape"])
    y = g.Conv(x, w, *[g.weights(w.shape[:1], x.dtype)] * g.chance(), group=group, **attributes)
    return batch_norm(g, y) if g.chance(0.3) else y


def transposed_convolution(g, x):
    attributes = window(g, x)
    require(is_finite(x) and x.always(lambda x: 0 < x.size < 300))
    w = g.weights([x.fixed(1), g.pick(1, 2, 5), *attributes["kernel_shape"]], x.dtype)
    y = g.ConvTranspose(x, w, **attributes)
    require(y.always(np.size))
    return y


def pool(g, x):
    attributes = window(g, x)
    require(x.always(lambda x: 0 not in x.shape[2:]))
    # No window may hold padding alone.
    require(max(attributes["dilations"]) == 1 or min(map(min, x.shape[2:])) > 1)
    return g.pick(
        lambda: g.MaxPool(x, **attributes),
        lambda: g.AveragePool(x, count_include_pad=g.pick(0, 1), **attributes),
        lambda: g.LpPool(x, p=g.pick(1, 2, 3), **attributes),
        lambda: g.pick(g.GlobalAveragePool, g.GlobalMaxPool)(x),
    )()


def resize(g, x):
    require(x.rank and is_float(x.dtype) and is_finite(x) and x.always(lambda x: 0 < x.size < 400))
    axis, mode = g.axis(x) % x.rank, g.pick("nearest", "linear", "cubic")
    sizes = g.Concat(g.Shape(x, end=axis), [g.pick(2, 4, 8, 16)], g.Shape(x, start=axis + 1), axis=0)
    transform = g.pick("half_pixel", "asymmetric")
    return g.Resize(x, None, None, sizes, mode=mode, coordinate_transformation_mode=transform)


def batch_norm(g, x):
    require(x.rank > 1 and is_float(x.dtype))
    scale, bias, mean, spread = (g.weights(x.shape[1:2], x.dtype) for _ in range(4))
    return g.BatchNormalization(x, scale, bias, mean, g.Abs(spread), epsilon=0.125)


def norm(g, x):
    require(is_float(x.dtype) and x.always(np.size))
    axis, epsilon = g.pick(-1, g.axis(x)), g.pick(1e-5, 0.125)
    # The statistics are in float32 whatever the type.
    require(x.dtype != "float64")
    scale, bias = (g.weights(x.shape[axis:], x.dtype) for _ in range(2))
    if x.rank > 2 and g.chance(0.3):
        return g.InstanceNormalization(
            x, *(g.weights(x.shape[1:2], x.dtype) for _ in range(2)), epsilon=epsilon
        )
    if g.chance(0.4):
        return g.RMSNormalization(x, scale, axis=axis, epsilon=epsilon)
    return g.LayerNormalization(x, scale, bias, axis=axis, epsilon=epsilon)


def group_norm(g, x):
    """As exporters write it."""
    require(x.rank > 2 and is_float(x.dtype) and x.dtype != "float64" and x.always(np.size))
    groups = g.pick(*(n for n in range(1, 9) if x.fixed(1) % n == 0))
    scale, bias = (g.constant(np.full(groups, g.pick(n, n, 2)), x.dtype) for n in (1, 0))
    y = g.InstanceNormalization(g.Reshape(x, [0, groups, -1]), scale, bias, epsilon=0.125)
    return g.Reshape(y, g.Shape(x))


class Nearly:
    """Gives what a pattern needs, but now and then something else."""

    def __init__(self, g, x):
        require(is_float(x.dtype) and x.rank)
        self.g, self.x, self.usual_axes = g, x, g.pick([-1], [-1], g.axes(x))

    def __call__(self, right, wrong):
        return wrong() if self.g.chance(0.06) else right

    def number(self, value):
        return self.g.constant(self(value, lambda: value * self.g.pick(1.01, -1, 2)), self.x.dtype)

    def axes(self):
        return self(self.usual_axes, lambda: self.g.axes(self.x))

    def same(self, x):
        self.g.pool += [x] * self.g.chance(0.1)
        return self(x, lambda: self.g.operand(x.shape, x.dtype))


def spelled_norm(g, x):
    near = Nearly(g, x)
    centred = g.Sub(near.same(x), g.ReduceMean(x, near.axes())) if g.chance(0.6) else x
    square = g.Pow(centred, near.number(2)) if g.chance() else g.Mul(centred, near.same(centred))
    root = g.Sqrt(g.Add(g.ReduceMean(square, near.axes()), near.number(g.pick(1e-5, 0.125))))
    if g.chance():
        return g.Div(near.same(centred), root)
    return g.Mul(near.same(centred), g.Reciprocal(root) if g.chance() else g.Div(near.number(1), root))


def spelled_softmax(g, x):
    near = Nearly(g, x)
    powers = g.Exp(g.Sub(near.same(x), g.ReduceMax(x, near.axes())) if g.chance(0.8) else x)
    return g.Div(near.same(powers), g.ReduceSum(powers, near.axes()))


def spelled_gelu(g, x):
    near = Nearly(g, x)
    if g.chance():
        curve = g.Erf(g.Div(x, near.number(2**0.5)) if g.chance() else g.Mul(x, near.number(0.5**0.5)))
    else:
        cubic = g.Add(near.same(x), g.Mul(g.Pow(x, near.number(3)), near.number(0.044715)))
        curve = g.Tanh(g.Mul(cubic, near.number((2 / np.pi) ** 0.5)))
    a, b, c = g.random.sample([near.same(x), near.number(0.5), g.Add(curve, near.number(1))], 3)
    return g.Mul(g.Mul(a, b), c)


def spelled_attention(g, x):
    require(x.rank > 1)
    near, keys = Nearly(g, x), g.pick(x.shape[-2], g.size())
    batch = [g.pick(size, size, size, (1,) * g.runs) for size in x.shape[:-2]]
    k = g.operand([*batch, keys, x.shape[-1]], x.dtype)
    v = g.operand([*batch, keys, g.pick(x.shape[-1], x.shape[-1], g.size(64))], x.dtype)
    scores = g.MatMul(g.Mul(x, near.number(0.5)) if g.chance(0.3) else x, swap_last(g, k))
    for _ in range(g.between(0, 3)):
        hidden = g.constant(g.pick(-np.inf, -1e4, -1e4 if x.dtype == "float16" else -3e38), x.dtype)
        rows = g.Unsqueeze(positions(g, scores, -2), [1])
        scores = g.pick(
            lambda s, *_: g.pick(g.Mul, g.Div)(s, near.number(g.pick(0.25, 3))),
            lambda s, *_: g.Add(s, g.beside(s)),
            lambda s, hidden, _: g.Add(s, g.Where(g.beside(s, BOOL), g.constant(0, x.dtype), hidden)),
            lambda s, *_: g.Tanh(s),
            lambda s, hidden, _: g.Where(g.beside(s, BOOL), s, hidden),
            lambda s, hidden, rows: g.Where(g.Less(rows, positions(g, s, -1)), hidden, s),
        )(scores, hidden, rows)
    weights = g.Softmax(near.same(scores), axis=near(-1, lambda: -2))
    if g.chance(0.2) and is_finite(v):
        weights = g.Where(g.IsNaN(weights), g.constant(0, x.dtype), weights)
    return g.MatMul(near.same(weights), v)


def attention(g, x):
    require(x.rank == 4 and is_finite(x) and x.always(np.size) and not g.has_specials)
    (batch, _, queries, depth), keys = x.shape, g.size()
    require(min(keys))
    heads = g.pick(*(n for n in range(1, x.fixed(1) + 1) if x.fixed(1) % n == 0))
    k, v = (g.operand([batch, (heads,) * g.runs, keys, depth], x.dtype) for _ in range(2))
    mask = [g.operand([queries, keys], x.dtype)] * g.chance()
    require(is_finite(k, v, *mask))
    return g.Attention(x, k, v, *mask, is_causal=g.pick(0, 1), scale=0.25, softcap=g.pick(0.0, 0.0, 4.0))


def recurrence(g, x):
    require(x.rank == 3 and is_finite(x) and x.always(lambda x: x.size and len(x) < 20))
    (name, gates), hidden = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4)), g.pick(1, 4, 17)
    w, r = (g.weights([1, gates * hidden, n], x.dtype, n) for n in (x.fixed(2), hidden))
    bias = g.weights([1, 2 * gates * hidden], x.dtype)
    return g.pick(*getattr(g, name)(x, w, r, bias, hidden_size=hidden, outputs=2))


def matrix_function(g, x):
    require(x.rank > 1 and is_float(x.dtype) and is_finite(x) and x.always(np.size))
    if x.shape[-1] == x.shape[-2] and max(x.shape[-1]) < 6:
        return g.Det(x)
    require(max(x.shape[-1]) < 70)
    return g.DFT(g.Unsqueeze(x, [-1]), None, -2)


def quantize(g, x):
    require(is_finite(x) and x.dtype == FLOAT32 and x.always(lambda x: abs(x) < 1e6))
    scale, zero = g.constant(g.pick(0.03, 0.0625), FLOAT32), g.constant(g.pick(0, 0, 3, 100), g.pick(*BYTES))
    codes = g.QuantizeLinear(x, scale, zero)
    if g.chance(0.2):
        return codes
    x = g.DequantizeLinear(codes, scale, zero)
    return encoded_weights(g, x) if g.chance(0.7) else x


def encoded_weights(g, x):
    require(x.dtype == FLOAT32 and is_finite(x))
    dtype, depth, columns = g.pick(*BYTES), x.fixed(-1), width(g)
    block = g.pick(16, 32)
    shape, attributes = g.pick(
        ([], {}), ([columns], {"axis": 1}), ([depth], {"axis": 0}),
        ([-(-depth // block), columns], {"axis": 0, "block_size": block}),
    )  # fmt: skip
    scale = g.constant(g.rng.uniform(0.002, 0.02, shape), FLOAT32)
    zero = [g.constant(g.numbers(shape, dtype))] * g.chance()
    return g.MatMul(x, g.DequantizeLinear(g.weights([depth, columns], dtype), scale, *zero, **attributes))


def integer_product(g, x):
    require(x.rank and x.dtype.kind in "iub")
    x, dtype = x if x.dtype in BYTES else g.cast(x, g.pick(*BYTES)), g.pick(*BYTES)
    zeros = g.fresh([], x.dtype), g.fresh([], dtype)
    if x.rank > 2 and g.chance():
        attributes = window(g, x)
        w, group = filters(g, x, dtype, attributes["kernel_shape"])
        return g.ConvInteger(x, w, *zeros, group=group, **attributes)
    return g.MatMulInteger(x, g.weights([x.shape[-1], width(g)], dtype), *zeros[: g.between(0, 2)])


def loss(g, x):
    require(x.rank > 1 and is_finite(x) and x.always(np.size))
    make = lambda shape, run: g.rng.integers(0, x.least(1), shape)  # noqa: E731
    labels = g.fresh([x.shape[0], *x.shape[2:]], INT64, make)
    return g.NegativeLogLikelihoodLoss(x, labels, reduction=g.pick("none", "sum", "mean"))


STEPS = {
    linear: 7, product: 7, gemm: 3, einsum: 3, convolution: 12, transposed_convolution: 3, pool: 5, resize: 2,
    batch_norm: 1, norm: 3, spelled_norm: 2, spelled_softmax: 1, spelled_gelu: 1, spelled_attention: 4,
    attention: 8, recurrence: 2, matrix_function: 1, quantize: 3, encoded_weights: 2, integer_product: 4,
    loss: 0.5, group_norm: 3,
}  # fmt: skip
