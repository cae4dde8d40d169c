"""The models as people get them, from transformers and timm."""

import timm
import transformers
from torch import Tensor, nn

from .random_weights import randomise
from .workloads import ENCODERS, TEXT_MODELS

CHECKPOINTS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "bert": "google-bert/bert-base-uncased",
    "vit": "google/vit-base-patch16-224",
    "resnet50": "resnet50.a1_in1k",
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
}


class TextModel(nn.Module):
    """Gives a transformers encoder the positional arguments and plain results that exporters need."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor
    ) -> tuple[Tensor, ...]:
        result = self.model(input_ids=input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids)
        return result.last_hidden_state, result.pooler_output


class ImageModel(nn.Module):
    """Likewise for a transformers image classifier."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: Tensor) -> tuple[Tensor, ...]:
        return (self.model(pixel_values=pixel_values).logits,)


def build_transformer(name: str, pretrained: bool) -> nn.Module:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    is_text = name in TEXT_MODELS
    architecture = transformers.BertModel if is_text else transformers.ViTForImageClassification
    if pretrained:
        model = architecture.from_pretrained(CHECKPOINTS[name])
    else:
        encoder = ENCODERS[name]
        config = architecture.config_class(
            hidden_size=encoder.width,
            intermediate_size=4 * encoder.width,
            num_hidden_layers=encoder.layers,
            num_attention_heads=encoder.heads,
            num_labels=1000,
        )
        model = architecture(config)
    return TextModel(model) if is_text else ImageModel(model)


def build(name: str, pretrained: bool) -> nn.Module:
    """Without pretrained weights this needs no network."""
    if name in ENCODERS:
        model = build_transformer(name, pretrained)
    else:
        model = timm.create_model(CHECKPOINTS[name], pretrained=pretrained)
    return model.eval() if pretrained else randomise(model)
