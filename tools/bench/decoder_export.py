"""Exports transformers' decoders with their caches as inputs and outputs, under Optimum's names."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from .onnx_export import export
from .workloads import Arrays

PARTS = ("key", "value")


def cache_of(tensors: tuple[Tensor, ...]) -> Any:
    cache = transformers.DynamicCache()
    for number, (keys, values) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        cache.update(keys, values, number)
        cache.layers[number].keys, cache.layers[number].values = keys, values
    return cache


class Step(nn.Module):
    """Takes each layer's past, and then what a first step would have made of an encoder's output."""

    def __init__(self, model: nn.Module, layers: int) -> None:
        super().__init__()
        self.model, self.layers = model, layers

    def forward(self, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache, heard = cache_of(past[: 2 * self.layers]), past[2 * self.layers :]
        # transformers' own mask does not trace.
        seen = (torch.arange(mask.shape[1]) <= positions[:, None, :, None]) & (mask[:, None, None] > 0)
        bias = torch.where(seen, 0.0, torch.finfo(torch.float32).min)
        if heard:
            places = {"decoder_position_ids": positions} if self.model.config.model_type == "whisper" else {}
            result = self.model(
                decoder_input_ids=ids,
                decoder_attention_mask=bias,
                encoder_outputs=(heard[0].transpose(1, 2).flatten(2),),
                past_key_values=transformers.EncoderDecoderCache(cache, cache_of(heard)),
                **places,
            )
        else:
            result = self.model(ids, attention_mask=bias, position_ids=positions, past_key_values=cache)
        return result.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export_decoder(model: nn.Module, path: Path) -> None:
    config = model.config
    layers, heads = (
        config.num_hidden_layers,
        getattr(config, "num_key_value_heads", config.num_attention_heads),
    )
    size = config.hidden_size // config.num_attention_heads
    feeds: Arrays = {
        "input_ids": np.ones((2, 3), np.int64),
        "attention_mask": np.ones((2, 8), np.int64),
        "position_ids": np.tile(np.arange(5, 8), (2, 1)),
    }
    axes = {name: {0: "batch", 1: "total" if name == "attention_mask" else "new"} for name in feeds}
    names = [f"{layer}.{part}" for layer in range(layers) for part in PARTS]
    for prefix in ["past_key_values", "encoder_key_values"][: 1 + config.is_encoder_decoder]:
        feeds |= {f"{prefix}.{name}": np.zeros((2, heads, 5, size), np.float32) for name in names}
        axes |= {f"{prefix}.{name}": {0: "batch", 2: f"{prefix}_length"} for name in names}
    presents = [f"present.{name}" for name in names]
    axes |= {name: {0: "batch", 2: "total"} for name in presents} | {"logits": {0: "batch", 1: "new"}}
    export(Step(model, layers).eval(), feeds, ["logits", *presents], path, dynamo=False, dynamic_axes=axes)
