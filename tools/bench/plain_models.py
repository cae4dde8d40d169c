"""The models in plain PyTorch, with random weights, for comparisons with PyTorch itself.

The transformers versions build a dense mask while a CUDA graph is captured. That keeps PyTorch from its
fastest attention kernel, and would flatter planish.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .random_weights import randomise
from .workloads import ENCODERS, PATCH, PATCHES, TEXT_MODELS, VOCABULARY, Encoder

MAX_LENGTH = 512


class SelfAttention(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.heads = encoder.heads
        self.projections = nn.ModuleDict({name: nn.Linear(encoder.width, encoder.width) for name in "qkv"})
        self.merged: nn.Linear | None = None
        self.output = nn.Linear(encoder.width, encoder.width)

    def merge_projections(self) -> None:
        """Computes Q, K and V in one product from now on, as someone tuning for PyTorch would."""
        width = self.output.in_features
        self.merged = nn.Linear(width, 3 * width)
        parts = [projection.state_dict() for projection in self.projections.values()]
        self.merged.load_state_dict({key: torch.cat([part[key] for part in parts]) for key in parts[0]})
        self.projections.clear()

    def forward(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        parts = self.merged(x).chunk(3, -1) if self.merged else [p(x) for p in self.projections.values()]
        query, key, value = (
            part.view(batch, length, self.heads, width // self.heads).transpose(1, 2) for part in parts
        )
        context = functional.scaled_dot_product_attention(query, key, value)
        result: Tensor = self.output(context.transpose(1, 2).reshape(batch, length, width))
        return result


class EncoderLayer(nn.Module):
    def __init__(self, encoder: Encoder, *, norm_first: bool) -> None:
        super().__init__()
        width = encoder.width
        feed_forward = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.branches = nn.ModuleList([SelfAttention(encoder), feed_forward])
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in self.branches)
        self.norm_first = norm_first

    def forward(self, x: Tensor) -> Tensor:
        for branch, norm in zip(self.branches, self.norms, strict=True):
            x = x + branch(norm(x)) if self.norm_first else norm(x + branch(x))
        return x


class TokenEmbedding(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Parameter(torch.empty(MAX_LENGTH, width))

    def forward(self, input_ids: Tensor) -> Tensor:
        words: Tensor = self.words(input_ids)
        return words + self.positions[: input_ids.shape[1]]


class PatchEmbedding(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, PATCH, stride=PATCH)
        self.class_token = nn.Parameter(torch.empty(1, 1, width))
        self.positions = nn.Parameter(torch.empty(PATCHES + 1, width))

    def forward(self, pixel_values: Tensor) -> Tensor:
        patches = self.patches(pixel_values).flatten(2).transpose(1, 2)
        return torch.cat([self.class_token.expand(patches.shape[0], -1, -1), patches], 1) + self.positions


def build_transformer(name: str) -> nn.Module:
    encoder = ENCODERS[name]
    layers = [EncoderLayer(encoder, norm_first=name not in TEXT_MODELS) for _ in range(encoder.layers)]
    if name in TEXT_MODELS:
        return nn.Sequential(TokenEmbedding(encoder.width), nn.LayerNorm(encoder.width), *layers)
    return nn.Sequential(PatchEmbedding(encoder.width), *layers, nn.LayerNorm(encoder.width))


def build(name: str) -> nn.Module:
    """The model takes one tensor and returns one."""
    if name in ENCODERS:
        return randomise(build_transformer(name))
    import torchvision  # Slow to import, and only these models need it.

    return randomise(torchvision.models.get_model({"mobilenetv2": "mobilenet_v2"}.get(name, name)))
