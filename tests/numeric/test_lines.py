"""Scans, sorts and scatters, and the operators that are made of them."""

import numpy as np
import pytest
from harness import Input, each, f32, make_model, onnx_reference, random

import planish


def test_running_sums_along_every_axis(device):
    def build(op, x):
        return [
            op.CumSum(x, 0),
            op.Relu(op.CumSum(x, 1, exclusive=1)),
            op.CumSum(op.Transpose(x, perm=[2, 0, 1]), -1, reverse=1, exclusive=1),
            op.CumSum(x, 2, reverse=1),
        ]

    device.check(build, Input("a", "b", "c"), sizes=each(a=[1, 3, 2, 0], b=[1, 40, 2, 3], c=[1, 19, 5000, 4]))


def test_a_long_running_sum_of_integers_is_exact(device):
    x = random(3_000_000, dtype="int64") << 30
    np.testing.assert_array_equal(device.run(lambda op, x: op.CumSum(x, 0), x), np.cumsum(x))


@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
def test_top_k_is_stable(device, dtype):
    def build(op, x, k):
        return [*op.TopK(x, k, outputs=2), *op.TopK(x, k, axis=0, largest=0, outputs=2)]

    x = random(70, 300, dtype="int32").astype(dtype)
    device.check(build, x, Input(1, dtype="int64", below=70), reference=onnx_reference, opset=24)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "int32", "uint16", "uint32"])
def test_top_k_over_the_whole_range(device, dtype):
    x = np.frombuffer(np.random.default_rng(0).bytes(4004), dtype).copy()
    if x.dtype.kind == "f":
        x[np.isnan(x) | (np.abs(x) < np.finfo(dtype).tiny)] = 0
        x[::50] = -0.0

    def build(op, x):
        return [op.TopK(x, np.array([400]), largest=largest, outputs=2)[1] for largest in (0, 1)]

    for positions, sign in zip(device.run(build, x), (1, -1), strict=True):
        np.testing.assert_array_equal(positions, np.argsort(sign * x.astype(float), kind="stable")[:400])


def test_top_k_of_every_count(device):
    x = f32(2, np.nan, -np.inf, 7, 2, np.inf, -1)
    order = [1, 5, 3, 0, 4, 6, 2]
    program = device.compile(make_model(lambda op, x, k: op.TopK(x, k, outputs=2), x, np.array([0])))
    for k in range(8):
        values, positions = program.run({"x0": x, "x1": np.array([k])}).values()
        assert positions.tolist() == order[:k]
        np.testing.assert_array_equal(values, x[order[:k]])
    with pytest.raises(planish.Error, match=r"\(TopK\): the axis has too few elements"):
        program.run({"x0": x, "x1": np.array([8])})


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatters_take_repeated_indices_in_order(device, reduction):
    def build(op, x, rows, indices, updates):
        short = [op.Slice(tensor, [0], [5], [1]) for tensor in (indices, updates)]
        return [
            op.ScatterND(x, rows, updates, reduction=reduction),
            op.ScatterElements(x, indices, updates, reduction=reduction),
            op.ScatterElements(x, *short, reduction=reduction),
        ]

    indices = [Input("u", width, dtype="int64", below=6) for width in (1, 21)]
    sizes = each(n=[6, 700, 6], u=[30, 9, 0])
    device.check(build, Input("n", 21), *indices, Input("u", 21), sizes=sizes)


@pytest.mark.parametrize("index", [[0, 3], [2, 0], [0, -4]])
def test_a_scatter_checks_each_coordinate(device, index):
    with pytest.raises(planish.Error, match=r"\(ScatterND\): an index is out of range"):
        device.run(lambda op, *inputs: op.ScatterND(*inputs), random(2, 3), np.array([index]), f32(1))


def test_the_mean_of_scattered_integers_cannot_overflow(device):
    big = np.iinfo(np.int64).max
    inputs = np.array([big, -3]), np.array([0, 0, 1]), np.array([big, big - 1, -4])
    mean = device.run(lambda op, *xs: op.ScatterElements(*xs, reduction="mean"), *inputs, opset=29)
    assert mean.tolist() == [big - 1, -4]


