"""Decoders with a cache, beside ONNX Runtime: agreement over a generation, and the time of one token."""

import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import planish

from .accuracy import TOLERANCES, relative_error
from .engines import onnxruntime_session
from .hardware import device_name
from .report import print_row
from .workloads import Arrays

PROMPT = 16
PAST, PRESENT = "past_key_values.", "present."

# From the new tokens and the number of earlier ones to the last position's logits.
Step = Callable[[NDArray[Any], int], NDArray[Any]]


def inputs_of(program: planish.Program, source_length: int) -> Callable[[NDArray[Any], int], Arrays]:
    width = next((spec.shape[-1] for spec in program.inputs if spec.name == "encoder_hidden_states"), 0)
    source = np.random.default_rng(0).standard_normal((1, source_length, width), np.float32)

    def inputs(ids: NDArray[Any], past: int) -> Arrays:
        end = past + ids.shape[1]
        known = {
            "input_ids": ids,
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(past, end)[None],
            "encoder_hidden_states": source,
            "encoder_attention_mask": np.ones((1, source_length), np.int64),
            "use_cache_branch": np.array([past > 0]),
        }
        return {spec.name: known[spec.name] for spec in program.inputs}

    return inputs


def onnxruntime_step(path: Path, threads: int, inputs: Callable[[NDArray[Any], int], Arrays]) -> Step:
    session = onnxruntime_session(path, threads)
    cache = {
        spec.name: np.zeros((1, spec.shape[1], 0, spec.shape[3]), np.float32)
        for spec in session.get_inputs()
        if spec.name.startswith(PAST)
    }
    wanted = ["logits", *(name.replace(PAST, PRESENT) for name in cache)]

    def step(ids: NDArray[Any], past: int) -> NDArray[Any]:
        logits, *presents = session.run(wanted, inputs(ids, past) | cache)
        # A merged decoder gives an empty tensor for what stays as it is.
        cache.update({name: new for name, new in zip(cache, presents, strict=True) if new.size})
        return np.asarray(logits[:, -1:])

    return step


def generate(step: Step, tokens: NDArray[Any]) -> tuple[list[NDArray[Any]], float]:
    """Every step's logits, and the median seconds of a token."""
    logits, seconds = [step(tokens[:, :PROMPT], 0)], []
    for past in range(PROMPT, tokens.shape[1]):
        start = time.perf_counter()
        logits.append(step(tokens[:, past : past + 1], past))
        seconds.append(time.perf_counter() - start)
    return logits, statistics.median(seconds)


def measure(path: Path, options: Namespace) -> bool:
    start = time.perf_counter()
    program = planish.compile(
        path,
        options.device,
        threads=options.threads,
        outputs=["logits"],
        state={PAST + "*": PRESENT + "*"},
        last_position_only=["logits"],
    )
    compile_seconds = time.perf_counter() - start
    tokens = np.random.default_rng(0).integers(100, 1000, (1, PROMPT + options.tokens))
    inputs, state = inputs_of(program, options.source_length), program.state(tokens.shape[1] + 1)
    logits, seconds = generate(lambda ids, past: program.run(inputs(ids, past), state)["logits"], tokens)
    expected, peer_seconds = generate(onnxruntime_step(path, options.threads, inputs), tokens)
    error = relative_error(logits, expected)
    cells = [f"{seconds * 1e3:.3f}", f"{peer_seconds * 1e3:.3f}", f"{peer_seconds / seconds:.2f}x"]
    print_row(path.parent.name, [*cells, f"{error:.1e}", f"{compile_seconds:.1f}"])
    return error <= TOLERANCES["f32"]


def main(options: Namespace) -> bool:
    print(f"{device_name(options.device)}, {options.threads} threads. Median milliseconds for a token.")
    print_row("model", ["planish", "onnxruntime", "ratio", "error", "compile (s)"])
    agreed = [measure(path, options) for path in options.files]
    return all(agreed)
