"""Runs engines against each other on one workload: first their outputs, then their times."""

import statistics
import time
from argparse import Namespace
from dataclasses import dataclass, field
from typing import Any

from .accuracy import TOLERANCES, Outputs, relative_error
from .engines import Engine
from .workloads import Workload

# An engine's threads spin for a while after its last run, and would slow the next engine.
PAUSE_SECONDS = {"cpu": 0.3}
WARM_UP_RUNS = 3


@dataclass
class Comparison:
    """The dictionaries are keyed by engine."""

    workload: Workload
    errors: dict[str, float] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    compile_seconds: dict[str, float] = field(default_factory=dict)
    peak_flops: float | None = None
    profile: list[dict[str, Any]] = field(default_factory=list)
    failure: str | None = None

    @property
    def speedup(self) -> float | None:
        """Over the fastest peer."""
        peers = [seconds for name, seconds in self.seconds.items() if name != "planish"]
        return min(peers) / self.seconds["planish"] if peers else None

    @property
    def share_of_peak(self) -> float | None:
        if not self.seconds or not self.peak_flops:
            return None
        return self.workload.flops() / self.seconds["planish"] / self.peak_flops


def time_in_turns(engines: dict[str, Engine], options: Namespace) -> dict[str, float]:
    """Taking turns spreads a machine's drift over all the engines."""
    rounds: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(options.rounds):
        for name, engine in engines.items():
            time.sleep(PAUSE_SECONDS.get(options.device, 0))
            engine.median_seconds(WARM_UP_RUNS)
            rounds[name].append(engine.median_seconds(options.runs))
    return {name: statistics.median(medians) for name, medians in rounds.items()}


def compare(
    workload: Workload, engines: dict[str, Engine], reference: Outputs, options: Namespace
) -> Comparison:
    result = Comparison(workload)
    for name, engine in engines.items():
        result.errors[name] = relative_error(engine.run(), reference)
        if result.errors[name] > TOLERANCES[options.precision]:
            result.failure = f"{name} differs from ONNX Runtime by {result.errors[name]:.1e} in relative norm"
            return result
        if engine.compile_seconds is not None:
            result.compile_seconds[name] = engine.compile_seconds
        if options.profile and engine.profile:
            result.profile = engine.profile()
    result.seconds = time_in_turns(engines, options)
    return result
