"""Memory and streams that PyTorch owns, on a real CUDA device."""

import numpy as np
import pytest
import torch

import planish

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def late(x):
    """A copy that the current stream fills after some hundreds of milliseconds."""
    copy = torch.zeros_like(x)
    torch.cuda._sleep(600_000_000)
    return copy.copy_(x)


def wrapped(x):
    return planish.from_pointer(x.data_ptr(), x.shape, str(x.dtype).removeprefix("torch."), "cuda", owner=x)


@pytest.fixture(scope="module")
def lookup():
    examples = np.ones((5, 4), np.float32), np.arange(3)
    return planish.jit(lambda x, ids: x[ids] * 2).record(*examples).compile("cuda")


@pytest.fixture
def operands():
    return torch.randn(50, 8, device="cuda"), torch.randint(50, (1000,), device="cuda")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
def test_dlpack_shares_memory_both_ways(dtype):
    x = torch.randn(6, 4, device="cuda").relu().to(dtype)
    ours = planish.tensor(x)
    assert (ours.device, ours.data_ptr) == ("cuda:0", x.data_ptr())
    y = planish.jit(planish.transpose)(x)
    theirs = torch.from_dlpack(y)
    assert theirs.data_ptr() == y.data_ptr
    del y
    assert torch.equal(theirs, x.T)
    assert torch.equal(torch.from_dlpack(planish.tensor(x.T[1:, ::2])), x.T[1:, ::2])


def test_dlpack_waits_for_the_stream_that_fills_a_tensor(lookup, operands):
    x, ids = operands
    lookup.run({"x": x, "ids": ids})
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        y = lookup.run({"x": late(x), "ids": ids})["y"]
    assert torch.equal(torch.from_dlpack(y), x[ids] * 2)


def test_raw_pointers_aligned_or_not(lookup, operands):
    x, ids = operands
    for rows in (ids, ids[1:]):
        y = lookup.run({"x": wrapped(x), "ids": wrapped(rows)})["y"]
        assert y.device == "cuda:0"
        np.testing.assert_array_equal(y.numpy(), (x[rows] * 2).cpu())


def test_a_run_is_queued_between_other_work_on_a_stream(lookup, operands):
    x, ids = operands
    stream = torch.cuda.Stream()
    # The first turn makes what later ones reuse, for which CUDA may wait.
    for is_warm in (False, True):
        x = x + 1
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            run = lookup.run_async({"x": wrapped(late(x)), "ids": wrapped(ids)}, stream.cuda_stream)
            assert not (is_warm and stream.query())
            after = torch.from_dlpack(run.outputs["y"]) + 1
        np.testing.assert_array_equal(run.synchronize()["y"].numpy(), (x[ids] * 2).cpu())
        stream.synchronize()
        assert torch.equal(after, x[ids] * 2 + 1)
        del run


def test_synchronize_reports_a_fault_and_cuda_goes_on(lookup, operands):
    x, ids = operands
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        bad, good = (
            lookup.run_async({"x": wrapped(x), "ids": wrapped(rows)}, stream.cuda_stream)
            for rows in (ids + 50, ids)
        )
    with pytest.raises(planish.Error, match="out of range"):
        bad.synchronize()
    assert torch.equal(torch.from_dlpack(good.synchronize()["y"]), x[ids] * 2)


def test_the_backend_follows_the_current_stream(operands):
    x, _ = operands
    compiled = torch.compile(lambda a, b: (a + b.T).relu(), backend="planish")
    compiled(x, x.T)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        y = compiled(late(x), late(x).T)
        assert y.is_cuda and torch.equal(y, (2 * x).relu())
