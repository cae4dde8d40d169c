"""planish beside its peers on quantised and half-precision files: time, error and the artifact's size."""

import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import planish

from .accuracy import relative_error
from .comparison import time_in_turns
from .engines import ONNX_PEERS, open_onnxruntime, open_planish
from .hardware import device_name
from .model_files import MINILM, library_file, provide
from .report import print_profile, print_row
from .scores import PEERS, Score
from .workloads import Workload, combine

# "quantized" is MiniLM's file as it is published. The others are made here.
FORMS = ("quantized", "int8", "uint8", "qdq", "fp16", "q4", "q4f16", "bnb4")
# Against the float32 model, as a multiple of the first peer's error.
MOST_ERROR = 1.2


def form_of(source: Path, model: str, form: str) -> Path:
    if form == "quantized":
        published = replace(MINILM, suffix="_quantized")
        return provide([published], source.parent)[published]
    from .narrow_forms import narrow_file

    return narrow_file(source, form, [combine([model], [4], [64])[0].feeds(padded=True)])


def artifact_megabytes(path: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        planish.compile_to_file(path, Path(folder, "model.pln"))
        return Path(folder, "model.pln").stat().st_size / 1e6


def measure(workload: Workload, source: Path, form: str, options: Namespace) -> bool:
    path, feeds = form_of(source, workload.model, form), workload.feeds()
    reference = open_onnxruntime(source, feeds, options.threads).run()
    ours = open_planish(path, feeds, "cpu", "f32", options.threads)
    engines = {"planish": ours}
    engines |= {peer: ONNX_PEERS[peer](path, feeds, options.threads) for peer in options.peers}
    errors = {name: relative_error(engine.run(), reference) for name, engine in engines.items()}
    score = Score(f"{workload}, {form}", time_in_turns(engines, options))
    options.scores.append(score)
    cells = [form, *score.cells(), f"{errors['planish']:.2e}", f"{errors[score.best_peer]:.2e}"]
    cells += [f"{ours.compile_seconds:.1f}"]
    print_row(workload, [*cells, f"{path.stat().st_size / 1e6:.1f}", f"{artifact_megabytes(path):.1f}"])
    if options.profile and ours.profile:
        print_profile(ours.profile())
    return errors["planish"] <= MOST_ERROR * errors[options.peers[0]]


def main(options: Namespace) -> bool:
    files = {model: library_file(model, "torchscript", not options.random) for model in options.models}
    paths = provide(files.values(), options.folder)
    print(f"{device_name('cpu')}, {options.threads} threads. Median times.")
    titles = ["form", "planish", *PEERS.values(), "vs best peer", "error", "peer's error", "compile (s)"]
    print_row("workload", [*titles, "file (MB)", "artifact (MB)"])
    verdicts = [
        measure(workload, paths[files[workload.model]], form, options)
        for workload in combine(options.models, options.batches, options.lengths or [16, 128])
        for form in options.forms
        if form != "quantized" or workload.model == MINILM.model
    ]
    return all(verdicts)
