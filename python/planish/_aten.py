"""PyTorch's core operators, in the words of recorded operations. Results get their types from the trace."""

import builtins
import math
from collections.abc import Callable
from typing import Any

from . import _operations as ops
from . import _recording as r

_RENAMED = {
    "acos": "arccos", "acosh": "arccosh", "asin": "arcsin", "asinh": "arcsinh", "atan": "arctan",
    "atan2": "arctan2", "atanh": "arctanh", "bitwise_not": "invert", "mul": "multiply", "neg": "negative",
    "pow": "power", "mm": "matmul", "bmm": "matmul",
}  # fmt: skip
_SAME = [
    "abs", "bitwise_and", "bitwise_or", "bitwise_xor", "ceil", "cos", "cosh", "erf", "exp", "exp2", "expm1",
    "floor", "fmod", "hardswish", "leaky_relu", "log", "log10", "log1p", "log2", "maximum", "minimum", "mish",
    "reciprocal", "relu", "remainder", "rsqrt", "sigmoid", "sign", "silu", "sin", "sinh", "sqrt", "tan",
    "tanh", "trunc",
]  # fmt: skip
_TESTS = {
    "eq": "equal", "ge": "greater_equal", "gt": "greater", "le": "less_equal", "lt": "less",
    "ne": "not_equal", "isinf": "isinf", "isnan": "isnan", "logical_and": "logical_and",
    "logical_not": "logical_not", "logical_or": "logical_or", "logical_xor": "logical_xor", "where": "where",
}  # fmt: skip
# These bring their operands to their result's type first.
PROMOTING = {*_RENAMED, *_SAME, "add", "sub", "div", "sum", "prod", "mean", "cumsum", "cumprod", "clamp"}


def name_of(operator: Any) -> str:
    name = str(operator.overloadpacket.__name__)
    return name if operator.namespace == "aten" else f"{operator.namespace}.{name}"


def dtype_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim=None, keepdim=False: function(
        x, None if dim == [] or x.ndim == 0 else dim, keepdims=keepdim
    )


