"""Times the device "auto" beside each device that it chooses among, with arrays on the host."""

import os
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import planish

from .accuracy import relative_error
from .functions import print_first_results, seconds_each
from .report import print_row

# After these, `auto` has timed the devices that it thought might win.
WARM_UP_RUNS = 8
WARM_UP_SECONDS = 0.1


def _heavy(x: Any) -> Any:
    for step in range(24):
        x = planish.tanh(x * 0.9 + step / 50)
    return x


# Transfers decide the first, and arithmetic the second.
MODELS: dict[str, Callable[[Any], Any]] = {"light": lambda x: x * 2 + 1, "heavy": _heavy}


def _warm_up(call: Callable[[], Any]) -> None:
    end, runs = time.perf_counter() + WARM_UP_SECONDS, 0
    while runs < WARM_UP_RUNS or time.perf_counter() < end:
        call()
        runs += 1


def main(options: Namespace) -> bool:
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # NVIDIA's driver would keep what it makes of PTX.
    start = time.perf_counter()
    planish.tensor(np.ones(1), options.device)
    print(f"Opening {options.device}: {(time.perf_counter() - start) * 1e3:.0f} ms")
    print_first_results(options.device)
    devices = ["cpu", options.device]
    print("Median times in microseconds, transfers included.")
    print_row("program", ["elements", *devices, "auto", "chosen", "vs best"])
    worst = 0.0
    for name in options.models:
        recording = planish.jit(MODELS[name]).record(np.ones(8, np.float32))
        programs = {device: recording.compile(device, order=devices) for device in [*devices, "auto"]}
        for power in range(2, options.digits + 1):
            x = np.random.default_rng(0).random(10**power, np.float32)
            calls: dict[str, Callable[[], Any]] = {
                device: partial(program.run, {"x": x}) for device, program in programs.items()
            }
            if (error := relative_error(*([calls[d]()["y"][-9999:]] for d in devices))) > 1e-4:
                print(f"{name} differs between the devices by {error:.1e}")
                return False
            _warm_up(calls["auto"])
            *own, auto = seconds_each(calls, rounds=1 if power > 6 else 2).values()
            worst = max(worst, auto / min(own))
            times = (f"{seconds * 1e6:.1f}" for seconds in (*own, auto))
            chosen = programs["auto"].selection().device
            print_row(name, [f"1e{power}", *times, chosen, f"{auto / min(own):.2f}x"])
    print(f"At worst, auto takes {worst:.2f}x the time of the best device.")
    return True
