"""PyTorch as a peer, eager or compiled, replayed as a CUDA graph."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch

from . import plain_models
from .accuracy import Outputs
from .engines import median_wall_seconds
from .workloads import Workload

DTYPES = {"f32": torch.float32, "tf32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def event_seconds(action: Callable[[], object], runs: int) -> list[float]:
    """All runs are queued at once, as planish's are, so that the device never waits for the host."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(runs + 1)]
    for event in events:
        action()
        event.record()
    events[-1].synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in pairwise(events)]


class TorchPeer:
    def place(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_floating_point():
            return tensor.to(self.device, self.dtype, memory_format=torch.channels_last)
        return tensor.to(self.device)

    @torch.no_grad()
    def prepare(self, workload: Workload, device: str, precision: str, compiled: bool) -> float | None:
        """Returns how long torch.compile took."""
        self.device, self.dtype = torch.device(device), DTYPES[precision]
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        model = plain_models.build(workload.model)
        for module in list(model.modules()):
            if isinstance(module, plain_models.SelfAttention):
                module.merge_projections()
        model = model.eval().to(self.device, self.dtype, memory_format=torch.channels_last)
        if compiled:
            model = torch.compile(model, options={"freezing": True})
        (array,) = workload.plain_feeds().values()
        # A graph does not own the weights and the input that it reads, so this call has to outlive it.
        self.call = partial(model, self.place(torch.from_numpy(array)))
        start = time.perf_counter()
        self.output = self.call()
        seconds = time.perf_counter() - start
        if self.device.type == "cuda":
            self.capture()
        return seconds if compiled else None

    def capture(self) -> None:
        torch.cuda.set_device(self.device.index or 0)
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            self.call()  # The libraries set up their workspaces on each stream's first use.
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.output = self.call()
        self.graph.replay()
        torch.cuda.synchronize()

    def outputs(self) -> Outputs:
        return [self.output.float().cpu().numpy()]

    @torch.no_grad()
    def median_seconds(self, runs: int) -> float:
        if self.device.type == "cpu":
            return median_wall_seconds(self.call, runs)
        return statistics.median(event_seconds(self.graph.replay, runs))

    def peak_flops(self) -> float:
        """The rate of one large cuBLAS product."""
        size = 8192
        matrix = torch.randn(size, size, device=self.device, dtype=self.dtype)
        return 2 * size**3 / min(event_seconds(lambda: matrix @ matrix, 5))


# Each peer has a process of its own.
PEER = TorchPeer()
