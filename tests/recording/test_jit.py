"""When functions are recorded and compiled, what they take and give, and how they fail."""

import collections
import concurrent.futures
import traceback

import ml_dtypes
import numpy as np
import pytest
from recorded import agree, assert_same, random

import planish as pl


def test_one_recording_serves_every_size():
    calls = []

    @pl.jit
    def f(x, w):
        calls.append(x.dtype)
        return pl.tanh(pl.einsum("ik,kj->ij", x, w)).sum(axis=1) / x.shape[1]

    for rows, depth, columns in [(2, 3, 4), (1, 3, 4), (0, 3, 4), (7, 3, 4), (5, 1, 9), (6, 8, 2), (9, 9, 9)]:
        x, w = random(rows, depth), random(depth, columns)
        assert_same(f(x, w), np.tanh(x @ w).sum(axis=1) / depth)
    assert (len(calls), f.compile_count) == (1, 3)
    f(x.astype(np.float64), w)
    assert calls == [np.float32, np.float64]


def test_sizes_that_were_equal_may_differ_and_stretch():
    f = pl.jit(lambda a, b: a - b)
    for shapes in [(3, 3), (4, 4), (1, 5), (5, 1), (0, 1), (2, 2)]:
        a, b = map(random, shapes)
        assert_same(f(a, b), a - b)
    assert f.record_count == 1


def test_a_function_that_reads_a_size_is_recorded_for_it():
    f = pl.jit(lambda x: sum(x[:, i] * i for i in range(x.shape[1])) * (2 if x.shape[0] > 3 else 1))
    for shape, recordings in [((2, 3), 1), ((3, 3), 1), ((4, 3), 2), ((9, 3), 2), ((9, 2), 3), ((1, 3), 3)]:
        x = random(*shape)
        assert_same(f(x), f.__wrapped__(x))
        assert f.record_count == recordings


def test_many_axes_become_symbolic_when_they_change():
    f = pl.jit(lambda layers, x: x * sum(layers).sum())
    layers = [random(2, 2) for _ in range(20)]
    for size in range(1, 6):
        x = random(size)
        assert_same(f(layers, x), x * sum(layers).sum())
    assert f.record_count == 2


def test_numbers_change_without_a_recompile(device):
    f, x = pl.jit(lambda x, rate, count: x * rate + count, device), random(4)
    for rate, count in [(0.5, 1), (-3.0, 7)]:
        assert_same(f(x, rate, count), x * rate + count)
    assert f.compile_count == 1


def test_a_number_that_python_needs_is_a_constant():
    f, x = pl.jit(lambda x, axis, rate, name="sum": getattr(x, name)(axis) * rate), random(2, 3)
    for axis, rate in [(0, 1.0), (1, 2.0), (0, 3.0)]:
        assert_same(f(x, axis, rate), x.sum(axis) * rate)
    assert f.compile_count == 2
    assert_same(f(x, name="max", rate=2.0, axis=1), x.max(1) * 2)
    flagged = pl.jit(lambda x, flag, limit: -x if flag and limit > 1 else x)
    assert_same([flagged(x, True, 2.0), flagged(x, True, 0.5), flagged(x, False, 2.0)], [-x, x, x])


def test_nested_arguments_and_results():
    Pair = collections.namedtuple("Pair", "first second")
    f = pl.jit(
        lambda tree, extra=None: {
            "pair": Pair(tree["a"][1], tree["b"].first + 1),
            "note": "text",
            "none": extra,
        }
    )
    a, b = random(2), random(3)
    result = f({"a": [b, a], "b": Pair(b, None)})
    assert_same(result, {"pair": Pair(a, b + 1), "note": "text", "none": None})
    assert (result["note"], type(result["pair"])) == ("text", Pair)
    assert not np.shares_memory(result["pair"].first, a)


@pytest.mark.parametrize(
    "x",
    [
        np.arange(12.0).reshape(3, 4).T,
        np.arange(6.0, dtype=">f4"),
        np.frombuffer(bytes(17), np.float32, offset=1),
        np.float32(3),
        np.arange(3).astype(ml_dtypes.bfloat16),
        np.zeros((0, 2), np.int8),
    ],
)
def test_arrays_as_they_come(x):
    f = pl.jit(lambda x: x + x)
    for _ in range(2):
        assert_same(f(x), x + x)


def test_tensors_stay_on_their_device(device):
    x = random(5)
    y = pl.jit(lambda x: x * 2)(pl.tensor(x, device))
    assert pl.tensor(y).device == pl.tensor(x, device).device
    assert_same(pl.tensor(y).numpy(), x * 2)


def test_captured_arrays_are_copied_and_inner_functions_join():
    weights, x = random(3), random(3)
    inner = pl.jit(lambda x: x * weights)
    outer = pl.jit(lambda x: inner(x) + inner(weights))
    expected = x * weights + weights * weights
    assert_same(outer(x), expected)
    weights[:] = 0
    assert_same(outer(x), expected)
    assert inner.compile_count == 0


def test_functions_that_differ_only_in_constants_do_not_share_code():
    x = random(100)
    for weights in [random(100), random(100)]:
        assert_same(pl.jit(lambda x, weights=weights: x * weights)(x), x * weights)


def test_cond_runs_one_side(device):
    f = pl.jit(lambda x, i: pl.cond(i < x.shape[0], lambda: (x[i], x[1:]), lambda: (0, x)), device)
    x = random(3)
    assert_same([f(x, np.int64(2)), f(x, np.int64(3))], [(x[2], x[1:]), (np.float32(0), x)])


