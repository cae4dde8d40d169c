"""Operations of an application's own, and ONNX models as parts of recorded functions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike, NDArray

from . import _recording
from ._arrays import tensor
from ._jit import jit
from ._program import Path

ArrayType = tuple[Sequence[Any], DTypeLike]


def register_function(name: str, function: Callable[..., Any] | None) -> None:
    """Lets programs call a function of NumPy arrays, which returns one or a tuple. None removes it."""

    def call(*arrays: NDArray[Any]) -> list[Any]:
        results = function(*arrays) if function else None
        return [
            tensor(x)
            for x in (() if results is None else results if isinstance(results, tuple | list) else [results])
        ]

    _recording._register_function(name, call if function else None)


def call_function(name: str, *inputs: Any, results: Sequence[ArrayType]) -> list[_recording.Array]:
    """Records a call of a registered function. `results` has the shape and dtype of each result."""
    return _recording._call_function(name, inputs, list(results))


def call_ptx(
    code: str,
    entry: str,
    *inputs: Any,
    results: Sequence[ArrayType],
    grid: Any,
    threads: int = 256,
    shared_bytes: int = 0,
) -> list[_recording.Array]:
    """Records a launch of a PTX entry, whose parameters are the inputs' addresses and then the results'."""
    return _recording._call_ptx(code, entry, grid, threads, shared_bytes, inputs, list(results))


class Model:
    """An ONNX model that recorded functions can call, batch and differentiate."""

    def __init__(self, path: Path) -> None:
        native = self._native = _recording._Model(path)
        self.input_names = native.input_names
        self.output_names = native.output_names
        self._run = jit(lambda given: dict(zip(native.output_names, native.record(given), strict=True)))

    def weights(self) -> dict[str, NDArray[Any]]:
        """Copies of the initializers that can be trained."""
        return {name: weight.numpy() for name, weight in self._native.weights().items()}

    def __call__(self, inputs: Mapping[str, Any], weights: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The outputs by name. `weights` replace initializers of the same names."""
        return dict(self._run({**inputs, **(weights or {})}))
