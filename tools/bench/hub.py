"""planish beside ONNX Runtime on speech and vision models from Hugging Face, with their real weights."""

import json
import shutil
import tempfile
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from .accuracy import TOLERANCES, Outputs, relative_error
from .comparison import time_in_turns
from .engines import open_onnxruntime, open_planish
from .hardware import device_name
from .model_files import write_whole
from .pretrained import load
from .report import print_profile, print_row
from .workloads import Arrays

PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
# It holds the phases of frequencies with next to no energy, which rounding decides.
KOKORO_NOISE = "/decoder/decoder/generator/Concat_3_output_0"
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001


def download(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def hub_json(repository: str, name: str) -> Any:
    return json.loads(download(repository, name).read_text(encoding="utf-8"))


def piper_feeds() -> Arrays:
    """The scales are the noise's, the durations' and the durations' noise's."""
    table = hub_json(PIPER[0], PIPER[1] + ".json")["phoneme_id_map"]
    ids = [table[symbol][0] for symbol in "_".join(f"^{PHONEMES}$")]
    return {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def kokoro_feeds() -> Arrays:
    """The style is made up, and is no real voice's."""
    table = hub_json(KOKORO, "tokenizer.json")["model"]["vocab"]
    return {
        "input_ids": np.array([[0, *(table[symbol] for symbol in PHONEMES), 0]]),
        "style": np.random.default_rng(0).normal(0, 0.03, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }


def speech_feeds() -> Arrays:
    """Piper's voice, at 16 kHz."""
    voice = open_onnxruntime(download(*PIPER), piper_feeds(), 1).run()[0].ravel()
    samples = np.interp(np.arange(0, voice.size, 22050 / 16000), np.arange(voice.size), voice)
    return {"input_values": ((samples - samples.mean()) / samples.std())[None].astype(np.float32)}


def image_feeds(height: int, width: int) -> Arrays:
    """Coloured squares."""
    colours = np.random.default_rng(0).standard_normal((1, 3, height // 32, width // 32), np.float32)
    return {"pixel_values": colours.repeat(32, 2).repeat(32, 3)}


@dataclass(frozen=True)
class Published:
    repository: str
    file: str
    feeds: Callable[[], Arrays]

    def write(self, path: Path) -> None:
        shutil.copyfile(download(self.repository, self.file), path)


@dataclass(frozen=True)
class Exported:
    """From transformers, with every size but an image's channels dynamic."""

    checkpoint: str
    outputs: list[str]
    feeds: Callable[[], Arrays]

    def write(self, path: Path) -> None:
        from .onnx_export import export

        model = load(self.checkpoint, pretrained=True)
        feeds = self.feeds()
        names = {2: {0: "batch", 1: "samples"}, 4: {0: "batch", 2: "height", 3: "width"}}
        axes = {name: names[array.ndim] for name, array in feeds.items()}
        export(model, feeds, self.outputs, path, dynamo=False, dynamic_axes=axes)


MODELS: dict[str, Published | Exported] = {
    "piper": Published(*PIPER, piper_feeds),
    "kokoro": Published(KOKORO, "onnx/model.onnx", kokoro_feeds),
    "wav2vec2": Exported("wav2vec2", ["logits"], speech_feeds),
    "dinov2": Exported("dinov2", ["last_hidden_state"], lambda: image_feeds(224, 224)),
    "detr": Exported("detr", ["logits", "boxes"], lambda: image_feeds(480, 640)),
}


def error_with_fixed(noise: str, path: Path, feeds: Arrays, threads: int) -> float:
    """Both engines get the value that ONNX Runtime computes for the tensor `noise`."""
    model = onnx.load(path)
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(noise))
    with tempfile.TemporaryDirectory() as folder:
        edited = Path(folder, path.name)
        onnx.save(model, edited)
        *expected, value = open_onnxruntime(edited, feeds, threads).run()
        del model.graph.output[-1]
        model.graph.node.remove(next(node for node in model.graph.node if noise in node.output))
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(noise, onnx.TensorProto.FLOAT, value.shape)
        )
        onnx.save(model, edited)
        return relative_error(
            open_planish(edited, feeds | {noise: value}, "cpu", "f32", threads).run(), expected
        )


def error_between_levels(path: Path, feeds: Arrays, optimised: Outputs) -> float:
    """ONNX Runtime without its graph optimisations, against itself with them."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return relative_error(onnxruntime.InferenceSession(path, settings).run(None, feeds), optimised)


def measure(name: str, options: Namespace) -> bool:
    path, feeds = options.folder / f"{name}.onnx", MODELS[name].feeds()
    if not path.exists():
        write_whole(MODELS[name], path)
    ours = open_planish(path, feeds, "cpu", "f32", options.threads)
    peer = open_onnxruntime(path, feeds, options.threads)
    error = relative_error(ours.run(), peer.run())
    seconds, peer_seconds = time_in_turns({"planish": ours, "onnxruntime": peer}, options).values()
    times = [f"{seconds * 1e3:.1f}", f"{peer_seconds * 1e3:.1f}", f"{peer_seconds / seconds:.2f}x"]
    print_row(name, [*times, f"{error:.1e}", f"{ours.compile_seconds:.1f}"])
    if name == "kokoro":
        print_row("  peer's own", ["", "", "", f"{error_between_levels(path, feeds, peer.run()):.1e}"])
        error = error_with_fixed(KOKORO_NOISE, path, feeds, options.threads)
        print_row("  noise fixed", ["", "", "", f"{error:.1e}"])
    if options.profile and ours.profile:
        print_profile(ours.profile())
    return error <= TOLERANCES["f32"]


def main(options: Namespace) -> bool:
    print(f"{device_name('cpu')}, {options.threads} threads. Median times in milliseconds.")
    print_row("model", ["planish", "onnxruntime", "speed-up", "error", "compile (s)"])
    verdicts = [measure(name, options) for name in options.models]
    return all(verdicts)
