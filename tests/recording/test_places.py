"""Functions of which parts run on other devices than the rest. Each pair of devices gets all of these."""

import itertools
import subprocess

import numpy as np
import pytest
from recorded import assert_same, random

import planish as pl
from small_models import write_model

# The CPU with each device both ways, and each GPU with the next.
DEVICES = pl.devices()
PAIRS = sorted({pair for x in DEVICES for pair in [("cpu", x), (x, "cpu")]} | {*itertools.pairwise(DEVICES)})
pairs = pytest.mark.parametrize(("home", "away"), PAIRS)


def layers(away, x, w):
    hidden = pl.tanh(x @ w)
    with pl.on_device(away):
        far = pl.exp(hidden) * x.sum()
    return far + hidden


def expected_layers(x, w):
    return np.exp(np.tanh(x @ w)) * x.sum() + np.tanh(x @ w)


@pairs
def test_values_cross_at_any_size_from_wherever_they_are(home, away, tmp_path):
    w = random(4, 3) / 4
    pl.jit(lambda x, w: layers(away, x, w)).record(random(2, 4), w).save(
        tmp_path / "f.pln", targets=pl.capabilities(home).target
    )
    program = pl.load(tmp_path / "f.pln", home)
    for rows in (2, 0, 9):
        x = random(rows, 4) / 4
        assert_same(program.run({"x": x, "w": w})["y"], expected_layers(x, w))
        y = pl.tensor(program.run({"x": pl.tensor(x, home), "w": w})["y"])
        assert y.device == home
        assert_same(y.numpy(), expected_layers(x, w))


@pairs
def test_weights_and_faults_belong_to_their_device(home, away):
    table = random(1000, 100)

    def f(ids):
        with pl.on_device(away):
            rows = pl.take(table, ids + 1, 0)
        return rows.sum(1)

    before = {device: pl.memory_use(device).used_bytes for device in (home, away)}
    program = pl.jit(f).record(np.arange(3)).compile(home)
    taken = {device: pl.memory_use(device).used_bytes - used for device, used in before.items()}
    assert taken[away] >= table.nbytes
    assert home == away or taken[home] < table.nbytes / 10
    with pytest.raises(pl.Error, match="take: an index is out of range"):
        program.run({"ids": np.array([999])})
    assert_same(program.run({"ids": np.arange(3)})["y"], table[1:4].sum(1))


@pairs
def test_branches_loops_and_host_functions_on_either_side(home, away):
    def f(x):
        def body(y):
            with pl.on_device(away):
                y = pl.cond(y.sum() > 10, lambda: y + 1, lambda: y * 2)
                (y,) = pl.call_function("flip", y, results=[(y.shape, y.dtype)])
                with pl.on_device(home):
                    y = y + x
            return y

        with pl.on_device(away):
            far = pl.while_loop(lambda y: y.max() < 20, body, x)
        return far, pl.while_loop(lambda y: y.max() < 20, body, x)

    x = y = np.array([1, 2], np.float32)
    while y.max() < 20:
        y = (y + 1 if y.sum() > 10 else y * 2)[::-1] + x
    pl.register_function("flip", np.flip)
    assert_same(pl.jit(f, home)(x), (y, y))
    pl.register_function("flip", None)


@pairs
def test_gradients_and_batches_run_where_their_operations_do(home, away):
    def f(away):
        return pl.jit(pl.vmap(pl.grad(lambda x, w: layers(away, x, w).sum()), [0, None]), home)

    x, w = random(2, 3, 4) / 4, random(4, 3)
    assert_same(f(away)(x, w), f(home)(x, w))
    for block in str(f(away).record(x, w)).split("\nblock ")[1:]:
        is_away = block.splitlines()[0].endswith(f"on {away}")
        assert "map tanh" not in block if is_away else "map exp" not in block


def test_a_program_for_a_device_that_is_absent(tmp_path):
    recording = pl.jit(lambda x, w: layers("cuda:63", x, w)).record(random(2, 4), random(4, 3))
    with pytest.raises(pl.Error, match="'cuda:63' is not available"):
        recording.compile()
    recording.save(tmp_path / "f.pln", targets=["cpu", "cuda:sm_80"])
    assert "sm_80 placed on cuda:63" in subprocess.check_output(
        ["planish", "inspect", tmp_path / "f.pln"], text=True
    )
    assert "'cuda:63' is not available" in pl.why_cannot_execute_on(tmp_path / "f.pln", "cpu")
    with pytest.raises(pl.Error, match="'cuda:63' is not available"):
        pl.load(tmp_path / "f.pln")


def test_refusals(tmp_path):
    with pytest.raises(pl.Error, match="only within a function"), pl.on_device("cpu"):
        pass
    with pytest.raises(pl.Error, match="on_device: it takes one device"):
        pl.jit(lambda x: layers("auto", x, x))(random(2, 2))
    pl.register_operator("acme.Far", lambda x: layers("cpu", x, x))
    path = write_model(tmp_path / "m.onnx", "g (float[2, 2] x) => (float[2, 2] y) { y = acme.Far(x) }")
    try:
        x = random(2, 2)
        assert_same(pl.compile(path).run({"x": x})["y"], expected_layers(x, x))
        with pytest.raises(pl.Error, match="a program with a state runs on one device"):
            pl.compile(path, state={"x": "y"})
    finally:
        pl.register_operator("acme.Far", None)
