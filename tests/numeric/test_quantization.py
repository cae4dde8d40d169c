"""Quantised products against arithmetic in NumPy, and packed weights against ONNX Runtime."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from harness import Device, Input, assert_agree, each, f32, make_model, onnx_reference, random, weights
from ml_dtypes import float4_e2m1fn, float8_e4m3fn, iinfo, int2, int4, uint4
from onnx import TensorProto

import planish

MS = {"domain": "com.microsoft"}
PAIRS = pytest.mark.parametrize(("left", "right"), list(itertools.product(["uint8", "int8"], repeat=2)))
# On both sides of where the CPU turns from decoding in registers to decoding panels.
ROWS = each(m=[1, 2, 3, 4, 5, 19, 400])


def codes(*shape, dtype="uint8", seed=0):
    """Over the type's whole range."""
    limits = iinfo(np.dtype(dtype))
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(*shape, dtype="float32"):
    return ((np.abs(random(*shape, seed=5)) + 0.5) / 64).astype(dtype)


def wide(x):
    return np.asarray(x).astype(np.int64)


def growth(device, build, *inputs):
    """The artifact's size over that of the model's file."""
    device.compile(make_model(build, *inputs)).save(device.folder / "model.pln")
    return (device.folder / "model.pln").stat().st_size / (device.folder / "model.onnx").stat().st_size


@PAIRS
@pytest.mark.parametrize(("depth", "columns"), [(256, 80), (131, 150), (1, 100), (9000, 50)])
def test_integer_products_are_exact(device, left, right, depth, columns):
    b, zero_b = codes(depth, columns, dtype=right), codes(columns, dtype=right, seed=1)
    program = device.compile(
        make_model(
            lambda op, a, zero_a: op.MatMulInteger(a, b, zero_a, zero_b),
            Input("m", depth, dtype=left),
            Input(dtype=left),
        )
    )
    for rows in (1, 3, 8, 37):
        a, zero_a = codes(rows, depth, dtype=left), codes(1, dtype=left, seed=rows).reshape(())
        (actual,) = program.run({"x0": a, "x1": zero_a}).values()
        assert_agree(actual, ((wide(a) - zero_a) @ (wide(b) - zero_b)).astype(np.int32))


@PAIRS
def test_extreme_bytes_do_not_saturate(device, left, right):
    a, b = (
        np.resize([np.iinfo(t).min, np.iinfo(t).max], (70, 1)).repeat(512, 1).astype(t) for t in (left, right)
    )
    actual = device.run(lambda op, x: op.MatMulInteger(x, b.T.copy()), a)
    assert_agree(actual, (wide(a) @ wide(b).T).astype(np.int32))


@pytest.mark.parametrize("rows", [10, 200])
def test_a_product_of_constant_bytes(device, rows):
    a, b = codes(rows, 131), codes(131, rows, dtype="int8")
    actual = device.run(lambda op, x: op.Add(x, op.MatMulInteger(a, b)), np.ones(1, np.int32))
    assert_agree(actual, (wide(a) @ wide(b) + 1).astype(np.int32))


