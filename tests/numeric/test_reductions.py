"""Reductions, softmax, normalisation and pooling."""

import numpy as np
import pytest
from harness import BFLOAT16, Input, assert_agree, each, f32, make_model, onnx_reference, random

SIZES = each(n=[1, 3, 17, 2, 70], m=[1, 15, 64, 1025, 5])
AXES = [[0], [1], [2], [0, 2], [-1, 1], [0, 1, 2]]


@pytest.mark.parametrize("name", ["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"])
def test_reductions(device, name):
    device.check(
        lambda op, x: [
            getattr(op, f"Reduce{name}")(op.Add(x, 0.5), axes, keepdims=len(axes) % 2) for axes in AXES
        ],
        Input("n", 6, "m"),
        sizes=SIZES,
        tolerance=5e-5,
    )


@pytest.mark.parametrize("shape", [(1, 1, 3), (33, 2, 7), (2, 300, 16), (5, 1, 4099)], ids=str)
def test_reductions_of_fixed_shapes(device, shape):
    device.check(
        lambda op, x: [f(x, axes) for axes in AXES for f in (op.ReduceL1, op.ReduceMax)], Input(*shape)
    )


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64", "float64"])
def test_reductions_in_other_types(device, dtype):
    x = (random(19, 37, dtype="int64") * 13).astype(dtype)
    functions = {"Sum": np.add, "Prod": np.multiply, "Max": np.maximum, "Min": np.minimum}
    results = iter(
        device.run(
            lambda op, x: [
                getattr(op, f"Reduce{name}")(x, [axis], keepdims=0) for name in functions for axis in (0, 1)
            ],
            x,
        )
    )
    for name, function in functions.items():
        for axis in (0, 1):
            assert_agree(next(results), function.reduce(x, axis, dtype), note=name)


def test_any_and_all(device):
    x = random(50, 3, dtype="bool")
    some, every = device.run(
        lambda op, x: [op.ReduceMax(x, [1], keepdims=0), op.ReduceMin(x, [1], keepdims=0)], x
    )
    assert_agree(some, x.any(1))
    assert_agree(every, x.all(1))


@pytest.mark.parametrize("dtype", [np.dtype("float16"), BFLOAT16], ids=str)
def test_half_precision_accumulates_in_float32(device, dtype):
    x = np.ones((2, 8192), dtype) * np.array([[1], [100]], dtype)
    total, mean = device.run(
        lambda op, x: [op.ReduceSum(op.Gather(x, 0)), op.ReduceMean(x, [1], keepdims=0)], x
    )
    assert total.tolist() == [8192]
    assert mean.tolist() == [1, 100]


def test_a_long_sum_stays_accurate(device):
    x = np.abs(random(3_000_001))
    np.testing.assert_allclose(device.run(lambda op, x: op.ReduceSum(x), x), x.sum(dtype=float), rtol=1e-5)


def test_nan_and_infinity_pass_through_reductions(device):
    x = random(6, 37)
    x[0, 0] = x[1, 20] = x[2, 36] = np.nan
    x[3, 5], x[4] = np.inf, -np.inf

    def build(op, x):
        return [f(x, [axis]) for axis in (0, 1) for f in (op.ReduceMax, op.ReduceMin, op.ReduceSum)] + [
            op.Softmax(x),
            op.ArgMax(x, axis=1),
        ]

    device.check(build, x, reference=onnx_reference)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_positions_of_extremes(device, dtype):
    def build(op, x):
        return [
            f(x, axis=axis, select_last_index=last)
            for f in (op.ArgMax, op.ArgMin)
            for axis in (0, 1)
            for last in (0, 1)
        ]

    device.check(build, Input("n", "m", dtype=dtype), sizes=SIZES)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_running_totals(device, dtype):
    def build(op, x):
        x = op.Abs(x)
        return [op.CumSum(x, 1), op.CumSum(x, -1, exclusive=1, reverse=1), op.CumSum(x, 0, exclusive=1)]

    device.check(build, Input("n", "m", dtype=dtype), sizes=[*SIZES, {"n": 2, "m": 0}])


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_family(device, opset):
    def build(op, x):
        large = op.Mul(x, 30.0)
        return [op.Softmax(large, axis=axis) for axis in range(3)] + [op.LogSoftmax(large), op.Hardmax(x)]

    device.check(build, Input("n", 3, "m"), sizes=SIZES, opset=opset)


@pytest.mark.parametrize("width", [1, 5, 16, 100, 768, 5000, "m"])
def test_layer_norms_and_softmax_rows(device, width):
    def build(op, x, scale):
        return [
            *op.LayerNormalization(x, scale, scale, outputs=3),
            op.RMSNormalization(x, scale),
            op.Softmax(x),
        ]

    sizes = [*SIZES, {"n": 0, "m": 4}]
    device.check(build, Input("n", width), Input(width), sizes=sizes, opset=23, reference=onnx_reference)


