"""NumPy's spellings of the operations whose native forms take their arguments otherwise."""

import builtins
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _recording as native
from ._native import Error
from ._recording import Array


def op(name: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
    """An operation by a name known only at run time: NumPy's, such as "tanh", or ONNX's, such as "Conv".

    An ONNX input that is None is omitted. With several `outputs`, it returns a list.
    """
    if name.islower() and not attributes and outputs == 1:
        return native._elementwise(name, inputs)
    results = native._onnx_operator(name, inputs, attributes, outputs)
    return results[0] if outputs == 1 else results


def zeros(shape: Any, dtype: DTypeLike = np.float64) -> Array:
    return native.full(shape, 0, dtype)


def ones(shape: Any, dtype: DTypeLike = np.float64) -> Array:
    return native.full(shape, 1, dtype)


def full_like(x: Any, fill_value: Any, dtype: DTypeLike | None = None) -> Array:
    x = native.asarray(x)
    return native.full(x.shape, fill_value, x.dtype if dtype is None else dtype)


def zeros_like(x: Any, dtype: DTypeLike | None = None) -> Array:
    return full_like(x, 0, dtype)


def ones_like(x: Any, dtype: DTypeLike | None = None) -> Array:
    return full_like(x, 1, dtype)


def arange(start: Any, stop: Any = None, step: int = 1, dtype: DTypeLike = np.int64) -> Array:
    """The bounds are integers or sizes."""
    start, stop = (0, start) if stop is None else (start, stop)
    return native.astype(native._integer_range(start, stop, step), dtype)


def eye(n: Any, dtype: DTypeLike = np.float64) -> Array:
    return native.astype(arange(n)[:, None] == arange(n), dtype)


def clip(x: Any, min: Any = None, max: Any = None) -> Array:
    x = native.asarray(x) if min is None else native.maximum(x, min)
    return native.asarray(x) if max is None else native.minimum(x, max)


def std(x: Any, axis: Any = None, *, keepdims: bool = False, ddof: int = 0) -> Array:
    return native.sqrt(native.var(x, axis, keepdims=keepdims, ddof=ddof))


def dot(a: Any, b: Any) -> Array:
    a, b = native.asarray(a), native.asarray(b)
    if a.ndim == 0 or b.ndim == 0:
        return native.multiply(a, b)
    if b.ndim <= 2:
        return native.matmul(a, b)
    leading = "".join(chr(ord("A") + axis) for axis in range(a.ndim - 1))
    return native.einsum(f"{leading}k,...kn->{leading}...n", a, b)


def outer(a: Any, b: Any) -> Array:
    return native.multiply(native.reshape(a, (-1, 1)), native.reshape(b, -1))


def ravel(x: Any) -> Array:
    return native.reshape(x, -1)


def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if not isinstance(indices_or_sections, Sequence):
        return native._split_equally(x, indices_or_sections, axis)
    first = native.moveaxis(x, axis, 0)
    bounds = itertools.pairwise([None, *indices_or_sections, None])
    return [native.moveaxis(first[start:stop], 0, axis) for start, stop in bounds]


def pad(x: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    x = native.asarray(x)
    try:
        amounts = np.broadcast_to(np.array(pad_width, dtype=object), (x.ndim, 2))
    except ValueError:
        raise Error(f"pad: {pad_width} is not a pair of amounts for each axis of {x}") from None
    if builtins.any(isinstance(amount, int) and amount < 0 for amount in amounts.flat):
        raise Error(f"pad: an amount in {pad_width} is negative")
    return native._pad_axes(x, list(amounts[:, 0]), list(amounts[:, 1]), mode, constant_values)


def scatter(x: Any, index: Any, updates: Any, mode: str = "set") -> Array:
    """A copy of `x` after `x[index] = updates`. Other modes are add, multiply, minimum and maximum."""
    return native._scatter_at(x, index if isinstance(index, tuple) else (index,), updates, mode)