def near_16_bits(rows, depth, zero):
    """A few sets of elements that meet in a 16-bit sum total just what it holds, or a little more."""
    rng = np.random.default_rng([rows, depth, zero])
    totals = rng.choice([126, 127, 128, 129, 130, 254, 255, 256, 257, 258], (rows, depth // 16, 2))
    whole = rng.multinomial(totals, rng.dirichlet([0.3] * 8, totals.shape))
    halves = np.concatenate([rng.multinomial(totals, [0.25] * 4) for _ in range(2)], -1)
    shares = np.choose(rng.integers(0, 16, (*totals.shape, 1)), [whole, halves, 0], mode="clip")
    shares *= rng.choice([-1, 1], (*totals.shape, 1)) if zero else 1
    centered = shares.reshape(rows, -1, 2, 4, 2).swapaxes(2, 3).reshape(rows, depth)
    return np.clip(centered + zero, 0, 255).astype(np.uint8)


@pytest.mark.parametrize("zero", [0, 1, 131])
@pytest.mark.parametrize(("target", "flag"), [("cpu:avx2", "avx2"), ("cpu:avx512", "avx512bw")])
def test_sums_in_16_bits_never_overflow(tmp_path, target, flag, zero):
    if flag not in Path("/proc/cpuinfo").read_text():
        pytest.skip(f"needs {flag}")
    b = codes(288, 75, dtype="int8")
    b[:, ::5], b[:, 1::5] = -128, 127
    kernel = b.T.reshape(75, 3, 3, 32).transpose(0, 3, 1, 2).copy()

    def build(op, a, image):
        planes = op.Transpose(image, perm=[0, 3, 1, 2])
        return [
            op.MatMulInteger(a, b, np.uint8(zero)),
            op.ConvInteger(planes, kernel, np.uint8(zero), pads=[1] * 4),
        ]

    model = make_model(build, Input("m", 288, dtype="uint8"), Input(1, "h", 5, 32, dtype="uint8"))
    program = Device("cpu", target, tmp_path).compile(model)
    for rows in (1, 2, 3, 5, 6, 100):
        feeds = {
            "x0": near_16_bits(rows, 288, zero),
            "x1": near_16_bits(rows, 160, zero).reshape(1, -1, 5, 32),
        }
        for actual, expected in zip(program.run(feeds).values(), onnx_reference(model)(feeds), strict=True):
            assert_agree(actual, expected)
    assert sum("in 16 bits" in row["description"] for row in program.profile(feeds)) == 2


@pytest.mark.skipif("avx512bw" not in Path("/proc/cpuinfo").read_text(), reason="needs AVX-512")
def test_bytes_on_avx512_without_vnni(tmp_path):
    a, b = codes(19, 131), codes(131, 150, dtype="int8")
    actual = Device("cpu", "cpu:avx512", tmp_path).run(lambda op, x: op.MatMulInteger(x, b), a)
    assert_agree(actual, (wide(a) @ wide(b)).astype(np.int32))


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(77), np.int8(-7)], ids=repr)
def test_a_product_is_rounded_on_its_way_through_bytes(device, zero):
    a, b, limits = codes(9, 40) // 16, codes(40, 24, dtype="int8") // 8, np.iinfo(zero.dtype)

    def build(op, x):
        y = op.MatMul(op.DequantizeLinear(x, 1.0), op.DequantizeLinear(b, 1.0))
        return [op.DequantizeLinear(op.QuantizeLinear(y, scale, zero), 3.0, zero) for scale in (4.0, 7.0)]

    for actual, scale in zip(device.run(build, a), (4, 7), strict=True):
        stored = np.clip(np.rint(wide(a) @ wide(b) / scale) + zero, limits.min, limits.max)
        assert_agree(actual, (3 * (stored - zero)).astype(np.float32))


@PAIRS
def test_both_operands_and_every_size_at_run_time(device, left, right):
    inputs = [Input(2, "m", "k", dtype=left), Input(2, "k", "n", dtype=right), Input(2, "m", 1, dtype=left)]
    program = device.compile(
        make_model(lambda op, a, b, zero: op.MatMulInteger(a, b, zero, np.array(7, right)), *inputs)
    )
    for m, k, n in [(1, 1, 1), (9, 7, 70), (30, 64, 5), (3, 0, 2)]:
        a, b, zero = codes(2, m, k, dtype=left), codes(2, k, n, dtype=right), codes(2, m, 1, dtype=left)
        (actual,) = program.run({"x0": a, "x1": b, "x2": zero}).values()
        assert_agree(actual, ((wide(a) - zero) @ (wide(b) - 7)).astype(np.int32))


