"""Compares a device with ONNX's reference evaluator on random graphs, and shrinks those that differ."""

import os
import sys
import time
import traceback
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

# OpenBLAS reads this when NumPy is imported.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

from graphs.check import check
from graphs.subject import Subject


def work(options, seeds, deadline):
    done = failed = 0
    with Subject(options.device, targets=options.target, threads=2) as subject:
        for seed in seeds:
            if time.time() > deadline:
                break
            try:
                report = check(subject, seed, deadline, options.save)
            except Exception:  # A fault of the generator must not cost the other graphs.
                report = f"seed {seed}: not judged: {traceback.format_exc(-2)}"
            if report:
                print(f"{report}\n", flush=True)
                failed += 1
            done += 1
    return done, failed


def main():
    parser = ArgumentParser("graphs", description=__doc__, formatter_class=ArgumentDefaultsHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--target", help="such as cpu:avx2, if not the device's own")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many graphs")
    parser.add_argument("--seeds", type=int, nargs="+", help="these instead")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no graph after this long")
    parser.add_argument("--jobs", type=int, default=1, help="how many graphs at once")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="receives each failure as an ONNX test")
    options = parser.parse_args()
    seeds = options.seeds or range(options.first, options.first + options.count)
    start = time.time()
    with ProcessPoolExecutor(options.jobs, get_context("fork")) as pool:
        jobs = [
            pool.submit(work, options, seeds[job :: options.jobs], start + options.seconds)
            for job in range(options.jobs)
        ]
        done, failed = map(sum, zip(*(job.result() for job in jobs), strict=True))
    print(
        f"{done} graphs on {options.target or options.device} in {time.time() - start:.0f} s: {failed} failed"
    )
    return failed != 0


if __name__ == "__main__":
    sys.exit(main())
