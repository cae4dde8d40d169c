"""How much the peak memory of a Python process grows as it loads an engine and a model, and runs it."""

import pickle
import re
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from .hardware import device_name
from .model_files import library_file, provide
from .scores import Score, print_score
from .workloads import combine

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


def growth(path: Path, feeds: bytes, engine: str, opening: str, arguments: str) -> int:
    script = SCRIPT.format(engine=engine, opening=opening, arguments=arguments)
    printed = subprocess.check_output([sys.executable, "-c", script, path], input=feeds).decode()
    before, after = map(int, re.findall(r"VmHWM:\s*(\d+) kB", printed))
    return (after - before) * 1024


def main(options: Namespace) -> bool:
    files = {model: library_file(model, options.exporter, not options.random) for model in options.models}
    paths = provide(files.values(), options.folder)
    print(f"{device_name('cpu')}. planish compiles the file in the same process.")
    for workload in combine(options.models, options.batches, options.lengths or [128]):
        path, feeds = paths[files[workload.model]], pickle.dumps(workload.feeds())
        figures = {
            "planish": growth(path, feeds, "planish", "compile(model, 'cpu', cache=False)", "feeds"),
            "onnxruntime": growth(path, feeds, "onnxruntime", "InferenceSession(model)", "None, feeds"),
        }
        print_score(Score(str(workload), figures, "MB"), options.scores)
    return True
