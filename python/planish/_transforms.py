"""Control flow, gradients and batching, for functions of nested arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from . import _recording
from ._jit import jit
from ._native import Error
from ._trees import Structure, flatten, is_array

Function = Callable[..., Any]


class _Flat:
    """A function of a tree, as one from a list of arrays to a list of arrays."""

    def __init__(self, function: Callable[[Any], Any], given: Structure) -> None:
        self._function = function
        self._given = given
        self.results = Structure()

    def __call__(self, leaves: list[Any]) -> list[Any]:
        leaves, self.results = flatten(self._function(self._given.fill(leaves)))
        return leaves


def _like(original: Function, transformed: Function) -> Function:
    """Outside a recording, what a transformation gives is compiled by itself."""
    return jit(functools.update_wrapper(transformed, original, updated=()))


def cond(condition: Any, if_true: Function, if_false: Function, *operands: Any) -> Any:
    """Runs one of the functions on the operands. Their results agree in structure, types and ranks."""
    structures: list[Structure] = []

    def side(function: Function) -> list[Any]:
        results = function(*operands)
        if not structures:
            structures.append(flatten(results)[1])
        return structures[0].leaves_of(results, "the result of one side of cond")

    leaves = _recording._cond(condition, lambda: side(if_true), lambda: side(if_false))
    return structures[0].fill(leaves)


def while_loop(goes_on: Function, body: Function, initial: Any) -> Any:
    """Replaces the value with `body(value)`, of the same types and shapes, while `goes_on(value)`."""
    leaves, structure = flatten(initial)
    return structure.fill(
        _recording._while(
            lambda values: goes_on(structure.fill(values)),
            lambda values: structure.leaves_of(
                body(structure.fill(values)), "the result of while_loop's body"
            ),
            leaves,
        )
    )


def vjp(function: Function, *arguments: Any) -> tuple[Any, Function]:
    """The function's result, and a function from weights for that to the gradients by each argument."""
    if not _recording._is_recording():
        pull = jit(lambda arguments, weights: vjp(function, *arguments)[1](weights))
        return jit(function)(*arguments), functools.partial(pull, arguments)
    leaves, structure = flatten(arguments)
    flat = _Flat(lambda given: function(*given), structure)
    results, pull_back = _recording._vjp(flat, leaves)
    return flat.results.fill(results), lambda weights: structure.fill(
        pull_back(flat.results.leaves_of(weights, "the weights of vjp"))
    )


def value_and_grad(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the new function gives `function`'s result, and then the gradient."""
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    def transformed(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= position < len(args) for position in positions):
            raise Error(f"grad: argnums is {argnums}, but {len(args)} arguments were given by position")

        def with_chosen(chosen: list[Any]) -> Any:
            replaced = list(args)
            for position, value in zip(positions, chosen, strict=True):
                replaced[position] = value
            result = function(*replaced, **kwargs)
            is_pair = isinstance(result, tuple | list) and len(result) == 2
            if is_pair != has_aux or not is_array(result[0] if has_aux else result):
                wanted = "a float scalar and one more value" if has_aux else "a float scalar"
                raise Error(f"grad: the function must give {wanted}, not {result!r}")
            return result

        leaves, structure = flatten([args[position] for position in positions])
        flat = _Flat(with_chosen, structure)
        results, gradients = _recording._value_and_grad(flat, leaves)
        by_argument = structure.fill(gradients)
        return flat.results.fill(results), by_argument[0] if isinstance(argnums, int) else tuple(by_argument)

    return _like(function, transformed)


def grad(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """For a function that gives a float scalar, the one that gives its gradient by `argnums`.

    With `has_aux`, the function gives a pair, whose second part follows the gradient.
    """
    both = value_and_grad(function, argnums, has_aux)

    def transformed(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return _like(function, transformed)


def vmap(function: Function, in_axes: int | Sequence[int | None] = 0, out_axes: int = 0) -> Function:
    """Applies a function to each item along an axis of its arguments, at once. None shares an argument."""

    def transformed(*args: Any, **kwargs: Any) -> Any:
        axes = [in_axes] * len(args) if isinstance(in_axes, int) else in_axes
        if len(axes) != len(args):
            raise Error(f"vmap: in_axes has {len(axes)} entries for {len(args)} arguments")
        mapped = {position: axis for position, axis in enumerate(axes) if axis is not None}
        structure = flatten({position: args[position] for position in mapped})[1]
        batches = [
            _recording.moveaxis(leaf, axis, 0)
            for position, axis in mapped.items()
            for leaf in flatten(args[position])[0]
        ]
        flat = _Flat(
            lambda items: function(*(items.get(i, arg) for i, arg in enumerate(args)), **kwargs), structure
        )
        results = _recording._vmap(flat, batches)
        return flat.results.fill(_recording.moveaxis(result, 0, out_axes) for result in results)

    return _like(function, transformed)
