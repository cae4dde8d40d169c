"""Inputs and outputs that stay on the device from run to run."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import Input, Recorder, assert_agree, make_model, onnx_runtime, random, weights
from onnx import helper

import planish

CACHE = {"past.*": "present.*"}


def renamed(model, inputs, outputs):
    """Gives the last inputs and all outputs these names."""
    graph = model.graph
    for value, name in zip(graph.input[-len(inputs) :], inputs, strict=True):
        graph.node.append(helper.make_node("Identity", [name], [value.name]))
        value.name = name
    for value, name in zip(graph.output, outputs, strict=True):
        graph.node.append(helper.make_node("Identity", [value.name], [name]))
        value.name = name
    return model


def decoder(depth=8):
    """One layer of attention, with two heads, over everything so far."""

    def build(op, ids, past_keys, past_values):
        x = op.Gather(random(50, 2 * depth), ids)
        q, k, v = (
            op.Transpose(
                op.Reshape(op.MatMul(x, weights(2 * depth, 2 * depth, seed=i)), [0, 0, 2, depth]),
                perm=[0, 2, 1, 3],
            )
            for i in range(3)
        )
        keys, values = op.Concat(past_keys, k, axis=2), op.Concat(past_values, v, axis=2)
        mixed = op.MatMul(op.Softmax(op.MatMul(q, op.Transpose(keys, perm=[0, 1, 3, 2]))), values)
        y = op.Reshape(op.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, 2 * depth])
        return [op.MatMul(y, weights(2 * depth, 50)), keys, values]

    past = Input("batch", 2, "past", depth)
    model = make_model(build, Input("batch", "new", dtype="int64"), past, past)
    return renamed(model, ["past.key", "past.value"], ["logits", "present.key", "present.value"])


def tokens(count, batch=1, seed=0):
    return np.random.default_rng([seed, count]).integers(0, 50, (batch, count))


def logits_of(program, state, ids):
    return program.run({"x0": ids}, state)["logits"]


# Rows of 3 numbers cannot be extended in place.
@pytest.mark.parametrize(("depth", "batch"), [(8, 1), (32, 3), (3, 2)])
def test_a_cache_grows_by_any_number_of_tokens(device, depth, batch):
    model = decoder(depth)
    program, expect = device.compile(model, state=CACHE), onnx_runtime(model)
    assert [spec.name for spec in program.inputs + program.outputs] == ["x0", "logits"]
    state = program.state(64, batch)
    keys = values = np.zeros((batch, 2, 0, depth), np.float32)
    for step, count in enumerate([5, 1, 1, 37, 1, 19]):
        ids = tokens(count, batch, step)
        logits, keys, values = expect({"x0": ids, "past.key": keys, "past.value": values})
        assert_agree(logits_of(program, state, ids), logits)
        assert state.length == keys.shape[2]


def test_a_token_writes_only_its_own_position(device):
    program = device.compile(decoder(), state=CACHE)
    short, long = program.state(512), program.state(512)
    logits_of(program, short, tokens(1))
    logits_of(program, long, tokens(500))
    profiles = [program.profile({"x0": tokens(1)}, 1, state) for state in (short, long)]
    moved = [sum(step["bytes"] for step in steps) for steps in profiles]
    # The keys and values are read once, and that is all.
    assert moved[1] - moved[0] == 499 * 2 * 16 * 4
    assert (short.length, long.length) == (1, 500)


def test_copy_truncate_and_reset(device):
    program = device.compile(decoder(), state=CACHE)
    state = program.state(16)
    first = logits_of(program, state, tokens(4))
    fork = state.copy()
    second = logits_of(program, state, tokens(3))
    np.testing.assert_array_equal(logits_of(program, fork, tokens(3)), second)
    state.truncate(4)
    logits_of(program, fork, tokens(2))
    np.testing.assert_array_equal(logits_of(program, state, tokens(3)), second)
    with pytest.raises(planish.Error, match="cannot truncate a state of length 7 to 8"):
        state.truncate(8)
    state.reset()
    np.testing.assert_array_equal(logits_of(program, state, tokens(4)), first)
    np.testing.assert_array_equal(logits_of(program, None, tokens(4)), first)


def test_a_failed_run_leaves_the_state_as_it_was(device):
    program = device.compile(decoder(), state=CACHE)
    state = program.state(8)
    logits_of(program, state, tokens(6))
    expected = logits_of(program, state.copy(), tokens(2))
    for ids, problem in [
        (tokens(3), "the state is full: 'past.key' would hold 9 positions, and the capacity is 8"),
        (np.array([[1, 99]]), "an index is out of range"),
        (tokens(1, batch=2), r"\(Concat\).* is not "),
    ]:
        with pytest.raises(planish.Error, match=problem):
            logits_of(program, state, ids)
    np.testing.assert_array_equal(logits_of(program, state, tokens(2)), expected)
    with pytest.raises(planish.Error, match="belongs to another program"):
        logits_of(device.compile(decoder(), state=CACHE), state, tokens(1))


def test_eight_conversations_match_their_solo_runs(device):
    program = device.compile(decoder(), state=CACHE)

    def talk(seed):
        state = program.state(64)
        return [logits_of(program, state, tokens(1 + (seed + turn) % 3, seed=seed)) for turn in range(12)]

    solo = [talk(seed) for seed in range(8)]
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(list(pool.map(talk, range(8))), solo)


def test_only_the_last_position_is_computed(device):
    whole, last = (
        device.compile(decoder(), state=CACHE, last_position_only=only) for only in ([], ["logits"])
    )
    feeds = {"x0": tokens(20)}
    assert_agree(last.run(feeds)["logits"], whole.run(feeds)["logits"][:, -1:])
    flops = [sum(step["flops"] for step in program.profile(feeds, 1)) for program in (whole, last)]
    assert flops[0] - flops[1] == 19 * 2 * 16 * 50


def test_a_merged_decoder_fills_extends_and_keeps(device):
    def build(op, x, has_past, history, context):
        later, first = Recorder("l"), Recorder("f")
        extended = later.Concat(history, later.Mul(x, later.ReduceSum(context, [1])), axis=1)
        unchanged = later.Identity(np.zeros((0, 1, 4), np.float32))
        return op.If(
            has_past,
            then_branch=later.graph([], [later.ReduceSum(extended, [1]), extended, unchanged]),
            else_branch=first.graph([], [first.ReduceSum(x, [1]), first.Identity(x), first.Neg(x)]),
            outputs=3,
        )

    model = make_model(
        build, Input(1, "n", 4), Input(dtype="bool"), Input(1, "past", 4), Input(1, "source", 4)
    )
    program = device.compile(
        renamed(model, ["past.a", "past.b"], ["y", "present.a", "present.b"]), state=CACHE
    )
    state, start = program.state(8), random(1, 3, 4)
    total = start.sum(1, keepdims=True)
    assert_agree(program.run({"x0": start, "x1": np.array(False)}, state)["y"], total)
    for seed in range(3):
        x = random(1, 1, 4, seed=seed)
        total = total - x * start.sum(1)
        assert_agree(program.run({"x0": x, "x1": np.array(True)}, state)["y"], total)
    assert state.length == 6


def test_a_state_of_fixed_shape_starts_as_zeros(device):
    def build(op, x, total):
        return [op.Identity(total), op.Add(total, x)]

    model = renamed(make_model(build, Input("b", 3), Input("b", 3)), ["before"], ["y", "after"])
    program = device.compile(model, state={"before": "after"})
    state, x = program.state(0, 2), random(2, 3)
    for turn in range(3):
        assert_agree(program.run({"x0": x}, state)["y"], x * np.float32(turn))


def test_names_that_match_nothing(device):
    for state, problem in [
        ({"cache.*": "present.*"}, "no input matches the state 'cache.*'"),
        ({"past.*": "next.*"}, "'next.key', which is not an output"),
        ({"past.key": "logits"}, "so it cannot become"),
    ]:
        with pytest.raises(planish.Error, match=problem):
            device.compile(decoder(), state=state)
