"""PyTorch as a peer, eager or compiled, replayed as a CUDA graph."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch

from . import plain_decoder, plain_models
from .accuracy import Outputs
from .engines import median_wall_seconds
from .gpu_workloads import Case
from .workloads import Arrays

DTYPES = {"f32": torch.float32, "tf32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def event_seconds(action: Callable[[], object], runs: int) -> list[float]:
    """All runs are queued at once, as planish's are, so that the device never waits for the host."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(runs + 1)]
    for event in events:
        action()
        event.record()
    events[-1].synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in pairwise(events)]


class Replay:
    """One call, which on a GPU is captured as a graph."""

    def __init__(self, call: Callable[[], torch.Tensor], forgets_peak: bool) -> None:
        # A graph does not own the weights and the inputs that it reads, so the call has to outlive it.
        self.call, start = call, time.perf_counter()
        self.output = call()
        self.first_seconds = time.perf_counter() - start
        if not self.output.is_cuda:
            return
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            call()  # The libraries set up their workspaces on each stream's first use.
        if forgets_peak:
            torch.cuda.reset_peak_memory_stats()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.output = call()
        self.graph.replay()
        torch.cuda.synchronize()


class TorchPeer:
    def place(self, feeds: Arrays) -> list[torch.Tensor]:
        tensors = [torch.from_numpy(array).to(self.device) for array in feeds.values()]
        return [
            x.to(self.dtype, memory_format=torch.channels_last) if x.is_floating_point() else x
            for x in tensors
        ]

    def build(self, case: Case) -> torch.nn.Module:
        model: torch.nn.Module
        if case.is_decoder:
            model = plain_decoder.StaticDecoder(
                plain_decoder.build(case.model).half(), case.cached + (case.length or 1)
            )
            model = model.eval().to(self.device, self.dtype)
            if case.cached:
                model(*self.place(case.tokens(0, case.cached)))
            return model
        model = plain_models.build(case.model)
        for module in list(model.modules()):
            if isinstance(module, plain_models.SelfAttention):
                module.merge_projections()
        return model.eval().to(self.device, self.dtype, memory_format=torch.channels_last)

    @torch.no_grad()
    def prepare(self, case: Case, device: str, names: list[str]) -> dict[str, float | None]:
        """Returns how long each peer took to compile."""
        self.device, self.dtype = torch.device(device), DTYPES[case.precision]
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = case.precision == "tf32"
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device.index or 0)
        model, inputs = self.build(case), self.place(case.plain_feeds())
        self.replays: dict[str, Replay] = {}
        self.first_peak = 0
        for name in names:
            # Freezing would take a decoder's cache for a constant.
            function = (
                model if name == "eager" else torch.compile(model, options={"freezing": not case.is_decoder})
            )
            # A decoder's prompt counts, as it does for planish, but not cuDNN's search for algorithms.
            self.replays[name] = Replay(partial(function, *inputs), forgets_peak=not case.is_decoder)
            if self.device.type == "cuda":
                self.first_peak = self.first_peak or torch.cuda.max_memory_allocated()
        return {name: None if name == "eager" else self.replays[name].first_seconds for name in names}

    def outputs(self, name: str) -> Outputs:
        return [self.replays[name].output.float().cpu().numpy()]

    def peak_bytes(self) -> int:
        """Of the first peer's tensors."""
        return self.first_peak

    @torch.no_grad()
    def median_seconds(self, name: str, runs: int) -> float:
        if self.device.type == "cpu":
            return median_wall_seconds(self.replays[name].call, runs)
        return statistics.median(event_seconds(self.replays[name].graph.replay, runs))

    def limits(self) -> tuple[float, float]:
        """Per second: the operations of a large cuBLAS product, and the bytes of a large copy."""
        size = 8192
        matrix = torch.randn(size, size, device=self.device, dtype=torch.float16)
        source, copy = torch.ones(2, 1 << 29, device=self.device)
        return (
            2 * size**3 / min(event_seconds(lambda: matrix @ matrix, 5)),
            2 * source.nbytes / min(event_seconds(lambda: copy.copy_(source), 5)),
        )


# Each case has a process of its own.
PEER = TorchPeer()
