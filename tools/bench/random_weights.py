"""Random weights under which a wrong computation shows in a model's outputs."""

import torch
from torch import nn


@torch.no_grad()
def randomise(model: nn.Module) -> nn.Module:
    """Redraws every parameter and batch-norm statistic, the same way in every process.

    Fresh modules have unit scales and zero biases, which would hide folding mistakes.
    """
    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if tensor.dim() > 1:
            # Convolutions make up for part of what ReLU removes: the input must reach the output, within
            # the range of float16.
            gain = 1.25 if tensor.dim() == 4 else 1.0
            tensor.normal_(0, gain * tensor[0].numel() ** -0.5, generator=generator)
        elif name.endswith(("weight", "running_var")):
            tensor.uniform_(0.7, 1.3, generator=generator)
        else:
            tensor.normal_(0, 0.1, generator=generator)
    return model.eval()
