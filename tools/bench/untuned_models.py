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


def regnet() -> Any:
    return models.regnet_y_800mf()


def shufflenet() -> Any:
    return models.shufflenet_v2_x1_0()


def inception() -> Any:
    return models.inception_v3(aux_logits=False, init_weights=False)


def swin_v2() -> Any:
    return models.swin_v2_t()


def segformer() -> Any:
    return Applied(transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=19)))


def crnn() -> Any:
    """Reads a line of text: convolutions take away its height, and an LSTM goes along it."""
    stages = [
        nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d((2, narrowing)))
        for inputs, outputs, narrowing in [(1, 32, 2), (32, 64, 2), (64, 96, 1), (96, 96, 1)]
    ]
    columns = Applied(nn.Sequential(*stages), lambda model, x: model(x).flatten(1, 2).transpose(1, 2))
    reader = Applied(nn.LSTM(192, 128, batch_first=True, bidirectional=True))
    return nn.Sequential(columns, reader, nn.Linear(256, 97), nn.LogSoftmax(2))


def encodec() -> Any:
    """The decoder, from codes' embeddings to a waveform."""
    return transformers.EncodecModel(transformers.EncodecConfig()).decoder


def over_pyramid(detector: Any, aspects: list[float]) -> Any:
    """Every place's boxes and scores, at four scales."""

    def predict(model: Any, x: Tensor) -> Tensor:
        return torch.cat(list(model.head(list(model.backbone(x).values())).values()), -1)

    pyramid = models.detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, returned_layers=[2, 3, 4]
    )
    anchors = models.detection.anchor_utils.AnchorGenerator([[8], [16], [32], [64]], [aspects] * 4)
    return Applied(detector(pyramid, 21, anchor_generator=anchors), predict)


def retinanet() -> Any:
    return over_pyramid(models.detection.RetinaNet, [0.5, 1.0, 2.0])


def fcos() -> Any:
    return over_pyramid(models.detection.FCOS, [1.0])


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
