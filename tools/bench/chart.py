"""Draws speed-ups as bars that grow from 1x, to the right for a win and to the left for a loss."""

import math
from collections.abc import Sequence
from html import escape
from pathlib import Path

WIDTH = 720
ROW = 22
TOP = 40
# Room for a row's figure at either end of its bar.
FIGURE = 52
LETTER = 7.5
WIN, LOSS, INK, GRID = "#1f77b4", "#d62728", "#222", "#ddd"


def text(x: float, y: float, content: str, anchor: str = "start", weight: str = "normal") -> str:
    style = f'text-anchor="{anchor}" font-weight="{weight}"'
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def draw_chart(path: Path, title: str, rows: Sequence[tuple[str, float]]) -> None:
    """Each row is a label and the best peer's time over planish's. The scale is logarithmic."""
    octaves = [math.log2(ratio) for _, ratio in rows]
    lowest, highest = min(0, *octaves), max(1, *octaves)
    left = LETTER * max(len(label) for label, _ in rows) + 16
    start = left + (FIGURE if lowest < 0 else 8)
    bottom = TOP + ROW * len(rows)

    def x_of(octave: float) -> float:
        return start + (octave - lowest) / (highest - lowest) * (WIDTH - FIGURE - start)

    shapes = ['<rect width="100%" height="100%" fill="white"/>', text(8, 22, title, weight="bold")]
    for whole in range(math.ceil(lowest), math.floor(highest) + 1):
        shapes.append(f'<path d="M{x_of(whole):.0f} {TOP}V{bottom}" stroke="{GRID if whole else INK}"/>')
        shapes.append(text(x_of(whole), bottom + 16, f"{2.0**whole:g}x", "middle"))
    for number, ((label, ratio), octave) in enumerate(zip(rows, octaves, strict=True)):
        y, end, wins = TOP + ROW * number, x_of(octave), octave >= 0
        shapes.append(text(left, y + 15, label, "end"))
        shapes.append(
            f'<path d="M{x_of(0):.0f} {y + 3}H{end:.0f}v16H{x_of(0):.0f}" fill="{WIN if wins else LOSS}"/>'
        )
        shapes.append(text(end + (5 if wins else -5), y + 15, f"{ratio:.2f}x", "start" if wins else "end"))
    size = f'width="{WIDTH}" height="{bottom + 26}" viewBox="0 0 {WIDTH} {bottom + 26}"'
    style = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    path.write_text(
        "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *shapes, "</svg>\n"])
    )
