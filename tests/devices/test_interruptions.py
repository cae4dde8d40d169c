"""Cancelling, Ctrl-C, kills, full disks and forks."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import mock_cuda
import numpy as np
import pytest

import planish
from small_models import assert_lookup, lookup_feeds, write_counting_loop, write_lookup, write_model

ENDLESS = {"x": np.zeros(1, np.float32), "trips": np.array(2**62)}


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    return write_counting_loop(tmp_path_factory.mktemp("loop") / "loop.onnx")


def assert_counts(program):
    assert program.run(ENDLESS | {"trips": np.array(3)})["y"].tolist() == [3]


@pytest.mark.parametrize("device", planish.devices())
def test_another_thread_cancels_a_loop(loop, device):
    program = planish.compile(loop, device)
    with pytest.raises(planish.Cancelled), planish.Cancellation() as cancellation:
        threading.Timer(0.05, cancellation.cancel).start()
        program.run(ENDLESS)
    assert_counts(program)


def test_a_cancelled_compile_leaves_the_old_file(loop, tmp_path):
    (tmp_path / "m.pln").write_text("old")
    with planish.Cancellation() as cancellation:
        cancellation.cancel()
        with pytest.raises(planish.Cancelled):
            planish.compile_to_file(loop, tmp_path / "m.pln")
        with pytest.raises(planish.Cancelled):
            planish.compile(loop, "auto", cache=False)
        with ThreadPoolExecutor() as other_thread:
            other_thread.submit(lambda: assert_counts(planish.compile(loop, cache=False))).result()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("work", ["program.run(endless)", "planish.compile('long.onnx', cache=False)"])
def test_ctrl_c_in_python(loop, tmp_path, work):
    nodes = " ".join(f"p{i} = Concat <axis = 0> (x{i}, x0) x{i + 1} = Softmax(p{i})" for i in range(2000))
    write_model(tmp_path / "long.onnx", f"long (float[3] x0) => (float[n] x2000) {{ {nodes} }}")
    script = f"""
import numpy, planish, signal, sys, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
program = planish.compile(sys.argv[1])
endless = {{"x": numpy.zeros(1, "float32"), "trips": numpy.array(2**62)}}
threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
try:
    {work}
except KeyboardInterrupt:
    print("interrupted", file=sys.stderr, flush=True)
    print(program.run(endless | {{"trips": numpy.array(3)}})["y"])
"""
    result = subprocess.run(
        [sys.executable, "-c", script, loop],
        cwd=tmp_path,
        env=os.environ | {"PLANISH_LOG": "info"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.stdout == "[3.]\n", result.stderr
    assert "write took" not in result.stderr.partition("loading target")[2]


def test_ctrl_c_in_the_tool(loop, tmp_path):
    np.savez(tmp_path / "inputs.npz", **ENDLESS)
    with subprocess.Popen(
        [
            "env",
            "--default-signal=INT",
            "PLANISH_LOG=info",
            "planish",
            "run",
            loop,
            "-i",
            tmp_path / "inputs.npz",
        ],
        stderr=subprocess.PIPE,
        text=True,
    ) as tool:
        assert any("loading target" in line for line in tool.stderr)
        tool.send_signal(signal.SIGINT)
        assert tool.wait() == -signal.SIGINT


@pytest.mark.parametrize("killed", [False, True], ids=["full", "killed"])
@pytest.mark.parametrize(
    "write",
    ["program.save('out/m.pln')", "planish.compile_to_file('m.onnx', 'out/m.pln')"],
    ids=["save", "compile"],
)
def test_a_write_that_stops_halfway_loses_nothing(tmp_path, write, killed):
    """Beyond a limit on files' sizes a write fails, or with the signal's default action kills."""
    graph = "scale (float[1] x) => (float[100000] y) { y = Mul(x, w) }"
    write_model(tmp_path / "m.onnx", graph, w=np.arange(100_000, dtype=np.float32))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/m.pln").write_text("old")
    script = f"""
