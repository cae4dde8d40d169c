"""The benchmark's command line."""

import os
import sys
from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from . import (
    agree,
    architectures,
    cpu,
    decode,
    footprint,
    functions,
    gpu,
    hub,
    inductor,
    learning,
    memory,
    operators,
    quantized,
    scale,
    selection,
    serving,
    sharing,
    summary,
    tiny,
    ulps,
    untuned,
)
from .accuracy import TOLERANCES
from .engines import ONNX_PEERS
from .gpu_workloads import SUITES
from .model_files import EXPORTERS, cores
from .operator_cases import SIZES
from .workloads import MODELS


def positive(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"{text} is not positive")
    return int(text)


def add_timing_options(command: ArgumentParser, runs: int) -> None:
    command.add_argument("--rounds", type=positive, default=5, help="turns that each engine takes")
    command.add_argument("--runs", type=positive, default=runs, help="timed runs in a turn")
    command.add_argument("--profile", action="store_true", help="also list planish's time in each kernel")


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="tools/dev bench", description="Measures planish beside its peers.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(module: ModuleType, models: Sequence[str], batches: Sequence[int] = ()) -> ArgumentParser:
        name, about = module.__name__.rpartition(".")[2], module.__doc__
        command = commands.add_parser(
            name, help=about, description=about, formatter_class=ArgumentDefaultsHelpFormatter
        )
        command.set_defaults(main=module.main, scores=[])
        if module is gpu:
            names = f"{', '.join(MODELS)} or any of torchvision's classifiers"
            command.add_argument("--models", nargs="+", default=models, help=names)
        elif models:
            choices = MODELS if batches else models
            command.add_argument("--models", nargs="+", choices=choices, default=models, help="which models")
        command.add_argument(
            "--folder", type=Path, default=Path(".cache/models"), help="where models are kept"
        )
        if batches:
            command.add_argument("--batches", nargs="+", type=positive, default=batches, help="batch sizes")
            command.add_argument(
                "--lengths", nargs="+", type=positive, help="token counts, in place of the usual ones"
            )
        return command

    on_cpu = add_command(cpu, MODELS, batches=[1])
    installed = [peer for peer in ONNX_PEERS if find_spec(peer)]
    on_cpu.add_argument(
        "--peers", nargs="*", choices=ONNX_PEERS, default=installed, help="none: planish alone"
    )
    on_cpu.add_argument("--threads", nargs="+", type=positive, default=[cores()], help="a table each")
    on_cpu.add_argument(
        "--precision", choices=["f32", "bf16"], default="f32", help="for planish and OpenVINO"
    )
    on_cpu.set_defaults(device="cpu")
    on_cpu.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    add_timing_options(on_cpu, runs=10)

    on_gpu = add_command(gpu, ["minilm", "bert", "vit", "resnet50"], batches=[1])
    on_gpu.add_argument(
        "--peers", nargs="*", choices=gpu.TORCH_PEERS, default=["eager"], help="none: planish alone"
    )
    on_gpu.add_argument("--device", default="cuda", help="cpu runs the same comparison without a GPU")
    on_gpu.add_argument("--precision", choices=TOLERANCES, default="f16", help="for every engine")
    on_gpu.add_argument(
        "--suites", nargs="+", choices=SUITES, default=[], help="in place of models and sizes"
    )
    on_gpu.add_argument("--dynamic", action="store_true", help="also time a program with dynamic sizes")
    on_gpu.add_argument("--no-tensor-cores", action="store_true", help="for planish")
    on_gpu.add_argument("--chart", type=Path, metavar="FILE", help="also draw the speed-ups here, as SVG")
    add_timing_options(on_gpu, runs=50)

    narrow = add_command(quantized, ["minilm"], batches=[1])
    narrow.add_argument(
        "--forms", nargs="+", choices=quantized.FORMS, default=quantized.FORMS, help="a file each"
    )
    narrow.add_argument("--random", action="store_true", help="use random weights, and no network")
    narrow.add_argument("--threads", type=positive, default=cores(), help="for every engine")
    narrow.add_argument("--profile", action="store_true", help="also list planish's time in each kernel")
    narrow.set_defaults(device="cpu", rounds=3, runs=20)

    others = add_command(untuned, list(untuned.MODELS))
    others.set_defaults(models=[architecture.model for architecture in untuned.UNTUNED])
    for command in (add_command(hub, list(hub.MODELS)), others):
        command.add_argument("--threads", type=positive, default=cores(), help="for both engines")
        command.add_argument("--profile", action="store_true", help="also list planish's time in each kernel")
        command.set_defaults(device="cpu", rounds=3, runs=5)

    add_command(tiny, list(tiny.MODELS))
    served = add_command(serving, ["minilm"])
    served.add_argument("--callers", type=positive, default=16, help="threads that call at once")
    served.add_argument("--requests", type=positive, default=202 * cores(), help="in a turn")
    served.add_argument("--rounds", type=positive, default=3, help="turns that each engine takes")

    whole = add_command(summary, [])
    whole.add_argument(
        "--groups", nargs="*", choices=summary.GROUPS, default=summary.usable_groups(), help="none: only draw"
    )
    whole.add_argument("--page", type=Path, default=Path("docs/benchmarks.md"), help="which has the table")
    whole.set_defaults(parse=parser.parse_args)

    agreeing = add_command(agree, MODELS, batches=[1, 2, 5])
    agreeing.add_argument("--device", default="cpu", help="where planish runs")
    agreeing.add_argument(
        "--precisions", nargs="+", choices=TOLERANCES, default=["f32"], help="an artifact each"
    )
    agreeing.add_argument("--exporters", nargs="+", choices=EXPORTERS, default=EXPORTERS, help="a file each")

    decoding = add_command(decode, list(decode.MODELS))
    decoding.add_argument("--threads", type=positive, default=cores(), help="for every engine")
    decoding.add_argument("--forms", nargs="+", choices=["f32", "q4"], default=["f32"], help="a file each")
    decoding.add_argument("--precision", choices=TOLERANCES, default="f32", help="for planish")
    decoding.add_argument("--random", action="store_true", help="use random weights, and no network")
    decoding.add_argument(
        "--peers", nargs="+", choices=ONNX_PEERS, default=["onnxruntime"], help="which engines"
    )
    for command in (narrow, served):
        command.add_argument(
            "--peers", nargs="+", choices=ONNX_PEERS, default=installed, help="which engines"
        )
    checking = add_command(architectures, list(architectures.MODELS))
    checking.add_argument("--target", help="in place of the device's own")
    for command in (decoding, checking):
        command.add_argument("--device", default="cpu", help="where planish runs")
        command.add_argument("--tokens", type=positive, default=256, help="how many a decoder generates")

    shared = add_command(sharing, ["minilm"])
    shared.add_argument("--processes", type=positive, default=2 * cores(), help="how many run at once")
    shared.add_argument("--seconds", type=positive, default=3, help="for how long")

    training = add_command(learning, learning.MODELS)
    training.add_argument("--device", default="cpu", help="cpu or cuda")
    for command in (add_command(functions, list(functions.MODELS)), training):
        command.add_argument("--profile", action="store_true", help="also list planish's time in each kernel")
    add_command(inductor, inductor.MODELS).add_argument(
        "--device", default="cpu", help="where the tensors are"
    )

    each = add_command(operators, operators.MODELS)
    each.add_argument("--device", default="cpu", help="cpu or cuda")
    each.add_argument("--sizes", nargs="+", choices=SIZES, help="in place of the device's usual two")
    each.add_argument("--dynamic", action="store_true", help="leave the inputs' leading sizes open")
    each.add_argument("--threads", type=positive, default=cores(), help="for planish and ONNX Runtime")
    each.add_argument("--rounds", type=positive, default=3, help="turns that each engine takes")
    each.add_argument("--profile", action="store_true", help="list the kernels above each row that loses")

    choosing = add_command(selection, list(selection.MODELS))
    choosing.add_argument("--device", default="cuda", help="the one beside the CPU")
    choosing.add_argument("--digits", type=positive, default=8, help="the largest size, as a power of ten")

    growing = add_command(scale, scale.MODELS)
    growing.add_argument(
        "--nodes", nargs="+", type=positive, default=[1000, 10_000, 100_000], help="a column each"
    )
    growing.add_argument(
        "--gigabytes", nargs="+", type=float, default=[0.5, 2, 8], help="of weights, likewise"
    )
    growing.add_argument("--seconds", type=positive, default=120, help="the most for one compile")

    erring = add_command(ulps, ulps.MODELS)
    erring.add_argument("--device", default="cpu", help="where planish runs")
    erring.add_argument(
        "--count", type=positive, default=1 << 21, help="float32 inputs; an eighth for float64"
    )

    sizing = add_command(footprint, ["bert"], batches=[1])
    peak = add_command(memory, MODELS, batches=[1])
    peak.add_argument("--forms", nargs="+", choices=["f32", "qdq"], default=["f32"], help="a file each")
    peak.add_argument("--untuned", action="store_true", help="also the architectures of `untuned`")
    peak.add_argument("--compiled", action="store_true", help="planish loads an artifact")
    for command in (on_cpu, sizing, peak):
        command.add_argument("--exporter", choices=EXPORTERS, default="dynamo", help="which makes the files")
    for command in (on_cpu, sizing, peak, served, agreeing):
        command.add_argument("--random", action="store_true", help="use random weights, and no network")
    return parser


if __name__ == "__main__":
    os.environ["PLANISH_CACHE"] = "0"  # Compile times are to be those of a compile.
    options = make_parser().parse_args()
    sys.exit(0 if options.main(options) else 1)
