"""The largest error of each elementary function, in units in the last place, over its whole range."""

import math
import tempfile
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
from numpy.typing import NDArray

import planish

from .report import print_row

Array = NDArray[Any]

FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "Exp": np.exp, "Expm1": np.expm1, "Log": np.log, "Log1p": np.log1p, "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal, "Sin": np.sin, "Cos": np.cos, "Tan": np.tan,
    "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan, "Sinh": np.sinh, "Cosh": np.cosh,
    "Tanh": np.tanh, "Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh,
    "Erf": lambda x: np.fromiter(map(math.erf, x.astype(float).tolist()), float),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)), "Softplus": lambda x: np.logaddexp(x, 0),
}  # fmt: skip
MODELS = [*FUNCTIONS, "Pow"]


def samples(dtype: np.dtype[Any], count: int) -> Array:
    """Half are any bits at all, and half lie where the functions do the most."""
    rng = np.random.default_rng(0)
    bits = np.frombuffer(rng.bytes(count // 2 * dtype.itemsize), dtype)
    usual = rng.uniform(-1, 1, count // 2) * rng.choice([1, 1, 2, 8, 110, 750], count // 2)
    return np.concatenate([bits, usual.astype(dtype)])


def worst_error(y: Array, exact: Array) -> float:
    """Results below the normal range may be flushed to zero."""
    rounded, tiny = exact.astype(y.dtype), np.finfo(y.dtype).tiny
    if (np.isnan(y) != np.isnan(exact)).any():
        return math.inf
    counts = (y != rounded) & ~np.isnan(y) & ((np.abs(exact) >= tiny) | (np.abs(y) > tiny))
    errors = np.abs(y[counts] - exact[counts]) / np.spacing(np.abs(rounded[counts]))
    return float(np.nan_to_num(errors, nan=math.inf, posinf=math.inf).max(initial=0.5))


def measure(name: str, x: Array, device: str) -> float:
    kind, wide = ("float", np.float64) if x.dtype == np.float32 else ("double", np.longdouble)
    feeds = {"x": x}
    with np.errstate(all="ignore"):
        if name == "Pow":
            # Exponents that spread the results over the whole range.
            most = np.log(np.finfo(x.dtype).max) / np.log(np.abs(x))
            feeds = {
                "x": np.abs(x),
                "p": (most * np.random.default_rng(1).uniform(-1, 1, x.size)).astype(x.dtype),
            }
        inputs = ", ".join(f"{kind}[n] {input}" for input in feeds)
        text = f"g ({inputs}) => (y) {{ y = {name}({', '.join(feeds)}) }}"
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 29]>' + text), path)
            y = planish.compile(path, device).run(feeds)["y"]
        reference: Callable[..., Array] = FUNCTIONS.get(name, np.power)
        return worst_error(y, reference(*(array.astype(wide) for array in feeds.values())))


def main(options: Namespace) -> bool:
    inputs = [samples(np.dtype("float32"), options.count), samples(np.dtype("float64"), options.count // 8)]
    print_row(options.device, [x.dtype.name for x in inputs])
    for name in options.models:
        print_row(name, [f"{measure(name, x, options.device):.2f}" for x in inputs])
    return True
