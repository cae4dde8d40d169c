"""How many threads a program starts, and that they sleep."""

import json
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import planish
from small_models import write_model

FEEDS = {"x": np.ones(1 << 20, np.float32)}


def threads():
    return set(Path("/proc/self/task").iterdir())


@pytest.fixture
def started(tmp_path):
    """Gives a program that has run, and the threads that this started."""
    model = write_model(tmp_path / "m.onnx", "g (float[n] x) => (float[n] y) { y = Exp(x) }")

    def start(**options):
        program = planish.compile(model, "cpu", **options)
        before = threads()
        program.run(FEEDS)
        return program, threads() - before

    return start


@pytest.mark.parametrize("count", [1, 3])
def test_the_caller_is_one_of_the_threads(started, count):
    assert len(started(threads=count)[1]) == count - 1


def test_concurrent_callers_share_the_default_threads(tmp_path):
    model = write_model(tmp_path / "m.onnx", "g (float[n] x) => (float[n] y) { y = Exp(x) }")
    program, cores = planish.compile(model, "cpu"), planish.capabilities("cpu").threads
    before, together = threads(), threading.Barrier(8 * cores)

    def call(number):
        x = np.full(3 << 20, number / 100, np.float32)
        together.wait()
        for _ in range(3):
            np.testing.assert_allclose(program.run({"x": x})["y"][::1000], np.exp(x[0]), rtol=1e-6)

    with ThreadPoolExecutor(together.parties) as pool:
        list(pool.map(call, range(together.parties)))
        # Each size of a share has at most the cores' worth of helpers.
        assert len(threads() - before) - together.parties <= cores * cores.bit_length()


def test_the_default_respects_affinity(started):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert not started()[1]
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(("quota", "expected"), [("50000", 1), ("150000", 2), ("max", 2)])
def test_the_default_respects_a_cgroups_quota(tmp_path, quota, expected):
    if len(os.sched_getaffinity(0)) < 2 or subprocess.run(["unshare", "-rm", "true"]).returncode != 0:
        pytest.skip("needs two cores and a mount namespace")
    (tmp_path / "cpu.max").write_text(f"{quota} 100000")
    # Only this child sees the made-up hierarchy.
    script = f"mount --bind {tmp_path} /sys/fs/cgroup && planish devices --json"
    cpu = json.loads(subprocess.check_output(["unshare", "-rm", "sh", "-c", script]))["devices"][0]
    assert min(cpu["threads"], 2) == expected


def test_idle_threads_sleep_until_they_are_needed(started):
    _program, (worker,) = started(threads=2)
    for _ in range(1000):
        before = (worker / "status").read_text()
        time.sleep(0.02)
        after = (worker / "status").read_text()
        # The last lines count the times that it stopped running.
        if "S (sleeping)" in before and before.splitlines()[-2:] == after.splitlines()[-2:]:
            return
    pytest.fail("the worker never rests")
