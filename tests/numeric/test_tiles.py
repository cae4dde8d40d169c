"""bfloat16 and byte products in AMX's registers and AVX-512's dot products: emulated, and real if present."""

import numpy as np
import pytest
from harness import BFLOAT16, Device, Input, assert_agree, each, feeds_for, make_model, onnx_runtime, random

import planish

NEEDS = {"cpu:amx-emulated": "avx2", "cpu:avx512bf16": "avx512bf16", "cpu:amx": "amx-tile"}


@pytest.fixture(params=NEEDS)
def device(request, tmp_path):
    if NEEDS[request.param] not in planish.capabilities("cpu").features:
        pytest.skip(f"this processor lacks {NEEDS[request.param]}")
    return Device("cpu", request.param, tmp_path)


def rounded(x):
    return x.astype(BFLOAT16).astype(np.float32)


def check_rounded(device, build, *inputs, sizes, given=lambda x: x):
    """One product's sums are those of float32, from operands that are rounded."""
    model = make_model(build, *inputs)
    program, expect = device.compile(model, precision="bf16"), onnx_runtime(model)
    for chosen in sizes:
        feeds = feeds_for(inputs, chosen)
        (expected,) = expect({name: rounded(x) for name, x in feeds.items()})
        assert_agree(
            *program.run({name: given(x) for name, x in feeds.items()}).values(), expected, note=str(chosen)
        )


@pytest.mark.parametrize(
    ("depth", "columns"), [(6, 50), (24, 40), (32, 16), (64, 1536), (70, 37), (192, 96), (1056, 160)]
)
def test_products_with_weights(device, depth, columns):
    right, bias = rounded(random(depth, columns)), random(columns)
    sizes = each(n=[0, 1, 16, 17, 32, 33, 48, 77, 530])
    check_rounded(device, lambda op, x: op.Add(op.MatMul(x, right), bias), Input("n", depth), sizes=sizes)


def test_products_of_two_inputs(device):
    inputs = Input(2, "k", "m"), Input(2, "k", "n")

    def build(op, x, y):
        return op.MatMul(op.Transpose(op.Concat(x, x, axis=1), perm=[0, 2, 1]), op.Concat(y, y, axis=1))

    check_rounded(device, build, *inputs, sizes=each(m=[33, 5, 64], n=[70, 1, 32], k=[45, 1, 32]))


@pytest.mark.parametrize(
    ("channels", "window", "attributes"),
    [
        (64, 3, {"pads": [1] * 4}),
        (20, 3, {"pads": [2, 0, 1, 3], "dilations": [2, 1]}),
        (3, 7, {"pads": [3] * 4, "strides": [2, 2]}),
        (1, 6, {}),
        (512, 3, {"pads": [1] * 4}),
        (32, 1, {"strides": [2, 2]}),
        (2, 3, {"pads": [1] * 4}),
        (16, 3, {"pads": [1] * 4, "group": 2}),
    ],
)
def test_convolutions(device, channels, window, attributes):
    """The image is rounded beforehand, since odd windows may stay in float32."""
    taps = rounded(random(40 if channels < 256 else 256, channels, window, window))
    image = Input("n", channels * attributes.get("group", 1), 11, "w")
    check_rounded(
        device,
        lambda op, x: op.Conv(x, taps, **attributes),
        image,
        sizes=each(n=[1, 2], w=[16, 9]),
        given=rounded,
    )


def test_a_row_that_is_not_finite_spoils_no_other(device):
    right = rounded(random(40, 20))
    program = device.compile(make_model(lambda op, x: op.MatMul(x, right), Input("n", 40)), precision="bf16")
    x = rounded(random(50, 40))
    x[[0, 33]] = [[np.nan], [np.inf]]
    with np.errstate(invalid="ignore"):
        assert_agree(*program.run({"x0": x}).values(), x @ right)


@pytest.mark.parametrize(("depth", "columns"), [(20, 37), (64, 16), (201, 70), (384, 96)])
def test_products_of_bytes_are_exact(device, depth, columns):
    right = np.random.default_rng(0).choice(np.int8([-128, 127, -3, 50]), (depth, columns))
    build = lambda op, x: op.MatMulInteger(x, right, np.uint8(3))  # noqa: E731
    program = device.compile(make_model(build, Input("n", depth, dtype="uint8")))
    for rows in (1, 16, 27, 96, 101):
        x = np.random.default_rng(rows).choice(np.uint8([0, 255, 128, 7]), (rows, depth))
        assert_agree(*program.run({"x0": x}).values(), (x.astype(np.int32) - 3) @ right)


def test_convolutions_of_bytes_are_exact(device):
    taps = random(24, 12, 3, 3, dtype="int8")
    image = Input(2, 12, 9, "w", dtype="uint8", below=256)
    device.check(
        lambda op, x: op.ConvInteger(x, taps, np.uint8(7), pads=[1] * 4), image, sizes=each(w=[3, 16])
    )


@pytest.mark.parametrize(("depth", "columns"), [(64, 64), (20, 40)])
def test_attention(device, depth, columns):
    def build(op, q, k, v, bias):
        scores = op.Mul(op.MatMul(q, op.Transpose(k, perm=[0, 1, 3, 2])), depth**-0.5)
        return op.MatMul(op.Softmax(op.Add(scores, bias)), v)

    inputs = (
        Input(2, 2, "m", depth),
        Input(2, 2, "n", depth),
        Input(2, 2, "n", columns),
        Input(2, 1, "m", "n"),
    )
    model = make_model(build, *inputs)
    program, expect = device.compile(model, precision="bf16"), onnx_runtime(model)
    for sizes in each(m=[1, 3, 32, 50, 130, 17], n=[40, 1, 64, 48, 197, 16]):
        feeds = {name: rounded(x) for name, x in feeds_for(inputs, sizes).items()}
        feeds["x3"][..., 1::3] = -np.inf
        # What remains is the rounding of the softmax's weights.
        assert_agree(*program.run(feeds).values(), *expect(feeds), tolerance=2e-2, note=str(sizes))


def test_a_cast_keeps_subnormal_numbers(device):
    x = random(64) * np.float32(1e-39)
    np.testing.assert_array_equal(device.run(lambda op, x: op.Cast(x, to=16), x), x.astype(BFLOAT16))
