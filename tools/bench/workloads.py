"""The benchmark's models, and the sizes, inputs and arithmetic of one run of each."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

VOCABULARY = 30522
IMAGE_SHAPE = (3, 224, 224)
PATCH = 16
PATCHES = (IMAGE_SHAPE[1] // PATCH) ** 2


@dataclass(frozen=True)
class Encoder:
    """The dimensions of a transformer encoder."""

    width: int
    layers: int
    heads: int = 12

    def flops(self, tokens: int) -> float:
        return self.layers * tokens * self.width * (24 * self.width + 4 * tokens)


@dataclass(frozen=True)
class Llama:
    """The dimensions of a decoder."""

    width: int
    inner: int
    layers: int
    heads: int
    key_heads: int
    vocabulary: int

    @property
    def head(self) -> int:
        return self.width // self.heads


DECODERS = {"llama135m": Llama(576, 1536, 30, 9, 3, 49152), "llama1b": Llama(2048, 8192, 16, 32, 8, 128256)}
MOST_POSITIONS = 8192
ENCODERS = {"minilm": Encoder(384, 6), "bert": Encoder(768, 12), "vit": Encoder(768, 12)}
TEXT_MODELS = ("minilm", "bert")
IMAGE_FLOPS = {
    "vit": ENCODERS["vit"].flops(PATCHES + 1) + 2 * PATCHES * 3 * PATCH**2 * ENCODERS["vit"].width,
    "resnet50": 8.18e9,
    "mobilenetv2": 0.60e9,
}
MODELS = (*TEXT_MODELS, *IMAGE_FLOPS)


@dataclass(frozen=True)
class Workload:
    """A model at one size. Image models have no length."""

    model: str
    batch: int
    length: int | None = None

    @property
    def size(self) -> str:
        return f"{self.batch}x{self.length}" if self.length else str(self.batch)

    def __str__(self) -> str:
        return f"{self.model} {self.size}"

    def flops(self) -> float:
        """Counts the products and convolutions only."""
        if self.length:
            return self.batch * ENCODERS[self.model].flops(self.length)
        return self.batch * IMAGE_FLOPS[self.model]

    def feeds(self, *, padded: bool = False) -> Arrays:
        """Repeatable random inputs. In a padded batch each row is shorter than the one before."""
        random = np.random.default_rng(0)
        if not self.length:
            noise = random.standard_normal((self.batch, *IMAGE_SHAPE), np.float32)
            # To a network all white noise looks alike. A tint for each image shows rows that got mixed up.
            return {"pixel_values": noise + random.standard_normal((self.batch, 3, 1, 1), np.float32)}
        shortest = (self.length + 3) // 4 if padded else self.length
        lengths = np.linspace(self.length, shortest, self.batch).astype(np.int64)[:, None]
        positions = np.arange(self.length)
        mask = (positions < lengths).astype(np.int64)
        return {
            "input_ids": mask * random.integers(1000, VOCABULARY, mask.shape),
            "attention_mask": mask,
            "token_type_ids": mask * (2 * positions >= lengths),
        }

    def plain_feeds(self) -> Arrays:
        """The plain PyTorch models take the tokens or the image alone."""
        name, array = next(iter(self.feeds().items()))
        return {name: array}


def combine(models: Iterable[str], batches: list[int], lengths: list[int]) -> list[Workload]:
    """Every model at every size that applies to it."""
    return [
        Workload(model, batch, length)
        for model in models
        for batch in batches
        for length in (lengths if model in TEXT_MODELS else [None])
    ]
