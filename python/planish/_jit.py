"""Records a function when it is first called, and compiles it."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Unpack, overload

from . import _native, _recording
from ._arrays import adapt
from ._options import CodeOptions, Options, apply
from ._program import Path, Program, Shapes, compile_options
from ._trees import LEAF, Structure, flatten, is_array


class NumberNeeded(BaseException):
    """The function uses a number that it was passed as Python's own. Its `except Exception` lets this by."""

    def __init__(self, kind: type) -> None:
        self.kind = kind


class Recording:
    """The operations that a function performed. `print` shows them."""

    def __init__(self, native: _recording._Recording) -> None:
        self._native = native

    def __str__(self) -> str:
        return self._native.text()

    def compile(
        self,
        device: str | None = None,
        *,
        precision: str = "f32",
        shapes: Shapes | None = None,
        **options: Unpack[Options],
    ) -> Program:
        """As `planish.compile` does for a model."""
        natives = compile_options(precision=precision, shapes=shapes), _native.LoadOptions(device, 0, False)
        apply(options, *natives)
        return Program(self._native.compile(*natives))

    def save(
        self,
        path: Path,
        *,
        targets: str | Sequence[str] | None = None,
        precision: str = "f32",
        shapes: Shapes | None = None,
        **options: Unpack[CodeOptions],
    ) -> None:
        """Writes a .pln file, as `planish.compile_to_file` does for a model."""
        native = compile_options(targets=targets, precision=precision, shapes=shapes)
        apply(options, native)
        self._native.save(path, native)


class Jitted:
    """A function that runs as compiled code. Any number of threads may call it."""

    def __init__(
        self, function: Callable[..., Any], natives: tuple[_native.CompileOptions, _native.LoadOptions]
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._natives = natives
        # Calls whose arguments are all arrays and numbers, by position, share the first cache.
        self._plain = _recording._JitCache(*natives)
        self._caches: dict[Structure | None, _recording._JitCache] = {None: self._plain}
        self._results = [LEAF]
        self._number_kinds = {int, float}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        results = None if kwargs else self._plain.run_if_ready(args)
        if results is None:
            if _recording._is_recording():
                return self._function(*args, **kwargs)
            results = self._with_arguments(_run, args, kwargs)
        return self._results[results[0]].fill(results[1:]) if results[0] else results[1]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def record(self, *args: Any, **kwargs: Any) -> Recording:
        """Records the function for arguments like these, with symbolic sizes where it allows them."""
        return Recording(self._with_arguments(lambda _, *call: _recording._record(*call), args, kwargs))

    def program(self, *args: Any, **kwargs: Any) -> Program:
        """The program that a call with these arguments runs, to time, profile or inspect."""
        return Program(self._with_arguments(_recording._JitCache.program, args, kwargs))

    @property
    def record_count(self) -> int:
        return sum(cache.record_count for cache in list(self._caches.values()))

    @property
    def compile_count(self) -> int:
        return sum(cache.compile_count for cache in list(self._caches.values()))

    def _with_arguments(self, use: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        while True:
            kinds = self._number_kinds
            leaves, structure = flatten((args, kwargs), functools.partial(_is_input, kinds))
            is_plain = not kwargs and all(part is LEAF for part in structure.parts[0].parts)
            arrays = tuple([leaf if type(leaf) in kinds else adapt(leaf) for leaf in leaves])
            try:
                cache = self._cache_for(None if is_plain else structure)
                return use(
                    cache,
                    arrays,
                    functools.partial(self._record, structure),
                    functools.partial(self._names, structure),
                )
            except NumberNeeded as needed:
                self._number_kinds = kinds - {needed.kind}

    def _cache_for(self, structure: Structure | None) -> _recording._JitCache:
        try:
            if (cache := self._caches.get(structure)) is not None:
                return cache
        except TypeError as error:
            raise _native.Error(
                f"an argument is no array, number, tuple, list or dict, and has an {error}"
            ) from None
        if len(self._caches) > _MOST_STRUCTURES:
            self._caches.pop(list(self._caches)[1], None)
        return self._caches.setdefault(structure, _recording._JitCache(*self._natives))

    def _names(self, structure: Structure) -> list[str]:
        """The function's own names for its parameters."""
        positional, keywords = structure.parts
        try:
            parameters = inspect.signature(self._function).parameters.values()
            names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        except ValueError:
            names = []
        names += [f"x{position}" for position in range(len(names), len(positional.parts))]
        return [
            *(n for name, part in zip(names, positional.parts, strict=False) for n in part.names(name)),
            *keywords.names(),
        ]

    def _record(
        self, structure: Structure, arrays: list[_recording.Array]
    ) -> tuple[list[Any], list[str], int]:
        args, kwargs = structure.fill(arrays)
        leaves, results = flatten(self._function(*args, **kwargs))
        if results not in self._results:
            self._results.append(results)
        names = results.names("" if results.kind is dict else "y")
        return leaves, names, self._results.index(results)


_MOST_STRUCTURES = 128


def _is_input(number_kinds: set[type], value: Any) -> bool:
    return type(value) in number_kinds or is_array(value)


def _run(cache: _recording._JitCache, arrays: tuple[Any, ...], record: Any, names: Any) -> list[Any]:
    return cache.run_if_ready(arrays) or cache.run(arrays, record, names)


@overload
def jit(
    function: Callable[..., Any],
    device: str | None = None,
    *,
    precision: str = "f32",
    threads: int | None = None,
    dump: Path | None = None,
    **options: Unpack[Options],
) -> Jitted: ...
@overload
def jit(
    *,
    device: str | None = None,
    precision: str = "f32",
    threads: int | None = None,
    dump: Path | None = None,
    **options: Unpack[Options],
) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    function: Callable[..., Any] | None = None,
    device: str | None = None,
    *,
    precision: str = "f32",
    threads: int | None = None,
    dump: Path | None = None,
    **options: Unpack[Options],
) -> Any:
    """Compiles a function of arrays and numbers, which may be nested in tuples, lists and dicts.

    It runs on `device`, or else where its arguments are. The options are those of `compile`. Arrays that the
    function captures are copied when it is recorded.
    """
    natives = (
        compile_options(precision=precision, dump=dump),
        _native.LoadOptions(device, threads or 0, False),
    )
    apply(options, *natives)
    return Jitted(function, natives) if function is not None else lambda function: Jitted(function, natives)