import planish, resource, signal
program = planish.compile("m.onnx")
signal.signal(signal.SIGXFSZ, signal.SIG_DFL if {killed} else signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
{write}
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    if killed:
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert "planish.Error: cannot write 'out/m.pln': File too large" in result.stderr
    assert [path.read_text() for path in (tmp_path / "out").glob("*.pln")] == ["old"]
    assert killed or len(list((tmp_path / "out").iterdir())) == 1


def test_an_artifact_can_be_replaced_while_it_is_in_use(loop, tmp_path):
    planish.compile_to_file(write_lookup(tmp_path / "m.onnx"), tmp_path / "m.pln")
    program = planish.load(tmp_path / "m.pln")
    planish.compile_to_file(loop, tmp_path / "m.pln")
    assert_lookup(program.run(lookup_feeds(3)), lookup_feeds(3))


def test_a_disk_that_fills_at_any_point_of_a_compile(tmp_path):
    """The output and the cache share a small file system that only the child sees."""
    if subprocess.run(["unshare", "-rm", "true"]).returncode != 0:
        pytest.skip("needs a mount namespace")
    graph = "scale (float[1] x) => (float[90000] y) { y = Mul(x, w) }"
    write_model(tmp_path / "m.onnx", graph, w=np.arange(90_000, dtype=np.float32))
    (tmp_path / "disk").mkdir()
    script = """
import pathlib, subprocess, numpy, planish
subprocess.check_call("mount -t tmpfs -o size=1m none disk".split())
output, filler, outcomes = pathlib.Path("disk/m.pln"), pathlib.Path("disk/filler"), set()
for free in [*range(0, 24, 4), *range(24, 1000, 61)]:
    subprocess.check_call("rm -rf disk/*", shell=True)
    output.write_text("old")
    filler.write_bytes(bytes((1020 - free) << 10))
    try:
        planish.compile_to_file("m.onnx", output)
        for program in (planish.load(output), *(planish.compile("m.onnx", cache="disk/cache") for _ in "12")):
            assert program.run({"x": numpy.ones(1, "f")})["y"][-1] == 89_999
        outcomes.add("done")
    except planish.Error as error:
        assert "No space left" in str(error), error
        assert output.read_bytes() == b"old" or planish.load(output)
        outcomes.add("refused")
assert outcomes == {"done", "refused"}
"""
    subprocess.run(["unshare", "-rm", sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_the_child_of_a_fork_compiles_and_runs(tmp_path):
    write_model(tmp_path / "m.onnx", "g (float[n] x) => (float[n] y) { y = Neg(x) }")
    script = """
import os, numpy, planish
def works(program): return (program.run({"x": numpy.ones(1 << 20, "f")})["y"] == -1).all()
old = planish.compile("m.onnx", threads=2, cache=False)
assert works(old)
if os.fork() == 0:
    os._exit(not (works(old) and works(planish.compile("m.onnx", threads=2, cache=False))))
assert os.wait()[1] == 0 and works(old)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=120)


def test_the_child_of_a_fork_compiles_an_inherited_recording_again():
    """A scatter is one kernel of two functions."""
    script = """
import os, signal, numpy, planish
mark = planish.jit(lambda x, i: x.at[i].set(1.0), cache=False)
def works(n): return mark(numpy.zeros(2 * n, "f"), numpy.arange(n)).sum() == n
assert works(3)
if os.fork() == 0:
    signal.alarm(60)
    assert works(5)
    del mark
    os._exit(0)
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("use", ["planish.devices()", "program = run()"], ids=["listed", "ran"])
@pytest.mark.parametrize("gpu", [*planish.devices()[1:], "mock"])
def test_a_gpu_that_was_in_use_refuses_the_child_of_a_fork(tmp_path, gpu, use):
    write_model(tmp_path / "m.onnx", "g (float[n] x) => (float[n] y) { y = Neg(x) }")
    script = f"""
import os, sys, numpy, planish
def run(program=None, device=sys.argv[1]):
    program = program or planish.compile("m.onnx", device)
    program.run({{"x": numpy.ones(3, "f")}})
    return program
program = None
{use}
if os.fork() == 0:
    try:
        run(program)
    except planish.Error as error:
        print(error, flush=True)
    del program
    run(device="cpu")
    os._exit(0)
assert os.wait()[1] == 0
run(program)
"""
    environment = os.environ | (mock_cuda.ENVIRONMENT if gpu == "mock" else {})
    command = [sys.executable, "-c", script, gpu.replace("mock", "cuda")]
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True, timeout=120)
    assert "cannot be used after a fork" in printed


def test_a_compile_leaves_no_signal_handler(tmp_path):
    write_model(tmp_path / "m.onnx", "g (float[n] x) => (float[n] y) { y = Neg(x) }")
    script = """
import planish
def caught():
    return [int(line.split()[1], 16) & 0x7FFFFFFF for line in open("/proc/self/status") if "SigCgt" in line]
before = caught()
planish.compile("m.onnx", cache=False)
assert caught() == before
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
