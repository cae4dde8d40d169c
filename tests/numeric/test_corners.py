"""Small graphs on which the compiler was once wrong. Most are what random graphs shrank to."""

import pytest
from harness import Input, each, random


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
