"""Brings what callers pass as arrays into a form that the native module reads."""

from collections.abc import Mapping

import numpy as np

from . import _native


def adapt(value: object) -> object:
    """Copies only what is not an array yet, or lies in memory in a way that DLPack cannot describe."""
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        return value
    try:
        array = np.asarray(value)
    except ValueError:  # Ragged lists. The native module refuses them with the input's name.
        return value
    if not (array.dtype.isnative and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype.type.__module__ == "ml_dtypes":
        return _native.from_bits(array.view(f"u{array.itemsize}"), array.dtype.name)
    return array


def adapt_feeds(feeds: Mapping[str, object]) -> dict[str, object]:
    if not hasattr(feeds, "items"):
        raise _native.Error(f"expected a dict from input names to arrays, got a {type(feeds).__name__}")
    return {name: adapt(value) for name, value in feeds.items()}


def tensor(array: object, device: str | None = None) -> _native.Tensor:
    """Wraps a NumPy or DLPack array, or copies it if it is not dense or not on `device`."""
    wrapped = _native.import_array(adapt(array))
    return wrapped.to(device) if device else wrapped
