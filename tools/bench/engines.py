"""planish and the peers that read ONNX files, each ready to run one model on one set of inputs."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime

import planish

from .accuracy import Outputs
from .workloads import Arrays


@dataclass(frozen=True)
class Engine:
    run: Callable[[], Outputs]
    # The median of that many runs. Without it, whole calls of `run` are timed.
    device_seconds: Callable[[int], float] | None = None
    compile_seconds: float | None = None
    profile: Callable[[], list[dict[str, Any]]] | None = None

    def median_seconds(self, runs: int) -> float:
        return self.device_seconds(runs) if self.device_seconds else median_wall_seconds(self.run, runs)


def wall_seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def median_wall_seconds(action: Callable[[], object], runs: int) -> float:
    return statistics.median(wall_seconds(action) for _ in range(runs))


def open_planish(path: Path, feeds: Arrays, device: str, precision: str, threads: int | None) -> Engine:
    start = time.perf_counter()
    program = planish.compile(path, device, precision=precision, threads=threads, cache=False)
    program.run(feeds)  # Whatever a driver leaves to the first run is part of compiling.
    return Engine(
        run=lambda: list(program.run(feeds).values()),
        device_seconds=None if device == "cpu" else lambda runs: program.time(feeds, runs=runs),
        compile_seconds=time.perf_counter() - start,
        profile=lambda: program.profile(feeds),
    )


def onnxruntime_session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def open_onnxruntime(path: Path, feeds: Arrays, threads: int, _precision: str = "f32") -> Engine:
    """It has no narrower precision on x86."""
    session = onnxruntime_session(path, threads)
    return Engine(lambda: session.run(None, feeds))


def openvino_model(path: Path, threads: int, precision: str, hint: str) -> Any:
    # OpenVINO imports its model converter when it can, and that reports each import over the network.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": hint,
        "INFERENCE_NUM_THREADS": threads,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,  # It would round the activations that meet narrow weights.
    }
    return openvino.Core().compile_model(path, "CPU", settings)


def open_openvino(path: Path, feeds: Arrays, threads: int, precision: str = "f32") -> Engine:
    request = openvino_model(path, threads, precision, "LATENCY").create_infer_request()
    return Engine(lambda: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple())


ONNX_PEERS = {"onnxruntime": open_onnxruntime, "openvino": open_openvino}
