"""Matrix products, convolutions and attention at awkward sizes, with stored and run-time operands."""

import numpy as np
import pytest
from harness import (
    BFLOAT16,
    Input,
    assert_agree,
    each,
    feeds_for,
    make_model,
    onnx_reference,
    onnx_runtime,
    random,
    weights,
)

MATRICES = [
    (1, 1, 1),
    (1, 70, 33),
    (5, 3, 1),
    (7, 17, 15),
    (16, 64, 64),
    (33, 129, 65),
    (130, 40, 200),
    (3, 2100, 50),
    (257, 300, 97),
]


@pytest.mark.parametrize(("m", "k", "n"), MATRICES)
def test_products_of_fixed_sizes(device, m, k, n):
    def build(op, a, b):
        return [op.MatMul(a, b), op.MatMul(a, random(k, n)), op.MatMul(random(m, k), b)]

    device.check(build, Input(m, k), Input(k, n))


@pytest.mark.parametrize("transposed", [(0, 0), (0, 1), (1, 0), (1, 1)], ids=str)
def test_one_product_serves_every_size(device, transposed):
    a, b = (
        Input(*(shape[::-1] if flag else shape)) for shape, flag in zip(["mk", "kn"], transposed, strict=True)
    )
    sizes = [dict(zip("mkn", size, strict=True)) for size in [*MATRICES, (0, 4, 3), (4, 0, 3), (4, 3, 0)]]
    device.check(
        lambda op, *x: op.Gemm(*x, transA=transposed[0], transB=transposed[1], alpha=0.5, beta=2.0),
        a, b, Input("n"), sizes=sizes, reference=onnx_reference,
    )  # fmt: skip


@pytest.mark.parametrize(("k", "n"), [(5, 3), (64, 100), (384, 384)])
def test_stored_weights_serve_every_row_count(device, k, n):
    device.check(
        lambda op, x: op.Relu(op.Gemm(x, weights(n, k), random(n), transB=1)),
        Input("m", k),
        sizes=each(m=[0, 1, 2, 5, 6, 7, 13, 16, 31, 64, 129, 600]),
    )


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((9,), (9,)),
        ((9,), (2, 9, 4)),
        ((2, 3, 9), (9,)),
        (("n", 5, 9), ("n", 9, 18)),
        ((3, 1, "n", 9), (4, 9, 5)),
        ((5, 9), ("n", 9, "n")),
        (("n", 1, 20), (1, 20, 1)),
    ],
    ids=str,
)
def test_vectors_and_batches(device, a, b):
    device.check(lambda op, a, b: [op.MatMul(a, b)], Input(*a), Input(*b), sizes=each(n=[1, 3, 20]))


def test_stored_batch_of_weights(device):
    device.check(lambda op, x: op.MatMul(x, random(3, 20, 35)), Input("n", 3, 7, 20), sizes=each(n=[1, 4]))


@pytest.mark.parametrize(
    "dtype", [np.dtype(name) for name in ["float64", "float16", "int32", "int64"]] + [BFLOAT16], ids=str
)
def test_products_in_other_types(device, dtype):
    a, b = random(37, 1000, dtype=dtype), random(1000, 45, dtype=dtype)
    for y in device.run(lambda op, x, y: [op.MatMul(x, y), op.MatMul(x, b)], a, b):
        assert_agree(y, (a.astype(float) @ b.astype(float)).astype(dtype))


def test_nan_and_infinity_stay_in_their_rows_and_columns(device):
    a, b = random(19, 21), random(21, 23)
    a[3, 20], a[18, 0], b[0, 22], b[20, 4] = np.nan, np.inf, np.nan, -np.inf
    device.check(lambda op, x, y: [op.MatMul(x, y), op.MatMul(x, b)], a, b)


@pytest.mark.parametrize(
    "equation",
    [
        "ij,jk",
        "bij,bkj->bik",
        "bhid,bhjd->bhij",
        "ii->i",
        "ij->",
        "i,j->ji",
        "...i,...i->...",
        "ij,jk,kl->li",
        "abc,cd->bda",
        "ij,k->i",
    ],
)
def test_einsum(device, equation):
    size = dict(zip("abcdhijkl.", [2, "n", 4, 9, 3, 5, 17, 6, 2, 2], strict=True))
    inputs = [Input(*(size[label] for label in term)) for term in equation.split("->")[0].split(",")]
    device.check(
        lambda op, *x: op.Einsum(*x, equation=equation),
        *inputs,
        sizes=each(n=[1, 3]),
        reference=onnx_reference,
    )


