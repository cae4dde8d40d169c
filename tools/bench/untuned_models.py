"""The models of the `untuned` command, from torchvision and transformers, each with one input and output."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torchvision import models


class Applied(nn.Module):
    def __init__(
        self, model: nn.Module, apply: Callable[[Any, Tensor], Any] = lambda model, x: model(x)[0]
    ) -> None:
        super().__init__()
        self.model, self.function = model, apply

    def forward(self, x: Tensor) -> Any:
        return self.function(self.model, x)


def convnext() -> Any:
    return models.convnext_tiny()


def efficientnet() -> Any:
    return models.efficientnet_b0()


def densenet() -> Any:
    return models.densenet121()


def swin() -> Any:
    return models.swin_t()


def lstm() -> Any:
    return nn.Sequential(
        Applied(nn.LSTM(80, 200, 2, batch_first=True, bidirectional=True)), nn.Linear(400, 29)
    )


def gru() -> Any:
    return nn.Sequential(Applied(nn.GRU(40, 300, 2, batch_first=True)), nn.Linear(300, 12))


def conformer() -> Any:
    sizes = {"hidden_size": 144, "intermediate_size": 576, "num_attention_heads": 4, "num_hidden_layers": 6}
    config = transformers.Wav2Vec2ConformerConfig(
        conv_dim=[128] * 7, position_embeddings_type="rotary", **sizes
    )
    return Applied(transformers.Wav2Vec2ConformerModel(config))


def ssdlite() -> Any:
    """Every anchor's box and scores. Which of them survive would depend on rounding."""

    def predict(model: Any, x: Tensor) -> Tensor:
        heads = model.head(list(model.backbone(x).values()))
        return torch.cat([heads["bbox_regression"], heads["cls_logits"].softmax(-1)], -1)

    return Applied(models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None), predict)
