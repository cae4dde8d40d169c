"""Graphs that the compiler recognises and fuses, near misses of them, and small networks."""

import numpy as np
import pytest
from harness import Input, each, feeds_for, make_model, onnx_runtime, random, weights

import planish

ROWS = each(n=[1, 6, 37])


def linear(op, x, inputs, outputs, seed=1):
    return op.Add(op.MatMul(x, weights(outputs, inputs, seed=seed).T.copy()), random(outputs, seed=seed))


def layer_norm(op, x, axes=(-1,), power=2.0):
    centred = op.Sub(x, op.ReduceMean(x, list(axes)))
    return op.Div(centred, op.Sqrt(op.Add(op.ReduceMean(op.Pow(centred, power), list(axes)), 1e-5)))


def gelu(op, x, divisor=2**0.5, half=0.5):
    return op.Mul(op.Mul(x, op.Add(op.Erf(op.Div(x, divisor)), 1.0)), half)


def softmax(op, x, axis=-1, sum_axis=-1):
    powers = op.Exp(op.Sub(x, op.ReduceMax(x, [axis])))
    return op.Div(powers, op.ReduceSum(powers, [sum_axis]))


def with_intermediates(op, x):
    """Every step of a recognisable pattern is also an output."""
    layer_norm(op, gelu(op, softmax(op, x)))
    return [node.output[0] for node in op.nodes]


