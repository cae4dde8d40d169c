"""What the GPU benchmark runs: the suites, and for each case its file, inputs and expected outputs."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .accuracy import Outputs
from .engines import onnxruntime_session
from .model_files import write_whole
from .workloads import DECODERS, Arrays, Workload, combine

FOUR_BITS = "-q4"
PAST, PRESENT = "past_key_values.", "present."
# ONNX Runtime's threads, since many references are worked out side by side.
REFERENCE_THREADS = 4


@dataclass(frozen=True)
class Case(Workload):
    """A decoder takes `length` tokens after `cached` earlier ones."""

    precision: str = "f16"
    cached: int = 0

    def __str__(self) -> str:
        size = f"{self.cached}+{self.length}" if self.is_decoder else self.size
        return f"{self.model} {size}{'' if self.precision == 'f16' else ' ' + self.precision}"

    @property
    def is_decoder(self) -> bool:
        return self.for_peer().model in DECODERS

    def for_peer(self) -> "Case":
        """PyTorch keeps its weights in float16."""
        return replace(self, model=self.model.removesuffix(FOUR_BITS))

    def tokens(self, first: int, count: int) -> Arrays:
        positions = np.arange(first, first + count)[None]
        return {"input_ids": positions * 7919 % 30011, "position_ids": positions}

    def plain_feeds(self) -> Arrays:
        return self.tokens(self.cached, self.length or 1) if self.is_decoder else super().plain_feeds()


def cases(models: list[str], batches: list[int], lengths: list[int], precision: str = "f16") -> list[Case]:
    return [Case(w.model, w.batch, w.length, precision) for w in combine(models, batches, lengths)]


TUNED = ["minilm", "bert", "vit", "resnet50"]
SUITES = {
    "latency": cases(TUNED, [1], [128]),
    "float32": cases(TUNED, [1], [128], "f32"),
    "throughput": cases(TUNED[1:], [64], [128]),
    "sizes": [
        *(Case("bert", *size) for size in [(2, 37), (17, 37), (8, 384), (2, 512), (17, 512)]),
        *(Case(*size) for size in [("vit", 2), ("vit", 17), ("resnet50", 8), ("resnext50_32x4d", 8)]),
    ],
    "untuned": cases(["swin_t", "googlenet", "shufflenet_v2_x1_0", "densenet121"], [8], []),
    "tokens": [
        Case(model, 1, 1, cached=cached)
        for cached in (256, 4096)
        for model in ["llama135m", "llama1b", "llama1b" + FOUR_BITS][: 3 if cached == 256 else 2]
    ],
    "prompts": [Case(model, 1, 2048) for model in DECODERS],
}


@dataclass(frozen=True)
class PlainFile:
    """An export with dynamic sizes, or what ONNX Runtime's quantiser makes of one."""

    model: str

    def path(self, folder: Path) -> Path:
        # A large model's weights are in many files.
        return folder / "plain" / self.model / "model.onnx"

    def provide(self, folder: Path) -> None:
        if not self.path(folder).exists():
            write_whole(self, self.path(folder))

    def write(self, path: Path) -> None:
        from . import onnx_export, plain_decoder

        if self.model.endswith(FOUR_BITS):
            self.quantize(PlainFile(self.model.removesuffix(FOUR_BITS)).path(path.parents[3]), path)
        elif self.model in DECODERS:
            plain_decoder.export_decoder(plain_decoder.build(self.model), path)
        else:
            onnx_export.export_plain_model(self.model, path)

    @staticmethod
    def quantize(source: Path, path: Path) -> None:
        import onnx

        from .narrow_forms import in_four_bits

        logging.disable(logging.WARNING)
        onnx.save(in_four_bits(source), path, save_as_external_data=True, location="weights")


def reference_outputs(case: Case, folder: Path) -> Outputs:
    """ONNX Runtime's. They are kept beside the model, as large cases take it many seconds."""
    path = PlainFile(case.model).path(folder)
    kept = path.with_name(f"{case.size}.{case.cached}.npy")
    if not kept.exists():
        session, feeds = onnxruntime_session(path, REFERENCE_THREADS), case.plain_feeds()
        if case.is_decoder:
            feeds = case.tokens(0, case.cached + (case.length or 1)) | {
                spec.name: np.zeros((1, spec.shape[1], 0, spec.shape[3]), np.float16)
                for spec in session.get_inputs()
                if spec.name.startswith(PAST)
            }
        (output,) = session.run([session.get_outputs()[0].name], feeds)
        np.save(kept, output[:, -1:] if case.is_decoder else output)
    return [np.load(kept)]
