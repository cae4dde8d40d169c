"""What Vulkan and OpenCL do when their loader, their device or its memory is gone. Each case is a process."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import planish
from small_models import write_model

LOADERS = {"vulkan": "libvulkan.so.1", "opencl": "libOpenCL.so.1"}
PRESENT = [kind for kind in LOADERS if f"{kind}:0" in planish.devices()]

PRELUDE = """
import os, sys, numpy as np, planish
model, device = sys.argv[1:]
def run(program, count=3):
    assert (program.run({"x": np.ones(count, "float32")})["y"] == 2).all()
def attempt(action):
    try:
        action()
        print("no error")
    except planish.Error as error:
        print(error)
"""


@pytest.fixture
def printed(tmp_path):
    """Runs a script that must leave the CPU usable, with `tmp_path` first on the path of libraries."""
    model = write_model(tmp_path / "m.onnx", "g (float[n] x) => (float[n] y) { y = Add(x, x) }")

    def run(script, device, **variables):
        libraries = ":".join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
        command = [sys.executable, "-c", f"{PRELUDE}{script}\nrun(planish.compile(model))", model, device]
        environment = os.environ | {"LD_LIBRARY_PATH": libraries} | variables
        return subprocess.check_output(command, text=True, env=environment, timeout=120).splitlines()

    return run


@pytest.fixture
def failing(tmp_path):
    """Puts failing_loader.cpp in the loaders' place, and gives the variables that it needs."""
    stand_in = Path(shutil.which("planish")).resolve().parents[1] / "lib/libfailing_loader.so"
    loaded = Path("/proc/self/maps").read_text()
    variables = {}
    for kind in PRESENT:
        variables[f"REAL_{kind.upper()}"] = re.search(rf"/\S+/{re.escape(LOADERS[kind])}\S*", loaded)[0]
        shutil.copy(stand_in, tmp_path / LOADERS[kind])
    return variables


OPEN = "attempt(lambda: planish.compile(model, device))"


@pytest.mark.parametrize("kind", LOADERS)
def test_no_loader(printed, tmp_path, kind):
    (tmp_path / LOADERS[kind]).touch()
    (message,) = printed(OPEN, kind)
    assert re.match(f"device '{kind}:0' is not available: .*{LOADERS[kind]}.*Available here: cpu", message)


@pytest.mark.parametrize("kind", PRESENT)
def test_no_device(printed, tmp_path, kind):
    (tmp_path / "none").mkdir()
    hidden = dict.fromkeys(["VK_DRIVER_FILES", "OCL_ICD_VENDORS"], str(tmp_path / "none"))
    (message,) = printed(OPEN, kind, **hidden, VK_ADD_DRIVER_FILES="", OCL_ICD_FILENAMES="")
    assert re.match(f"device '{kind}:0' is not available: .*no .*driver.*Available here: cpu", message)


@pytest.mark.parametrize("kind", PRESENT)
def test_a_program_outlives_exhausted_memory_and_reports_a_lost_device(printed, failing, kind):
    script = """
program = planish.compile(model, device)
run(program)
os.environ["FAILURE"] = "memory"
attempt(lambda: run(program, 100000))
os.environ["FAILURE"] = ""
run(program), run(program, 100000)
os.environ["FAILURE"] = "lost"
attempt(lambda: run(program))
del program
"""
    exhausted, lost = printed(script, kind, **failing)
    assert re.fullmatch(rf"cannot allocate \d+ bytes on {kind}:0: the device is out of memory", exhausted)
    assert lost.startswith("cannot run on the device: the device was lost")


@pytest.mark.skipif("vulkan" not in PRESENT, reason="needs a Vulkan device")
def test_more_allocations_than_vulkan_allows(printed, failing):
    script = """
attempt(lambda: [planish.tensor(np.ones(1), device) for _ in range(100)])
run(planish.compile(model, device))
"""
    (message,) = printed(script, "vulkan", **failing, FAILURE="few")
    assert message.endswith("the device has too many allocations")


@pytest.mark.parametrize("kind", PRESENT)
def test_a_tensor_beyond_the_largest_allocation_is_refused(tmp_path, kind):
    graph = "g (float[1] x, int64[1] n) => (float[m] y) { y = Expand(x, n) }"
    program = planish.compile(write_model(tmp_path / "m.onnx", graph), kind)
    x = planish.tensor(np.ones(1, "float32"), kind)
    with pytest.raises(planish.Error, match=f"cannot allocate {2**42} bytes on {kind}:0: it gives at most"):
        program.run({"x": x, "n": np.array([2**40])})
    assert program.run({"x": x, "n": np.array([2])})["y"].numpy().tolist() == [1, 1]


@pytest.mark.skipif("vulkan" not in PRESENT, reason="needs a Vulkan device")
def test_pipelines_outlive_the_process_unless_their_file_is_damaged(printed, failing, tmp_path):
    def cache_given(script="run(planish.compile(model, device))"):
        return printed(
            script, "vulkan", **failing, TELLS_OF_CACHES="1", PLANISH_CACHE_DIR=str(tmp_path / "kept")
        )

    assert cache_given() == ["empty"]
    (file,) = tmp_path.glob("kept/*/*.pipelines")
    script = f"""
run(planish.compile(model, device))
planish.compile(model, device, cache=False).save(model + ".pln")
run(planish.load(model + ".pln", pipeline_cache="{file.parent}"))
"""
    assert cache_given(script) == ["filled", "empty", "filled"]
    file.write_bytes(file.read_bytes()[:-1])
    assert cache_given("for _ in range(2): run(planish.compile(model, device))") == ["empty", "filled"]


@pytest.mark.parametrize("kind", PRESENT)
def test_a_weight_beyond_the_binding_that_vulkan_promises(kind):
    table, ids = np.arange(36 << 20, dtype=np.int32).reshape(-1, 4), np.array([0, 5 << 20, -1])
    small = table[:5]
    rows = planish.jit(
        lambda ids: planish.take(table, ids, 0) + planish.take(small, ids % 5, 0), kind, cache=False
    )
    np.testing.assert_array_equal(rows(ids), table[ids] + small[ids % 5])
