"""Tiny models through planish's C API and ONNX Runtime's, where the cost of a call matters most."""

import subprocess
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime

import planish

from .hardware import device_name
from .model_files import provide
from .scores import Score, print_score

# The lengths of the input and of the output.
MODELS = {"logistic": (32, 1), "mlp": (16, 4), "gated": (32, 32), "conv1d": (64, 3)}


@dataclass(frozen=True)
class Tiny:
    model: str

    @property
    def name(self) -> str:
        return f"tiny/{self.model}.onnx"

    def write(self, path: Path) -> None:
        import numpy as np
        from torch import nn

        from .onnx_export import export
        from .random_weights import randomise

        inputs, outputs = MODELS[self.model]
        layers: dict[str, list[Any]] = {
            "logistic": [nn.Linear(inputs, outputs), nn.Sigmoid()],
            "mlp": [
                nn.Linear(inputs, 64),
                nn.ReLU(),
                nn.Linear(64, 64),
                nn.ReLU(),
                nn.Linear(64, outputs),
                nn.Softmax(1),
            ],
            "gated": [
                nn.LayerNorm(inputs),
                nn.Linear(inputs, 128),
                nn.GLU(),
                nn.Linear(64, outputs),
                nn.Tanh(),
            ],
            "conv1d": [
                *(nn.Unflatten(1, (1, inputs)), nn.Conv1d(1, 8, 5), nn.ReLU(), nn.MaxPool1d(2)),
                *(
                    nn.Conv1d(8, 16, 3),
                    nn.ReLU(),
                    nn.AdaptiveAvgPool1d(1),
                    nn.Flatten(),
                    nn.Linear(16, outputs),
                ),
            ],
        }
        model, feeds = randomise(nn.Sequential(*layers[self.model])), {"x": np.zeros((1, inputs), np.float32)}
        export(model, feeds, ["y"], path, dynamo=False, dynamic_axes={name: {0: "batch"} for name in "xy"})


def seconds_of_calls(model: Path, inputs: int, outputs: int) -> dict[str, float]:
    """Through planish's `c` and `cpp` interfaces, and `onnxruntime`'s for C."""
    library = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*"))
    artifact = model.with_suffix(".pln")
    planish.compile_to_file(model, artifact)
    command = ["planish-tiny-calls", artifact, model, library, inputs, outputs]
    seconds = map(float, subprocess.check_output(list(map(str, command))).split())
    return dict(zip(["c", "cpp", "onnxruntime"], seconds, strict=True))


def main(options: Namespace) -> bool:
    print(f"{device_name('cpu')}, one thread. The median time of a run.")
    for file, path in provide(map(Tiny, options.models), options.folder).items():
        seconds = seconds_of_calls(path, *MODELS[file.model])
        times = {"planish": seconds["c"], "onnxruntime": seconds["onnxruntime"]}
        print_score(Score(file.model, times, "µs"), options.scores)
    return True
