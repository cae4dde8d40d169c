"""Ways to go on from a value `x`: arithmetic, views, indexing and reductions."""

import numpy as np
from onnx import numpy_helper

from .case import is_float
from .grower import BOOL, INT64, require

UNARY = "Abs Neg Relu Relu Tanh Sigmoid Exp Erf Sign Floor Ceil Round Identity Not BitwiseNot Softplus"
RARE_UNARY = """Sqrt Log Reciprocal Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Softsign
    HardSwish Mish IsNaN IsInf"""
REDUCTIONS = "Sum Sum Mean Mean Max Max Min Prod L1 L2 SumSquare LogSum LogSumExp"
INT64_MAX = 2**63 - 1


def is_finite(*values):
    return all(x.always(np.isfinite) for x in values)


def unary(g, x):
    return getattr(g, g.pick(*g.pick(UNARY, UNARY, RARE_UNARY).split()))(x)


def activation(g, x):
    require(is_float(x.dtype))
    alpha = g.pick(0.25, 1.0, 1.5)
    name, attributes = g.pick(
        *((name, {"alpha": alpha}) for name in ("Elu", "Celu", "LeakyRelu", "ThresholdedRelu")),
        ("Selu", {"alpha": alpha, "gamma": 1.25}),
        ("HardSigmoid", {"alpha": alpha, "beta": 0.5}),
        ("Gelu", {"approximate": g.pick("none", "tanh")}),
    )
    return getattr(g, name)(x, **attributes)


def clip(g, x):
    return g.Clip(x, *(g.fresh([], x.dtype) if g.chance(0.8) else None for _ in range(2)))


def arithmetic(g, x):
    names = "And Or Xor" if x.dtype == BOOL else "Add Add Add Sub Sub Mul Mul Max Min"
    if x.dtype.kind in "iu":
        names += " BitwiseAnd BitwiseOr BitwiseXor"
    return getattr(g, g.pick(*names.split()))(*g.random.sample([x, g.beside(x)], 2))


def division(g, x):
    a, b = g.random.sample([x, g.beside(x)], 2)
    if is_float(x.dtype):
        return g.Div(a, b) if g.chance(0.9) else g.Mod(a, b, fmod=1)
    if not b.always(lambda b: b != 0):
        b = g.Where(g.Equal(b, g.constant(0, b.dtype)), g.constant(3, b.dtype), b)
    return g.Div(a, b) if g.chance() else g.Mod(a, b, fmod=g.pick(0, 1))


def rare_arithmetic(g, x):
    if not is_float(x.dtype):
        amount = g.fresh(x.shape[-1:], x.dtype, lambda shape, run: g.rng.integers(0, 8, shape))
        return g.BitShift(x, amount, direction=g.pick("LEFT", "RIGHT"))
    return g.pick(
        lambda: g.Pow(x, g.constant(g.pick(2, 3, 0.5, -1, -0.5, 0, 1, 4), x.dtype)),
        lambda: g.Pow(g.Abs(x), g.beside(x)),
        lambda: g.PRelu(x, g.beside(x, may_grow=False)),
        lambda: g.pick(g.Sum, g.Mean, g.Max)(x, g.operand(x.shape, x.dtype), g.beside(x)),
    )()


def comparison(g, x):
    return g.pick(g.Less, g.LessOrEqual, g.Greater, g.GreaterOrEqual, g.Equal)(x, g.beside(x))


def where(g, x):
    condition = x if x.dtype == BOOL else comparison(g, x) if g.chance() else g.beside(x, BOOL)
    a = g.beside(x, g.any_dtype()) if x.dtype == BOOL else x
    return g.Where(condition, *g.random.sample([a, g.beside(x, a.dtype)], 2))


def cast(g, x):
    return g.cast(x, g.any_dtype())


def transpose(g, x):
    require(x.rank > 1)
    return g.Transpose(x, perm=g.random.sample(range(x.rank), x.rank))


