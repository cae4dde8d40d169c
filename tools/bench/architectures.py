"""Checks a device against the CPU on text, speech and vision models with random weights. Needs no network."""

from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import planish

from . import decode
from .accuracy import TOLERANCES, Outputs, relative_error
from .hardware import device_name
from .hub import image_feeds
from .model_files import write_whole
from .pretrained import load
from .report import print_row
from .workloads import Arrays, combine

TEXT = combine(["minilm"], [2], [37])[0].feeds(padded=True)


def noise(*shape: int) -> np.typing.NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@dataclass(frozen=True)
class Encoder:
    """A model without a cache. Its first output is compared."""

    checkpoint: str
    feeds: Arrays
    dynamic: dict[int, str]

    def write(self, path: Path) -> None:
        from .onnx_export import export_first_output

        export_first_output(load(self.checkpoint, pretrained=False), self.feeds, self.dynamic, path)


IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}
MODELS: dict[str, Encoder | decode.Decoder] = {
    "minilm": Encoder("minilm", TEXT, {0: "batch", 1: "sequence"}),
    **{name: decode.Decoder(name, pretrained=False) for name in decode.MODELS},
    "t5-encoder": Encoder("t5-encoder", {"input_ids": TEXT["input_ids"]}, {0: "batch", 1: "sequence"}),
    "whisper-encoder": Encoder("whisper-encoder", {"input_features": noise(1, 80, 3000)}, {0: "batch"}),
    "wav2vec2": Encoder("wav2vec2", {"input_values": noise(1, 20011)}, {0: "batch", 1: "samples"}),
    "dinov2": Encoder("dinov2", image_feeds(224, 224), IMAGE_AXES),
    "detr": Encoder("detr", image_feeds(256, 352), IMAGE_AXES),
    "vits": Encoder("vits", {"input_ids": TEXT["input_ids"][:1] % 38}, {1: "phonemes"}),
}
# With the precision that their tolerance is for.
NARROW_FORMS = {
    "minilm": {"fp16": "f16", "q4": "f32", "q4f16": "f16", "bnb4": "f32"},
    "smollm2": {"q4f16": "f16"},
}


def outputs_on(device: str, target: str | None, name: str, path: Path, options: Namespace) -> Outputs:
    model = MODELS[name]
    if isinstance(model, Encoder):
        return list(planish.compile(path, device, targets=target, cache=False).run(model.feeds).values())
    program = planish.compile(path, device, targets=target, **decode.COMPILE_OPTIONS)
    tokens = decode.tokens_for(options.tokens)
    step = decode.planish_step(program, decode.inputs_of(program, decode.MODELS[name]), tokens.shape[1])
    return decode.generate(step, tokens)[0]


def check(name: str, form: str | None, options: Namespace) -> bool:
    from .narrow_forms import narrow_file

    label = f"{name} {form or ''}"
    try:
        path = options.folder / f"{name}.random.onnx"
        if not path.exists():
            write_whole(MODELS[name], path)
        path = narrow_file(path, form, []) if form else path
        actual = outputs_on(options.device, options.target, name, path, options)
        error = relative_error(actual, outputs_on("cpu", None, name, path, options))
    except Exception as failure:  # One broken model must not cost the other results.
        print(f"{label:16}FAILED: {failure}", flush=True)
        return False
    tolerance = TOLERANCES[NARROW_FORMS[name][form] if form else "f32"]
    print_row(label, [f"{error:.1e}", f"{tolerance:.0e}", "ok" if error <= tolerance else "FAILED"])
    return error <= tolerance


def main(options: Namespace) -> bool:
    print(f"{device_name(options.device)}. Error against the CPU, in relative norm.")
    print_row("model", ["error", "tolerance"])
    verdicts = [
        check(name, form, options) for name in options.models for form in [None, *NARROW_FORMS.get(name, {})]
    ]
    return all(verdicts)