def test_softmax_of_special_and_of_very_long_rows(device):
    program = device.compile(make_model(lambda op, x: op.Softmax(x), Input("n", "m")))
    special = np.tile(np.linspace(-100, 0, 70, dtype=np.float32), (5, 1))
    special[1, 3], special[2, 69], special[3, 40], special[4] = np.nan, np.inf, -np.inf, -np.inf
    for x in (special, random(2, 300_001)):
        with np.errstate(invalid="ignore"):
            weights = np.exp(x.astype(float) - x.max(1, keepdims=True))
        expected = weights / weights.sum(1, keepdims=True)
        atol = 1e-44 if device.keeps_subnormals() else 2e-38
        np.testing.assert_allclose(*program.run({"x0": x}).values(), expected, rtol=2e-5, atol=atol)


@pytest.mark.parametrize("offset", [0, 1000])
def test_group_norms_of_channels_that_lie_last(device, offset):
    scale, bias = random(20), random(20, seed=1)

    def build(op, x):
        y = op.Conv(x, np.eye(20, dtype=np.float32)[..., None, None])
        exported = op.InstanceNormalization(
            op.Reshape(y, [0, 4, -1]), np.ones(4, np.float32), np.zeros(4, np.float32)
        )
        return [op.Reshape(exported, op.Shape(y)), op.GroupNormalization(y, scale, bias, num_groups=4)]

    program = device.compile(make_model(build, Input("n", 20, "h", "w")))
    for shape in [(1, 20, 1, 1), (3, 20, 7, 5), (1, 20, 70, 90)]:
        x = np.round(random(*shape) * 8) / 8 + np.float32(offset)
        groups = x.astype(float).reshape(shape[0], 4, -1)
        plain = (
            (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
        ).reshape(shape)
        expected = [plain, plain * scale[:, None, None] + bias[:, None, None]]
        for actual, wanted in zip(program.run({"x0": x}).values(), expected, strict=True):
            assert_agree(actual, wanted.astype(np.float32))


def test_channel_norms(device):
    scale, bias = random(12), random(12, seed=1)

    def build(op, x):
        return [
            op.BatchNormalization(x, scale, bias, random(12, seed=2), np.abs(scale) + 0.1),
            op.InstanceNormalization(x, scale, bias),
            op.GroupNormalization(x, scale, bias, num_groups=3),
            op.LayerNormalization(x, random(12, 1, 1), axis=1),
            op.LRN(x, size=5, alpha=0.5),
            op.LpNormalization(x, axis=1),
        ]

    device.check(build, Input("n", 12, 5, "m"), sizes=each(n=[1, 3], m=[9, 20]))


WINDOWS = [
    {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]},
    {"kernel_shape": [2, 2], "strides": [2, 2]},
    {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [0, 1, 2, 0], "ceil_mode": 1},
    {"kernel_shape": [2, 3], "dilations": [2, 1], "pads": [1, 1, 1, 1]},
    {"kernel_shape": [3, 4], "strides": [2, 3], "auto_pad": "SAME_UPPER"},
    {"kernel_shape": [2, 3], "strides": [1, 2], "auto_pad": "SAME_LOWER"},
    {"kernel_shape": [4], "strides": [3], "pads": [2, 1]},
    {"kernel_shape": [2, 3, 2], "strides": [2, 1, 2], "pads": [1, 1, 0, 0, 1, 1]},
]


@pytest.mark.parametrize("window", WINDOWS, ids=range(len(WINDOWS)))
def test_pools(device, window):
    def build(op, x):
        averages = [op.AveragePool(x, count_include_pad=include, **window) for include in (0, 1)]
        return [
            *op.MaxPool(x, outputs=2, **window),
            *averages,
            op.LpPool(x, **window),
            op.GlobalAveragePool(x),
            op.GlobalMaxPool(x),
        ]

    spatial = ["h", "w", 5][: len(window["kernel_shape"])]
    device.check(build, Input("n", 19, *spatial), sizes=each(n=[1, 2, 1], h=[4, 7, 18], w=[5, 12, 35]))


@pytest.mark.parametrize(("window", "stride"), [(3, 1), (3, 2), (5, 1), (7, 1), (11, 3)])
@pytest.mark.parametrize("width", [6, 14, 15, "w"])
def test_depthwise_convolutions_in_strips(device, window, stride, width):
    """The first convolution puts the channels last, and every width leaves another remainder."""

    def build(op, x):
        x = op.Conv(x, random(19, 2, 1, 1))
        taps = random(19, 1, window, window) / window
        return op.Sigmoid(op.Conv(x, taps, group=19, pads=[window // 2] * 4, strides=[stride] * 2))

    sizes = each(w=[1, 2, 3, 4, 9, 23] if width == "w" else [width])
    device.check(build, Input(2, 2, 5, width), sizes=sizes)


def test_max_pool_pads_with_nothing(device):
    window = {"kernel_shape": [3], "pads": [1, 1]}
    for x in (f32([[-5, -7, -np.inf]]), np.int8([[[-128, -128, -3]]])):
        device.check(lambda op, x: op.MaxPool(x, **window), x)
