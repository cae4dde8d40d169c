"""Small graphs of the kinds that inference engines get wrong, with the right numbers written out."""

import numpy as np
import onnx
import pytest
from harness import Input, Recorder, assert_agree, f32, make_model, random

import planish

INT64 = np.iinfo(np.int64)


def assert_values(actual, expected):
    assert_agree(actual, np.array(expected, actual.dtype), 1e-4)


def test_bias_that_broadcasts_the_product(device):
    y = device.run(
        lambda op, x: op.Add(op.MatMul(x, [[1.0], [2.0], [3.0]]), [[10.0, 20, 30, 40]]), np.eye(3, dtype="f")
    )
    assert_values(y, [[11, 21, 31, 41], [12, 22, 32, 42], [13, 23, 33, 43]])


def test_spelled_out_layer_norm_with_one_element_parameters(device):
    def build(op, x):
        centred = op.Sub(x, op.ReduceMean(x, [-1]))
        spread = op.Sqrt(op.Add(op.ReduceMean(op.Pow(centred, 2.0), [-1]), 1e-5))
        return op.Add(op.Mul(op.Div(centred, spread), [2.0]), [1.0])

    assert_values(device.run(build, f32([1, 2, 3, 4])), [[-1.6833, 0.1056, 1.8944, 3.6833]])


def test_half_precision_algebra_does_not_overflow(device):
    y = device.run(
        lambda op, x: op.Div(x, op.Sqrt(op.Add(op.Mul(x, x), np.float16(1e-4)))), np.float16([0, 1])
    )
    assert_values(y, [0, 1])


@pytest.mark.parametrize("rows", [0, "n"])
def test_merged_reshapes_with_zeros(device, rows):
    model = make_model(
        lambda op, x: op.Reshape(op.Reshape(x, [2, 2, -1]), [0, 0, 5], allowzero=1), Input(rows, 4, 2)
    )
    (y,) = device.compile(model).run({"x0": random(0, 4, 2)}).values()
    assert y.shape == (0, 0, 5)


@pytest.mark.parametrize(
    ("row", "expected"),
    [([1234] * 256, [0] * 256), ([50000, 50001, 50002, 50003], [-1.3416, -0.4472, 0.4472, 1.3416])],
)
def test_variance_does_not_cancel(device, row, expected):
    def build(op, x):
        ones, zeros = np.ones(len(row), "f"), f32(0)
        by_channel = op.Reshape(x, [1, 1, -1])
        return [
            op.LayerNormalization(x, ones),
            op.Flatten(op.InstanceNormalization(by_channel, f32(1), zeros)),
            op.Flatten(op.GroupNormalization(by_channel, f32(1), zeros, num_groups=1)),
        ]

    for y in device.run(build, f32(row)):
        assert_values(y, [expected])


def test_fully_masked_row(device):
    inputs = (
        np.zeros((1, 1, 2, 1), "f"),
        f32(2, 4).reshape(1, 1, 2, 1),
        np.array([[True, True], [False, False]]),
    )

    def build(op, q, v, mask):
        scores = op.Add(op.MatMul(q, op.Transpose(q, perm=[0, 1, 3, 2])), op.Where(mask, 0.0, -np.inf))
        return [op.Attention(q, q, v, mask), op.MatMul(op.Softmax(scores), v)]

    fused, spelled_out = device.run(build, *inputs, opset=23)
    assert_values(fused.ravel(), [3, 0])
    assert_values(spelled_out.ravel(), [3, np.nan])


def test_masked_attention_keeps_a_nan_query(device):
    q, v = f32(np.nan, 0).reshape(1, 1, 2, 1), f32(2, 4).reshape(1, 1, 2, 1)
    y = device.run(lambda op, *x: op.Attention(*x), q, np.zeros_like(v), v, np.ones((2, 2), bool), opset=23)
    assert_values(y.ravel(), [np.nan, 3])


def test_causal_alignment(device):
    inputs = np.zeros((1, 1, 1, 1), "f"), np.zeros((1, 1, 3, 1), "f"), f32(1, 2, 6).reshape(1, 1, 3, 1)
    assert_values(device.run(lambda op, *x: op.Attention(*x, is_causal=1), *inputs, opset=23).ravel(), [1])


def test_8_bit_products_do_not_saturate(device):
    def build(op, x):
        filter_ = np.full((1, 2, 1, 1), 127, np.int8)
        return op.QLinearConv(x, 1.0, np.uint8(0), filter_, 1.0, np.int8(0), 1024.0, np.uint8(0))

    assert_values(device.run(build, np.full((1, 2, 1, 1), 255, np.uint8)).ravel(), [63])


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("columns", [3, 0])
def test_empty_reductions(device, dynamic, columns):
    identities = {"ReduceSum": 0, "ReduceProd": 1, "ReduceMax": -np.inf, "ReduceMin": np.inf, "ReduceL2": 0}
    model = make_model(
        lambda op, x: [getattr(op, name)(x, [0], keepdims=0) for name in identities],
        Input("n", "m") if dynamic else Input(0, columns),
    )
    results = device.compile(model).run({"x0": random(0, columns)})
    for y, identity in zip(results.values(), identities.values(), strict=True):
        assert_values(y, [identity] * columns)


