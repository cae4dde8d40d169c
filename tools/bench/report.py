"""Prints comparisons as they arrive, so that a run that is cut short still shows what it measured."""

import json
import statistics
from argparse import Namespace
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

from .comparison import Comparison
from .workloads import Workload

# When two virtual cores come to share a physical one, the peak halves.
STEADY_PEAK = 0.8


def print_row(label: object, cells: Iterable[str]) -> None:
    print(f"{label!s:16}" + "".join(f"{cell:>14}" for cell in cells), flush=True)


def print_profile(kernels: list[dict[str, Any]]) -> None:
    rows = [list(kernels[0])]
    rows += [[f"{v:.4g}" if isinstance(v, float) else str(v) for v in kernel.values()] for kernel in kernels]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("    " + "  ".join(map(str.ljust, row, widths)).rstrip())


def print_comparison(result: Comparison) -> None:
    if result.failure:
        print(f"{result.workload!s:16}FAILED: {result.failure}", flush=True)
        return
    cells = [f"{seconds * 1e3:.3f}" for seconds in result.seconds.values()]
    cells.append(f"{result.speedup:.2f}x" if result.speedup else "-")
    cells.append(f"{result.share_of_peak:.0%}" if result.share_of_peak else "-")
    cells.append(f"{result.errors['planish']:.1e}")
    cells.append("/".join(f"{seconds:.1f}" for seconds in result.compile_seconds.values()))
    print_row(result.workload, cells)
    if result.profile:
        print_profile(result.profile)


def print_summary(results: list[Comparison]) -> None:
    if speedups := [result.speedup for result in results if result.speedup]:
        mean = statistics.geometric_mean(speedups)
        print(f"Against the best peer: geometric mean {mean:.2f}x, worst {min(speedups):.2f}x", end=" ")
        print(f"({len(speedups)} of {len(results)} workloads)")
    if peaks := [result.peak_flops for result in results if result.peak_flops]:
        print(f"Measured peak: {min(peaks) / 1e9:,.0f} to {max(peaks) / 1e9:,.0f} GFLOP/s")
        if min(peaks) < STEADY_PEAK * max(peaks):
            print("The peak moved during this run, so something else used the machine: discard these times.")


def report(
    hardware: str, workloads: list[Workload], measure: Callable[[Workload], Comparison], options: Namespace
) -> bool:
    """Returns whether every workload ran and agreed."""
    print(f"{hardware}, {options.precision}. Median times in milliseconds.")
    print_row("workload", ["planish", *options.peers, "vs best peer", "of peak", "error", "compile (s)"])
    results = []
    for workload in workloads:
        try:
            results.append(measure(workload))
        except Exception as error:  # One broken model must not cost the other measurements.
            results.append(Comparison(workload, failure=f"{type(error).__name__}: {error}"))
        print_comparison(results[-1])
        if options.json:
            rows = [asdict(r) | {"speedup": r.speedup, "share_of_peak": r.share_of_peak} for r in results]
            summary = {"hardware": hardware, "precision": options.precision, "workloads": rows}
            options.json.write_text(json.dumps(summary, indent=2) + "\n")
    print_summary(results)
    return not any(result.failure for result in results)
