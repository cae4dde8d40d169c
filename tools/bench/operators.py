"""Times every family of operators, small and large, beside ONNX Runtime on the CPU or PyTorch on CUDA."""

import statistics
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import planish

from .accuracy import TOLERANCES, relative_error
from .engines import onnxruntime_session, wall_seconds
from .hardware import device_name
from .operator_cases import CASES, SIZES, Case
from .report import print_profile, print_row
from .small_graphs import SmallGraph

Call = Callable[[], Any]
TURN_SECONDS = 0.01
SAMPLE = 100_000


def _turn(call: Call, pause: float) -> float:
    time.sleep(pause)
    first = wall_seconds(call)
    if first > 10 * TURN_SECONDS:
        return first
    count = min(max(int(TURN_SECONDS / first), 3), 200)
    return statistics.median(wall_seconds(call) for _ in range(count))


def _torch_call(case: Case, graph: SmallGraph, device: str) -> Call:
    torch = import_module("torch")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    operands = [torch.from_numpy(array).to(device) for array in graph.operands.values()]
    wait, peer = getattr(torch, torch.device(device).type).synchronize, case.torch
    assert peer
    return lambda: (peer(torch, *operands), wait())[0]


def _difference(ours: Any, theirs: Any) -> float:
    if tuple(ours.shape) != tuple(theirs.shape):
        return np.inf
    arrays = [planish.tensor(ours).numpy(), theirs.cpu().numpy() if hasattr(theirs, "cpu") else theirs]
    own, expected = (x.ravel()[:: x.size // SAMPLE * 2 + 1].astype(np.float64) for x in arrays)
    return relative_error([own], [expected])


def measure(name: str, size: str, path: Path, options: Namespace) -> float:
    """Prints a row, and returns the speed-up."""
    graph = SmallGraph(CASES[name].nodes, SIZES[size], options.dynamic)
    onnx.save(graph.model, path)
    program, feeds = planish.compile(path, options.device, threads=options.threads), graph.feeds
    if options.peer == "torch":
        theirs = _torch_call(CASES[name], graph, options.device)
    else:
        session = onnxruntime_session(path, options.threads)
        theirs = lambda: session.run(None, graph.feeds)[0]  # noqa: E731
    if options.device != "cpu":
        feeds = {key: planish.tensor(array, options.device) for key, array in feeds.items()}
    (result,) = program.run(feeds).values()
    if (error := _difference(result, theirs())) > TOLERANCES["f32"]:
        raise ArithmeticError(f"it differs from its peer by {error:.1e}")
    # Each engine's threads spin for a while after its turn.
    pause = 0.05 if options.device == "cpu" and options.threads > 1 else 0
    turns: list[list[float]] = []
    while len(turns) < options.rounds and not (turns and max(turns[0]) > 10 * TURN_SECONDS):
        turns.append([_turn(call, pause) for call in (lambda: program.run(feeds), theirs)])
    own, peer = (min(turn[side] for turn in turns) for side in (0, 1))
    print_row(name, [size, f"{own * 1e6:.1f}", f"{peer * 1e6:.1f}", f"{peer / own:.2f}x"])
    if options.profile and peer < own:
        print_profile(program.profile(feeds, 1))
    return peer / own


def main(options: Namespace) -> bool:
    on_cpu = options.device == "cpu"
    options.peer = options.peer or ("onnxruntime" if on_cpu else "torch")
    print(f"Microseconds for a call from Python, on {device_name(options.device)}.")
    print_row("operator", ["size", "planish", options.peer, "speed-up"])
    ratios, agrees = {}, True
    with tempfile.TemporaryDirectory() as folder:
        for name in options.models:
            if options.peer == "torch" and not CASES[name].torch:
                continue
            for size in options.sizes or ["small", "large" if on_cpu else "huge"]:
                try:
                    ratios[f"{name} ({size})"] = measure(
                        name, size, Path(folder, f"{name}.{size}.onnx"), options
                    )
                except Exception as error:  # One broken case must not cost the other measurements.
                    print(f"{name:16}{size:>14}  FAILED: {error}", flush=True)
                    agrees = False
    if ratios:
        print(
            f"Geometric mean of {len(ratios)}: {statistics.geometric_mean(ratios.values()):.2f}x. The worst:"
        )
        print(
            ", ".join(f"{name} {ratios[name]:.2f}x" for name in sorted(ratios, key=ratios.__getitem__)[:10])
        )
    return agrees
