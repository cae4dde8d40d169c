"""planish on an ONNX export of a plain PyTorch model, beside PyTorch on the model itself."""

import os
from argparse import Namespace
from concurrent.futures import wait
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .accuracy import Outputs
from .comparison import Comparison, compare
from .engines import Engine, open_onnxruntime, open_planish
from .hardware import cpu_peak_flops, device_name
from .model_files import PlainExport, cores, process_pool, provide
from .report import report
from .workloads import Workload, combine

TORCH_PEERS = ("eager", "compile")


def call_in_process(method: str, *arguments: object) -> Any:
    from .torch_peers import PEER  # Only a peer's own process pays for importing PyTorch.

    return getattr(PEER, method)(*arguments)


class PeerProcess:
    """Prepares a PyTorch peer in the background, in a process that lasts as long as this object."""

    def __init__(self, workload: Workload, name: str, options: Namespace) -> None:
        self.pool = process_pool(1)
        # PyTorch has neither Vulkan nor OpenCL.
        device = "cuda" if options.device.startswith(("vulkan", "opencl")) else options.device
        settings = workload, device, options.precision, name == "compile"
        self.prepared = self.pool.submit(call_in_process, "prepare", *settings)

    def call(self, method: str, *arguments: object) -> Any:
        return self.pool.submit(call_in_process, method, *arguments).result()

    def engine(self) -> Engine:
        compile_seconds = self.prepared.result()
        return Engine(partial(self.call, "outputs"), partial(self.call, "median_seconds"), compile_seconds)


def reference_outputs(path: Path, workload: Workload) -> Outputs:
    """ONNX Runtime's, in float32. They are kept beside the model, as large batches take it many seconds."""
    cached = path.with_suffix(f".reference.{workload.size}.npy")
    if not cached.exists() or cached.stat().st_mtime < path.stat().st_mtime:
        np.save(cached, open_onnxruntime(path, workload.plain_feeds(), cores()).run()[0])
    return [np.load(cached)]


def main(options: Namespace) -> bool:
    hardware = device_name(options.device)
    workloads = combine(options.models, options.batches, options.lengths or [128])
    files = {w: PlainExport(w.model, None if options.dynamic else w) for w in workloads}
    # Everything is prepared side by side, and is idle before anything is timed.
    peers = {w: {name: PeerProcess(w, name, options) for name in options.peers} for w in workloads}
    paths = provide(files.values(), options.folder)
    wait([peer.prepared for group in peers.values() for peer in group.values()])
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # The driver's PTX compile belongs to our compile time.

    def measure(workload: Workload) -> Comparison:
        path, feeds = paths[files[workload]], workload.plain_feeds()
        reference = reference_outputs(path, workload)
        engines = {"planish": open_planish(path, feeds, options.device, options.precision, threads=None)}
        engines |= {name: peer.engine() for name, peer in peers[workload].items()}
        result = compare(workload, engines, reference, options)
        if options.device == "cpu":
            result.peak_flops = cpu_peak_flops(cores())
        elif options.peers:
            result.peak_flops = peers[workload][options.peers[0]].call("peak_flops")
        return result

    return report(hardware, workloads, measure, options)
