"""The keyword arguments that concern devices and the cache, wherever something is compiled or loaded."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Literal, TypedDict

from . import _native


class CodeOptions(TypedDict, total=False):
    max_instruction_set: str
    subgroups: bool
    tensor_cores: bool


class SelectionOptions(TypedDict, total=False):
    order: Sequence[str]
    preset: Literal["fastest", "prefer_gpu", "low_power", "in_order"]
    allow_fallback: bool
    pipeline_cache: str | PathLike[str]


class Options(CodeOptions, SelectionOptions, total=False):
    cache: bool | str | PathLike[str]
    cache_bytes: int
    tune: bool


def apply(options: Mapping[str, object], *natives: _native.CompileOptions | _native.LoadOptions) -> None:
    """Hands each option to the one of `natives` that has it."""
    for name, value in options.items():
        setters = [getattr(native, f"set_{name}") for native in natives if hasattr(native, f"set_{name}")]
        if not setters:
            raise TypeError(f"got an unexpected keyword argument '{name}'")
        setters[0](value)
