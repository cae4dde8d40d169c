"""Times every family of operators, feature and interface, small and large, beside ONNX Runtime or PyTorch."""

import statistics
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import planish

from .accuracy import TOLERANCES, relative_error
from .engines import onnxruntime_session, wall_seconds
from .feature_cases import FEATURES, INTERFACES, Call, interface_seconds
from .hardware import device_name
from .operator_cases import CASES, SIZES
from .report import print_profile, print_row
from .small_graphs import SmallGraph

MODELS = [*CASES, *FEATURES, *INTERFACES]
TURN_SECONDS = 0.01
SAMPLE = 100_000


def _turn(call: Call, pause: float) -> float:
    time.sleep(pause)
    first = wall_seconds(call)
    if first > 10 * TURN_SECONDS:
        return first
    count = min(max(int(TURN_SECONDS / first), 3), 200)
    return statistics.median(wall_seconds(call) for _ in range(count))


def _torch() -> Any:
    torch = import_module("torch")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    return torch


def _awaited(call: Call, device: str) -> Call:
    wait = getattr(_torch(), device.partition(":")[0]).synchronize
    return lambda: (call(), wait())[0]


def _placed(array: Any, device: str) -> Any:
    return array if device == "cpu" else planish.tensor(array, device)


def _for_torch(arrays: Iterable[Any], device: str) -> list[Any]:
    return [_torch().from_numpy(array).to(device) for array in arrays]


def _difference(ours: Any, theirs: Any) -> float:
    if tuple(ours.shape) != tuple(theirs.shape):
        return np.inf
    arrays = [planish.tensor(ours).numpy(), theirs.cpu().numpy() if hasattr(theirs, "cpu") else theirs]
    own, expected = (x.ravel()[:: x.size // SAMPLE * 2 + 1].astype(np.float64) for x in arrays)
    return relative_error([own], [expected])


def _contest(ours: Call, theirs: Call, options: Namespace) -> tuple[float, float]:
    if (error := _difference(ours(), theirs())) > TOLERANCES["f32"]:
        raise ArithmeticError(f"it differs from its peer by {error:.1e}")
    # Each engine's threads spin for a while after its turn.
    pause = 0.05 if options.device == "cpu" and options.threads > 1 else 0
    turns: list[list[float]] = []
    while len(turns) < options.rounds and not (turns and max(turns[0]) > 10 * TURN_SECONDS):
        turns.append([_turn(call, pause) for call in (ours, theirs)])
    return min(turn[0] for turn in turns), min(turn[1] for turn in turns)


def _feature_seconds(name: str, sizes: dict[str, int], options: Namespace) -> tuple[float, float]:
    (feature, operands), device = FEATURES[name], options.device
    arrays = [operand.elements(sizes, seed) for seed, operand in enumerate(operands)]
    ours, theirs = feature(_torch(), device, [_placed(x, device) for x in arrays], _for_torch(arrays, device))
    return _contest(ours, _awaited(theirs, device), options)


def _operator_seconds(
    name: str, sizes: dict[str, int], path: Path, options: Namespace
) -> tuple[float, float]:
    case, device = CASES[name], options.device
    graph = SmallGraph(case.nodes, sizes, options.dynamic)
    onnx.save(graph.model, path)
    program = planish.compile(path, device, threads=options.threads)
    feeds = {key: _placed(array, device) for key, array in graph.feeds.items()}
    if device != "cpu" and case.torch:
        theirs = _awaited(partial(case.torch, _torch(), *_for_torch(graph.operands.values(), device)), device)
    else:
        session = onnxruntime_session(path, options.threads)
        theirs = lambda: session.run(None, feeds)[0]  # noqa: E731
    own, peer = _contest(lambda: program.run(feeds)["y"], theirs, options)
    if options.profile and peer < own:
        print_profile(program.profile(feeds, 1))
    return own, peer


def _seconds(name: str, size: str, folder: str, options: Namespace) -> tuple[float, float]:
    sizes, path = SIZES[size], Path(folder, f"{name}-{size}.onnx")
    if name in FEATURES:
        return _feature_seconds(name, sizes, options)
    return (
        _operator_seconds(name, sizes, path, options)
        if name in CASES
        else interface_seconds(name, sizes, path)
    )


def main(options: Namespace) -> bool:
    on_cpu = options.device == "cpu"
    print(f"Microseconds for a call, on {device_name(options.device)}.")
    print_row("case", ["size", "planish", "peer", "speed-up"])
    ratios, agrees = {}, True
    with tempfile.TemporaryDirectory() as folder:
        for name in options.models:
            if not on_cpu and (name in INTERFACES or (name in CASES and not CASES[name].torch)):
                continue
            for size in options.sizes or ["small", "large" if on_cpu else "huge"]:
                try:
                    own, peer = _seconds(name, size, folder, options)
                    ratios[f"{name} ({size})"] = peer / own
                    print_row(name, [size, f"{own * 1e6:.1f}", f"{peer * 1e6:.1f}", f"{peer / own:.2f}x"])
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
