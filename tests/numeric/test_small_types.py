"""Floats of up to 8 bits and integers of fewer, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from harness import onnx_reference
from onnx import helper

FLOATS = [
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float4_e2m1fn",
]
INTEGERS = ["int4", "uint4", "int2", "uint2"]
POWERS = "float8_e8m0fnu"
OPSET = 28


def number_of(name):
    return helper.np_dtype_to_tensor_dtype(np.dtype(name))


def every_value(name):
    bits = (ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo)(name).bits
    return np.arange(1 << bits, dtype=np.uint8).view(name)


def around_every_tie(name, dtype):
    values = every_value(name).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    values = np.append(values, 2 * values[-1] - values[-2])
    with np.errstate(over="ignore"):
        points = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype(dtype)
    return np.concatenate([points, np.nextafter(points, -np.inf), np.nextafter(points, np.inf)])


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


@pytest.mark.parametrize("name", [*FLOATS, *INTEGERS, POWERS])
def test_every_code_as_an_input_a_constant_and_an_output(device, name):
    few, many = every_value(name)[1:4], np.resize(every_value(name), (129, 131))

    def build(op, x):
        return [op.Cast(source, to=1) for source in (x, few, many, few[:1])] + [
            op.Transpose(x),
            op.Transpose(many),
        ]

    expected = [x.astype(np.float32) for x in (many, few, many, few[:1])] + [many.T, many.T]
    for actual, wanted in zip(device.run(build, many, opset=OPSET), expected, strict=True):
        assert_same(actual, wanted)


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("saturate", [0, 1])
def test_rounding_to_small_floats(device, name, saturate):
    x = np.append(around_every_tie(name, np.float32), np.float32([1e30, -1e30, np.inf, -np.inf, -0.0]))
    if name.startswith("float8"):
        x = np.append(x, np.float32(np.nan))
    largest = np.float32(ml_dtypes.finfo(name).max)
    actual = device.run(lambda op, x: op.Cast(x, to=number_of(name), saturate=saturate), x, opset=OPSET)
    assert_same(actual, (np.clip(x, -largest, largest) if saturate else x).astype(name))


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
@pytest.mark.parametrize("saturate", [0, 1])
def test_rounding_to_powers_of_two(device, mode, saturate):
    x = around_every_tie(POWERS, np.float32)

    def build(op, x):
        return op.Cast(op.Cast(x, to=number_of(POWERS), saturate=saturate, round_mode=mode), to=1)

    # Outside this range the reference and the specification's table differ.
    least = 2.0**-127 if device.keeps_subnormals() else 2.0**-126
    device.check(build, x[(x >= least) & (x < np.inf)], opset=OPSET, reference=onnx_reference, tolerance=0)


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_wrap_and_quantizing_saturates(device, name):
    x, limits = np.arange(-40, 40, dtype=np.int32), ml_dtypes.iinfo(name)

    def build(op, x):
        real, to = op.Cast(x, to=1), number_of(name)
        return [op.Cast(x, to=to), op.Cast(real, to=to), op.QuantizeLinear(real, 2.0, np.ones((), name))]

    wrapped, from_floats, quantized = device.run(build, x, opset=OPSET)
    assert_same(from_floats, x.astype(name))
    assert_same(wrapped, x.astype(name))
    assert_same(quantized, np.clip(np.rint(x / 2) + 1, limits.min, limits.max).astype(name))
