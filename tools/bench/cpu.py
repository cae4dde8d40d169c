"""planish beside ONNX Runtime and OpenVINO: the same file with dynamic sizes, inputs and thread count."""

from argparse import Namespace
from functools import partial

from .comparison import Comparison, compare
from .engines import ONNX_PEERS, open_onnxruntime, open_planish
from .hardware import cpu_peak_flops, device_name
from .model_files import library_file, provide
from .report import report
from .scores import Score
from .workloads import Workload, combine


def main(options: Namespace) -> bool:
    workloads = combine(options.models, options.batches, options.lengths or [128])
    if not options.lengths:
        workloads = combine({"minilm"} & set(options.models), options.batches, [16]) + workloads
    files = {model: library_file(model, options.exporter, not options.random) for model in options.models}
    paths = provide(files.values(), options.folder)

    def measure(threads: int, workload: Workload) -> Comparison:
        # First, while no engine's threads are spinning.
        peak_flops = cpu_peak_flops(threads) if options.precision == "f32" else None
        path, feeds = paths[files[workload.model]], workload.feeds()
        reference = open_onnxruntime(path, feeds, threads).run()
        engines = {"planish": open_planish(path, feeds, "cpu", options.precision, threads)}
        engines |= {peer: ONNX_PEERS[peer](path, feeds, threads, options.precision) for peer in options.peers}
        result = compare(workload, engines, reference, options)
        result.peak_flops = peak_flops
        options.scores.append(Score(str(workload), result.seconds))
        return result

    verdicts = [
        report(f"{device_name('cpu')}, {threads} threads", workloads, partial(measure, threads), options)
        for threads in options.threads
    ]
    return all(verdicts)
