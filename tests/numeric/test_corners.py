"""Small graphs on which the compiler was once wrong. Most are what random graphs shrank to."""

import numpy as np
import pytest
from harness import BFLOAT16, Input, assert_agree, each, feeds_for, make_model, random


def test_empty_slice_of_a_broadcast_number(device):
    def build(op, x, y):
        return op.Slice(op.Expand(op.Exp(x), op.Shape(y)), [0], [-200], [0])

    device.check(build, random(), Input("n", 3), sizes=each(n=[5, 300]))


def test_no_indices_into_an_empty_axis(device):
    def build(op, x):
        return op.Gather(x, op.Expand(0, op.Shape(x)))

    device.check(build, Input("n"), sizes=each(n=[0, 2]))


def test_scatter_with_a_dynamic_number_of_coordinates(device):
    inputs = random(4, 3), Input(1, "k", dtype="int64", below=3), random(1, 3)
    device.check(lambda op, *x: op.ScatterND(*x), *inputs, sizes=each(k=[1]))


@pytest.mark.parametrize("factor", [1e3, 1e12, -1e25])
def test_a_scaled_row_loses_exactly_its_largest_element(device, factor):
    def build(op, *inputs):
        x, y, z = (op.Mul(x, factor) for x in inputs)
        return [op.Softmax(x), op.Softmax(y, axis=0), op.LogSoftmax(z)]

    device.check(build, random(9, 3), random(3, 40), random(9, 1), tolerance=1e-6)


@pytest.mark.parametrize("half", [np.dtype("float16"), BFLOAT16], ids=str)
def test_every_reader_of_a_half_value_sees_it_rounded_alike(device, half):
    def build(op, x, a, b):
        product = op.Mul(a, b)
        chosen = op.Max(product, np.array(-100, half))
        return [op.ArgMin(op.MatMul(x, w), keepdims=0), op.Equal(chosen, product)]

    w = random(100, 32, dtype=half)
    inputs = Input("n", "m", 1, 100, dtype=half), Input(50, dtype=half), Input(50, dtype=half)
    feeds = feeds_for(inputs, {"n": 3, "m": 1})
    positions, same = device.compile(make_model(build, *inputs)).run(feeds).values()
    assert_agree(positions, (feeds["x0"].astype(float) @ w.astype(float)).astype(half).argmin(0))
    assert same.all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_exponential_overflows_before_it_is_added_to(device, dtype):
    x, lowest = np.array([np.inf, 1000, 1000], dtype), np.finfo(dtype).min
    y = device.run(lambda op, x, c: op.Add(op.Exp(x), c), x, np.array([-np.inf, -np.inf, lowest], dtype))
    np.testing.assert_array_equal(y, [np.nan, np.nan, np.inf])


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_a_short_list_of_large_integers(device, dtype):
    ends = np.iinfo(dtype)
    listed = np.array([[ends.max, -3, -3, 1, -6, 5], [-1, ends.min, 1, -1, 7, 5]], dtype)
    device.check(lambda op, x: op.Transpose(op.Concat(listed, x, axis=0)), Input(65, 6, dtype=dtype))


def test_neighbours_with_different_quotients_in_64_bits(device):
    """The range makes a GPU use wide indices."""

    def build(op, x, y):
        step = np.array(2**33)
        counted = op.Range(np.array(0), op.Mul(op.Squeeze(op.Shape(y, end=1)), step), step)
        return op.Add(op.Transpose(op.Concat(x, y, axis=1), perm=[0, 2, 1]), op.Unsqueeze(counted, [1, 2]))

    device.check(build, Input("n", 2, 6, dtype="int64"), Input("n", 65, 6, dtype="int64"), sizes=[{"n": 2}])


def test_a_narrow_quotient_less_a_wide_number(device):
    x, y = np.arange(300, dtype=np.uint32) * 7, np.resize([0, 2**32, -(2**32), 5], 300)
    actual = device.run(lambda op, x, y: op.Sub(op.Div(op.Cast(x, to=7), np.array(28)), y), x, y)
    np.testing.assert_array_equal(actual, x // 28 - y)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_division_of_the_widest_numbers(device, dtype):
    ends = np.iinfo(dtype)
    numbers = [1, 67, 2**32 - 1, 2**32, 2**32 + 1, 3**30, 2**62, ends.max - 1, ends.max, ends.min + 2]
    x, y = np.meshgrid(np.array(numbers, dtype), np.array(numbers, dtype))
    quotient, rest = device.run(lambda op, x, y: [op.Div(x, y), op.Mod(x, y, fmod=1)], x, y)
    np.testing.assert_array_equal(rest, np.fmod(x, y))
    np.testing.assert_array_equal(quotient, (x - np.fmod(x, y)) // y)
