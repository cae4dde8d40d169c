"""Gradients of whole ONNX models by all of their weights, against PyTorch's for the same modules."""

import numpy as np
import pytest
import torch
import torchvision
import transformers

import planish as pl


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(*inputs).logits


SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}


def resnet():
    model = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=3)
    return model, [torch.randn(2, 3, 40, 40)]


def bert():
    config = transformers.BertConfig(vocab_size=50, num_labels=3, initializer_range=0.2, **SIZES)
    mask = torch.tensor([[1] * 7, [1] * 4 + [0] * 3])
    return Logits(transformers.BertForSequenceClassification(config)), [torch.randint(1, 50, (2, 7)), mask]


def vit():
    config = transformers.ViTConfig(image_size=16, patch_size=4, num_labels=3, initializer_range=0.2, **SIZES)
    return Logits(transformers.ViTForImageClassification(config)), [torch.randn(2, 3, 16, 16)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", [resnet, bert, vit])
def test_gradients_are_pytorchs(device, make, tmp_path):
    torch.manual_seed(0)
    module, inputs = make()
    labels = torch.tensor([2, 0])
    # The exporter would merge weights that are equal, as biases start out.
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            tensor.add_(torch.rand_like(tensor) / 50)
    options = {"dynamo": False, "do_constant_folding": False, "output_names": ["logits"]}
    torch.onnx.export(module.eval(), tuple(inputs), tmp_path / "m.onnx", **options)
    expected = torch.nn.functional.cross_entropy(module(*inputs), labels)
    expected.backward()
    theirs = {name: weight.grad.numpy() for name, weight in module.named_parameters()}

    model = pl.Model(tmp_path / "m.onnx")
    assert set(model.weights()) == set(theirs)
    feeds = dict(zip(model.input_names, inputs, strict=True))
    loss = pl.value_and_grad(lambda weights, feeds, y: pl.cross_entropy(model(feeds, weights)["logits"], y))
    value, ours = pl.jit(loss, device)(model.weights(), feeds, labels)
    assert value == pytest.approx(expected.item(), 1e-5)
    # The gradient by a key's bias is zero but for rounding, so each is also judged beside the largest.
    floor = 1e-6 * max(map(np.linalg.norm, theirs.values()))
    for name, gradient in theirs.items():
        assert np.linalg.norm(ours[name] - gradient) <= 1e-4 * np.linalg.norm(gradient) + floor, name