@pytest.mark.parametrize("length", [5, "n"])
def test_extreme_slice_bounds(device, length):
    bounds = [
        (-1, INT64.max, -1),
        (-1, INT64.min, -1),
        (INT64.min, INT64.max, INT64.max),
        (INT64.max, INT64.min, INT64.min),
    ]
    model = make_model(
        lambda op, x: [op.Slice(x, [a], [b], [0], [step]) for a, b, step in bounds], Input(length)
    )
    results = device.compile(model).run({"x0": f32(0, 1, 2, 3, 4)})
    assert [y.tolist() for y in results.values()] == [[], [4, 3, 2, 1, 0], [0], [4]]


def test_negative_indices(device):
    indices = np.array([-1, -3, 1])
    for y in device.run(lambda op, x, i: [op.Gather(x, i), op.Gather(x, indices)], f32(10, 20, 30), indices):
        assert_values(y, [30, 10, 20])


@pytest.mark.parametrize("rows", [65537, "n"])
def test_offsets_past_2_to_the_31(device, rows):
    table = np.zeros((65537, 32768), np.uint8)
    table[-1] = random(32768, dtype="uint8")
    model = make_model(
        lambda op, x, i: [op.Gather(x, i), op.Gather(x, -1)], Input(rows, 32768, dtype="uint8"), np.array(0)
    )
    program, feeds = device.compile(model), {"x0": table, "x1": np.array(65536)}
    if planish.capabilities(device.name).max_tensor_bytes < table.nbytes:
        with pytest.raises(planish.Error, match=r"cannot allocate .* it gives at most"):
            program.run(feeds)
        return
    for y in program.run(feeds).values():
        assert_agree(y, table[-1])


def test_signs_of_remainders(device):
    a, b = np.array([-7, 7, -7]), np.array([3, -3, -3])
    results = device.run(
        lambda op, x, y: [op.Mod(*pair, fmod=fmod) for fmod in (0, 1) for pair in ((x, y), (a, b))], a, b
    )
    assert [y.tolist() for y in results] == [[2, -2, -1]] * 2 + [[-1, 1, -1]] * 2


