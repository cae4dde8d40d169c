"""Checks one saved artifact of each model file against ONNX Runtime, at many sizes."""

import tempfile
from argparse import Namespace
from pathlib import Path

import planish

from .accuracy import TOLERANCES, relative_error
from .engines import onnxruntime_session
from .hardware import device_name
from .model_files import cores, library_file, provide
from .workloads import Workload, combine


def check(path: Path, workloads: list[Workload], options: Namespace) -> bool:
    session = onnxruntime_session(path, cores())
    references = {workload: session.run(None, workload.feeds(padded=True)) for workload in workloads}
    passed = True
    for precision in options.precisions:
        label = f"{path.name:36} {precision:5}"
        try:
            with tempfile.TemporaryDirectory() as scratch:
                artifact = Path(scratch, "model.pln")
                planish.compile(path, options.device, precision=precision).save(artifact)
                program = planish.load(artifact, options.device)
                errors = {
                    workload.size: relative_error(
                        list(program.run(workload.feeds(padded=True)).values()), expected
                    )
                    for workload, expected in references.items()
                }
        except Exception as error:  # One broken model must not cost the other results.
            print(f"{label} FAILED: {error}", flush=True)
            passed = False
            continue
        wrong = [f"{size}: {error:.1e}" for size, error in errors.items() if error > TOLERANCES[precision]]
        verdict = f"FAILED at {', '.join(wrong)}" if wrong else "ok"
        print(f"{label} {max(errors.values()):.1e} over {len(errors)} sizes  {verdict}", flush=True)
        passed &= not wrong
    return passed


def main(options: Namespace) -> bool:
    files = [
        library_file(m, exporter, not options.random)
        for m in options.models
        for exporter in options.exporters
    ]
    paths = provide(files, options.folder)
    print(f"{device_name(options.device)}. Worst error against ONNX Runtime, in relative norm.")
    verdicts = [
        check(path, combine([file.model], options.batches, options.lengths or [1, 16, 37, 128]), options)
        for file, path in paths.items()
    ]
    return all(verdicts)
