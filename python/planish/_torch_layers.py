"""PyTorch's fast paths for attention layers in evaluation mode, for which it has no decompositions."""

import math
from typing import Any

import torch

from . import _recording as r

LAYER = "_transformer_encoder_layer_fwd"

# Some releases of PyTorch cannot trace it with symbolic sizes.
if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{LAYER}", "Meta"):
    torch.library.impl(f"aten::{LAYER}", "Meta", lambda x, *_: x.new_empty(x.shape))


def _linear(x: Any, weight: Any, bias: Any) -> Any:
    return x @ weight.T + bias


def attention(
    query: Any, key: Any, value: Any, width: int, heads: int, weight: Any, bias: Any, last_weight: Any,
    last_bias: Any, mask: Any = None, needs_weights: bool = True, averages: bool = True,
    mask_type: int | None = None,
) -> Any:  # fmt: skip
    q, k, v = (
        _linear(x, weight[first : first + width], bias[first : first + width])
        .reshape(*x.shape[:2], heads, width // heads)
        .swapaxes(1, 2)
        for x, first in zip((query, key, value), range(0, 3 * width, width), strict=True)
    )
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        is_hidden = (mask[:, None, None] if mask_type == 1 and mask.ndim == 2 else mask) != 0
        scores = r.where(is_hidden, -math.inf, scores)
    weights: Any = r.softmax(scores)
    result = _linear((weights @ v).swapaxes(1, 2).reshape(query.shape), last_weight, last_bias)
    return result, None if not needs_weights else weights.mean(1) if averages else weights


def encoder_layer(x: Any, width: int, heads: int, *rest: Any, on_cuda: bool) -> Any:
    projections, (uses_gelu, norms_first, eps), norms, layers = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = (*rest[15:], None, None)[:2]
    # On CUDA, PyTorch takes GELU from cuBLAS, which has only the approximate form.
    activation = r.relu if not uses_gelu else r.gelu_tanh if on_cuda else r.gelu

    def attend(x: Any) -> Any:
        return attention(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed(x: Any) -> Any:
        return _linear(activation(_linear(x, *layers[:2])), *layers[2:])

    for part, (weight, bias) in [(attend, norms[:2]), (feed, norms[2:])]:
        if norms_first:
            x = x + part(r.layer_norm(x, weight, bias, eps))
        else:
            x = r.layer_norm(x + part(x), weight, bias, eps)
    return x