def reshape(g, x):
    """Joins some axes, and perhaps splits them in another way."""
    first = g.between(0, x.rank - 1)
    last = g.between(first + 1, x.rank)
    joined = np.prod(x.shape[first:last], axis=0)
    inner = g.pick(*(n for n in range(1, 65) if not (joined % n).any()))
    middle = g.random.sample([-1, inner], 2) if g.chance(0.7) else [-1]
    require(x.always(np.size))
    if g.chance() and all(len(set(size)) == 1 for size in x.shape[last:]):
        return g.Reshape(x, [0] * first + middle + [size[0] for size in x.shape[last:]])
    return g.Reshape(x, g.Concat(g.Shape(x, end=first), middle, g.Shape(x, start=last), axis=0))


def change_rank(g, x):
    ones = [axis for axis, size in enumerate(x.shape) if set(size) == {1}]
    if ones and g.chance():
        return g.Squeeze(x, [g.pick(*ones)])
    return g.Flatten(x, axis=g.axis(x)) if g.chance(0.3) else g.Unsqueeze(x, [g.between(-x.rank - 1, x.rank)])


def slices(g, x):
    def bounds(axis):
        n, step = max(x.shape[axis]), g.pick(1, 1, 1, 2, 3, -1, -1, -2)
        # Going backwards from before the start, ONNX takes the first element and NumPy none.
        start = g.between(-n - 1 if step > 0 else -x.least(axis), n + 1)
        whole = (0, INT64_MAX) if step > 0 else (-1, -INT64_MAX)
        return g.pick(start, whole[0]), g.pick(g.between(-n - 1, n + 1), whole[1]), axis, step

    y = g.Slice(x, *map(list, zip(*map(bounds, g.axes(x)[:2]), strict=True)))
    require(g.has_empties or y.always(np.size))
    return y


def split(g, x):
    axis = g.axis(x)
    if g.chance():
        cut = g.between(1, x.fixed(axis) - 1)
        parts = g.Split(x, [cut, x.fixed(axis) - cut], axis=axis, outputs=2)
    else:
        require(x.least(axis) > 1)
        parts = g.Split(x, axis=axis, num_outputs=2, outputs=2)
    g.random.shuffle(parts)
    g.pool.append(parts[0])
    return (
        g.Mul(g.Sigmoid(parts[0]), parts[1]) if parts[0].shape == parts[1].shape and g.chance() else parts[1]
    )


