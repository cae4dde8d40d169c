"""Memory stays flat. PLANISH_TEST_ENDURANCE=100 makes a million runs, and compiles ten thousand functions.

Above 1, what a GPU's driver has left counts too, so no other process may use that GPU.
"""

import ctypes
import gc
import os
from pathlib import Path

import numpy as np
import pytest

import planish
from small_models import write_model

TIMES = int(os.environ.get("PLANISH_TEST_ENDURANCE", "1"))
DEVICES = [name for name in planish.devices() if planish.capabilities(name).type != "software"]


class Heap(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f used g h".split()]  # noqa: SIM905


def holdings(device):
    gc.collect()
    heap = ctypes.CFUNCTYPE(Heap)(("mallinfo2", ctypes.CDLL(None)))()
    return {
        "heap": heap.used + heap.mapped,
        "device": planish.memory_use(device).used_bytes,
        "driver": -(planish.memory_use(device).free_bytes or 0) if TIMES > 1 and device != "cpu" else 0,
        "descriptors": len(list(Path("/proc/self/fd").iterdir())),
        "mappings": Path("/proc/self/maps").read_text().count("\n"),
    }


def assert_flat(device, work, warm_up, count):
    for number in range(warm_up):
        work(number)
    before = holdings(device)
    for number in range(warm_up, warm_up + count):
        work(number)
    growth = {name: amount - before[name] for name, amount in holdings(device).items()}
    print(growth)
    allowed = {"heap": 200_000, "device": 0, "driver": 8 << 20, "descriptors": 0, "mappings": 10}
    assert all(growth[name] <= allowed[name] for name in growth), growth


@pytest.mark.parametrize("device", DEVICES)
def test_runs_with_changing_shapes(tmp_path, device):
    graph = "g (float[n, m] x) => (float[n, n] y) { t = Transpose(x) p = MatMul(x, t) y = Softmax(p) }"
    program = planish.compile(write_model(tmp_path / "m.onnx", graph), device)
    rng = np.random.default_rng(0)

    def run(number):
        shape = rng.integers(1, [32, 300]) if number else (32, 300)
        assert program.run({"x": np.zeros(shape, "f")})["y"][0, 0] == pytest.approx(1 / shape[0])

    assert_flat(device, run, 1000, 10_000 * TIMES)


@pytest.mark.parametrize("device", DEVICES)
def test_functions_that_are_compiled_and_dropped(device, monkeypatch):
    monkeypatch.setenv("PLANISH_CACHE", "0")

    def run(number):
        assert np.asarray(planish.jit(lambda x: x + number, device=device)(np.ones(4, "f")))[0] == number + 1

    assert_flat(device, run, 20, 100 * TIMES)