def test_ceil_mode_divisor(device):
    window = {"kernel_shape": [3], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    y = device.run(lambda op, x: op.AveragePool(x, count_include_pad=1, **window), f32([[1, 2, 3, 4, 5, 6]]))
    assert_values(y.ravel(), [1, 3, 5, 3])


def test_no_window_starts_in_the_padding(device):
    window = {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    largest, mean = device.run(
        lambda op, x: [op.MaxPool(x, **window), op.AveragePool(x, **window)], f32([[1, 2, 3, 4, 5]]), opset=22
    )
    assert_values(largest.ravel(), [1, 3, 5])
    assert_values(mean.ravel(), [1, 2.5, 4.5])


def test_resize_rounding(device):
    y = device.run(lambda op, x: op.Resize(x, None, [2.0, 2.0], nearest_mode="floor"), f32([1, 2], [3, 4]))
    assert_values(y, [[1, 1, 1, 2]] * 3 + [[3, 3, 3, 4]])


def test_outputs_that_alias(device):
    x, stored = f32(1, -2, 3), f32(4, 5, 6)

    def build(op, x):
        y = op.Neg(x)
        return [x, op.Identity(x), op.constant(stored), y, op.Identity(y), op.Reshape(y, [3])]

    program = device.compile(make_model(build, x))
    for _ in range(2):
        for y, expected in zip(
            program.run({"x0": x}).values(), [[1, -2, 3]] * 2 + [[4, 5, 6]] + [[-1, 2, -3]] * 3, strict=True
        ):
            assert y.tolist() == expected
            y[:] = 0


def branch(prefix, build):
    op = Recorder(prefix)
    return op.graph([], build(op))


@pytest.mark.parametrize(("rows", "expected"), [(1, [11, 22]), (2, [10, 20, 1])])
def test_branches_read_their_parent_and_differ_in_shape(device, rows, expected):
    def build(op, x):
        stored = op.constant(f32(10, 20))
        return op.If(
            op.Equal(op.Gather(op.Shape(x), 0), 1),
            then_branch=branch("then", lambda op: op.Add(op.Gather(x, 0), stored)),
            else_branch=branch("else", lambda op: op.Concat(stored, [1.0], axis=0)),
        )

    assert_values(device.run(build, np.tile(f32(1, 2), (rows, 1))), expected)


def test_nan_passes_through_clamps_and_extremes(device):
    def build(op, x):
        return [op.Relu(x), op.Sign(x), op.Clip(x, 0.0, 1.0), op.ReduceMax(x, [1]), op.ReduceMin(x, [1])]

    for y in device.run(build, np.where(np.eye(19), np.nan, 2).astype("f")):
        assert np.isnan(y).any(axis=1).all()


def test_ties_round_to_even(device):
    def build(op, x):
        return [op.Round(x), op.Round(op.Sigmoid(op.Sub(x, x))), op.QuantizeLinear(x, 1.0, np.int8(0))]

    rounded, half, quantized = device.run(build, f32(0.5, 1.5, 2.5, -0.5, -2.5))
    assert rounded.tolist() == quantized.tolist() == [0, 2, 2, 0, -2]
    assert not half.any()


def test_equal_elements_keep_their_order(device):
    def build(op, x):
        return [op.TopK(x, [3], outputs=2)[1], op.ArgMax(x), op.ArgMax(x, select_last_index=1)]

    assert [y.tolist() for y in device.run(build, np.tile(f32(1, 7, 7), 11))] == [[1, 2, 4], [1], [32]]


def test_an_output_from_inside_a_pattern(device):
    def build(op, x):
        centred = op.Sub(x, op.ReduceMean(x, [-1]))
        variance = op.ReduceMean(op.Mul(centred, centred), [-1])
        return [op.Div(centred, op.Sqrt(op.Add(variance, 1e-5))), centred, variance]

    device.check(build, Input(3, 20))


def test_casts_that_lose_something_are_kept(device):
    def build(op, x):
        return [op.Cast(op.Cast(x, to=narrow), to=1) for narrow in (6, 9, 10)]

    results = device.run(build, f32(-2.75, 0, 2049))
    assert [y.tolist() for y in results] == [[-2, 0, 2049], [1, 0, 1], [-2.75, 0, 2048]]


def test_algebra_that_holds_only_for_finite_numbers(device):
    for y in device.run(lambda op, x: [op.Mul(x, 0.0), op.Sub(x, x), op.Div(x, x)], f32(np.inf, np.nan)):
        assert np.isnan(y).all()


def test_an_identity_that_broadcasts(device):
    results = device.run(lambda op, x: [op.Mul(x, np.ones((2, 1), "f")), op.Add(x, [[0.0]])], f32(3, 4))
    assert [y.tolist() for y in results] == [[[3, 4], [3, 4]], [[3, 4]]]


def test_64_bit_integers_do_not_pass_through_floats(device):
    def build(op, x):
        return [op.Div(x, -3), op.Max(x, 2**53), op.ReduceSum(x), op.Pow(op.Sub(x, 2**53), 39)]

    results = device.run(build, np.array([2**53 + 3]))
    assert [y.item() for y in results] == [-((2**53 + 3) // 3), 2**53 + 3, 2**53 + 3, 3**39]


def test_padding_is_not_folded_where_it_differs(device):
    def build(op, x):
        pads, w = [0, 0, 1, 1, 0, 0, 1, 1], random(4, 4, 3, 3)
        return [
            op.MaxPool(op.Pad(op.Neg(op.Abs(x)), pads), kernel_shape=[3, 3]),
            op.Conv(op.Pad(x, pads, 2.0), w),
            op.Conv(op.Add(x, 1.0), w, pads=[1, 1, 1, 1]),
            op.Conv(op.Pad(x, [0, 0, -1, 2, 0, 0, 0, -1]), w),
        ]

    device.check(build, Input(1, 4, 6, 7))


def test_a_slope_for_each_channel_broadcasts_from_the_end(device):
    device.check(lambda op, x: [op.PRelu(x, random(4)), op.PRelu(x, random(4, 1, 1))], Input(1, 4, 4, 4))


def save_with_external_data(folder):
    folder.mkdir()
    model = make_model(lambda op, x: op.Add(x, random(300)), Input(300))
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    return folder / "m.onnx"


def test_symlinked_weights(tmp_path):
    save_with_external_data(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name, blob in [("m.onnx", "1f"), ("m.data", "2e")]:
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    (y,) = planish.compile(tmp_path / "snapshot/m.onnx").run({"x0": np.zeros(300, "f")}).values()
    assert_agree(y, random(300))


@pytest.mark.parametrize("location", ["{outside}", "../m.data", "sub/../../m.data", "..\\m.data"])
def test_external_data_stays_in_the_folder(tmp_path, location):
    path = save_with_external_data(tmp_path / "model")
    outside = (tmp_path / "model/m.data").rename(tmp_path / "m.data")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(outside=outside)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(planish.Error, match=r"tensor 'c0' .* outside the model's folder"):
        planish.compile(path)
