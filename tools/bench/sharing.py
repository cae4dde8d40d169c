"""The throughput of several processes that share the cores, each with its default threads, beside one's."""

import time
from argparse import Namespace
from pathlib import Path

import planish

from .hardware import device_name
from .model_files import MINILM, cores, process_pool, provide
from .report import print_row
from .workloads import Workload

SECONDS_TO_START = 4
LEAST_SHARE = 0.8


def runs_between(path: Path, workload: Workload, start: float, end: float) -> int:
    program, feeds = planish.compile(path, "cpu"), workload.feeds()
    program.run(feeds)
    time.sleep(start - time.monotonic())
    runs = 0
    while time.monotonic() < end:
        program.run(feeds)
        runs += 1
    return runs


def runs_per_second(processes: int, path: Path, workload: Workload, seconds: int) -> float:
    start = time.monotonic() + SECONDS_TO_START * max(processes / cores(), 1)
    with process_pool(processes) as pool:
        counts = [pool.submit(runs_between, path, workload, start, start + seconds) for _ in range(processes)]
        return sum(count.result() for count in counts) / seconds


def main(options: Namespace) -> bool:
    path = provide([MINILM], options.folder)[MINILM]
    print(f"{device_name('cpu')}, {cores()} cores. Runs in a second.")
    print_row("workload", ["1 process", f"{options.processes} processes", "share"])
    shares = []
    for workload in (Workload("minilm", 1, length) for length in (16, 128)):
        alone, together = (
            runs_per_second(n, path, workload, options.seconds) for n in (1, options.processes)
        )
        shares.append(together / alone)
        print_row(workload, [f"{alone:.1f}", f"{together:.1f}", f"{shares[-1]:.0%}"])
    return min(shares) >= LEAST_SHARE
