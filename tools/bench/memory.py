"""How much the peak memory of a Python process grows as it loads an engine and a model, and runs it."""

import pickle
import re
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

import planish

from .hardware import device_name
from .model_files import library_file, provide
from .quantized import form_of
from .scores import Score, print_score
from .untuned import UNTUNED
from .workloads import Arrays, combine

# A process for each, which imports no other engine.
SCRIPT = """
import pickle, sys, numpy
feeds, model = pickle.load(sys.stdin.buffer), sys.argv[1]
print(open("/proc/self/status").read())
import {engine}
engine = {engine}.{opening}
for _ in range(3):
    engine.run({arguments})
print(open("/proc/self/status").read())
"""
QUIET_SESSION = "set_default_logger_severity(3) or onnxruntime.InferenceSession(model)"


def growth(path: Path, feeds: bytes, engine: str, opening: str, arguments: str) -> int:
    script = SCRIPT.format(engine=engine, opening=opening, arguments=arguments)
    printed = subprocess.check_output([sys.executable, "-c", script, path], input=feeds).decode()
    before, after = map(int, re.findall(r"VmHWM:\s*(\d+) kB", printed))
    return (after - before) * 1024


def measure(label: str, path: Path, inputs: Arrays, options: Namespace) -> None:
    feeds = pickle.dumps(inputs)
    with tempfile.TemporaryDirectory() as folder:
        if options.compiled:
            planish.compile_to_file(path, artifact := Path(folder, "model.pln"))
            ours = growth(artifact, feeds, "planish", "load(model, 'cpu')", "feeds")
        else:
            ours = growth(path, feeds, "planish", "compile(model, 'cpu', cache=False)", "feeds")
    theirs = growth(path, feeds, "onnxruntime", QUIET_SESSION, "None, feeds")
    print_score(Score(label, {"planish": ours, "onnxruntime": theirs}, "MB"), options.scores)


def main(options: Namespace) -> bool:
    files = {model: library_file(model, options.exporter, not options.random) for model in options.models}
    paths = provide(files.values(), options.folder)
    print(
        f"{device_name('cpu')}. planish {'loads an artifact' if options.compiled else 'compiles the file'}."
    )
    for workload in combine(options.models, options.batches, options.lengths or [128]):
        source = paths[files[workload.model]]
        for form in options.forms:
            path = source if form == "f32" else form_of(source, workload.model, form)
            measure(f"{workload}, {form}", path, workload.feeds(), options)
    for architecture, path in provide(UNTUNED if options.untuned else [], options.folder).items():
        measure(architecture.model, path, architecture.feeds(), options)
    return True
