"""Compiling, saving, loading and running from Python, on every device present."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import planish
from small_models import (
    assert_lookup,
    lookup_feeds,
    transpose_feeds,
    write_lookup,
    write_model,
    write_transposes,
    write_unknown_operator,
)


@pytest.fixture(scope="module", params=planish.devices())
def device(request):
    return request.param


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_lookup(tmp_path_factory.mktemp("lookup") / "lookup.onnx")


@pytest.fixture(scope="module")
def program(model, device):
    return planish.compile(model, device)


def test_a_program_describes_itself(program, device):
    assert program.device == device
    described = [(spec.name, spec.dtype, spec.shape) for spec in program.inputs]
    assert described == [("x", "float32", (-1, 4)), ("ids", "int64", (-1,))]
    assert program.inputs[0].axis_names == ["n", "4"]


def test_outputs_outlast_later_runs_of_any_size(program):
    feeds = [lookup_feeds(n) for n in (3, 3, 0, 1000, 1, 3)]
    feeds[1]["x"] += 1
    for outputs, given in zip([program.run(each) for each in feeds], feeds, strict=True):
        assert_lookup(outputs, given)


def test_outputs_stay_where_the_inputs_are(program, device):
    feeds = lookup_feeds(7)
    outputs = program.run({"x": planish.tensor(feeds["x"], device), "ids": feeds["ids"]})
    assert {planish.tensor(output).device for output in outputs.values()} == {device}
    assert_lookup({name: planish.tensor(output).numpy() for name, output in outputs.items()}, feeds)


def test_every_element_type_goes_in_and_out(tmp_path, device):
    feeds = transpose_feeds()
    outputs = planish.compile(write_transposes(tmp_path / "m.onnx"), device).run(feeds)
    for output, given in zip(outputs.values(), feeds.values(), strict=True):
        np.testing.assert_array_equal(output, given.T, strict=True)


def test_a_saved_program_finds_its_device_again(program, tmp_path):
    program.save(tmp_path / "saved.pln")
    loaded = planish.load(tmp_path / "saved.pln")
    assert loaded.device[:4] == program.device[:4]
    assert_lookup(loaded.run(lookup_feeds(5)), lookup_feeds(5))


def test_shapes_fix_sizes(model, tmp_path):
    planish.compile_to_file(model, tmp_path / "fixed.pln", shapes={"x": (2, None), "ids": [2]})
    fixed = planish.load(tmp_path / "fixed.pln")
    assert [spec.shape for spec in fixed.outputs] == [(2, 4), (2,)]
    assert_lookup(fixed.run(lookup_feeds(2)), lookup_feeds(2))


def test_threads_share_a_program(program):
    feeds = [lookup_feeds(n) for n in range(1, 200)]
    with ThreadPoolExecutor(4) as pool:
        for outputs, given in zip(pool.map(program.run, feeds), feeds, strict=True):
            assert_lookup(outputs, given)


def test_other_threads_run_during_a_run(tmp_path):
    graph = "square (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }"
    square = planish.compile(write_model(tmp_path / "m.onnx", graph), threads=1)
    feeds = {"x": np.ones((256, 256), np.float32)}
    square.run(feeds)
    go, ran = threading.Event(), threading.Event()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The other thread now gets a turn only when this one gives it up.
    try:
        threading.Thread(target=lambda: go.wait() and ran.set()).start()
        go.set()
        assert any(square.run(feeds) and ran.is_set() for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)


def test_time_and_profile(program):
    assert program.time(lookup_feeds(100), runs=3) > 0
    steps = program.profile(lookup_feeds(100), runs=3)
    assert "node '/doubled' (Add)" in [node for step in steps for node in step["label"].split(", ")]
    assert sum(step["seconds"] for step in steps) > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"z": np.ones(1)}, "no input 'z'. It takes 'x', 'ids'"),
        ({"x": np.ones((3, 4))}, r"input 'x': expected float32 \[n, 4\], got float64 \[3, 4\]"),
        ({"x": np.ones((3, 5), np.float32)}, r"input 'x': expected float32 \[n, 4\], got float32 \[3, 5\]"),
        ({"x": "text"}, "input 'x': .* array of numbers"),
        ({"x": [[1], [2, 3]]}, "input 'x': .* array of numbers"),
        ({"ids": np.arange(2)}, r"input 'ids' has shape \[2\]"),
        ({"ids": np.array([0, 5, 1])}, "node '/rows'.* out of range"),
    ],
)
def test_a_bad_input_is_named_and_does_no_harm(program, change, message):
    with pytest.raises(planish.Error, match=message):
        program.run(lookup_feeds(3) | change)
    assert_lookup(program.run(lookup_feeds(3)), lookup_feeds(3))


def test_missing_inputs_are_named(program):
    with pytest.raises(planish.Error, match="input 'ids' is missing"):
        program.run({"x": lookup_feeds(3)["x"]})
    with pytest.raises(planish.Error, match="expected a dict"):
        program.run(lookup_feeds(3)["x"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:99"}, "device 'cuda:99' is not available"),
        ({"precision": "f8"}, "unknown precision 'f8'"),
        ({"targets": "abacus"}, "abacus"),
        ({"threads": -1}, "number of threads"),
        ({"shapes": {"z": [1]}}, "'z'"),
    ],
)
def test_a_bad_option_is_named(model, options, message):
    with pytest.raises(planish.Error, match=message):
        planish.compile(model, **options)


def test_an_unknown_operator_is_named(tmp_path):
    with pytest.raises(planish.Error, match=r"'/y'.*Frobnicate"):
        planish.compile(write_unknown_operator(tmp_path / "m.onnx"))


def test_the_module_prints_nothing_and_lets_the_interpreter_end(model):
    script = f"import planish; kept = planish.compile({str(model)!r})"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, b"", b"")
