"""Sixteen threads at once. `tools/dev races` runs these under ThreadSanitizer."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import planish
from small_models import assert_lookup, lookup_feeds, write_lookup, write_running_sum

THREADS = 16


def together(work):
    start = threading.Barrier(THREADS)
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(lambda number: (start.wait(), work(number))[1], range(THREADS)))


def layer(x, w):
    h = planish.layer_norm(planish.tanh(x @ w))
    return planish.softmax(h).sum(axis=0)


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_they_compile_and_share_a_program_and_a_cache(tmp_path, device):
    model = write_lookup(tmp_path / "m.onnx")
    shared = planish.compile(model, device, order=["cpu"])

    def work(number):
        feeds = lookup_feeds(number // 2 + 1)
        own = planish.compile(model, shapes={"ids": feeds["ids"].shape}, cache=tmp_path)
        for program in [own, shared] * 20:
            assert_lookup(program.run(feeds), feeds)

    together(work)


@pytest.mark.parametrize("threads", [None, 3])
def test_they_share_a_function_whose_runs_have_threads_too(threads):
    function = planish.jit(lambda x: (x @ x.T).sum(axis=1), threads=threads, cache=False)

    def work(number):
        for rows in range(100 + number, 300, 40):
            assert (function(np.ones((rows, 64), "f")) == 64 * rows).all()

    together(work)


def test_they_record_and_compile_the_same_bytes_for_each_target(tmp_path):
    targets = ["cpu", "cuda:sm_90a", "vulkan:portable", "opencl:portable"]

    def work(number):
        recording = planish.jit(layer).record(np.ones((9, 16), "f"), np.ones((16, 16), "f"))
        recording.save(
            tmp_path / f"{number}.pln", targets=targets[number % 4], shapes={"x": (9, 16), "w": (16, 16)}
        )
        return (tmp_path / f"{number}.pln").read_bytes()

    files = together(work)
    assert files == files[:4] * 4


def test_they_share_a_state(tmp_path):
    program = planish.compile(write_running_sum(tmp_path / "m.onnx"), state={"past.*": "present.*"})
    state = program.state(THREADS * 10)

    def work(_):
        return [float(program.run({"x": np.ones((1, 1, 4), "f")}, state)["total"]) for _ in range(10)]

    assert sorted(np.ravel(together(work))) == list(range(4, 4 * state.length + 1, 4))
