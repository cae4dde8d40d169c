"""MiniLM called from many threads with mixed lengths: the time for each request, and the slowest 1%."""

import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import planish

from .accuracy import TOLERANCES, Outputs, relative_error
from .comparison import PAUSE_SECONDS
from .engines import onnxruntime_session, openvino_model, wall_seconds
from .hardware import device_name
from .model_files import MINILM, cores, library_file, provide
from .scores import Score, print_score
from .workloads import Arrays, Workload

Call = Callable[[Arrays], Outputs]


def requests() -> list[Arrays]:
    """Most are a sentence, and a few a long paragraph."""
    lengths = np.random.default_rng(0).lognormal(3.5, 0.9, 101).clip(4, 256)
    return [Workload("minilm", 1, int(length)).feeds() for length in lengths]


def planish_calls(path: Path, callers: int) -> list[list[Call]]:
    program = planish.compile(path, "cpu", cache=False)
    return [[lambda feeds: list(program.run(feeds).values())] * callers]


def onnxruntime_calls(path: Path, callers: int) -> list[list[Call]]:
    def call(threads: int) -> Call:
        session = onnxruntime_session(path, threads)
        return lambda feeds: session.run(None, feeds)

    return [[call(threads)] * callers for threads in {1, cores()}]


def openvino_calls(path: Path, callers: int) -> list[list[Call]]:
    model = openvino_model(path, cores(), "f32", "THROUGHPUT")

    def call() -> Call:
        request = model.create_infer_request()
        return lambda feeds: request.infer(feeds, share_inputs=True).to_tuple()

    return [[call() for _ in range(callers)]]


# A call for each thread, under each setting that might suit the engine. planish has its defaults.
ENGINES = {"planish": planish_calls, "onnxruntime": onnxruntime_calls, "openvino": openvino_calls}


def serve(calls: list[Call], count: int) -> tuple[float, float]:
    """Each thread takes the next request as soon as it has an answer. Every engine gets the same ones."""
    waiting = iter(list(islice(cycle(requests()), count)))

    def caller(number: int) -> list[float]:
        return [wall_seconds(partial(calls[number], feeds)) for feeds in waiting]

    time.sleep(PAUSE_SECONDS["cpu"])
    start = time.perf_counter()
    with ThreadPoolExecutor(len(calls)) as pool:
        latencies = np.concatenate(list(pool.map(caller, range(len(calls)))))
    return (time.perf_counter() - start) / len(latencies), float(np.percentile(latencies, 99))


def main(options: Namespace) -> bool:
    file = library_file(MINILM.model, "torchscript", not options.random)
    path = provide([file], options.folder)[file]
    print(
        f"{device_name('cpu')}, {cores()} cores, {options.callers} callers. Each peer has its best setting."
    )
    settings = [
        (name, calls)
        for name in ["planish", *options.peers]
        for calls in ENGINES[name](path, options.callers)
    ]
    sample = requests()[0]
    expected = onnxruntime_session(path, 1).run(None, sample)
    for name, calls in settings:
        if any(relative_error(call(sample), expected) > TOLERANCES["f32"] for call in calls):
            print(f"FAILED: {name} differs from ONNX Runtime")
            return False
    rounds = [[serve(calls, options.requests) for _, calls in settings] for _ in range(options.rounds)]
    for measure, label in enumerate(["time per request", "p99 latency"]):
        figures: dict[str, float] = {}
        for number, (name, _) in enumerate(settings):
            median = statistics.median(turn[number][measure] for turn in rounds)
            figures[name] = min(median, figures.get(name, median))
        print_score(Score(label, figures), options.scores)
    return True
