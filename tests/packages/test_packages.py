"""Each way to install planish, used outside the checkout to run a model."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(shutil.which("planish")).resolve().parents[1]
EXPECTED = "7.5\n0\n16.5\n2\n"


def call(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def without_our_paths(**added):
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | added


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    call(sys.executable, ROOT / "examples/quickstart.py", cwd=folder)
    return folder


def build_consumer(folder, installed):
    """With the system's own compiler, against an installation that has been moved."""
    prefix = installed.rename(folder / "moved prefix")
    source = shutil.copytree(ROOT / "tests/packages/consumer", folder / "consumer")
    for example in ("run.c", "compile_and_run.cpp"):
        shutil.copy(ROOT / "examples" / example, source)
    call("cmake", "-S", source, "-B", source / "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", source / "build")
    return prefix, source / "build"


def test_find_package_gives_both_libraries_beside_other_copies_of_their_parts(models, tmp_path):
    call("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    prefix, programs = build_consumer(tmp_path, tmp_path / "prefix")
    assert call(programs / "run", models / "model.pln") == EXPECTED
    uncached = without_our_paths(PLANISH_CACHE="0")
    assert call(programs / "compile_and_run", models / "model.onnx", env=uncached) == EXPECTED
    loaded = call("ldd", programs / "compile_and_run")
    assert str(prefix) in loaded and "libLLVM" in loaded
    assert call(prefix / "bin/planish", "devices", "cpu").startswith("cpu: ")


def test_the_runtime_alone_needs_no_llvm_and_writes_no_file(models, tmp_path):
    build = tmp_path / "build"
    options = ["-DPLANISH_COMPILER=OFF", "-DCMAKE_CXX_COMPILER=g++", "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"]
    # Unoptimised code is the larger, and takes a fraction of the time to build.
    call("cmake", "-S", ROOT, "-B", build, "-GNinja", "-DCMAKE_BUILD_TYPE=None", *options)
    assert not re.search(
        "llvm|clang|-fuse-ld", (build / "build.ninja").read_text().replace(str(tmp_path), "")
    )
    call("cmake", "--build", build, "-j2")
    call("cmake", "--install", build, "--strip", "--prefix", tmp_path / "prefix")
    _, programs = build_consumer(tmp_path, tmp_path / "prefix")
    assert call(programs / "run", models / "model.pln") == EXPECTED

    if subprocess.run(["unshare", "-rm", "true"]).returncode != 0:
        pytest.skip("a read-only view of the file system needs user namespaces")
    script = """for folder in $(findmnt -rno TARGET); do mount -o remount,bind,ro "$folder" 2> /dev/null; done
        ! touch "$1.probe" /tmp/planish.probe 2> /dev/null && exec "$0" "$1" """
    assert call("unshare", "-rm", "sh", "-c", script, programs / "run", models / "model.pln") == EXPECTED


def test_a_wheel_built_from_a_git_url_holds_the_package_and_the_tool(models, tmp_path):
    repository = tmp_path / "repository"
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    for step in ("init -q", "add -A", "-c user.name=test -c user.email=test@localhost commit -qm test"):
        call("git", *step.split(), cwd=repository)
    # With the folders laid out as in the main build, ccache has every object.
    call(
        *(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "--no-index"),
        *(f"git+file://{repository}", "-w", tmp_path, "-Cbuild-dir=build"),
        "-Ccmake.define.CMAKE_CXX_COMPILER_LAUNCHER=ccache",
        env=without_our_paths(
            TMPDIR=str(tmp_path), CCACHE_BASEDIR=str(tmp_path), CMAKE_BUILD_PARALLEL_LEVEL="2"
        ),
    )
    (wheel,) = tmp_path.glob("planish-*.whl")

    venv = tmp_path / "venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    python = venv / "bin/python"
    call(sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", "--no-index", wheel)
    # NumPy and onnx come from the tests' own environment, behind the wheel on the path.
    (next(venv.glob("lib/*/site-packages")) / "others.pth").write_text(sysconfig.get_path("purelib"))
    options = {"cwd": tmp_path, "env": without_our_paths()}
    assert call(python, "-c", "import planish; print(planish.__file__)", **options).startswith(str(venv))
    assert call(python, ROOT / "examples/quickstart.py", **options).endswith("[[7.5 0. ]]\n")
    assert "16.5" in call(venv / "bin/planish", "run", "model.onnx", "-i", "x=x.npy", **options)
    loaded = call("ldd", next(venv.glob("lib/*/site-packages/planish/libplanish.so")))
    assert re.search(f"{venv}.*libcpuinfo", loaded) and re.search(f"{venv}.*libplanish-protobuf", loaded)


@pytest.mark.parametrize("order", ["planish, {}", "{}, planish"])
def test_import_before_and_after_libraries_with_their_own_protobuf(models, order):
    others = [name for name in ("torch", "onnx", "onnxruntime") if importlib.util.find_spec(name)]
    script = f"""
import {order.format(", ".join(others))}
import numpy
feeds = {{"x": numpy.load("x.npy")}}
ours = planish.compile("model.onnx", cache=False).run(feeds)["y"]
onnx.checker.check_model("model.onnx")
assert (ours == onnxruntime.InferenceSession("model.onnx").run(None, feeds)[0]).all()
assert {"torch" not in others} or torch.from_dlpack(planish.tensor(ours)).sum() == ours.sum()
"""
    call(sys.executable, "-c", script, cwd=models)