def test_while_loop(device):
    def newton(xp, a):
        def goes_on(state):
            return abs(state["root"] ** 2 - a).max() > 1e-4

        def step(state):
            root = (state["root"] + a / state["root"]) / 2
            return {"total": state["total"] + root[0], "root": root, "steps": state["steps"] + 1}

        state = {"root": a, "steps": 0, "total": 0.0}
        if xp is pl:
            return pl.while_loop(goes_on, step, state)
        while goes_on(state):
            state = step(state)
        return {name: state[name] for name in ["root", "steps", "total"]}

    agree(device, newton, abs(random(4)) + 1, then=[abs(random(9)) * 9 + 1])


def test_a_loop_may_not_run_at_all(device):
    f = pl.jit(
        lambda x: pl.while_loop(lambda s: s[0] < x.shape[0], lambda s: (s[0] + 1, s[1] + x[s[0]]), (0, 0.0))[
            1
        ],
        device,
    )
    assert [f(np.arange(n, dtype=np.float32)) for n in (3, 5, 0)] == [3, 10, 0]


def test_a_recording_prints_saves_and_loads(tmp_path):
    recording = pl.jit(lambda x, scale: {"scaled": pl.tanh(x) * scale / len(x.T)}).record(random(2, 3), 0.5)
    assert "graph.map tanh" in str(recording)
    recording.save(tmp_path / "f.pln")
    program, x = pl.load(tmp_path / "f.pln"), random(7, 3)
    assert_same(program.run({"x": x, "scale": 2.0}), {"scaled": np.tanh(x) * 2 / 3})
    with pytest.raises(pl.Error, match="recorded for other sizes: 4 is not 3"):
        program.run({"x": random(7, 4), "scale": 2.0})
    assert recording.compile(shapes={"x": (7, None)}).inputs[0].shape == (7, -1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, b: a @ b, r"matmul: cannot multiply \[2, 3\] by \[4, 5\]: 3 is not 4"),
        (lambda a, b: a + b, r"add: cannot broadcast \[2, 3\] with \[4, 5\]"),
        (lambda a, b: a.reshape(4, -1), r"reshape: cannot reshape \[2, 3\] to \[4, -1\]"),
        (lambda a, b: a.sum(2), r"sum: axis 2 is out of range for the shape \[2, 3\]"),
        (lambda a, b: a[2], r"index 2 is out of range for axis 0 of \[2, 3\]"),
        (lambda a, b: a[0, 0, 0], r"3 indices are too many for \[2, 3\]"),
        (lambda a, b: a[b], "an index must hold integers or bools, not float32"),
        (lambda a, b: a[:0].max(), "axis 0 is empty"),
        (lambda a, b: a & a, "bitwise_and: .* does not take float32"),
        (lambda a, b: pl.einsum("ij,jk->ik", a, b), r"einsum 'ij,jk->ik': .*\[3\] with \[4\]"),
        (lambda a, b: pl.concatenate([a, b]), r"cannot concatenate float32\[2, 3\] and float32\[4, 5\]"),
        (lambda a, b: pl.conv(a, b), r"conv: \[2, 3\] needs a batch axis"),
        (lambda a, b: pl.op("frobnicate", a), "there is no operation 'frobnicate'"),
        (lambda a, b: pl.op("Relu", a, alpha=1), "Relu: attribute 'alpha' is not supported"),
        (lambda a, b: a if a.sum() > 0 else b, "not known while it is recorded"),
        (
            lambda a, b: pl.cond(a > 0, lambda: a, lambda: a),
            r"cond: the condition bool \[2, 3\] must be one element",
        ),
        (
            lambda a, b: pl.while_loop(pl.any, lambda x: x[1:], a),
            r"turns float32 \[2, 3\] into float32 \[1, 3\]",
        ),
        (lambda a, b: np.linalg.inv(a), "NumPy's inv cannot be recorded"),
    ],
)
def test_a_misuse_is_reported_where_it_is_recorded(function, message):
    with pytest.raises(pl.Error, match=message) as caught:
        pl.jit(function)(random(2, 3), random(4, 5))
    lines = [frame.lineno for frame in traceback.extract_tb(caught.tb) if frame.name == "<lambda>"]
    assert function.__code__.co_firstlineno in lines


def test_sizes_that_do_not_fit_in_a_later_call_are_reported_too():
    f = pl.jit(lambda a, b: a @ b)
    f(random(3), random(3)), f(random(4), random(4))
    with pytest.raises(pl.Error, match=r"matmul: cannot multiply \[5\] by \[6\]"):
        f(random(5), random(6))
    assert f(np.ones(5, np.float32), np.ones(5, np.float32)) == 5


def test_arrays_do_not_outlive_their_recording():
    kept = []
    pl.jit(lambda x: kept.append(x) or x)(random(2))
    with pytest.raises(pl.Error, match="only within a function that `jit` is recording"):
        kept[0] + 1
    with pytest.raises(pl.Error, match="used outside the function"):
        pl.jit(lambda x: x + kept[0])(random(2))


def test_bad_arguments_and_results():
    with pytest.raises(pl.Error, match="argument 0 cannot be read as an array of numbers"):
        pl.jit(lambda x: x)(np.array(["a"]))
    with pytest.raises(pl.Error, match="unhashable type"):
        pl.jit(lambda x, y: x)(random(1), set())
    with pytest.raises(pl.Error, match="must give at least one array"):
        pl.jit(lambda x: None)(random(1))
    with pytest.raises(pl.Error, match="take: an index is out of range"):
        pl.jit(pl.take)(random(3), np.array([3]))


def test_an_interrupt_is_not_retried():
    calls = []

    def interrupted(x):
        calls.append(x)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pl.jit(interrupted)(random(2))
    assert len(calls) == 1


def test_threads_share_a_function():
    f = pl.jit(lambda x: (x * x).sum(), threads=1)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(f, [np.ones(n) for n in range(200)])) == list(range(200))
    assert f.record_count == 1
