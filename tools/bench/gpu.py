"""planish on an ONNX export of a plain PyTorch model, beside PyTorch on the model itself."""

import os
import statistics
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

from .accuracy import Outputs
from .chart import draw_chart
from .comparison import compare
from .gpu_engines import Compiled, Ours, PeerProcess, compile_for
from .gpu_workloads import FOUR_BITS, SUITES, Case, PlainFile, cases, reference_outputs
from .hardware import device_name
from .model_files import cores, process_pool
from .report import print_profile

TORCH_PEERS = {"eager": "Eager", "compile": "`torch.compile`"}
# Slower calls are not repeated a thousand times.
QUICK_SECONDS = 1e-3


class Preparation:
    """Makes files, references, programs and peers side by side, each once what it needs is there."""

    def __init__(self, chosen: list[Case], options: Namespace) -> None:
        self.options = options
        self.processes, self.threads = process_pool(cores()), ThreadPoolExecutor(4 * len(chosen))
        self.files: dict[str, Future[None]] = {}
        self.programs: dict[Case, Future[Compiled]] = {}
        peer_cases = {case.for_peer() for case in chosen if options.peers}
        self.peers = {case: PeerProcess(case, options.device, options.peers) for case in peer_cases}
        self.references: dict[Case, Future[Outputs]] = {
            case: self.in_process(self.file(case.model), reference_outputs, case, options.folder)
            for case in chosen
        }
        for case in chosen:
            self.program(case, is_dynamic=False)
            self.program(case, options.dynamic)
        wait(self.references.values())
        wait(self.programs.values())
        wait([peer.prepared for peer in self.peers.values()])

    def after(self, earlier: Future[None] | None, work: Callable[[], Any]) -> Future[Any]:
        def in_turn() -> Any:
            if earlier:
                earlier.result()
            return work()

        return self.threads.submit(in_turn)

    def in_process(
        self, earlier: Future[None] | None, work: Callable[..., Any], *arguments: object
    ) -> Future[Any]:
        return self.after(earlier, lambda: self.processes.submit(work, *arguments).result())

    def file(self, model: str) -> Future[None]:
        if model not in self.files:
            source = self.file(model.removesuffix(FOUR_BITS)) if model.endswith(FOUR_BITS) else None
            self.files[model] = self.in_process(source, PlainFile(model).provide, self.options.folder)
        return self.files[model]

    def program(self, case: Case, is_dynamic: bool) -> Future[Compiled]:
        is_dynamic |= case.is_decoder
        key = replace(case, batch=0, length=0, cached=0) if is_dynamic else case
        if key not in self.programs:
            path = PlainFile(case.model).path(self.options.folder)
            settings = {"device": self.options.device, "tensor_cores": not self.options.no_tensor_cores}
            self.programs[key] = self.after(
                self.file(case.model), lambda: compile_for(case, path, is_dynamic, **settings)
            )
        return self.programs[key]


def print_cells(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def milliseconds(*seconds: float) -> str:
    return " / ".join(f"{each * 1e3:.3f}" for each in seconds)


def measure(case: Case, prepared: Preparation, notes: list[str]) -> float | None:
    """Prints the case's row, and returns its speed-up if it has a peer."""
    options = Namespace(**vars(prepared.options) | {"precision": case.precision})
    ours = Ours(case, prepared.program(case, is_dynamic=False).result(), options.device)
    peer = prepared.peers.get(case.for_peer())
    engines = {"planish": ours.engine()} | (peer.engines() if peer else {})
    reference = prepared.references[case].result()
    if peer and case != case.for_peer():
        # Its weights are not the narrow ones, so its outputs are checked in their own row.
        engines = {
            name: e if name == "planish" else replace(e, run=lambda: reference) for name, e in engines.items()
        }
    if options.dynamic:
        dynamic = Ours(case, prepared.program(case, is_dynamic=True).result(), options.device)
        engines["dynamic"] = replace(dynamic.engine(), profile=None)
    result = compare(case, engines, reference, options)
    if result.failure:
        raise ArithmeticError(result.failure)
    times = [
        result.seconds.pop(name) if name == "dynamic" else result.seconds[name]
        for name in engines
        if name in ("planish", "dynamic")
    ]
    calls = ours.call_seconds()
    if calls[0] < QUICK_SECONDS and not ours.repeats_itself():
        raise ArithmeticError("a later run gave other bits")
    print_cells(
        case,
        milliseconds(*times),
        *(milliseconds(result.seconds[name]) for name in options.peers),
        f"{result.speedup:.2f}x" if result.speedup else "-",
        milliseconds(*calls),
        " / ".join(
            f"{size / 1e6:.0f}" for size in [ours.peak_bytes, *([peer.call("peak_bytes")] if peer else [])]
        ),
        " / ".join(
            f"{result.compile_seconds[name]:.1f}" for name in ("planish", "compile") if name in engines
        ),
    )
    if result.profile:
        print_profile(result.profile)
    if case in SUITES["tokens"][:2]:
        notes.append(f"{case.model}: the first token's p99 is {milliseconds(ours.first_token_seconds())} ms.")
    return result.speedup


def main(options: Namespace) -> bool:
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # The driver's PTX compile belongs to our compile time.
    groups = {name: SUITES[name] for name in options.suites} or {
        "all": cases(options.models, options.batches, options.lengths or [128], options.precision)
    }
    print(f"{device_name(options.device)}. Median times in milliseconds.")
    prepared = Preparation([case for group in groups.values() for case in group], options)
    headings = [
        "Workload",
        "planish",
        *map(TORCH_PEERS.get, options.peers),
        "vs best peer",
        "Call",
        "Memory (MB)",
        "Compile (s)",
    ]
    print_cells(*headings)
    print("|---" * len(headings) + "|")
    notes: list[str] = []
    bars: list[tuple[str, float]] = []
    agreed = True
    for name, group in groups.items():
        first = len(bars)
        for case in group:
            try:
                if speedup := measure(case, prepared, notes):
                    bars.append((str(case), speedup))
            except Exception as error:  # One broken model must not cost the other measurements.
                print_cells(case, f"FAILED: {type(error).__name__}: {error}")
                agreed = False
        if speedups := [speedup for _, speedup in bars[first:]]:
            mean = statistics.geometric_mean(speedups)
            notes.append(f"{name}: geometric mean {mean:.2f}x, worst {min(speedups):.2f}x.")
    if prepared.peers and options.device != "cpu":
        flops, bandwidth = next(iter(prepared.peers.values())).call("limits")
        notes.append(
            f"A float16 product reaches {flops / 1e12:.0f} TFLOP/s, a copy {bandwidth / 1e12:.2f} TB/s."
        )
    print("", *notes, sep="\n")
    if options.chart:
        draw_chart(options.chart, f"{device_name(options.device)}: the best peer's time over planish's", bars)
    return agreed
