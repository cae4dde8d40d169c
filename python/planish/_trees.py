"""Takes arrays out of nested tuples, lists and dicts, and puts others in their places."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from ._native import Error
from ._recording import Array, Size


class Structure(NamedTuple):
    """A container with its keys, a leaf if `kind` is None, or a value that is no array if `keys` is None."""

    kind: type[Any] | None = None
    keys: tuple[Hashable, ...] | None = ()
    parts: Any = ()

    def fill(self, leaves: Iterable[Any]) -> Any:
        return self._fill(iter(leaves))

    def _fill(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        if self.keys is None:
            return self.parts
        items = [part._fill(leaves) for part in self.parts]
        if dict in self.kind.__mro__:
            return dict(zip(self.keys, items, strict=True))
        return self.kind(*items) if hasattr(self.kind, "_fields") else self.kind(items)

    def leaves_of(self, tree: Any, what: str) -> list[Any]:
        """The leaves of a tree that must be built like this one. `what` names it in the error."""
        if self.kind is None:
            if isinstance(tree, tuple | list | dict):
                raise Error(f"{what} has a {type(tree).__name__} in place of an array")
            return [tree]
        if self.keys is None:
            if type(tree) is not self.kind or tree != self.parts:
                raise Error(f"{what} has {tree!r} in place of {self.parts!r}")
            return []
        if set(_keys_of(tree) or ()) != set(self.keys):
            raise Error(f"{what} must be a {self.kind.__name__} with the entries {list(self.keys)}")
        return [
            leaf
            for key, part in zip(self.keys, self.parts, strict=True)
            for leaf in part.leaves_of(tree[key], what)
        ]

    def names(self, prefix: str = "") -> list[str]:
        """For each leaf, the keys that lead to it, as in "weights.0"."""
        if self.kind is None:
            return [prefix]
        keys = getattr(self.kind, "_fields", self.keys or ())
        return [
            name
            for key, part in zip(keys, self.parts if self.keys else (), strict=True)
            for name in part.names(f"{prefix}.{key}" if prefix else str(key))
        ]


LEAF = Structure()


def _keys_of(tree: Any) -> tuple[Hashable, ...] | None:
    if isinstance(tree, dict):
        return tuple(tree)
    return tuple(range(len(tree))) if isinstance(tree, tuple | list) else None


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | Array | Size) or hasattr(value, "__dlpack__")


def is_array_or_number(value: Any) -> bool:
    return isinstance(value, int | float) or is_array(value)


def flatten(tree: Any, is_leaf: Callable[[Any], bool] = is_array_or_number) -> tuple[list[Any], Structure]:
    leaves = []

    def visit(node: Any) -> Structure:
        if is_leaf(node):
            leaves.append(node)
            return LEAF
        if hasattr(node, "tocoo"):
            node = import_module("planish").from_scipy(node)
        keys = _keys_of(node)
        return Structure(
            type(node), keys, node if keys is None else tuple([visit(node[key]) for key in keys])
        )

    return leaves, visit(tree)