PATTERNS = {
    "layer_norm": layer_norm,
    "layer_norm_of_two_axes": lambda op, x: layer_norm(op, x, (1, 2)),
    "layer_norm_of_a_middle_axis": lambda op, x: layer_norm(op, x, (1,)),
    "layer_norm_with_a_fourth_power": lambda op, x: layer_norm(op, x, power=4.0),
    "centred_along_another_axis": lambda op, x: op.Sub(
        x, op.Transpose(op.ReduceMean(x, [-1]), perm=[0, 2, 1])
    ),
    "mean_without_its_axis": lambda op, x: op.Sub(
        op.Gather(x, 0), op.ReduceMean(op.Gather(x, 0), [-1], keepdims=0)
    ),
    "rms_norm": lambda op, x: op.Mul(
        x, op.Reciprocal(op.Sqrt(op.Add(op.ReduceMean(op.Mul(x, x), [-1]), 1e-6)))
    ),
    "gelu": gelu,
    "gelu_with_another_divisor": lambda op, x: gelu(op, x, divisor=1.41),
    "gelu_with_another_factor": lambda op, x: gelu(op, x, half=0.501),
    "softmax": softmax,
    "softmax_of_columns": lambda op, x: softmax(op, x, 1, 1),
    "softmax_of_mixed_axes": lambda op, x: softmax(op, x, 2, 1),
    "intermediates": with_intermediates,
    "reduction_of_a_reduction": lambda op, x: op.ReduceMax(op.Tanh(op.ReduceSum(op.Mul(x, x), [2])), [1]),
    "sum_with_its_transpose": lambda op, x: op.Add(
        y := linear(op, x, 20, 20), op.Transpose(y, perm=[0, 2, 1])
    ),
    "product_with_itself": lambda op, x: op.MatMul(y := op.Relu(x), y),
    "residual": lambda op, x: layer_norm(op, op.Add(x, linear(op, gelu(op, linear(op, x, 20, 50)), 50, 20))),
    "gated": lambda op, x: op.Mul(op.Sigmoid(linear(op, x, 20, 33)), linear(op, x, 20, 33, seed=2)),
    "gated_halves": lambda op, x: op.Mul(*op.Split(linear(op, x, 20, 34), axis=2, num_outputs=2, outputs=2)),
    "product_used_twice": lambda op, x: [y := linear(op, x, 20, 7), op.Relu(y), op.Transpose(op.Neg(y))],
    "product_then_slice": lambda op, x: op.Exp(op.Slice(linear(op, x, 20, 40), [3], [30], [2], [2])),
    "product_then_pad": lambda op, x: op.Cos(op.Pad(linear(op, x, 20, 9), [0, 1, 2, 0, 0, 1])),
    "product_then_comparison": lambda op, x: op.Less(linear(op, x, 20, 19), 0.0),
    "product_of_a_pad": lambda op, x: linear(op, op.Pad(x, [0, 0, 2, 0, 1, 1]), 23, 5),
    "product_of_a_filled_pad": lambda op, x: linear(op, op.Pad(x, [0, 0, 2, 0, 1, 1], 2.0), 23, 5),
    "product_of_a_join": lambda op, x: linear(op, op.Concat(x, op.Neg(x), axis=2), 40, 18),
    "product_of_a_reversal": lambda op, x: linear(op, op.Slice(x, [-1], [-99], [2], [-1]), 20, 18),
    "product_of_a_broadcast": lambda op, x: linear(op, op.Expand(op.ReduceSum(x, [2]), [1, 1, 8]), 8, 3),
    "tied_weights": lambda op, x: op.MatMul(op.MatMul(x, w := op.constant(weights(20, 24))), op.Transpose(w)),
    "uniform_weights": lambda op, x: op.MatMul(op.Abs(x), np.ones((20, 18), "f")),
    "computed_weights": lambda op, x: op.MatMul(x, op.Tanh(op.MatMul(weights(20, 9), weights(9, 30)))),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_patterns(device, name):
    device.check(PATTERNS[name], Input("n", 20, 20), sizes=ROWS)


def test_a_long_chain_of_reused_values(device):
    def build(op, x):
        for _ in range(40):
            x = op.Tanh(op.Add(op.Mul(x, 0.4), op.Mul(op.Transpose(x), 0.5)))
        return x

    device.check(build, Input(9, 9))


def self_attention(op, x, bias, width, heads, keep_weights=None):
    def by_head(seed, order):
        return op.Transpose(
            op.Reshape(linear(op, x, width, width, seed), [0, 0, heads, width // heads]), perm=order
        )

    scores = op.Div(op.MatMul(by_head(1, [0, 2, 1, 3]), by_head(2, [0, 2, 3, 1])), (width / heads) ** 0.5)
    shares = op.Softmax(op.Add(scores, bias))
    if keep_weights is not None:
        keep_weights.append(shares)
    mixed = op.Transpose(op.MatMul(shares, by_head(3, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    return linear(op, op.Reshape(mixed, [0, 0, width]), width, width, 4)


def transformer(op, tokens, mask, width=64, heads=2, keep_weights=None):
    positions = op.Slice(random(80, width), [0], op.Shape(tokens, start=1))
    x = layer_norm(op, op.Add(op.Gather(random(50, width), tokens), positions))
    bias = op.Mul(op.Sub(1.0, op.Cast(op.Unsqueeze(mask, [1, 2]), to=1)), np.finfo("f").min)
    for _ in range(2):
        x = layer_norm(op, op.Add(x, self_attention(op, x, bias, width, heads, keep_weights)))
        hidden = gelu(op, linear(op, x, width, 3 * width))
        x = op.LayerNormalization(
            op.Add(x, linear(op, hidden, 3 * width, width)), random(width), random(width, seed=1)
        )
    return [x, *(keep_weights or [])]


TOKENS = Input("b", "s", dtype="int64", below=50), Input("mask_b", "s", dtype="int64", below=2)
BATCHES = each(b=[1, 1, 3, 2, 3, 1], mask_b=[1, 1, 3, 2, 1, 2], s=[1, 16, 13, 80, 5, 5])


@pytest.mark.parametrize(("width", "heads"), [(64, 2), (30, 3)])
def test_transformer(device, width, heads):
    device.check(lambda op, *x: transformer(op, *x, width, heads), *TOKENS, sizes=BATCHES)


def test_transformer_that_returns_its_attention_weights(device):
    device.check(lambda op, *x: transformer(op, *x, keep_weights=[]), *TOKENS, sizes=BATCHES)


def test_transformer_with_shapes_fixed_by_the_caller(device):
    device.check(transformer, *TOKENS, sizes=BATCHES[2:3], shapes={"x0": [3, 13], "x1": [None, 13]})


def convolution(op, x, inputs, outputs, size, stride=1, groups=1):
    filter_ = weights(outputs, inputs // groups, size, size)
    y = op.Conv(x, filter_, pads=[size // 2] * 4, strides=[stride] * 2, group=groups)
    scale, bias, mean = (random(outputs, seed=seed) for seed in range(3))
    return op.BatchNormalization(y, scale, bias, mean, np.abs(bias) + 0.5)


def convolutional_network(op, x):
    x = op.MaxPool(
        op.Relu(convolution(op, x, 3, 16, 7, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    )
    residual = convolution(op, op.Relu(convolution(op, x, 16, 32, 3)), 32, 24, 1)
    x = op.Relu(op.Add(residual, convolution(op, x, 16, 24, 1)))
    wide = op.Clip(
        convolution(op, op.Clip(convolution(op, x, 24, 72, 1), 0.0, 6.0), 72, 72, 3, groups=72), 0.0, 6.0
    )
    wide = op.Mul(wide, op.Sigmoid(convolution(op, op.GlobalAveragePool(wide), 72, 72, 1)))
    joined = op.Concat(op.Add(x, convolution(op, wide, 72, 24, 1)), x, axis=1)
    enlarged = convolution(op, op.Resize(joined, None, [1.0, 1, 2, 2]), 48, 5, 3)
    return [enlarged, op.Gemm(op.Flatten(op.GlobalAveragePool(joined)), weights(10, 48), transB=1)]


@pytest.mark.parametrize("image", [(32, 40), ("h", "w")], ids=str)
def test_convolutional_network(device, image):
    device.check(convolutional_network, Input("n", 3, *image), sizes=each(n=[1, 3], h=[33, 16], w=[20, 47]))


NETWORKS = {
    "transformer": (transformer, TOKENS, BATCHES[3]),
    "convolutional": (convolutional_network, [Input(2, 3, 32, 40)], {}),
}


@pytest.mark.parametrize(("precision", "limit"), [("tf32", 5e-3), ("f16", 1e-2), ("bf16", 5e-2)])
@pytest.mark.parametrize("name", NETWORKS)
def test_narrower_precisions(device, name, precision, limit):
    build, inputs, sizes = NETWORKS[name]
    model, feeds = make_model(build, *inputs), feeds_for(inputs, sizes)
    results = device.compile(model, precision=precision).run(feeds)
    for actual, expected in zip(results.values(), onnx_runtime(model)(feeds), strict=True):
        assert actual.dtype == np.float32
        assert np.linalg.norm(actual - expected) < limit * np.linalg.norm(expected)


def test_a_saved_program_gives_the_same_bits(device):
    program = device.compile(make_model(transformer, *TOKENS))
    program.save(device.folder / "model.pln")
    feeds = feeds_for(TOKENS, BATCHES[2])
    again = planish.load(device.folder / "model.pln", device.name).run(feeds)
    assert [y.tobytes() for y in again.values()] == [y.tobytes() for y in program.run(feeds).values()]


def test_more_inputs_than_a_kernel_can_take(device):
    device.check(lambda op, *parts: op.Concat(*parts, axis=0), *[Input(3)] * 600)
