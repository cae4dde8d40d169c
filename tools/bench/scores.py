"""One figure of planish's beside its best peer's, as the summary shows it."""

from collections.abc import Mapping
from dataclasses import dataclass

UNITS = {"ms": 1e3, "µs": 1e6, "MB": 1e-6}
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


@dataclass(frozen=True)
class Score:
    """The figures are seconds or bytes, keyed by engine. Less is better."""

    label: str
    figures: Mapping[str, float]
    unit: str = "ms"

    @property
    def best_peer(self) -> str:
        return min(self.figures.keys() - {"planish"}, key=self.figures.__getitem__)

    @property
    def ratio(self) -> float:
        return self.figures[self.best_peer] / self.figures["planish"]

    def shown(self, engine: str) -> str:
        if engine not in self.figures:
            return ""
        figure = self.figures[engine] * UNITS[self.unit]
        return f"{figure:.{0 if figure >= 100 else 1 if figure >= 10 else 2}f} {self.unit}"

    def cells(self) -> list[str]:
        return [*map(self.shown, ["planish", *PEERS]), f"{self.ratio:.2f}x"]


def print_score(score: Score, scores: list[Score]) -> None:
    """Also keeps it, under a heading if it is the first."""
    lines = [] if scores else [["", "planish", *PEERS.values(), "vs best peer"]]
    for label, *cells in [*lines, [score.label, *score.cells()]]:
        print(f"{label:34}" + "".join(f"{cell:>14}" for cell in cells), flush=True)
    scores.append(score)
