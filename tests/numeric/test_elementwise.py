"""Arithmetic in every element type, broadcasting, casts, and the accuracy of the elementary functions."""

import math

import numpy as np
import pytest
from harness import (
    BFLOAT16,
    INTEGERS,
    Input,
    assert_agree,
    each,
    f32,
    feeds_for,
    make_model,
    onnx_reference,
    random,
)
from onnx.helper import np_dtype_to_tensor_dtype

from bench import ulps

FLOATS = [np.dtype("float32"), np.dtype("float64"), np.dtype("float16"), BFLOAT16]
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, -2.5, 2, 3, -3, 100, -100, np.inf, -np.inf, np.nan]

erfc = np.vectorize(math.erfc)
FUNCTIONS = ulps.FUNCTIONS | {"Floor": np.floor, "Ceil": np.ceil, "Round": np.round, "Sign": np.sign}


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def pairs_of(values):
    return [np.ascontiguousarray(grid).ravel() for grid in np.meshgrid(values, values)]


def across_the_range(dtype):
    info = np.finfo(dtype)
    sizes = np.exp(np.linspace(np.log(float(info.tiny)) + 1, np.log(float(info.max)) - 1e-3, 4001))
    near_one = 1 + np.outer([-1, 1], 0.5 ** np.arange(1, 53)).ravel()
    return np.concatenate(
        [sizes, -sizes, np.linspace(-100, 100, 8001), random(4000), near_one, SPECIAL]
    ).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_is_within_a_few_units_in_the_last_place(device, name, dtype):
    x = across_the_range(dtype)
    y = device.run(lambda op, x: getattr(op, name)(x), x, opset=29)
    info = np.finfo(dtype)
    np.testing.assert_allclose(
        y, FUNCTIONS[name](x.astype(float)).astype(dtype), rtol=6 * info.eps, atol=info.tiny
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gelu_is_accurate(device, dtype):
    x = np.concatenate([np.linspace(-12, 12, 20001), [1e30, -1e30, np.inf, np.nan]]).astype(dtype)
    exact, approximate = device.run(lambda op, x: [op.Gelu(x), op.Gelu(x, approximate="tanh")], x)
    x, unit = x.astype(float), np.finfo(dtype).eps
    np.testing.assert_allclose(exact, x / 2 * erfc(-x / 2**0.5), rtol=4 * unit, atol=4 * unit)
    expected = x / (1 + np.exp(-((8 / np.pi) ** 0.5) * (x + 0.044715 * x**3)))
    np.testing.assert_allclose(approximate, expected, rtol=4 * unit, atol=4 * unit)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers_and_remainders_are_accurate(device, dtype):
    a, b = pairs_of(np.concatenate([SPECIAL, random(60) * 10, [1e-30, 1e30, 1.0001, 12345]]).astype(dtype))
    power, truncated, floored = device.run(
        lambda op, a, b: [op.Pow(a, b), op.Mod(a, b, fmod=1), op.Mod(a, b)], a, b, opset=29
    )
    info = np.finfo(dtype)
    np.testing.assert_allclose(
        power, np.power(a.astype(float), b).astype(dtype), rtol=6 * info.eps, atol=info.tiny
    )
    np.testing.assert_array_equal(truncated, np.fmod(a, b))
    np.testing.assert_array_equal(floored, np.mod(a, b))


BINARY = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Min": np.minimum, "Max": np.maximum,
    "Equal": np.equal, "Less": np.less, "LessOrEqual": np.less_equal, "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}  # fmt: skip


def check_exactly(device, functions, *inputs):
    results = device.run(lambda op, *x: [getattr(op, name)(*x) for name in functions], *inputs, opset=29)
    for y, (name, function) in zip(results, functions.items(), strict=True):
        assert_agree(y, function(*inputs), 0, name)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_arithmetic_with_special_values(device, dtype):
    check_exactly(device, BINARY | {"Div": np.divide}, *pairs_of(np.array(SPECIAL, dtype)))
    unary = {"Neg": np.negative, "Abs": np.abs, "IsNaN": np.isnan, "IsInf": np.isinf}
    check_exactly(
        device, unary | {"Relu": lambda x: np.maximum(x, np.zeros_like(x))}, np.array(SPECIAL, dtype)
    )


def extremes(dtype):
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, -7, -1, 0, 1, 2, 3, 7, 100, info.max // 2 + 1, info.max - 1, info.max]
    return np.array([value for value in values if value >= info.min], dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_wraps(device, dtype):
    a, b = pairs_of(extremes(dtype))
    bits = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}
    check_exactly(device, BINARY | bits, a, b)
    check_exactly(device, {"Div": lambda a, b: (a - np.fmod(a, b)) // b, "Mod": np.mod}, a[b != 0], b[b != 0])
    check_exactly(device, {"Abs": np.abs, "Sign": np.sign, "BitwiseNot": np.invert}, a)
    left, right = device.run(
        lambda op, *x: [op.BitShift(*x, direction=d) for d in ("LEFT", "RIGHT")], a, b, opset=29
    )
    assert_agree(left, a << b)
    assert_agree(right, a >> b)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_folded_integer_arithmetic_is_the_same(cpu, dtype):
    a, b = (x[::3].copy() for x in pairs_of(extremes(dtype)))
    results = cpu.run(lambda op: [getattr(op, name)(a, b) for name in BINARY])
    for y, (name, function) in zip(results, BINARY.items(), strict=True):
        assert_agree(y, function(a, b), note=name)


def test_logic(device):
    a, b = random(37, dtype="bool"), random(37, dtype="bool", seed=1)
    check_exactly(
        device, {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor, "Equal": np.equal}, a, b
    )


@pytest.mark.parametrize("source", [*FLOATS, *INTEGERS, "bool"], ids=str)
def test_casts(device, source):
    source, targets = np.dtype(source), [np.dtype(dtype) for dtype in [*FLOATS, *INTEGERS, "bool"]]
    x = extremes(source) if source.kind in "iu" else np.array([0, 0.4, 0.6, 1, 2.5, 99.9, 126], source)
    results = device.run(lambda op, x: [op.Cast(x, to=np_dtype_to_tensor_dtype(to)) for to in targets], x)
    for y, target in zip(results, targets, strict=True):
        assert_agree(y, x.astype(target), 0, str(target))


@pytest.mark.parametrize("half", FLOATS[2:], ids=str)
def test_a_cast_inside_a_kernel_rounds(device, half):
    x = np.concatenate(
        [random(999) * 1000, f32(65519, 65520, 1e-7, 3.4e38, 1.00390625, 1.01171875, *SPECIAL)]
    )
    y = device.run(lambda op, x: op.Cast(op.Cast(x, to=np_dtype_to_tensor_dtype(half)), to=1), x)
    assert_agree(y, x.astype(half).astype("f"), 0)


def test_activations(device):
    def build(op, x):
        return [
            op.Elu(x, alpha=0.7), op.Selu(x), op.Celu(x, alpha=2.0), op.LeakyRelu(x, alpha=0.1),
            op.HardSigmoid(x), op.HardSwish(x), op.Mish(x), op.Softsign(x), op.ThresholdedRelu(x, alpha=0.3),
            op.Shrink(x, bias=0.25), op.PRelu(x, random(19)), op.Clip(x, -0.5, 0.8), op.Clip(x, None, 0.1),
            op.Clip(x, 1.0, -1.0), op.Sum(x, x, random(19)), op.Mean(x, random(19), 2.0),
        ]  # fmt: skip

    device.check(build, Input("n", 19), sizes=each(n=[1, 50]))


def test_old_opsets(device):
    device.check(lambda op, x: [op.Clip(x, min=-0.5, max=0.25), op.Dropout(x, ratio=0.3)], random(9), opset=7)


def test_powers_of_mixed_types(device):
    def build(op, x, n):
        return [
            op.Pow(x, n),
            op.Pow(x, 2),
            op.Pow(x, 3.0),
            op.Pow(n, 2.0),
            op.Pow(n, n),
            op.Pow(op.Abs(x), 0.5),
        ]

    device.check(build, Input(21), Input(21, dtype="int64", below=6))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((), (5,)),
        ((7, 1), (1, 33)),
        ((2, 3, 1, 17), (3, 5, 1)),
        ((1,), (4, 1)),
        ((0, 3), (1, 3)),
        ((), ()),
        ((130, 3), (3,)),
    ],
    ids=str,
)
def test_broadcasting(device, a, b):
    device.check(lambda op, a, b: [op.Sub(a, b), op.Where(op.Less(a, b), b, a)], Input(*a), Input(*b))


def test_sizes_with_one_name_may_differ_and_broadcast(device):
    shapes = [
        ((4, 35), (4, 35)),
        ((1, 35), (4, 35)),
        ((4, 1), (1, 35)),
        ((4, 35), (1, 1)),
        ((0, 1), (1, 3)),
        ((1, 1), (1, 1)),
    ]
    sizes = [dict(zip("abcd", a + b, strict=True)) for a, b in shapes]
    inputs = Input("a", "b"), Input("c", "d")

    def same_names(model):
        for dim in (dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim):
            dim.dim_param = "n"
        return model

    model = same_names(make_model(lambda op, a, b: op.Mul(op.Sub(a, b), a), *inputs))
    program, expect = device.compile(model), onnx_reference(model)
    for feeds in (feeds_for(inputs, chosen) for chosen in sizes):
        assert_agree(*program.run(feeds).values(), *expect(feeds))


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int8", "int64"])
def test_one_program_serves_every_length(device, dtype):
    lengths = [0, 1, 2, 7, 8, 15, 16, 17, 63, 64, 65, 1000, 70001]
    device.check(lambda op, x: op.Abs(op.Neg(x)), Input("n", dtype=dtype), sizes=each(n=lengths))


@pytest.mark.parametrize(("wide", "narrow"), [("int32", "int8"), ("int32", "int16"), ("int64", "int32")])
def test_a_narrowing_store_of_one_last_element_leaves_its_neighbours(device, wide, narrow):
    x, row = random(131, 129, dtype=wide), random(129, dtype=wide)
    to = np_dtype_to_tensor_dtype(np.dtype(narrow))
    program = device.compile(make_model(lambda op, x: op.Cast(op.Add(x, row), to=to), x), threads=2)
    # The damage shows where the next row belongs to a thread that got there first.
    for _ in range(300):
        assert_agree(*program.run({"x0": x}).values(), (x + row).astype(narrow))


def test_tensors_of_many_megabytes_arrive_whole(device):
    x = np.arange(1_700_003, dtype=np.int32)
    np.testing.assert_array_equal(device.run(lambda op, x: op.Neg(x), x), -x)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_negative_integers_divide_by_a_constant(device, dtype):
    x, table = np.arange(-40, 40, dtype=dtype), np.arange(7, dtype=np.float32)
    seven, minus_three = np.array(7, dtype), np.array(-3, dtype)

    def build(op, x):
        return [op.Gather(table, op.Mod(x, seven)), op.Mod(x, minus_three, fmod=1), op.Div(x, minus_three)]

    for actual, expected in zip(device.run(build, x), [x % 7, np.fmod(x, -3), np.trunc(x / -3)], strict=True):
        np.testing.assert_array_equal(actual, expected)
