"""Branches, loops, and sizes that depend on data."""

import numpy as np
import pytest
from harness import Input, Recorder, assert_agree, each, make_model, onnx_runtime, random, weights
from onnx import TensorProto, helper

import planish

KINDS = {"f": TensorProto.FLOAT, "i": TensorProto.INT64, "b": TensorProto.BOOL}


def body(prefix, kinds, build):
    """A subgraph with one input for each letter of `kinds`."""
    op = Recorder(prefix)
    inputs = [
        helper.make_tensor_value_info(f"{prefix}in{i}", KINDS[k], None if k == "f" else [])
        for i, k in enumerate(kinds)
    ]
    return op.graph(inputs, build(op, *(x.name for x in inputs)))


def check_feeds(device, build, inputs, *all_values):
    model = make_model(build, *inputs)
    program, expect = device.compile(model), onnx_runtime(model)
    for values in all_values:
        feeds = {
            f"x{i}": np.asarray(value, x.dtype)
            for i, (x, value) in enumerate(zip(inputs, values, strict=True))
        }
        for actual, expected in zip(program.run(feeds).values(), expect(feeds), strict=True):
            assert_agree(actual, expected, note=str(values))
    return program


COUNT = Input(dtype="int64")


def test_branches_give_different_shapes_and_share_what_came_before(device):
    def build(op, x, flag):
        y = op.Tanh(op.MatMul(x, weights(8, 8)))
        chosen = op.If(
            flag,
            then_branch=body("t", "", lambda op: op.Concat(y, x, axis=0)),
            else_branch=body("e", "", lambda op: op.MatMul(y, weights(8, 3))),
        )
        return [op.Relu(chosen), y]

    inputs = [Input("n", 8), Input(dtype="bool")]
    check_feeds(
        device, build, inputs, *[(random(n, 8), flag) for n in (3, 40, 1) for flag in (True, False, True)]
    )


def test_what_one_branch_demands_does_not_bind_the_other(device):
    def build(op, x):
        is_four = op.Equal(op.Size(x), 4)
        square = body("t", "", lambda op: op.ReduceSum(op.Reshape(x, [2, 2]), [1], keepdims=0))
        return op.If(is_four, then_branch=square, else_branch=body("e", "", lambda op: op.Neg(x))), op.Exp(x)

    device.check(build, Input("n"), sizes=each(n=[4, 7, 0, 4]))


def test_a_loop_swaps_grows_and_collects(device):
    def build(op, x, trips):
        def step(op, i, going, a, b, history):
            total = op.Add(op.Add(a, b), op.Cast(i, to=TensorProto.FLOAT))
            return [
                op.Identity(going),
                op.Identity(b),
                total,
                op.Concat(history, total, axis=0),
                op.Mul(a, x),
            ]

        return op.Loop(trips, True, x, op.Abs(x), x, body=body("l", "ibfff", step), outputs=4)

    check_feeds(
        device, build, [Input("n"), COUNT], *[(random(n), k) for n, k in [(3, 1), (5, 30), (3, 2), (70, 9)]]
    )


def test_a_loop_that_never_runs_gives_its_initial_values(device):
    def build(op, x, trips):
        step = body("l", "ibf", lambda op, i, going, a: [op.Identity(going), op.Exp(a), op.Neg(a)])
        return op.Loop(trips, True, x, body=step, outputs=2)

    for trips in (0, -3):
        last, collected = device.run(build, random(4), np.array(trips))
        assert_agree(last, random(4))
        assert collected.shape == (0, 4)


def test_a_loop_stops_on_its_data_and_nests(device):
    def build(op, x):
        def outer(op, i, going, a):
            inner = body(
                "n", "ibf", lambda op, j, more, b: [op.Identity(more), op.Add(b, 1.0), op.Identity(b)]
            )
            raised, passed = op.Loop(op.Add(i, 1), True, a, body=inner, outputs=2)
            return [op.Less(op.ReduceMax(raised, keepdims=0), 20.0), raised, op.ReduceSum(passed, keepdims=0)]

        return op.Loop(None, True, x, body=body("o", "ibf", outer), outputs=2)

    check_feeds(device, build, [Input(2)], [[0, 1]], [[-100, -50]], [[30, 0]])


def test_a_collected_value_that_changes_shape_is_an_error(device):
    def build(op, trips):
        step = body("l", "ib", lambda op, i, going: [op.Identity(going), op.Range(0, i, 1)])
        return op.Loop(trips, True, body=step)

    with pytest.raises(planish.Error, match=r"\(Loop\): a collected value changes its shape"):
        device.run(build, np.array(3))


def test_scan_in_both_directions(device):
    def build(op, state, x):
        def step(op, h, forward, backward):
            h = op.Tanh(op.Add(op.MatMul(h, weights(6, 6)), op.Mul(forward, backward)))
            return [h, op.Identity(h), op.Neg(forward)]

        return op.Scan(
            state, x, x, body=body("s", "fff", step), num_scan_inputs=2, scan_input_axes=[1, 1],
            scan_input_directions=[0, 1], scan_output_axes=[1, 0], scan_output_directions=[0, 1], outputs=3,
        )  # fmt: skip

    device.check(build, Input("b", 6), Input("b", "t", 6), sizes=each(b=[2, 1, 3], t=[5, 1, 80]))


def test_reshape_to_a_shape_from_data(device):
    shapes = [[4, 3, 2], [0, -1, 2], [-1, 1, 1], [2, 0, 0]]
    inputs = [Input(2, 3, 4), Input(3, dtype="int64")]
    build = lambda op, x, shape: op.Softmax(op.Reshape(op.Exp(x), shape))  # noqa: E731
    program = check_feeds(device, build, inputs, *[(random(2, 3, 4), shape) for shape in shapes])
    for shape, problem in [
        ([5, 1, 1], "cannot reshape"),
        ([-1, -1, 1], "only one"),
        ([-2, 3, 4], "below -1"),
    ]:
        with pytest.raises(planish.Error, match=rf"\(Reshape\): .*{problem}"):
            program.run({"x0": random(2, 3, 4), "x1": np.array(shape)})


def test_slices_pads_and_ranges_from_data(device):
    def build(op, x, start, end):
        part = op.Slice(x, start, end, [0])
        steps = op.Range(op.Squeeze(start), 6, op.Sub(op.Squeeze(start), 4))
        return [part, op.Pad(x, op.Concat(op.Abs(start), [1], axis=0)), steps]

    inputs = [Input("n"), Input(1, dtype="int64"), Input(1, dtype="int64")]
    bounds = [(1, 5), (-3, 2**63 - 1), (5, 2), (0, -1), (9, 99), (-9, -(2**63))]
    check_feeds(device, build, inputs, *[(random(7), [start], [end]) for start, end in bounds])


def test_a_negative_size_from_data_is_an_error(device):
    with pytest.raises(planish.Error, match=r"\(ConstantOfShape\): a size cannot be negative"):
        device.run(lambda op, shape: op.ConstantOfShape(shape), np.array([2, -1]))


def test_a_profile_counts_every_iteration(device):
    def build(op, x, trips):
        step = body("l", "ibf", lambda op, i, going, a: [op.Identity(going), op.MatMul(a, weights(8, 8))])
        return op.Loop(trips, True, x, body=step)

    program = device.compile(make_model(build, Input(2, 8), COUNT))
    feeds = {"x0": random(2, 8), "x1": np.array(5)}
    assert sum(step["flops"] for step in program.profile(feeds, 2)) == 5 * 2 * 2 * 8 * 8
    assert program.time(feeds, 2) > 0
