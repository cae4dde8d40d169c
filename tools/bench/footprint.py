"""What compiling, loading and running cost on the CPU, in time and memory."""

import os
import subprocess
import tempfile
from argparse import Namespace
from pathlib import Path
from unittest import mock

import numpy as np
import onnx.parser

import planish

from .engines import median_wall_seconds, wall_seconds
from .hardware import device_name
from .model_files import cores, library_file, provide
from .workloads import Workload, combine

ONE_OPERATOR = """
<ir_version: 8, opset_import: ["" : 17]>
add (float[n, 64] x, float[n, 64] y) => (float[n, 64] z) { z = Add(x, y) }
"""


def run_tool(scratch: Path, *arguments: str | Path) -> tuple[float, float]:
    """Returns the seconds and the peak resident megabytes of one call of `planish`."""
    # A direct child's peak would start from this interpreter's size, so GNU time stands between.
    command: list[str | Path] = ["time", "--format=%M", "--output", scratch / "peak", "planish", *arguments]
    seconds = wall_seconds(lambda: subprocess.check_call(command, stdout=subprocess.DEVNULL))
    return seconds, int((scratch / "peak").read_text()) * 1024 / 1e6


def measure_model(path: Path, workload: Workload, scratch: Path) -> None:
    weights = sum(part.stat().st_size for part in path.parent.glob(f"{path.name}*")) / 1e6
    artifact = scratch / "model.pln"
    inputs = []
    for name, array in workload.feeds().items():
        np.save(scratch / f"{name}.npy", array)
        inputs += ["--input", f"{name}={scratch / name}.npy"]

    print(f"{path.name}, {weights:.0f} MB of weights")
    seconds, peak = run_tool(scratch, "compile", path, "-o", artifact)
    print(f"  compile  {seconds:.2f} s, peak {peak:.0f} MB ({peak / weights:.2f}x the weights)")
    seconds = median_wall_seconds(lambda: planish.load(artifact, "cpu"), runs=5)
    print(f"  load     {seconds:.3f} s from the page cache")
    with mock.patch.dict(os.environ, PLANISH_CACHE="1"):
        planish.compile(path, cache=scratch)
        seconds = median_wall_seconds(lambda: planish.compile(path, cache=scratch), runs=5)
    print(f"  cached   {seconds:.3f} s to compile and load it again")
    _, peak = run_tool(scratch, "run", artifact, *inputs)
    print(f"  run      peak {peak:.0f} MB at {workload.size} (the weights {peak - weights:+.0f} MB)")


def measure_one_operator(scratch: Path) -> None:
    path = scratch / "add.onnx"
    onnx.save(onnx.parser.parse_model(ONE_OPERATOR), path)
    tool, _ = run_tool(scratch, "compile", path, "-o", scratch / "add.pln")
    first = wall_seconds(lambda: planish.compile(path))
    later = median_wall_seconds(lambda: planish.compile(path), runs=9)
    print("One operator")
    print(f"  compile  {tool * 1e3:.0f} ms with the tool")
    print(f"           {first * 1e3:.0f} ms from Python the first time, then {later * 1e3:.0f} ms")


def main(options: Namespace) -> bool:
    files = {model: library_file(model, options.exporter, not options.random) for model in options.models}
    paths = provide(files.values(), options.folder)
    print(f"{device_name('cpu')}, {cores()} cores")
    with tempfile.TemporaryDirectory() as scratch:
        for workload in combine(options.models, options.batches, options.lengths or [128]):
            measure_model(paths[files[workload.model]], workload, Path(scratch))
        measure_one_operator(Path(scratch))
    return True
