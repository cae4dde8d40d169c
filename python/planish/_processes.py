"""Operations across the processes that `mpirun` started, within recorded functions and outside them."""

from typing import Any

from . import _recording
from ._jit import jit
from ._trees import flatten


def _for_each(tree: Any, operation: Any, *settings: Any) -> Any:
    leaves, structure = flatten(tree)
    return structure.fill([operation(leaf, *settings) for leaf in leaves])


@jit
def all_reduce(x: Any, reduction: str = "sum") -> Any:
    """The "sum", "mean", "min" or "max" of each array over all processes."""
    return _for_each(x, _recording._all_reduce, reduction)


@jit
def all_gather(x: Any) -> Any:
    """All processes' arrays, along a new first axis."""
    return _for_each(x, _recording._all_gather)


@jit
def broadcast(x: Any, root: int = 0) -> Any:
    """The arrays of the process `root`."""
    return _for_each(x, _recording._broadcast, root)
