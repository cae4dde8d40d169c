"""Sequences whose length is known only at run time, as exporters write Python's lists."""

import numpy as np
import pytest
from harness import Input, Recorder, each, weights
from onnx import TensorProto, helper
from test_flow import COUNT, body, check_feeds

import planish

INDEX = helper.make_tensor_value_info("i", TensorProto.INT64, [])
GOES_ON = helper.make_tensor_value_info("on", TensorProto.BOOL, [])
ITEMS = helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, None)


def appending(op, count, step, start=None):
    """A loop in which `step(op, i, items)` gives the next list."""
    inner = Recorder("b")
    graph = inner.graph([INDEX, GOES_ON, ITEMS], [inner.Identity("on"), step(inner, "i", "items")])
    return op.Loop(count, np.array(True), start or op.SequenceEmpty(), body=graph)


def test_a_list_of_equal_items_is_stacked_and_joined(device):
    def build(op, x):
        def step(op, i, items):
            return op.SequenceInsert(items, op.MatMul(op.Gather(x, i), weights(4, 5)))

        items = appending(op, op.Gather(op.Shape(x), 0), step)
        joined = [op.ConcatFromSequence(items, axis=a, new_axis=new) for a, new in [(-1, 1), (0, 0), (1, 0)]]
        return [*joined, op.SequenceLength(items), op.SequenceAt(items, -1)]

    device.check(build, Input("t", "b", 4), sizes=each(t=[1, 6], b=[3, 2]))


def test_repeat_interleave_as_torchscript_exports_it(device):
    def build(op, x, repeats):
        ones = op.ConstantOfShape(
            op.Shape(repeats), value=helper.make_tensor("", TensorProto.INT64, [1], [1])
        )
        rows, counts = op.SplitToSequence(x, ones), op.SplitToSequence(repeats)

        def step(op, i, items):
            shape = op.Concat(op.SequenceAt(counts, i), [3], axis=0)
            return op.SequenceInsert(items, op.Expand(op.SequenceAt(rows, i), shape))

        return op.ConcatFromSequence(appending(op, op.Size(repeats), step), axis=0)

    x = np.arange(12).reshape(4, 3)
    check_feeds(device, build, [Input("n", 3), Input("n", dtype="int64")], (x, [2, 0, 5, 1]), (x[:1], [3]))


def test_a_branch_decides_what_is_kept(device):
    def build(op, x):
        def step(op, i, items):
            value = op.Gather(x, i)
            return op.If(
                op.Greater(value, 0.0),
                then_branch=body("t", "", lambda op: op.SequenceInsert(items, value, 0)),
                else_branch=body("e", "", lambda op: op.Identity(items)),
            )

        return op.ConcatFromSequence(appending(op, op.Size(x), step), axis=0, new_axis=1)

    program = check_feeds(device, build, [Input("n")], ([1, -2, 3, 4, -5],), ([-1, 7],))
    with pytest.raises(planish.Error, match="the sequence is empty"):
        program.run({"x0": np.float32([-1, -2])})


def test_positions_and_lengths_from_data(device):
    def build(op, x, lengths, position):
        parts = op.SplitToSequence(x, lengths, axis=1)
        listed = op.SequenceConstruct(x, weights(2, 3), weights(1, 7))
        return [
            op.SequenceAt(parts, position),
            op.ConcatFromSequence(op.SequenceErase(parts, position), axis=1),
            op.SequenceAt(listed, position),
            op.SequenceAt(op.SplitToSequence(x, 2, axis=1), position),
        ]

    x = np.arange(14).reshape(2, 7)
    inputs = [Input(2, "n"), Input("k", dtype="int64"), COUNT]
    program = check_feeds(device, build, inputs, (x, [1, 4, 2], 1), (x, [3, 4], -1), (x[:, :3], [2, 0, 1], 0))
    for lengths, position, message in [([3, 4], 2, "out of range"), ([3, 3], 0, "do not make up the axis")]:
        with pytest.raises(planish.Error, match=message):
            program.run({"x0": np.float32(x), "x1": np.array(lengths), "x2": np.array(position)})


def test_items_of_different_shapes_cannot_be_stacked(device):
    def build(op, x, lengths):
        return op.ConcatFromSequence(op.SplitToSequence(x, lengths), axis=0, new_axis=1)

    program = check_feeds(device, build, [Input(4), Input("k", dtype="int64")], (range(4), [2, 2]))
    with pytest.raises(planish.Error, match="the items differ in shape"):
        program.run({"x0": np.zeros(4, np.float32), "x1": np.array([3, 1])})