@PAIRS
@pytest.mark.parametrize(
    ("channels", "group", "zero"), [(3, 1, None), (32, 1, 0), (16, 2, 9), (24, 24, None)]
)
def test_padding_of_integer_convolutions_stands_for_zero(device, left, right, channels, group, zero):
    x, kernel = codes(2, 9, 8, channels, dtype=left), codes(24, channels // group, 3, 3, dtype=right)
    zero_x, zero_w = np.array(77 if zero is None else zero, left), codes(24, dtype=right)
    window = {"pads": [1, 2, 0, 1], "strides": [1, 2], "group": group}

    def convolve(op, image, given):
        planes = op.Transpose(image, perm=[0, 3, 1, 2])
        return op.ConvInteger(planes, kernel, given if zero is None else zero_x, zero_w, **window)

    centered = (wide(x) - zero_x).transpose(0, 3, 1, 2).astype(float)
    taps = (wide(kernel) - zero_w.reshape(-1, 1, 1, 1)).astype(float)
    (expected,) = onnx_reference(make_model(lambda op: op.Conv(centered, taps, **window)))({})
    assert_agree(device.run(convolve, x, zero_x), expected.astype(np.int32))


@PAIRS
def test_products_between_dequantizations(device, left, right):
    def build(op, x):
        def through_bytes(value, scale, zero):
            zero = np.array(zero, left)
            return op.DequantizeLinear(op.QuantizeLinear(value, scale, zero), scale, zero)

        def weight(*shape):
            zeros = codes(shape[0], dtype=right, seed=2)
            return op.DequantizeLinear(codes(*shape, dtype=right), scales(shape[0]), zeros, axis=0)

        y = through_bytes(x, 0.03125, 100)
        return [
            op.Conv(y, weight(40, 48, 3, 3), random(40), pads=[1] * 4),
            op.Conv(y, weight(48, 1, 3, 3), pads=[1] * 4, group=48),
            op.Gemm(op.Flatten(y), weight(21, 48 * 30), transB=1),
        ]

    device.check(build, Input("n", 48, 5, 6), sizes=each(n=[1, 3]), tolerance=1e-4)


def test_scales_along_the_depth_are_not_factored_out(device):
    def build(op, x):
        w = op.DequantizeLinear(codes(200, 100, dtype="int8"), scales(200), axis=0)
        return op.MatMul(op.DequantizeLinear(x, 0.5), w)

    device.check(build, Input(7, 200, dtype="uint8"))


def test_a_float_sum_of_bytes_does_not_wrap(device):
    a = np.full((2, 80000), 255, np.uint8)
    b = np.tile(np.array([127, -128], np.int8), (80000, 1))
    actual = device.run(lambda op, x: op.MatMul(op.DequantizeLinear(x, 2.0), op.DequantizeLinear(b, 0.5)), a)
    assert_agree(actual, (wide(a) @ wide(b)).astype(np.float32), 1e-3)


@pytest.mark.parametrize("shape", [(), (5,), (3, 70), (2, 3, 4, 5)])
@pytest.mark.parametrize("offset", [0, 9, -9])
def test_dynamic_quantization(device, shape, offset):
    device.check(
        lambda op, x: op.DynamicQuantizeLinear(x, outputs=3), np.asarray(random(*shape) + np.float32(offset))
    )


def test_dynamic_quantization_of_zeros(device):
    device.check(lambda op, x: op.DynamicQuantizeLinear(x, outputs=3), np.zeros((3, 4), np.float32))


@pytest.mark.parametrize("right", ["uint8", "int8"])
def test_fused_integer_products(device, right):
    # Seven bits, since ONNX Runtime saturates on some processors.
    b, zero, scale, bias = (
        codes(96, 200, dtype=right) // 2,
        codes(200, dtype=right) // 2,
        scales(200),
        random(200),
    )

    def build(op, x):
        a, scale_a, zero_a = op.DynamicQuantizeLinear(x, outputs=3)
        return [
            op.DynamicQuantizeMatMul(x, b, scale, zero, bias, **MS),
            op.DynamicQuantizeMatMul(x, b, 0.25, **MS),
            op.MatMulIntegerToFloat(a, b, scale_a, scale, zero_a, zero, bias, **MS),
        ]

    device.check(build, Input(2, "m", 96), sizes=each(m=[1, 13]))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_quantized_arithmetic(device, dtype):
    a, b, zero = codes(6, 50, dtype=dtype), codes(50, dtype=dtype), np.array(20, dtype)

    def build(op, x, y):
        operands = (x, 0.5, zero, y, 0.25, None)
        return [op.QLinearAdd(*operands, 0.625, zero, **MS), op.QLinearMul(*operands, 15.125, zero, **MS)]

    x, y, limits = (wide(a) - 20) / 2, wide(b) / 4, np.iinfo(dtype)
    for actual, exact in zip(device.run(build, a, b), [(x + y) / 0.625, x * y / 15.125], strict=True):
        assert_agree(actual, np.clip(np.rint(exact) + 20, limits.min, limits.max).astype(dtype))


def n_bits(depth, columns, bits=4, block=32, zeros=None, dtype="float32", groups=None):
    blocks = -(-depth // block)
    given = {
        None: None,
        "packed": codes(columns, -(-blocks * bits // 8), seed=3),
        "float": (random(columns, blocks) + 2 ** (bits - 1)).astype(dtype),
    }[zeros]
    packed, scale = codes(columns, blocks, block * bits // 8), scales(columns, blocks, dtype=dtype)
    return lambda op, x: op.MatMulNBits(
        x,
        packed,
        scale,
        given,
        groups,
        random(columns, dtype=dtype),
        K=depth,
        N=columns,
        bits=bits,
        block_size=block,
        **MS,
    )


@pytest.mark.parametrize(
    ("depth", "columns", "options"),
    [
        (256, 96, {}),
        (160, 203, {"zeros": "packed"}),
        (3072, 50, {"zeros": "packed", "block": 128}),
        (203, 101, {"zeros": "float", "block": 16}),
        (2, 9001, {"block": 16}),
        (64, 7, {"zeros": "packed"}),
        (288, 100, {"bits": 8, "zeros": "packed"}),
        (320, 100, {"bits": 2, "zeros": "packed", "block": 64}),
        (256, 100, {"groups": codes(256).astype(np.int32) % 8}),
        (256, 100, {"zeros": "packed", "dtype": "float16"}),
    ],
)
def test_products_with_packed_weights(device, depth, columns, options):
    x = Input(1, "m", depth, dtype=options.get("dtype", "float32"))
    device.check(n_bits(depth, columns, **options), x, sizes=ROWS)


def bnb4(depth, columns, kind=1):
    packed, scale = codes(-(-depth * columns // 2)), scales(-(-depth * columns // 64))
    return lambda op, x: op.MatMulBnb4(
        x, packed, scale, K=depth, N=columns, block_size=64, quant_type=kind, **MS
    )


@pytest.mark.parametrize(
    ("depth", "columns", "kind"), [(256, 100, 0), (192, 96, 1), (131, 151, 1), (5, 3, 0)]
)
def test_products_with_codebooks(device, depth, columns, kind):
    device.check(bnb4(depth, columns, kind), Input("m", depth), sizes=ROWS)


@pytest.mark.parametrize(
    "dtype", [np.int8, np.uint8, np.int16, int4, uint4, int2, float8_e4m3fn, float4_e2m1fn]
)
@pytest.mark.parametrize(("axis", "block"), [(1, 0), (0, 32), (1, 16)])
def test_weights_are_decoded_wherever_they_are_read(device, dtype, axis, block):
    shape, is_float = (150, 131), "float" in np.dtype(dtype).name
    sizes = (
        [-(-size // block) if i == axis else size for i, size in enumerate(shape)] if block else [shape[axis]]
    )
    stored = (random(*shape) * 3).astype(dtype) if is_float else codes(*shape, dtype=dtype)
    zero = None if is_float else codes(*sizes, dtype=dtype, seed=1)

    def build(op, x, indices):
        w = op.DequantizeLinear(stored, scales(*sizes), zero, axis=axis, block_size=block)
        rows = op.Gather(w, indices)
        return [op.MatMul(x, w), rows, op.MatMul(w, op.Transpose(rows)), op.ReduceSum(w, [0])]

    inputs = [Input("m", 150), Input(4, dtype="int64", below=150)]
    device.check(build, *inputs, sizes=each(m=[1, 20]), opset=25, reference=onnx_reference, tolerance=1e-4)


@pytest.mark.parametrize(("dtype", "bits"), [(int4, 4), (uint4, 4), (np.uint8, 4), (np.uint8, 8)])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gathering_from_packed_tables(device, dtype, bits, has_zeros):
    per_element = 8 // bits if dtype == np.uint8 else 1
    table = codes(300, 96 // per_element, dtype=dtype)
    zeros = codes(300, -(-3 // per_element), dtype=dtype) if has_zeros else None
    device.check(
        lambda op, x: op.GatherBlockQuantized(
            table, x, scales(300, 3), zeros, bits=bits, block_size=32, **MS
        ),
        np.array([[0, 299, 7], [-1, 5, 5]]),
    )


SIDE = 1024
NARROW_FORMS = {
    "n bits": n_bits(SIDE, SIDE, zeros="packed"),
    "bnb4": bnb4(SIDE, SIDE),
    "dynamic": lambda op, x: op.DynamicQuantizeMatMul(x, codes(SIDE, SIDE), 0.5, np.uint8(3), **MS),
    "int4": lambda op, x: op.MatMul(x, op.DequantizeLinear(codes(SIDE, SIDE, dtype=int4), scales(SIDE))),
    "float8": lambda op, x: op.MatMul(
        op.Cast(op.Cast(x, to=TensorProto.FLOAT8E5M2), to=1),
        op.DequantizeLinear(random(SIDE, SIDE).astype(float8_e4m3fn), 0.5),
    ),
    "float4": lambda op, x: op.MatMul(x, op.Cast(random(SIDE, SIDE).astype(float4_e2m1fn), to=1)),
    "float16": lambda op, x: op.MatMul(x, op.Cast(weights(SIDE, SIDE).astype(np.float16), to=1)),
    "table": lambda op, x: op.Gather(
        op.DequantizeLinear(codes(SIDE, SIDE, dtype=int4), 0.5), op.ArgMax(x, axis=1)
    ),
}


@pytest.mark.parametrize("form", NARROW_FORMS)
def test_weights_stay_narrow(device, form):
    assert growth(device, NARROW_FORMS[form], Input(3, SIDE)) < 1.5


@pytest.mark.parametrize("form", NARROW_FORMS)
def test_narrow_weights_compile_for_a_gpu(cpu, form):
    (cpu.folder / "model.onnx").write_bytes(
        make_model(NARROW_FORMS[form], Input(3, SIDE)).SerializeToString()
    )
    planish.compile_to_file(cpu.folder / "model.onnx", cpu.folder / "model.pln", targets="cuda:sm_90")
    assert (cpu.folder / "model.pln").stat().st_size < 1.5 * (cpu.folder / "model.onnx").stat().st_size


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"bits": 3}, "must be 2, 4 or 8"),
        ({"block_size": 0}, "'block_size' cannot be 0"),
        ({"K": 64}, "number of packed bytes"),
        ({"weight_prepacked": 1}, "one kind of GPU"),
    ],
)
def test_bad_packing_is_refused(cpu, attributes, message):
    attributes = {"K": 32, "N": 2, "bits": 4, "block_size": 32} | attributes | MS
    with pytest.raises(planish.Error, match=message):
        cpu.run(lambda op, x: op.MatMulNBits(x, codes(2, 1, 16), f32(1, 2), **attributes), random(1, 32))


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(3), np.int8(-7), np.int16(301)], ids=repr)
def test_ties_round_before_the_zero_point_is_added_and_nan_gives_0(device, zero):
    x = np.append(np.arange(-700, 700) / 2, [1e9, -1e9, np.inf, -np.inf, np.nan]).astype(np.float32)
    limits = np.iinfo(zero.dtype)
    expected = np.nan_to_num(np.clip(np.rint(x) + zero, limits.min, limits.max)).astype(zero.dtype)
    assert_agree(device.run(lambda op, x: op.QuantizeLinear(x, 1.0, zero), x), expected)