def _extreme(value: Callable[..., Any], position: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        return (
            value(x) if dim is None else (value(x, dim, keepdims=keepdim), position(x, dim, keepdims=keepdim))
        )

    return reduce


def _along(x: Any, dim: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (dim % x.ndim), index)


def _slice(x: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> tuple[Any, ...]:
    return _along(x, dim, slice(start, None if isinstance(end, int) and end >= 2**62 else end, step))


def _indices(indices: list[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _elements(index: Any, dim: int) -> tuple[Any, ...]:
    """As gather and scatter address them."""
    positions = [
        ops.arange(size).reshape(-1, *[1] * (index.ndim - 1 - axis)) for axis, size in enumerate(index.shape)
    ]
    positions[dim] = index
    return tuple(positions)


def _scatter(mode: str) -> Callable[..., Any]:
    def scatter(x: Any, dim: int, index: Any, source: Any) -> Any:
        cut = source[tuple(map(slice, index.shape))] if isinstance(source, r.Array) else source
        return ops.scatter(x, _elements(index, dim), cut, mode)

    return scatter


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    return (
        r.divide(a, b)
        if rounding_mode is None
        else r.floor_divide(a - r.fmod(a, b) if rounding_mode == "trunc" else a, b)
    )


def _arange(*bounds: Any) -> Any:
    if not builtins.any(isinstance(bound, float) for bound in bounds):
        return ops.arange(*bounds)
    start, end, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return start + ops.arange(math.ceil((end - start) / step)) * step


def _expand(x: Any, sizes: list[Any]) -> Any:
    kept = [
        x.shape[axis] if isinstance(size, int) and size == -1 else size
        for axis, size in enumerate(sizes, -len(sizes))
    ]
    return r.broadcast_to(x, kept)


def _squeeze(x: Any, dim: Any = None) -> Any:
    axes = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    return r.squeeze(x, [axis for axis in axes if x.ndim and x.shape[axis] == 1])


def _split(x: Any, sizes: list[Any], dim: int = 0) -> Any:
    return ops.split(x, [sum(sizes[:end]) for end in range(1, len(sizes))], dim)


def _concatenate(parts: list[Any], dim: int = 0) -> Any:
    rank = max(part.ndim for part in parts)  # An empty vector may stand among tensors of any rank.
    return r.concatenate([part for part in parts if part.ndim == rank], dim)


def _pad(mode: str) -> Callable[..., Any]:
    def pad(x: Any, amounts: list[Any], value: Any = 0) -> Any:
        amounts = [*amounts, *[0] * (2 * x.ndim - len(amounts))][::-1]
        return r._pad_axes(x, amounts[1::2], amounts[::2], mode, value)

    return pad


def _addmm(bias: Any, a: Any, b: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    return (a @ b) * alpha + bias * beta if beta != 0 else (a @ b) * alpha


def _convolution(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    extra: Any,
    groups: int,
) -> Any:
    if not transposed:
        return r.conv(x, weight, bias, stride, padding, dilation, groups)
    stride, padding, dilation, extra = (
        [*given] * ((x.ndim - 2) // len(given)) for given in (stride, padding, dilation, extra)
    )
    return ops.op(
        "ConvTranspose",
        x,
        weight,
        bias,
        strides=stride,
        pads=padding * 2,
        dilations=dilation,
        output_padding=extra,
        group=groups,
    )


def _pool(
    name: str,
    rank: int,
    x: Any,
    outputs: int,
    window: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    **flags: Any,
) -> Any:
    window, stride, padding, dilation = (
        [given] * rank if isinstance(given, int) else [*given] * (rank // len(given))
        for given in (window, stride or window, padding, dilation)
    )
    return ops.op(
        name,
        x.reshape(-1, *x.shape[-rank - 1 :]),
        outputs=outputs,
        kernel_shape=window,
        strides=stride,
        pads=padding * 2,
        dilations=dilation,
        **flags,
    )


def _max_pool(rank: int) -> Callable[..., Any]:
    def pool(
        x: Any, window: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
    ) -> Any:
        y, positions = _pool("MaxPool", rank, x, 2, window, stride, padding, dilation, ceil_mode=ceil_mode)
        return [
            z.reshape(*x.shape[:-rank], *z.shape[2:]) for z in (y, positions % math.prod(x.shape[-rank:]))
        ]

    return pool


def _avg_pool(rank: int) -> Callable[..., Any]:
    def pool(
        x: Any,
        window: Any,
        stride: Any = (),
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> Any:
        y = _pool(
            "AveragePool",
            rank,
            x,
            1,
            window,
            stride,
            padding,
            1,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
        )
        return y.reshape(*x.shape[:-rank], *y.shape[2:])

    return pool


def _layer_norm(x: Any, shape: list[int], weight: Any, bias: Any, eps: float) -> Any:
    axes = tuple(range(-len(shape), 0))
    y = r.layer_norm(x, ops.ones(shape, x.dtype) if weight is None else weight, bias, eps)
    return y, x.mean(axes, keepdims=True), r.rsqrt(x.var(axes, keepdims=True) + eps)


def _safe_softmax(x: Any, dim: int, _dtype: Any = None) -> Any:
    weights = r.softmax(x, dim)
    return r.where(r.isnan(weights), 0, weights)


def _variance(x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return r.var(
        x, None if dim == [] else dim, keepdims=keepdim, ddof=1 if correction is None else int(correction)
    )


def _sort(x: Any, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    return r.sort(x, dim, descending=descending), r.argsort(x, dim, descending=descending)


def _top(x: Any, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return r.top_k(x, k, dim) if largest else [y[_slice(y, dim, 0, k)] for y in _sort(x, dim)]


def _same(x: Any, *_: Any) -> Any:
    return x


OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(r, name) for name in _SAME},
    **{name: getattr(r, ours) for name, ours in (_RENAMED | _TESTS).items()},
    **{
        name: _reduction(getattr(r, name))
        for name in ("all", "any", "argmax", "argmin", "mean", "prod", "sum")
    },
    **dict.fromkeys(
        [
            "_to_copy",
            "alias",
            "clone",
            "prims.convert_element_type",
            "detach",
            "lift_fresh_copy",
            "scalar_tensor",
        ],
        _same,
    ),
    **dict.fromkeys(["_unsafe_view", "view"], r.reshape),
    **dict.fromkeys(["_unsafe_index", "index"], lambda x, indices: x[_indices(indices)]),
    **dict.fromkeys(["empty", "empty_permuted", "empty_strided"], lambda shape, *_: ops.zeros(shape, bool)),
    **{f"avg_pool{rank}d": _avg_pool(rank) for rank in (2, 3)},
    **{f"max_pool{rank}d_with_indices": _max_pool(rank) for rank in (2, 3)},
    **{f"reflection_pad{rank}d": _pad("reflect") for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": _pad("edge") for rank in (1, 2, 3)},
    "_assert_tensor_metadata": lambda *_, **__: None,
    "_log_softmax": lambda x, dim, _: r.log_softmax(x, dim),
    "_safe_softmax": _safe_softmax,
    "_softmax": lambda x, dim, _: r.softmax(x, dim),
    "add": lambda a, b, alpha=1: r.add(a, b if alpha == 1 else b * alpha),
    "addmm": _addmm,
    "amax": _reduction(r.max),
    "amin": _reduction(r.min),
    "arange": _arange,
    "cat": _concatenate,
    "clamp": ops.clip,
    "constant_pad_nd": _pad("constant"),
    "convolution": _convolution,
    "copy": lambda x, source, *_: r.broadcast_to(source, x.shape),
    "cumprod": r.cumprod,
    "cumsum": r.cumsum,
    "div": _divide,
    "embedding": lambda weight, indices, *_: r.take(weight, indices, 0),
    "expand": _expand,
    "flip": r.flip,
    "full": r.full,
    "full_like": ops.full_like,
    "gather": lambda x, dim, index, sparse_grad=False: x[_elements(index, dim)],
    "gelu": lambda x, approximate="none": r.gelu(x) if approximate == "none" else r.gelu_tanh(x),
    "hardtanh": lambda x, low=-1, high=1: ops.clip(x, low, high),
    "index_put": lambda x, indices, values, adds=False: ops.scatter(
        x, _indices(indices), values, "add" if adds else "set"
    ),
    "index_select": lambda x, dim, index: r.take(x, index.reshape(-1), dim),
    "max": _extreme(r.max, r.argmax),
    "min": _extreme(r.min, r.argmin),
    "native_layer_norm": _layer_norm,
    "permute": r.transpose,
    "prims.broadcast_in_dim": lambda x, shape, axes: r.broadcast_to(
        r.expand_dims(x, [axis for axis in range(len(shape)) if axis not in axes]), shape
    ),
    "prims.div": lambda a, b: _divide(a, b, None if r.add(a, b).dtype.kind not in "iu" else "trunc"),
    "prims.iota": lambda count, start, step, **_: start + ops.arange(count) * step,
    "prims.sum": r.sum,
    "prims.var": lambda x, axes, correction=1, **_: r.var(x, axes, ddof=int(correction)),
    "repeat": r.tile,
    "round": lambda x, decimals=0: r.round(x * 10.0**decimals) / 10.0**decimals if decimals else r.round(x),
    "scatter": _scatter("set"),
    "scatter_add": _scatter("add"),
    "select": lambda x, dim, index: x[_along(x, dim, index)],
    "select_scatter": lambda x, source, dim, index: ops.scatter(x, _along(x, dim, index), source),
    "slice": lambda x, *bounds: x[_slice(x, *bounds)],
    "slice_scatter": lambda x, source, *bounds: ops.scatter(x, _slice(x, *bounds), source),
    "sort": _sort,
    "split_with_sizes": _split,
    "squeeze": _squeeze,
    "sub": lambda a, b, alpha=1: r.subtract(a, b if alpha == 1 else b * alpha),
    "sym_numel": lambda x: x.size,
    "sym_size": lambda x, dim: x.shape[dim],
    "topk": _top,
    "tril": r.tril,
    "triu": r.triu,
    "unsqueeze": r.expand_dims,
    "var": _variance,
}
