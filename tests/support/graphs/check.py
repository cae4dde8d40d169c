"""Runs one seed's graph on a device, and says what is wrong with it."""

import warnings

from .generate import generate
from .reference import mismatch
from .shrink import save, shrink


def judge(subject, case, guards=""):
    results = subject.run(case, {"PLANISH_GUARD_PAGES": guards})
    if isinstance(results, str):
        return results
    with warnings.catch_warnings(action="ignore"):
        problems = (
            mismatch(case, *run, subject.device.startswith("cuda"))
            for run in zip(case.runs, results, strict=True)
        )
        return next((f"wrong: {problem}" for problem in problems if problem), None)


def check(subject, seed, deadline=float("inf"), folder=None):
    """None, or the smallest graph that still fails and how it does."""
    whole = generate(seed)
    # Guarded kernels run on one thread and reuse no memory, so half of the graphs go without.
    guards = "1" * (seed % 2)
    for case in [whole, whole.unfused()] if seed % 5 == 0 else [whole]:
        if problem := judge(subject, case, guards):
            case, problem = shrink(case, problem, lambda smaller: judge(subject, smaller, guards), deadline)
            if folder:
                save(case, folder / str(seed))
            return f"seed {seed}: {problem}\n{case}"
    return None