# Input channels, output channels, window, attributes.
CONVOLUTIONS = {
    "pointwise": (24, 40, [1, 1], {}),
    "pointwise_strided": (16, 33, [1, 1], {"strides": [2, 2]}),
    "3x3": (16, 32, [3, 3], {"pads": [1, 1, 1, 1]}),
    "3x3_wide": (64, 64, [3, 3], {"pads": [1, 1, 1, 1]}),
    "3x3_odd": (5, 7, [3, 3], {}),
    "stem": (3, 20, [7, 7], {"pads": [3, 3, 3, 3], "strides": [2, 2]}),
    "patches": (3, 24, [4, 4], {"strides": [4, 4]}),
    "uneven": (6, 1, [2, 3], {"pads": [0, 2, 1, 0], "strides": [1, 3]}),
    "overpadded": (4, 4, [1, 2], {"pads": [2, 3, 2, 3]}),
    "dilated": (8, 9, [3, 2], {"dilations": [2, 3], "pads": [2, 1, 2, 1]}),
    "same": (4, 6, [4, 3], {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    "grouped": (12, 18, [3, 3], {"group": 3, "pads": [1, 1, 1, 1]}),
    "depthwise": (32, 32, [3, 3], {"group": 32, "pads": [1, 1, 1, 1]}),
    "depthwise_odd": (19, 19, [5, 5], {"group": 19, "pads": [2, 2, 2, 2], "strides": [2, 2]}),
    "depthwise_multiplied": (5, 15, [3, 3], {"group": 5}),
    "1d": (10, 17, [5], {"pads": [4, 0], "dilations": [1]}),
    "1d_depthwise": (20, 20, [4], {"pads": [3, 3], "group": 20}),
    "3d": (4, 6, [3, 2, 3], {"pads": [1, 0, 1, 1, 1, 1], "strides": [1, 2, 2]}),
}


@pytest.mark.parametrize("form", ["fixed", "dynamic", "run_time_filter"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(device, name, form):
    inputs, outputs, window, attributes = CONVOLUTIONS[name]
    filter_ = weights(outputs, inputs // attributes.get("group", 1), *window)
    spatial = (["h", "w", 6] if form == "dynamic" else [9, 14, 6])[: len(window)]

    def build(op, x, given):
        return op.Relu(
            op.Conv(x, given if form == "run_time_filter" else filter_, random(outputs), **attributes)
        )

    device.check(build, Input("n", inputs, *spatial), filter_, sizes=each(n=[1, 3], h=[7, 20], w=[33, 8]))


@pytest.mark.parametrize(
    ("window", "attributes"),
    [
        ([2, 2], {"strides": [2, 2]}),
        ([4, 4], {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ([3, 3], {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 1]}),
        ([3, 6], {"strides": [1, 3], "dilations": [2, 1], "group": 2}),
        ([3, 4], {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ([16], {"strides": [8], "pads": [4, 4]}),
        ([2], {"strides": [3]}),
    ],
)
def test_transposed_convolutions(device, window, attributes):
    filter_, bias = weights(6, 5, *window), random(5 * attributes.get("group", 1))
    x = Input(2, 6, *["h", "w"][: len(window)])
    device.check(
        lambda op, x: op.ConvTranspose(x, filter_, bias, **attributes), x, sizes=each(h=[1, 6], w=[9, 4])
    )


def test_batch_items_never_mix(device):
    x = random(3, 16, 6, 6)
    x[1] = np.nan
    for groups in (1, 16):
        y = device.run(
            lambda op, x, g=groups: op.Conv(x, weights(16, 16 // g, 3, 3), pads=[1] * 4, group=g), x
        )
        assert (
            np.isnan(y).all(axis=(1, 2, 3)).tolist()
            == np.isnan(y).any(axis=(1, 2, 3)).tolist()
            == [False, True, False]
        )


@pytest.mark.parametrize("signed", [False, True])
def test_quantised_products_are_exact(device, signed):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, (2, 9, 8, 70)).astype(np.uint8)
    b, filter_ = (
        rng.integers(0, 256, shape).astype(np.int8 if signed else np.uint8)
        for shape in [(70, 21), (5, 9, 3, 3)]
    )
    zero = b.dtype.type(3)

    def build(op, x):
        return [
            op.MatMulInteger(x, b, np.uint8(100), zero),
            op.ConvInteger(x, filter_, np.uint8(7), zero, pads=[1] * 4),
        ]

    device.check(build, x, reference=onnx_reference)


ATTENTION_SIZES = each(b=[1, 2, 1, 3, 1, 2], q=[1, 7, 64, 33, 150, 2], k=[1, 19, 64, 130, 300, 37])


@pytest.mark.parametrize(("depth", "value_depth"), [(64, 64), (32, 32), (5, 3), (80, 24), (128, 128)])
@pytest.mark.parametrize("mask", ["none", "causal", "padding", "bias"])
def test_attention(device, mask, depth, value_depth):
    inputs = [Input("b", 4, "q", depth), Input("b", 2, "k", depth), Input("b", 2, "k", value_depth)]
    inputs += {"padding": [Input("b", 1, 1, "k", dtype="bool")], "bias": [Input(4, "q", "k")]}.get(mask, [])
    device.check(
        lambda op, *x: op.Attention(*x, is_causal=int(mask == "causal")),
        *inputs, sizes=ATTENTION_SIZES, opset=23, reference=onnx_reference,
    )  # fmt: skip


def test_attention_with_a_past(device):
    def build(op, x, past):
        return op.Attention(x, x, x, None, past, past, is_causal=1, q_num_heads=2, kv_num_heads=2, outputs=3)

    sizes = each(q=[5, 1, 3], p=[0, 5, 70])
    device.check(
        build, Input(2, "q", 32), Input(2, 2, "p", 16), sizes=sizes, opset=23, reference=onnx_reference
    )


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo("f").min, -10000])
def test_attention_whose_first_or_all_keys_are_hidden(device, hidden):
    bias = np.zeros((4, 1, 1, 200), "f")
    bias[1, ..., :170] = bias[2, ..., 3:] = bias[3] = hidden

    def build(op, q, k, v, bias):
        scores = op.Add(op.Mul(op.MatMul(q, op.Transpose(k, perm=[0, 1, 3, 2])), 0.25), bias)
        return op.MatMul(op.Softmax(scores), v)

    # Adding 10000 leaves scores three decimal places.
    tolerance = 2e-3 if hidden == -10000 else None
    device.check(
        build,
        Input(4, 2, "q", 16),
        Input(4, 2, 200, 16),
        Input(4, 2, 200, 16),
        bias,
        reference=onnx_reference,
        tolerance=tolerance,
        sizes=each(q=[9, 1, 2]),
    )


def test_runs_give_the_same_bits(device):
    inputs = [Input(3, 4000), Input(4000, 70)]
    program = device.compile(make_model(lambda op, a, b: [op.MatMul(a, b), op.ReduceSum(b)], *inputs))
    runs = {b"".join(y.tobytes() for y in program.run(feeds_for(inputs)).values()) for _ in range(10)}
    assert len(runs) == 1


@pytest.mark.parametrize(
    ("image", "outputs", "padding"), [((64, "h", "w"), 72, 1), ((200, 7, 7), 130, 1), ((96, 15, 30), 64, 0)]
)
def test_wide_3x3_convolutions_stay_close_to_float64(device, image, outputs, padding):
    taps = weights(outputs, image[0], 3, 3)

    def build(op, x):
        return op.Conv(op.Relu(x), taps, pads=[padding] * 4)

    program = device.compile(make_model(build, Input("n", *image)))
    for sizes in each(n=[1, 3, 2], h=[1, 9, 28], w=[2, 14, 5]):
        x = Input("n", *image).sample(sizes, 0)
        padded = np.pad(np.maximum(x, 0).astype(float), [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2])
        patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
        exact = np.einsum("nchwij,ocij->nohw", patches, taps.astype(float), optimize=True)
        (y,) = program.run({"x0": x}).values()
        assert np.linalg.norm(y - exact) < 3e-6 * np.linalg.norm(exact)


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-5), ("f16", 6e-3)])
def test_masks_that_hide_whole_tiles(device, hidden, precision, tolerance):
    queries, keys = np.ogrid[:700, :900]
    mask = np.where([keys <= queries + 200, (keys <= queries) & (keys > queries - 100)], 0, hidden)
    mask[0, 300, :250] = -1.5
    # This query sees all keys alike, if they are hidden by a number.
    mask[1, 10] = hidden if np.isfinite(hidden) else 0

    def build(op, query, key, value, bias):
        scores = op.Mul(op.MatMul(query, op.Transpose(key, perm=[0, 1, 3, 2])), 0.125)
        return op.MatMul(op.Softmax(op.Add(scores, bias)), value)

    inputs = (
        Input(2, 12, 700, 64),
        Input(2, 12, 900, 64),
        Input(2, 12, 900, 64),
        mask[:, None].astype(np.float32),
    )
    model, feeds = make_model(build, *inputs), feeds_for(inputs)
    (actual,) = device.compile(model, precision=precision).run(feeds).values()
    (expected,) = onnx_runtime(model)(feeds)
    errors = np.linalg.norm(actual - expected, axis=3) / np.linalg.norm(expected, axis=3)
    assert errors.max() <= tolerance


@pytest.mark.parametrize("rows", [1, 5, 200])
def test_infinities_keep_their_signs(device, rows):
    a, b = np.round(random(rows, 72) * 2), np.round(random(72, 40) * 2)
    a[0, 3], b[3, 7], b[60, 9], b[11] = np.inf, np.inf, -np.inf, random(40)
    a[-1, 11] = -np.inf
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(1)
    assert_agree(device.run(lambda op, x: op.MatMul(x, b), a), expected)
    assert_agree(device.run(lambda op, x, y: op.MatMul(x, y), a, b), expected)


def test_small_whole_numbers_multiply_exactly(device):
    a, b = (random(*shape, dtype="int32").astype(np.float32) for shape in [(150, 300), (300, 70)])
    np.testing.assert_array_equal(device.run(lambda op, x: op.MatMul(x, b), a), a @ b)
