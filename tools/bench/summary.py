"""Runs the CPU's benchmarks, and rewrites their rows in the manual's table, and its chart."""

import re
from argparse import Namespace
from pathlib import Path

import planish

from .chart import draw_chart
from .scores import PEERS

# The command behind each group of rows.
GROUPS = {
    "float32": "cpu --exporter torchscript --rounds 3 --runs 5",
    "bfloat16": "cpu --exporter torchscript --precision bf16 --random --peers openvino",
    "int8": "quantized --models minilm resnet50 mobilenetv2 --forms quantized qdq --lengths 128",
    "Decoding": "decode --models smollm2 --forms f32 q4 --peers onnxruntime openvino",
    "From C": "tiny",
    "Serving": "serving",
    "Others": "untuned",
    "Memory": "memory --exporter torchscript",
}
HEADING = f"| Group | Workload | planish | {' | '.join(PEERS.values())} | vs best peer |\n{'|---' * 6}|\n"


def usable_groups() -> list[str]:
    return [group for group in GROUPS if group != "bfloat16" or planish.capabilities("cpu").mixed_precision]


def rewrite(page: Path, measured: list[list[str]]) -> None:
    """Groups that were not measured keep their rows."""
    before, _, rest = page.read_text().partition(HEADING)
    table, _, after = rest.partition("\n\n")
    rows = [re.split(r" *\| *", line)[1:-1] for line in table.splitlines()]
    rows = [row for row in rows if row[0] not in {row[0] for row in measured}] + measured
    rows.sort(key=lambda row: list(GROUPS).index(row[0]))
    page.write_text(before + HEADING + "".join(f"| {' | '.join(row)} |\n" for row in rows) + "\n" + after)
    bars = [(f"{row[0]}: {row[1]}", float(row[-1].removesuffix("x"))) for row in rows]
    draw_chart(page.with_name("cpu.svg"), "On the CPU: the best peer's time or memory over planish's", bars)


def main(options: Namespace) -> bool:
    rows = []
    for group in options.groups:
        command = options.parse([*GROUPS[group].split(), "--folder", str(options.folder)])
        if not command.main(command):
            return False
        rows += [[group, score.label, *score.cells()] for score in command.scores]
    rewrite(options.page, rows)
    return True
