"""How PyTorch is to take apart the operators that have no recorded form."""

from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.nn import functional

from ._aten import OPERATORS, name_of


def _attention(
    query: Any, key: Any, value: Any, _width: int, heads: int, weight: Any, bias: Any, last_weight: Any,
    last_bias: Any, mask: Any = None, _needs_weights: bool = True, averages: bool = True,
    mask_type: int | None = None,
) -> Any:  # fmt: skip
    q, k, v = (
        functional.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2)
        for part in zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    )
    scores = q @ k.mT * q.shape[-1] ** -0.5
    if mask is not None:
        scores = scores.masked_fill(
            (mask[:, None, None] if mask_type == 1 and mask.ndim == 2 else mask) != 0, -torch.inf
        )
    weights = scores.softmax(-1)
    joined = (weights @ v).transpose(1, 2).flatten(2)
    return functional.linear(joined, last_weight, last_bias), weights.mean(1) if averages else weights


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    projections, (uses_gelu, norms_first, eps), norms, layers = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Any) -> Any:
        return _attention(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed(x: Any) -> Any:
        hidden = functional.linear(x, *layers[:2])
        # PyTorch's fast path takes GELU from cuBLAS there.
        form = "tanh" if x.is_cuda else "none"
        return functional.linear(
            functional.gelu(hidden, approximate=form) if uses_gelu else hidden.relu(), *layers[2:]
        )

    for part, norm in [(attend, (*norms[:2], eps)), (feed, (*norms[2:], eps))]:
        x = (
            x + part(functional.layer_norm(x, [width], *norm))
            if norms_first
            else functional.layer_norm(x + part(x), [width], *norm)
        )
    return x


_FAST_LAYER = "aten::_transformer_encoder_layer_fwd"
# Some releases of PyTorch cannot trace it with symbolic sizes.
if not torch._C._dispatch_has_kernel_for_dispatch_key(_FAST_LAYER, "Meta"):
    torch.library.impl(_FAST_LAYER, "Meta", lambda x, *_: x.new_empty(x.shape))


def decompositions() -> dict[Any, Any]:
    aten = torch.ops.aten
    own = {
        op: rule
        for op, rule in decomposition_table.items()
        if isinstance(op, torch._ops.OpOverload) and op.namespace == "aten" and name_of(op) not in OPERATORS
    }
    # Its rule would meet the real tensor of a number that is assigned to CUDA elements.
    own.pop(aten.lift_fresh.default, None)
    # PyTorch has none for its fast paths in evaluation mode.
    return own | {
        aten._native_multi_head_attention.default: _attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    }
