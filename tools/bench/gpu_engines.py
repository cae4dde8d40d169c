"""The two sides of the GPU benchmark, and what is measured of them besides the device's time."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import planish

from .accuracy import Outputs
from .engines import Engine, median_wall_seconds, wall_seconds
from .gpu_workloads import PAST, PRESENT, Case
from .model_files import process_pool

REPEATS = 1000
PROMPT_LENGTHS = 200


def call_in_process(method: str, *arguments: object) -> Any:
    from .torch_peers import PEER  # Only a peer's own process pays for importing PyTorch.

    return getattr(PEER, method)(*arguments)


class PeerProcess:
    """Prepares PyTorch in the background, in a process that lasts as long as this object."""

    def __init__(self, case: Case, device: str, names: list[str]) -> None:
        self.pool = process_pool(1)
        # PyTorch has neither Vulkan nor OpenCL.
        device = "cuda" if device.startswith(("vulkan", "opencl")) else device
        self.prepared = self.pool.submit(call_in_process, "prepare", case, device, names)

    def call(self, method: str, *arguments: object) -> Any:
        return self.pool.submit(call_in_process, method, *arguments).result()

    def engines(self) -> dict[str, Engine]:
        return {
            name: Engine(
                partial(self.call, "outputs", name), partial(self.call, "median_seconds", name), seconds
            )
            for name, seconds in self.prepared.result().items()
        }


@dataclass(frozen=True)
class Compiled:
    program: planish.Program
    seconds: float


def compile_for(case: Case, path: Path, is_dynamic: bool, **options: Any) -> Compiled:
    if case.is_decoder:
        options |= {
            "outputs": ["logits"],
            "state": {PAST + "*": PRESENT + "*"},
            "last_position_only": ["logits"],
        }
    if not is_dynamic:
        options["shapes"] = {name: array.shape for name, array in case.plain_feeds().items()}
    start = time.perf_counter()
    program = planish.compile(path, precision=case.precision, **options)
    return Compiled(program, time.perf_counter() - start)


class Ours:
    def __init__(self, case: Case, compiled: Compiled, device: str) -> None:
        self.case, self.program, self.device, self.feeds = case, compiled.program, device, case.plain_feeds()
        before = planish.memory_use(device).used_bytes
        planish.reset_peak_memory(device)
        self.state = self.program.state(case.cached + (case.length or 1)) if case.is_decoder else None
        if case.cached:
            self.program.run(case.tokens(0, case.cached), self.state)
        # Whatever a driver leaves to the first run is part of compiling.
        self.compile_seconds = compiled.seconds + wall_seconds(partial(self.run, self.feeds))
        weights = self.program.estimate_memory({name: x.shape for name, x in self.feeds.items()}).weight_bytes
        self.peak_bytes = weights + planish.memory_use(device).peak_bytes - before

    def run(self, feeds: dict[str, Any]) -> Outputs:
        outputs = list(self.program.run(feeds, self.state).values())
        if self.state:
            self.state.truncate(self.case.cached)
        return outputs

    def engine(self) -> Engine:
        return Engine(
            partial(self.run, self.feeds),
            lambda runs: self.program.time(self.feeds, runs, self.state),
            self.compile_seconds,
            lambda: self.program.profile(self.feeds, state=self.state),
        )

    def call_seconds(self) -> tuple[float, float]:
        """From Python, with tensors on the host and on the device."""
        resident = {name: planish.tensor(array, self.device) for name, array in self.feeds.items()}
        return median_wall_seconds(partial(self.run, self.feeds), 11), median_wall_seconds(
            partial(self.run, resident), 11
        )

    def repeats_itself(self) -> bool:
        (first,) = self.run(self.feeds)
        return all(self.run(self.feeds)[0].tobytes() == first.tobytes() for _ in range(REPEATS))

    def first_token_seconds(self) -> float:
        """The 99th percentile over prompts whose lengths have not been seen before."""
        longest, seconds = 512, []
        state = self.program.state(longest)
        for length in np.random.default_rng(0).permutation(np.arange(2, longest))[:PROMPT_LENGTHS]:
            state.reset()
            seconds.append(wall_seconds(partial(self.program.run, self.case.tokens(0, length), state)))
        return float(np.percentile(seconds, 99))
