"""Runs that are queued on the caller's stream. A device without streams runs them at once."""

import mock_cuda
import numpy as np
import pytest

import planish
from small_models import assert_lookup, lookup_feeds, write_lookup, write_model


@pytest.mark.parametrize("device", planish.devices())
def test_queued_runs_keep_apart_and_report_their_faults(device, tmp_path):
    program = planish.compile(write_lookup(tmp_path / "m.onnx"), device)

    def start(feeds):
        return program.run_async({name: planish.tensor(x, device) for name, x in feeds.items()})

    runs = {n: start(lookup_feeds(n)) for n in (5, 0, 900, 6)}
    for n, run in runs.items():
        assert_lookup(
            {name: planish.tensor(y).numpy() for name, y in run.synchronize().items()}, lookup_feeds(n)
        )
    assert_lookup(program.run_async(lookup_feeds(2)).synchronize(), lookup_feeds(2))
    with pytest.raises(planish.Error, match="'/rows'"):
        start(lookup_feeds(1) | {"ids": np.array([9])}).synchronize()


def test_the_cpu_takes_no_stream(tmp_path):
    with pytest.raises(planish.Error, match="has none"):
        planish.compile(write_lookup(tmp_path / "m.onnx")).run_async(lookup_feeds(2), stream=8)


def test_what_cuda_is_asked_to_do(tmp_path):
    script = """
import numpy, planish
gpu = planish.capabilities("cuda")
assert (gpu.version, gpu.type, gpu.total_bytes, gpu.free_bytes) == ("CUDA 12.4", "discrete", 2**33, 2**32)
assert gpu.tensor_cores and gpu.mixed_precision
program = planish.compile("m.onnx", "cuda")
host = {"x": numpy.ones((3, 4), "float32"), "ids": numpy.arange(3)}
resident = {name: planish.tensor(x, "cuda") for name, x in host.items()}
program.run(resident)
print("# plain")
program.run(resident)
print("# queued")
run = program.run_async(resident, stream=7)
print("# synchronised twice")
run.synchronize(), run.synchronize()
print("# dropped")
program.run_async(resident, stream=7)
print("# from the host")
program.run_async(host, stream=7)
"""
    write_lookup(tmp_path / "m.onnx")
    printed = mock_cuda.run(script, tmp_path)
    assert [part.splitlines() for part in printed.split("# ")[1:]] == [
        ["plain", "launch on own", "wait on own"],
        ["queued", "launch on given", "mark on given"],
        ["synchronised twice", "wait for the mark"],
        ["dropped", "launch on given", "mark on given", "wait for the mark"],
        ["from the host", "wait on given", "launch on own", "wait on own"],
    ]


def test_what_cuda_is_asked_to_allocate(tmp_path):
    """Both sizes have the same launches, but the second needs more working memory."""
    script = """
import numpy, planish
program = planish.compile("m.onnx", "cuda")
small, large = ({"x": planish.tensor(numpy.ones((1, n), "float32"), "cuda")} for n in (10, 1000))
program.run(small)
before = planish.memory_use("cuda").free_bytes
program.run(large)
print(before - planish.memory_use("cuda").free_bytes)
"""
    write_model(tmp_path / "m.onnx", "g (float[1, n] x) => (float[] y) { p = Softmax(x) y = Softmax(p) }")
    assert int(mock_cuda.run(script, tmp_path).split()[-1]) >= 2 * 1000 * 4  # for p and for y
