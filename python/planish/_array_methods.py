"""Makes an Array act as a NumPy array does: its operators and methods, and NumPy's own functions on it."""

import math
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import numpy as np

from . import _operations
from . import _recording as native
from ._jit import NumberNeeded
from ._native import Error
from ._recording import Array, Size
from ._sparse import SparseMatrix

_OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "power", "matmul": "matmul", "and": "bitwise_and", "or": "bitwise_or",
    "xor": "bitwise_xor", "lshift": "left_shift", "rshift": "right_shift",
}  # fmt: skip
_UNREFLECTED = {
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater",
    "ge": "greater_equal", "neg": "negative", "pos": "asarray", "abs": "abs", "invert": "invert",
}  # fmt: skip
_METHODS = (
    "all", "any", "argmax", "argmin", "argsort", "astype", "clip", "cumprod", "cumsum", "dot", "max", "mean",
    "min", "prod", "ravel", "round", "squeeze", "std", "sum", "swapaxes", "take", "var",
)  # fmt: skip
_NUMPY_NAMES = {
    "absolute": "abs",
    "fabs": "abs",
    "rint": "round",
    "amax": "max",
    "amin": "min",
    "expit": "sigmoid",
}


def _dtype(array: Any) -> Any:
    """ml_dtypes is slow to import, so that waits for one of its types."""
    name = array.dtype_name
    return np.dtype(name if name in np.sctypeDict else getattr(import_module("ml_dtypes"), name))


def _function(name: str) -> Any:
    name = _NUMPY_NAMES.get(name, name)
    return getattr(_operations, name, None) or getattr(native, name, None)


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*args, **kwargs)


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: function(other, self)


def _as_numpy(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    if (function := _function(name)) is None:
        raise Error(f"NumPy's {name} cannot be recorded")
    return function(*args, **kwargs)


class _Updater:
    """`x.at[index]`, whose methods give an updated copy of `x`."""

    def __init__(self, array: Array, index: Any = ()) -> None:
        self._array = array
        self._index = index

    def __getitem__(self, index: Any) -> "_Updater":
        return _Updater(self._array, index)

    def __getattr__(self, mode: str) -> Callable[[Any], Array]:
        mode = {"min": "minimum", "max": "maximum"}.get(mode, mode)
        return lambda updates: _operations.scatter(self._array, self._index, updates, mode)


def _needs_value(self: Array, *_: Any, **__: Any) -> Any:
    if self.parameter_type:
        raise NumberNeeded(self.parameter_type)
    raise Error(f"the elements of {self} are not known while it is recorded. Use where, cond or while_loop")


def _length(self: Array) -> int:
    if self.ndim == 0:
        raise TypeError(f"{self} is a scalar, and has no length")
    return int(self.shape[0])


def _iterate(self: Array) -> Iterator[Array]:
    return (self[position] for position in range(len(self)))


def _assign(self: Array, index: Any, value: Any) -> None:
    raise Error(f"{self} cannot be changed. Write x = x.at[index].set(value)")


def _spread(function: Callable[..., Array]) -> Callable[..., Array]:
    """Takes a tuple's items as arguments too."""
    return lambda self, *items: (
        function(self, items[0] if len(items) == 1 else items) if items else function(self)
    )


def _on_value(name: str) -> Callable[..., Any]:
    def apply(self: Size, other: Any) -> Any:
        if isinstance(other, Array):
            return NotImplemented
        return getattr(float(self) if isinstance(other, float) else int(self), name)(
            int(other) if isinstance(other, Size) else other
        )

    return apply


_MEMBERS = {
    **{f"__{name}__": _method(_function(function)) for name, function in (_OPERATORS | _UNREFLECTED).items()},
    **{f"__r{name}__": _reflected(_function(function)) for name, function in _OPERATORS.items()},
    **{name: _method(_function(name)) for name in _METHODS},
    **dict.fromkeys(["__bool__", "__index__", "__int__", "__float__", "__array__", "item"], _needs_value),
    "__getitem__": lambda self, index: native._subscript(
        self, index if isinstance(index, tuple) else (index,)
    ),
    "__matmul__": lambda a, b: NotImplemented if isinstance(b, SparseMatrix) else native.matmul(a, b),
    "__setitem__": _assign,
    "__len__": _length,
    "__iter__": _iterate,
    "__array_ufunc__": lambda self, ufunc, method, *args, **kwargs: _as_numpy(
        ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}", args, kwargs
    ),
    "__array_function__": lambda self, function, types, args, kwargs: _as_numpy(
        function.__name__, args, kwargs
    ),
    "reshape": _spread(native.reshape),
    "transpose": _spread(native.transpose),
    "copy": lambda self: self,
    "flatten": _operations.ravel,
    "dtype": property(_dtype),
    "size": property(lambda self: math.prod(self.shape)),
    "T": property(native.transpose),
    "mT": property(lambda self: native.swapaxes(self, -1, -2)),
    "at": property(_Updater),
}
for _name, _member in _MEMBERS.items():
    setattr(Array, _name, _member)
for _name in ("__truediv__", "__rtruediv__", "__pow__", "__rpow__"):
    setattr(Size, _name, _on_value(_name))
