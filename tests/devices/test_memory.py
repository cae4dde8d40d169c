"""Counting and limiting memory, and raw pointers."""

import gc
import weakref

import numpy as np
import pytest

import planish
from small_models import write_model

WEIGHT = np.ones((64, 256), np.float32)


@pytest.fixture(params=planish.devices())
def device(request):
    gc.collect()
    yield request.param
    planish.set_memory_limit(request.param, None)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    graph = "layers (float[n, 64] x) => (float[n, 64] y) { wide = MatMul(x, up) y = MatMul(wide, down) }"
    return write_model(tmp_path_factory.mktemp("memory") / "m.onnx", graph, up=WEIGHT, down=WEIGHT.T.copy())


def rows(n, device):
    return {"x": planish.tensor(np.ones((n, 64), np.float32), device)}


def test_the_estimate_is_what_a_run_takes_and_all_comes_back(model, device):
    feeds = rows(1000, device)
    planish.reset_peak_memory(device)
    before = planish.memory_use(device).used_bytes
    program = planish.compile(model, device)
    estimate = program.estimate_memory({"x": (1000, 64)})
    assert estimate.complete and estimate.output_bytes == 1000 * 64 * 4
    assert estimate.weight_bytes >= 2 * WEIGHT.nbytes and estimate.working_bytes >= 1000 * 256 * 4
    assert planish.memory_use(device).used_bytes == before + estimate.weight_bytes

    outputs = program.run(feeds)
    assert planish.memory_use(device).used_bytes == before + estimate.total_bytes
    del program, outputs
    use = planish.memory_use(device)
    assert (use.used_bytes, use.peak_bytes) == (before, before + estimate.total_bytes)


def test_a_limit_refuses_and_the_program_goes_on(model, device):
    feeds = rows(1000, device)
    before = planish.memory_use(device).used_bytes
    planish.set_memory_limit(device, before + 1000)
    with pytest.raises(planish.Error, match=f"out of memory on {device}: .* the limit is {before + 1000}"):
        planish.compile(model, device)

    planish.set_memory_limit(device, None)
    program = planish.compile(model, device)
    needed = before + program.estimate_memory({"x": (1000, 64)}).total_bytes
    planish.set_memory_limit(device, needed - 1)
    with pytest.raises(planish.Error, match="out of memory"):
        program.run(feeds)
    assert (program.run({"x": np.ones((3, 64), np.float32)})["y"] == 64 * 256).all()
    planish.set_memory_limit(device, needed)
    program.run(feeds)
    assert planish.memory_use(device).limit_bytes == needed


def test_an_allocation_that_fails_is_not_counted(tmp_path):
    graph = "grow (float[1] x, int64[1] shape) => (float[n] y) { y = Expand(x, shape) }"
    program = planish.compile(write_model(tmp_path / "m.onnx", graph))
    assert not program.estimate_memory().complete
    planish.reset_peak_memory()
    with pytest.raises(planish.Error, match="out of memory"):
        program.run({"x": np.ones(1, np.float32), "shape": np.array([2**46])})
    use = planish.memory_use()
    assert (
        use.peak_bytes < use.used_bytes + 2**20 and 0 < use.free_bytes <= planish.capabilities().total_bytes
    )
    assert program.run({"x": np.ones(1, np.float32), "shape": np.array([2])})["y"].tolist() == [1, 1]


def test_mistakes(model):
    program = planish.compile(model)
    for action, message in [
        (lambda: program.estimate_memory(), r"input 'x': expected float32 \[n, 64\]"),
        (lambda: program.estimate_memory({"z": [1]}), "no input 'z'"),
        (lambda: planish.set_memory_limit("cpu", -1), "cannot be -1"),
        (lambda: planish.memory_use("tpu"), "'tpu:0' is not available"),
        (lambda: planish.from_pointer(0, [2], "float32"), "null pointer"),
        (lambda: planish.from_pointer(64, [-2], "float32"), r"shape \[-2\]"),
        (lambda: planish.from_pointer(64, [2], "float32", "tpu"), "'tpu:0' is not available"),
    ]:
        with pytest.raises(planish.Error, match=message):
            action()


def test_a_tensor_exposes_and_wraps_a_pointer(device):
    source = planish.tensor(np.arange(6, dtype=np.int32), device)
    view = planish.from_pointer(source.data_ptr + 8, (2, 2), np.int32, device, owner=source)
    del source
    assert view.numpy().tolist() == [[2, 3], [4, 5]]


def test_a_wrapped_pointer_shares_memory_and_keeps_its_owner():
    array = np.zeros(3, np.float32)
    wrapped = planish.from_pointer(array.ctypes.data, array.shape, "float32", owner=array)
    array[1] = 7
    owner = weakref.ref(array)
    del array
    assert wrapped.numpy().tolist() == [0, 7, 0] and owner() is not None
    del wrapped
    assert owner() is None
