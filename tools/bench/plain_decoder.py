"""A Llama-shaped decoder in plain PyTorch: the form that is exported, and the form that PyTorch runs best."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .onnx_export import export
from .random_weights import randomise
from .workloads import DECODERS, MOST_POSITIONS, Arrays, Llama


def rotated(x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cosines + torch.cat([-second, first], -1) * sines


class Norm(nn.Module):
    """As transformers spells it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(width))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)).to(x.dtype)


class Projections(nn.Module):
    """Several products of one tensor, which `merge` turns into one, as someone tuning for PyTorch would."""

    def __init__(self, width: int, sizes: list[int]) -> None:
        super().__init__()
        self.sizes = sizes
        self.weights = nn.ParameterList(torch.empty(size, width) for size in sizes)

    def merge(self) -> None:
        self.weights = nn.ParameterList([torch.cat(list(self.weights))])

    def forward(self, x: Tensor) -> list[Tensor]:
        parts = [functional.linear(x, weight) for weight in self.weights]
        return parts if len(parts) == len(self.sizes) else list(parts[0].split(self.sizes, -1))


class Layer(nn.Module):
    def __init__(self, shape: Llama) -> None:
        super().__init__()
        self.head, keys = shape.head, shape.key_heads * shape.head
        self.first_norm, self.second_norm = Norm(shape.width), Norm(shape.width)
        self.attending = Projections(shape.width, [shape.width, keys, keys])
        self.output = Projections(shape.width, [shape.width])
        self.up = Projections(shape.width, [shape.inner, shape.inner])
        self.down = Projections(shape.inner, [shape.width])

    def heads(self, x: Tensor, cosines: Tensor, sines: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value = (
            part.unflatten(-1, (size // self.head, self.head)).transpose(1, 2)
            for part, size in zip(self.attending(self.first_norm(x)), self.attending.sizes, strict=True)
        )
        return rotated(query, cosines, sines), rotated(key, cosines, sines), value

    def forward(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.output(attended.transpose(1, 2).flatten(2))[0]
        gate, up = self.up(self.second_norm(x))
        result: Tensor = x + self.down(functional.silu(gate) * up)[0]
        return result


class Decoder(nn.Module):
    """Takes each layer's past keys and values, and gives the logits and the longer ones."""

    def __init__(self, shape: Llama) -> None:
        super().__init__()
        self.shape = shape
        self.words = nn.Parameter(torch.empty(shape.vocabulary, shape.width))
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.norm = Norm(shape.width)
        angles = torch.outer(torch.arange(MOST_POSITIONS), 1e4 ** -torch.arange(0, 1, 2 / shape.head))
        self.register_buffer("cosines", angles.repeat(1, 2).cos(), persistent=False)
        self.register_buffer("sines", angles.repeat(1, 2).sin(), persistent=False)

    def embed(self, ids: Tensor, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        tables = (functional.embedding(positions, table)[:, None] for table in (self.cosines, self.sines))
        return functional.embedding(ids, self.words), *tables

    def logits(self, x: Tensor) -> Tensor:
        return functional.linear(self.norm(x), self.words)

    def forward(self, ids: Tensor, positions: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        x, cosines, sines = self.embed(ids, positions)
        before, group = past[0].shape[2], self.shape.heads // self.shape.key_heads
        places = torch.arange(before + ids.shape[1])
        mask = torch.where(places <= places[before:, None], 0.0, -torch.inf).to(x.dtype)
        present: list[Tensor] = []
        for number, layer in enumerate(self.layers):
            query, *new = layer.heads(x, cosines, sines)
            present += (torch.cat([past[2 * number + side], new[side]], 2) for side in (0, 1))
            keys, values = (
                part[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2) for part in present[-2:]
            )
            x = layer(x, functional.scaled_dot_product_attention(query, keys, values, mask))
        return self.logits(x), *present


class StaticDecoder(nn.Module):
    """With merged products, and a cache that is just large enough. It gives the last position's logits."""

    def __init__(self, decoder: Decoder, capacity: int) -> None:
        super().__init__()
        self.decoder, self.capacity, shape = decoder, capacity, decoder.shape
        for module in list(decoder.modules()):
            if isinstance(module, Projections):
                module.merge()
        self.cache = nn.ModuleList(nn.Module() for _ in decoder.layers)
        for kept in self.cache:
            for name in ("keys", "values"):
                kept.register_buffer(name, torch.zeros(1, shape.key_heads, capacity, shape.head))

    def forward(self, ids: Tensor, positions: Tensor) -> Tensor:
        """Either a whole prompt, or one more token."""
        x, cosines, sines = self.decoder.embed(ids, positions)
        is_prompt = ids.shape[1] > 1
        places = torch.arange(self.capacity, device=ids.device)
        mask = None if is_prompt else (places <= positions)[None, None]
        for layer, kept in zip(self.decoder.layers, self.cache, strict=True):
            query, key, value = layer.heads(x, cosines, sines)
            kept.keys[:, :, positions[0]], kept.values[:, :, positions[0]] = key, value
            seen = (key, value) if is_prompt else (kept.keys, kept.values)
            attended = functional.scaled_dot_product_attention(
                query, *seen, mask, is_causal=is_prompt, enable_gqa=True
            )
            x = layer(x, attended)
        return self.decoder.logits(x[:, -1:])


def build(name: str) -> Decoder:
    decoder = Decoder(DECODERS[name])
    randomise(decoder)
    return decoder


def export_decoder(decoder: Decoder, path: Path) -> None:
    """In float16, with every size dynamic."""
    shape = decoder.shape
    feeds: Arrays = {"input_ids": np.ones((2, 3), np.int64), "position_ids": np.tile(np.arange(5, 8), (2, 1))}
    axes = {name: {0: "batch", 1: "new"} for name in [*feeds, "logits"]}
    names = [f"{layer}.{part}" for layer in range(shape.layers) for part in ("key", "value")]
    for name in names:
        feeds[f"past_key_values.{name}"] = np.zeros((2, shape.key_heads, 5, shape.head), np.float16)
        axes |= {
            f"past_key_values.{name}": {0: "batch", 2: "past"},
            f"present.{name}": {0: "batch", 2: "total"},
        }
    outputs = ["logits", *(f"present.{name}" for name in names)]
    export(decoder.half(), feeds, outputs, path, dynamo=False, dynamic_axes=axes)
