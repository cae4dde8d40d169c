"""How closely an engine's outputs must match the reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Outputs = Sequence[NDArray[Any]]

TOLERANCES = {"f32": 1e-4, "tf32": 1e-2, "f16": 1e-2, "bf16": 5e-2}


def relative_error(outputs: Outputs, reference: Outputs) -> float:
    """The worst output's error in relative norm. A wrong shape or a NaN counts as infinite."""
    if [array.shape for array in outputs] != [array.shape for array in reference]:
        return np.inf
    errors = [
        np.linalg.norm(array.astype(np.float64) - expected) / np.linalg.norm(expected)
        for array, expected in zip(outputs, reference, strict=True)
    ]
    return float(np.nan_to_num(errors, nan=np.inf).max())