def pad(g, x):
    axis, mode = g.axis(x), g.pick("constant", "constant", "constant", "edge", "reflect", "wrap")
    n = x.least(axis)
    low, high = (-min(n // 2, 2), 9) if mode == "constant" else (0, min(n - 1, 4))
    fill = g.constant(0, x.dtype) if g.chance() else g.fresh([], x.dtype)
    return g.Pad(x, [g.between(low, high), g.between(low, high)], fill, [axis], mode=mode)


def concat(g, x):
    axis, parts = g.axis(x), [x]
    for _ in range(g.pick(1, 1, 2, 4)):
        shape = x.shape
        shape[axis] = g.pick(shape[axis], g.size(17))
        parts.append(g.operand(shape, x.dtype))
    return g.Concat(*g.random.sample(parts, len(parts)), axis=axis)


def repeat(g, x):
    if g.chance():
        return g.Expand(x, g.Shape(g.beside(g.Unsqueeze(x, [0]))))
    return g.Tile(x, np.array([g.pick(1, 1, 2, 3) for _ in x.shape], INT64))


def rearrange(g, x):
    require(x.rank > 1)
    if x.rank == 4 and x.fixed(1) % 4 == 0:
        return g.DepthToSpace(x, blocksize=2, mode=g.pick("DCR", "CRD"))
    if x.rank == 4 and x.fixed(2) % 2 == x.fixed(3) % 2 == 0:
        return g.SpaceToDepth(x, blocksize=2)
    if g.chance(0.7):
        return g.Trilu(x, g.fresh([], INT64), upper=g.pick(0, 1))
    longest = lambda run: x.least(0) if run is None else x.shape[0][run]  # noqa: E731
    require(x.least(0))
    lengths = g.fresh(x.shape[1:2], INT64, lambda shape, run: g.rng.integers(1, longest(run) + 1, shape))
    return g.ReverseSequence(x, lengths, time_axis=0, batch_axis=1)


def gather(g, x):
    axis = g.axis(x)
    if g.chance(0.3):
        shape = x.shape
        shape[axis] = g.size(17)
        return g.GatherElements(x, g.indices(shape, x.shape[axis]), axis=axis)
    return g.Gather(x, g.indices([g.size(17) for _ in range(g.pick(0, 1, 1, 2))], x.shape[axis]), axis=axis)


def look_up(g, x):
    require(x.dtype.kind in "iu")
    count = g.pick(3, 16, 50)
    indices = g.Mod(g.cast(x, INT64), count)
    if g.chance(0.3):
        return g.OneHot(indices, count, g.constant([0.5, 2], "float32"), axis=g.between(-x.rank - 1, x.rank))
    return g.Gather(g.fresh([count, g.size(33)], g.any_dtype()), indices)


def scatter(g, x):
    reduction = "none" if x.dtype == BOOL else g.pick("none", "add", "add", "mul", "max", "min")
    require(reduction not in ("max", "min") or (is_finite(x) and not g.has_specials))
    if g.chance(0.6):
        axis, shape = g.axis(x), x.shape
        shape[axis] = g.size(17)
        indices = g.indices(shape, x.shape[axis])
        return g.ScatterElements(x, indices, g.operand(shape, x.dtype), axis=axis, reduction=reduction)
    depth, count = g.between(1, x.rank), g.size(9)
    indices = g.Concat(*(g.indices([count, 1], size, INT64) for size in x.shape[:depth]), axis=1)
    if g.chance(0.4):
        return g.GatherND(x, indices)
    return g.ScatterND(x, indices, g.operand([count, *x.shape[depth:]], x.dtype), reduction=reduction)


def reduce(g, x):
    name = g.pick(*(REDUCTIONS if is_float(x.dtype) else "Sum Max Min Prod L1 SumSquare").split())
    require(name != "LogSumExp" or is_finite(x))
    # A long product overflows or not by the order of its factors.
    require(name != "Prod" or not is_float(x.dtype) or x.always(lambda x: x.size < 20))
    y = getattr(g, f"Reduce{name}")(x, g.axes(x)[: g.pick(1, 1, 2, 6)], keepdims=g.pick(0, 1, 1))
    return g.pick(g.Sub, g.Mul)(x, y) if y.rank == x.rank and g.chance(0.4) else y


def running_sum(g, x):
    return g.CumSum(x, g.axis(x), exclusive=g.pick(0, 1), reverse=g.pick(0, 1))


def softmax(g, x):
    return g.pick(g.Softmax, g.Softmax, g.LogSoftmax)(x, axis=g.pick(-1, g.axis(x)))


def huge_scores(g, x):
    """Where the largest element is found and then subtracted, both must see the same rounding."""
    require(is_float(x.dtype) and x.dtype != "float16" and x.always(lambda x: ~(abs(x) > 1e6)))
    y = g.Mul(x, g.constant(g.pick(1e3, 1e12, -1e25), x.dtype))
    y = g.Add(y, g.beside(y)) if g.chance(0.3) else y
    axis = g.axis(y)
    return g.pick(
        lambda: g.Softmax(y, axis=axis),
        lambda: g.Exp(g.LogSoftmax(y, axis=axis)),
        lambda: g.ArgMax(y, axis=axis),
        lambda: g.Cast(g.Equal(y, g.ReduceMax(y, [axis])), to=1),
    )()


def extremes(g, x):
    axis = g.axis(x)
    if g.chance():
        return g.pick(g.ArgMax, g.ArgMin)(x, axis=axis, keepdims=g.pick(0, 1), select_last_index=g.pick(0, 1))
    require(x.always(lambda x: x == x))
    if g.chance(0.2):
        return g.Hardmax(x, axis=axis)
    count = g.pick(1, x.least(axis), g.between(1, x.least(axis)))
    return g.pick(*g.TopK(x, [count], axis=axis, largest=g.pick(0, 1), outputs=2))


def sized_by_data(g, x):
    require(x.is_exact and x.rank and x.always(lambda x: x == x))
    axis = g.axis(x)
    return g.pick(
        lambda: g.NonZero(x),
        lambda: g.Compress(x, g.fresh([x.shape[axis]], BOOL), axis=axis),
        lambda: g.pick(*g.Unique(g.Reshape(x, [-1]), outputs=4)),
    )()


def size_formula(g, x, depth=2):
    """An int64 vector of one element, which the compiler works out from the sizes."""
    if depth == 0 or g.chance(0.2):
        source = g.pick(x, x, *g.pool)
        return g.Gather(g.Shape(source), [g.axis(source)])
    a = size_formula(g, x, depth - 1)
    b = size_formula(g, x, depth - 1) if g.chance(0.4) else g.constant([g.pick(1, 2, 3, 4, 7, -1, -3)])
    if g.chance(0.2):
        real = g.pick(g.Mul, g.Div)(g.cast(a, np.dtype("float32")), g.constant(g.pick(0.5, 2, -4), "float32"))
        return g.cast(g.pick(g.Floor, g.Ceil, g.Identity)(real), INT64)
    if g.chance(0.15):
        return g.Where(g.pick(g.Less, g.Equal, g.GreaterOrEqual)(a, b), size_formula(g, x, 0), b)
    divisions = [g.Div, g.Mod] * b.always(lambda b: b != 0)
    return g.pick(g.Add, g.Sub, g.Sub, g.Mul, g.Min, g.Max, *divisions)(a, b)


def computed_size(g, x):
    n, axis = size_formula(g, x), g.axis(x)
    require(n.always(lambda n: abs(n) < 300))
    count = g.Abs(n)
    if g.chance(0.15):
        n = count = g.fresh([1], INT64, lambda shape, run: g.rng.integers(0, 6, shape), 0)
    one = numpy_helper.from_array(np.ones(1, x.dtype))
    return g.pick(
        lambda: g.Slice(
            x, *g.pick(([0], n), (n, [INT64_MAX]), (n, size_formula(g, x))), [axis], [g.pick(1, 2)]
        ),
        lambda: g.Pad(x, g.Concat(count, [1], axis=0), g.constant(1, x.dtype), [axis], mode="constant"),
        lambda: g.Range(g.Squeeze(n, [0]), g.Squeeze(size_formula(g, x), [0]), g.pick(1, 2, -1, -3)),
        lambda: g.Expand(g.Unsqueeze(x, [-1]), count),
        lambda: g.Add(x, g.cast(n, x.dtype)),
        lambda: g.Concat(x, g.ConstantOfShape(g.Shape(x), value=one), axis=axis),
        lambda: g.Gather(
            x, g.Mod(positions(g, x, axis), g.Max(g.Min(count, [x.least(axis)]), [1])), axis=axis
        ),
        lambda: g.Where(g.Less(positions(g, x, -1), n), x, g.beside(x)),
    )()


def positions(g, x, axis):
    return g.Range(0, g.Gather(g.Shape(x), axis), 1)


def sequence(g, x):
    axis = g.axis(x)
    if g.chance():
        require(x.least(axis) > 0 and max(x.shape[axis]) < 10)
        items = g.SplitToSequence(x, axis=axis, keepdims=1)
    else:
        items = g.SequenceInsert(g.SequenceConstruct(x, g.operand(x.shape, x.dtype)), x, g.between(-2, 1))
    if g.chance():
        return g.SequenceAt(items, g.indices([], tuple(map(len, items.arrays))))
    return g.ConcatFromSequence(items, axis=g.axis(x), new_axis=g.pick(0, 1))


STEPS = {
    unary: 8, activation: 2, clip: 1, arithmetic: 12, division: 3, rare_arithmetic: 2, comparison: 1,
    where: 3, cast: 4, transpose: 7, reshape: 7, change_rank: 3, slices: 6, split: 3, pad: 4, concat: 4,
    repeat: 3, rearrange: 2, gather: 4, look_up: 3, scatter: 3, reduce: 7, running_sum: 1, softmax: 3,
    extremes: 3, huge_scores: 2, sized_by_data: 2, computed_size: 6, sequence: 1,
}  # fmt: skip
