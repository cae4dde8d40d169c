"""Architectures other than those that planish was tuned on, with random weights and at odd sizes."""

from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .accuracy import TOLERANCES, relative_error
from .comparison import time_in_turns
from .engines import open_onnxruntime, open_planish
from .hardware import device_name
from .model_files import provide
from .report import print_profile
from .scores import Score, print_score
from .workloads import Arrays


@dataclass(frozen=True)
class Architecture:
    """`untuned_models.py` has a function of its name."""

    model: str
    shape: tuple[int, ...]
    dynamic_axes: tuple[int, ...] = (0,)

    @property
    def name(self) -> str:
        return f"untuned/{self.model}.onnx"

    def feeds(self) -> Arrays:
        return {"x": np.random.default_rng(0).standard_normal(self.shape, np.float32)}

    def write(self, path: Path) -> None:
        from . import untuned_models
        from .onnx_export import export
        from .random_weights import randomise

        axes: Any = {"x": {axis: f"size{axis}" for axis in self.dynamic_axes}}
        model = randomise(getattr(untuned_models, self.model)())
        export(model, self.feeds(), ["y"], path, dynamo=False, dynamic_axes=axes)


UNTUNED = [
    Architecture("regnet", (1, 3, 217, 183), (0, 2, 3)),
    Architecture("shufflenet", (3, 3, 171, 205), (0, 2, 3)),
    Architecture("inception", (1, 3, 251, 311), (0, 2, 3)),
    Architecture("swin_v2", (1, 3, 230, 170)),
    Architecture("segformer", (1, 3, 235, 301), (0, 2, 3)),
    Architecture("crnn", (5, 1, 32, 213), (0, 3)),
    Architecture("encodec", (1, 128, 53), (0, 2)),
    Architecture("retinanet", (1, 3, 181, 243), (0, 2, 3)),
]
# These were once untuned too, until their profiles led to changes.
STUDIED = [
    Architecture("fcos", (1, 3, 203, 277), (0, 2, 3)),
    Architecture("convnext", (1, 3, 203, 171), (0, 2, 3)),
    Architecture("efficientnet", (3, 3, 157, 211), (0, 2, 3)),
    Architecture("densenet", (1, 3, 181, 149), (0, 2, 3)),
    Architecture("swin", (1, 3, 190, 250)),
    Architecture("lstm", (3, 77, 80), (0, 1)),
    Architecture("gru", (1, 141, 40), (0, 1)),
    Architecture("conformer", (1, 37_001), (0, 1)),
    Architecture("ssdlite", (1, 3, 301, 333), (0, 2, 3)),
]
MODELS = {architecture.model: architecture for architecture in UNTUNED + STUDIED}


def measure(architecture: Architecture, path: Path, options: Namespace) -> bool:
    feeds = architecture.feeds()
    ours = open_planish(path, feeds, "cpu", "f32", options.threads)
    peer = open_onnxruntime(path, feeds, options.threads)
    label = f"{architecture.model} {'x'.join(map(str, architecture.shape))}"
    if not (error := relative_error(ours.run(), peer.run())) <= TOLERANCES["f32"]:
        print(f"{label} FAILED: it differs from ONNX Runtime by {error:.1e} in relative norm")
        return False
    print_score(Score(label, time_in_turns({"planish": ours, "onnxruntime": peer}, options)), options.scores)
    if options.profile and ours.profile:
        print_profile(ours.profile())
    return True


def main(options: Namespace) -> bool:
    paths = provide([MODELS[model] for model in options.models], options.folder)
    print(f"{device_name('cpu')}, {options.threads} threads. Median times.")
    verdicts = [measure(architecture, path, options) for architecture, path in paths.items()]
    return all(verdicts)
