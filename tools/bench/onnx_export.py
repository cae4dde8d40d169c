"""Exports the benchmark's PyTorch models to ONNX, with the exporters' ordinary settings."""

import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from . import plain_models
from .workloads import TEXT_MODELS, Arrays, Workload, combine

# The last opset before LayerNormalization is 16, so this file spells its layer norms out.
TORCHSCRIPT_OPSETS = {"bert": 14}


def example(name: str) -> Workload:
    """Exporters turn a size of 1 into a constant, so this has none."""
    return combine([name], batches=[2], lengths=[24])[0]


def dynamic_axes(name: str) -> dict[int, str]:
    return {0: "batch", 1: "sequence"} if name in TEXT_MODELS else {0: "batch"}


def export(model: nn.Module, feeds: Arrays, outputs: list[str], path: Path, **options: Any) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model, inputs, str(path), input_names=list(feeds), output_names=outputs, verbose=False, **options
        )


def export_library_model(name: str, exporter: str, pretrained: bool, path: Path) -> None:
    from . import library_models  # Slow to import, and the plain models do without it.

    # Traced without padding, transformers would drop the mask.
    feeds = example(name).feeds(padded=True)
    outputs = ["last_hidden_state", "pooler_output"] if name in TEXT_MODELS else ["logits"]
    options: dict[str, Any]
    if exporter == "dynamo":
        options = {"dynamic_shapes": [dynamic_axes(name) for _ in feeds]}
    else:
        axes = {value: dynamic_axes(name) for value in [*feeds, outputs[0]]}
        axes |= {value: {0: "batch"} for value in outputs[1:]}
        options = {"dynamic_axes": axes, "opset_version": TORCHSCRIPT_OPSETS.get(name)}
    model = library_models.build(name, pretrained)
    export(model, feeds, outputs, path, dynamo=exporter == "dynamo", **options)


def export_plain_model(name: str, path: Path) -> None:
    shapes, feeds = [dynamic_axes(name)], example(name).plain_feeds()
    export(plain_models.build(name), feeds, ["output"], path, dynamo=True, dynamic_shapes=shapes)


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def export_first_output(model: nn.Module, feeds: Arrays, axes: dict[int, str], path: Path) -> None:
    wrapped = FirstOutput(model, list(feeds)).eval()
    export(wrapped, feeds, ["output"], path, dynamo=False, dynamic_axes=dict.fromkeys(feeds, axes))
