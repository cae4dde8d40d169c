"""Times recorded functions beside NumPy and jax.jit, and the cost of calling and compiling one."""

import statistics
import subprocess
import time
import timeit
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import planish

from .accuracy import relative_error
from .report import print_profile, print_row


def _softmax(xp: Any, x: Any) -> Any:
    weights = xp.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def _standardize(xp: Any, x: Any) -> Any:
    return (x - x.mean(axis=0)) / xp.sqrt(x.var(axis=0) + 1e-5)


def _einsum(xp: Any, equation: str, *operands: Any) -> Any:
    return xp.einsum(equation, *operands, **({"optimize": operands[0].size > 10000} if xp is np else {}))


# Each takes a module and its arrays, whose shapes are given in letters.
MODELS: dict[str, tuple[Callable[..., Any], str]] = {
    "polynomial": (lambda xp, a, b: (a * 2 + b) * (a - b) + a * b * 0.5, "mn mn"),
    "gelu": (lambda xp, x: 0.5 * x * (1 + xp.tanh(0.7978846 * (x + 0.044715 * x * x * x))), "mn"),
    "waves": (lambda xp, x, y: xp.where(x > 0, xp.sin(x) * xp.exp(-y * y), xp.log1p(y * y)), "mn n"),
    "stencil": (lambda xp, x: (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]) / 4, "mn"),
    "squared_error": (lambda xp, a, b: ((a - b) ** 2).mean(), "mn mn"),
    "softmax": (_softmax, "mn"),
    "standardize": (_standardize, "mn"),
    "argmax": (lambda xp, x, y: (x + y).argmax(axis=1), "mn n"),
    "distances": (lambda xp, a, b: abs(a[:, None] - b).sum(axis=2).min(axis=1), "kk kk"),
    "layer": (lambda xp, x, w: xp.tanh(_einsum(xp, "ik,kj->ij", x, w)).sum(axis=1), "mk kk"),
    "chain": (lambda xp, a, b, v: _einsum(xp, "ij,kj,k->i", a, b, v), "mn mn m"),
    "batched": (lambda xp, a, b: _einsum(xp, "bij,bkj->bik", a, b), "bkk bkk"),
}
SIZES = {"small": {"m": 30, "n": 50, "k": 12, "b": 3}, "large": {"m": 2000, "n": 1500, "k": 250, "b": 20}}


def seconds_each(calls: dict[str, Callable[[], Any]], rounds: int = 3) -> dict[str, float]:
    """The engines take turns, with a pause for their threads to fall asleep."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.15)
            call()
            count = max(1, int(0.01 / timeit.timeit(call, number=2)))
            samples[name] += [total / count for total in timeit.repeat(call, number=count, repeat=5)]
    return {name: statistics.median(times) for name, times in samples.items()}


def print_kernels(program: planish.Program, arrays: list[Any]) -> None:
    print_profile(program.profile({spec.name: x for spec, x in zip(program.inputs, arrays, strict=True)}))


def _thirty_operations(x: Any) -> Any:
    for step in range(10):
        x = planish.tanh(x * 0.9 + step)
    return x.sum()


def print_first_results(device: str) -> None:
    for turn in ("first in the process", "later"):
        start = time.perf_counter()
        planish.jit(_thirty_operations, device, cache=False)(np.ones(1000, np.float32))
        print(f"Thirty operations, to the first result, {turn}: {(time.perf_counter() - start) * 1e3:.0f} ms")


def print_overheads() -> None:
    print_first_results("cpu")
    x = np.ones(4, np.float32)
    tiny = partial(planish.jit(lambda x: x + 1), x)
    print(
        f"A warm call of a tiny function from Python: {seconds_each({'': tiny})[''] * 1e6:.2f} µs", flush=True
    )
    subprocess.check_call(["planish-call-cost"])


def _finished(function: Callable[..., Any], arrays: list[Any]) -> Any:
    return function(*arrays).block_until_ready()


def main(options: Namespace) -> bool:
    print_overheads()
    jax = import_module("jax")
    print("Median times in microseconds. JAX's arrays are already its own.")
    print_row("program", ["size", "planish", "NumPy", "jax.jit", "vs NumPy", "vs jax.jit"])
    ratios = []
    for name in options.models:
        function, shapes = MODELS[name]
        ours, theirs = planish.jit(partial(function, planish)), jax.jit(partial(function, jax.numpy))
        for size, letters in SIZES.items():
            generator = np.random.default_rng(0)
            arrays = [
                generator.standard_normal([letters[x] for x in shape], np.float32) for shape in shapes.split()
            ]
            if (error := relative_error([ours(*arrays)], [function(np, *arrays)])) > 1e-4:
                print(f"{name} differs from NumPy by {error:.1e}")
                return False
            calls = [
                partial(ours, *arrays),
                partial(function, np, *arrays),
                partial(_finished, theirs, jax.device_put(arrays)),
            ]
            own, *peers = seconds_each(dict(zip("abc", calls, strict=True))).values()
            ratios.append([peer / own for peer in peers])
            print_row(
                name, [size, *(f"{x * 1e6:.1f}" for x in (own, *peers)), *(f"{x:.2f}x" for x in ratios[-1])]
            )
            if options.profile:
                print_kernels(ours.program(*arrays), arrays)
    for size, rows in [("small", ratios[::2]), ("large", ratios[1::2]), ("all", ratios)]:
        print_row(
            "geometric mean",
            [size, "", "", "", *(f"{statistics.geometric_mean(x):.2f}x" for x in zip(*rows, strict=True))],
        )
    return True
