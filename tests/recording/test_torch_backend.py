"""torch.compile with the backend "planish", against eager PyTorch."""

import pytest
import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional

import planish


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture(params=["cpu", "cuda"][: 1 + torch.cuda.is_available()])
def where(request):
    torch.backends.cudnn.allow_tf32 = False
    return request.param


def agree(model, *calls, tolerance=1e-4):
    compiled = torch.compile(model, backend="planish", fullgraph=True)
    with torch.no_grad():
        for arguments in calls:
            torch.testing.assert_close(
                compiled(*arguments), model(*arguments), rtol=tolerance, atol=tolerance
            )


def test_a_transformer_layer_at_changing_sizes(where):
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval().to(where)
    agree(
        layer, *[[torch.randn(batch, length, 32, device=where)] for batch, length in [(2, 5), (3, 9), (4, 6)]]
    )


def test_masked_attention_layers(where):
    layer = (
        nn.TransformerEncoderLayer(16, 2, 8, activation="gelu", batch_first=True, norm_first=True)
        .eval()
        .to(where)
    )
    causal = torch.ones(4, 4, dtype=torch.bool, device=where).triu(1)

    def f(x):
        return (
            layer(x, causal),
            layer(x, src_key_padding_mask=causal[1:]),
            layer.self_attn(x, x, x, causal[1:]),
            layer.self_attn(x, x, x, need_weights=False),
        )

    agree(f, [torch.randn(3, 4, 16, device=where)])


def test_resnet(where):
    agree(torchvision.models.resnet18().eval().to(where), [torch.randn(1, 3, 64, 64, device=where)])


def test_bert(where):
    config = transformers.BertConfig(
        vocab_size=100, hidden_size=32, num_hidden_layers=2, num_attention_heads=4, intermediate_size=64
    )
    bert = transformers.BertModel(config).eval().to(where)
    mask = torch.tensor([[1] * 7, [1] * 4 + [0] * 3], device=where)
    agree(lambda ids, mask: bert(ids, mask).to_tuple(), [torch.randint(100, (2, 7), device=where), mask])


def test_many_operators(where):
    def f(x, rows):
        image, y = x[None, None], x.clone()
        y[1:, ::2] += 1
        y[rows[:2]] = 0
        return [
            y, x.sort(0), x.topk(2, largest=False), x.max(1), x.amin(), x.var(0), x.cumsum(1), x[rows],
            x.gather(0, rows[:, None]), x.scatter_add(1, rows[None], x), rows / 2, rows * 0.5 + x[0, :3],
            torch.div(rows - 2, 2, rounding_mode="trunc"), x.masked_fill(x > 0, 2).tril(),
            torch.arange(0, 1, 0.3, device=x.device), x.T.flip(0).chunk(2), (x > 0).sum(),
            functional.pad(image, (1, 2, 0, 1), "reflect"), functional.avg_pool2d(image, 2, ceil_mode=True),
            functional.max_pool2d(image, 2, return_indices=True),
            functional.interpolate(image, scale_factor=2, mode="bilinear"),
            functional.conv_transpose2d(image, image, stride=2, output_padding=1),
            functional.group_norm(x, 2), functional.adaptive_avg_pool2d(image, 2), functional.softplus(x),
            functional.normalize(x), x.bfloat16() * 2,
            functional.hardtanh(x), functional.relu6(x * 9), (x / 1e3).half() * 1e5,
        ]  # fmt: skip

    agree(f, [torch.randn(5, 6, device=where), torch.tensor([3, 0, 3], device=where)])


def test_a_changed_weight_is_never_stale(where):
    layer, x = nn.Linear(4, 3).to(where), torch.randn(2, 4, device=where)
    compiled = torch.compile(layer, backend="planish")
    with torch.no_grad():
        for change in [
            lambda: layer.weight.mul_(2),
            lambda: layer.bias.data.zero_(),
            lambda: setattr(layer.weight, "data", -layer.weight.data),
        ]:
            compiled(x)
            change()
            torch.testing.assert_close(compiled(x), layer(x))


def test_gradients_still_flow():
    model, x = (
        nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.GELU()),
        torch.randn(3, 4, requires_grad=True),
    )
    compiled = torch.compile(model, backend="planish")
    torch.testing.assert_close(*(torch.autograd.grad(f(x).sum(), x) for f in (compiled, model)))


def test_an_unknown_operator_is_named():
    with pytest.raises(Exception, match=r"not supported: \w+\.lgamma") as caught:
        torch.compile(lambda x: x.lgamma() + 1, backend="planish")(torch.ones(2))
    assert isinstance(caught.value.inner_exception, planish.Error)