def test_selecting_by_data(device):
    def build(op, x, mask):
        return [op.NonZero(op.Relu(x)), op.Compress(x, mask, axis=1), op.NonZero(op.Greater(x, 99.0))]

    device.check(build, Input("a", "b", 3), Input("b", dtype="bool"), sizes=each(a=[1, 4, 2], b=[1, 300, 0]))


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique(device, is_sorted):
    def build(op, x):
        return [
            *op.Unique(x, sorted=is_sorted, outputs=4),
            *op.Unique(x, axis=0, sorted=is_sorted, outputs=4),
        ]

    device.check(build, Input("n", 3, dtype="int64", below=3), sizes=each(n=[1, 9, 200]))


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(device, centred):
    def build(op, boxes, scores):
        return [
            op.NonMaxSuppression(op.Abs(boxes), scores, [most], [0.3], [least], center_point_box=centred)
            for most, least in [(7, -1.0), (2**62, 0.5), (5, 99.0)]
        ]

    device.check(build, Input(2, "n", 4), Input(2, 3, "n"), sizes=each(n=[1, 90]))


def test_determinants(device):
    device.check(
        lambda op, x: op.Det(x), Input(4, "n", "n"), sizes=each(n=[1, 2, 9]), reference=onnx_reference
    )
    assert device.run(lambda op, x: op.Det(x), f32([0, 1, 2], [0, 3, 4], [0, 5, 7])) == 0


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint8"])
@pytest.mark.parametrize("count", [1, 37, 3000, "all"])
def test_sorts_of_long_lines(device, dtype, count):
    def build(op, x):
        return op.TopK(x, op.Shape(x, start=1) if count == "all" else np.array([count]), outputs=2)[1]

    program = device.compile(make_model(build, Input(3, "n", dtype=dtype), opset=24))
    for length in (3000, 4097, 20011):
        x = (np.abs(random(3, length)) * 60).astype(dtype)
        (positions,) = program.run({"x0": x}).values()
        np.testing.assert_array_equal(
            positions, np.argsort(-x.astype(float), kind="stable")[:, : positions.shape[1]]
        )


@pytest.mark.parametrize("length", [1500, 5000, 20011])
def test_sorts_of_a_fixed_length(device, length):
    x = random(2, length).round(2)
    positions = device.run(lambda op, x: op.TopK(x, np.array([length]), largest=0, outputs=2)[1], x)
    np.testing.assert_array_equal(positions, np.argsort(x, kind="stable"))


def scattered(function, x, positions, updates):
    x = x.copy()
    with np.errstate(all="ignore"):
        function.at(x, positions, updates)
    return x


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("places", "width"), [(300, 1), (300, 3), (40_000, 1), (40_000, 5)])
def test_each_scattered_sum_is_as_accurate_as_its_own_terms_allow(device, dtype, places, width):
    generator = np.random.default_rng(0)
    positions = generator.integers(0, 300, 9001)
    scales = np.logspace(-25, 25, 300) ** (1 if dtype == "float32" else 11)
    updates = (random(9001, width, dtype="float64") * scales[positions, None]).astype(dtype)
    positions[:6], updates[:6, 0] = [0, 1, 2, 3, 3, 0], [np.inf, -np.inf, np.nan, np.inf, -np.inf, np.inf]
    x = np.zeros((places, width), dtype)
    sums = device.run(lambda op, *xs: op.ScatterND(*xs, reduction="add"), x, positions[:, None], updates)
    exact, sizes = (
        scattered(np.add, x.astype(np.longdouble), positions, terms) for terms in (updates, abs(updates))
    )
    np.testing.assert_array_equal(sums[:4, 0], [np.inf, -np.inf, np.nan, np.nan])
    assert (abs(sums[4:] - exact[4:]) <= 4 * np.finfo(dtype).eps * sizes[4:]).all()


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint32", "int64"])
def test_long_scatters_over_the_whole_range(device, dtype):
    generator = np.random.default_rng(0)
    x, updates = (
        np.frombuffer(generator.bytes(n * np.dtype(dtype).itemsize), dtype).copy() for n in (900, 2000)
    )
    functions = {"min": np.minimum, "max": np.maximum}
    if dtype == "float32":
        x[abs(x) < 1e-37], updates[abs(updates) < 1e-37] = 0, 0
    else:
        functions["add"] = np.add
    positions = generator.integers(0, 900, 2000)
    results = device.run(
        lambda op, *xs: [op.ScatterElements(*xs, reduction=kind) for kind in functions], x, positions, updates
    )
    for result, function in zip(results, functions.values(), strict=True):
        np.testing.assert_array_equal(result, scattered(function, x, positions, updates))
