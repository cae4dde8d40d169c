"""Kernels that an application writes in PTX."""

import shutil
import subprocess
from pathlib import Path

import pytest
from recorded import assert_same, random

import planish as pl
from small_models import write_model

SOURCE = Path(__file__).parents[2] / "examples/pair_sums.ptx"
CODE = SOURCE.read_text()
needs_cuda = pytest.mark.skipif("cuda:0" not in pl.devices(), reason="needs a CUDA device")


def pair_sums(x, code=CODE, entry="pair_sums", **changes):
    count = x.shape[0] // 2
    launch = {"results": [([count], "float32")], "grid": (count + 127) // 128, "threads": 128}
    return pl.call_ptx(code, entry, x, count, **launch | changes)[0]


def expected(x):
    return x[: len(x) // 2 * 2].reshape(-1, 2).sum(1)


@pytest.fixture
def model(tmp_path):
    pl.register_operator("acme.PairSums", pair_sums)
    yield write_model(
        tmp_path / "m.onnx", "g (float[n] x) => (float[m] y) { a = Abs(x) b = acme.PairSums(a) y = Neg(b) }"
    )
    pl.register_operator("acme.PairSums", None)


@needs_cuda
def test_a_kernel_has_a_shape_rule():
    f = pl.jit(lambda x: pair_sums(pair_sums(x * 2)) + 1, "cuda")
    for x in map(random, [8, 100_001, 0, 3, 700]):
        assert_same(f(x), expected(expected(x * 2)) + 1)
    assert f.record_count == 1


@needs_cuda
def test_a_kernel_is_placed_within_a_function_for_the_cpu():
    def f(x):
        with pl.on_device("cuda"):
            y = pair_sums(x)
        return y * 3

    x = random(1000)
    assert_same(pl.jit(f, "cpu")(x), expected(x) * 3)


@needs_cuda
@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_a_kernel_defines_an_onnx_operator(model, tmp_path, device):
    pl.compile(model, device, order=["cpu", "cuda"]).save(tmp_path / "m.pln")
    pl.register_operator("acme.PairSums", None)
    x = random(601)
    assert_same(pl.load(tmp_path / "m.pln").run({"x": x})["y"], -expected(abs(x)))


@needs_cuda
def test_code_that_the_driver_refuses_is_an_error():
    with pytest.raises(pl.Error, match=r"(?s)cannot compile the program's PTX.*frobnicate"):
        pl.jit(lambda x: pair_sums(x, CODE.replace("add.f32", "frobnicate.f32")), "cuda")(random(4))


def test_an_artifact_holds_the_kernel(model, tmp_path):
    pl.compile_to_file(model, tmp_path / "m.pln", targets="cuda:sm_80")
    assert CODE.encode() in (tmp_path / "m.pln").read_bytes()
    assert "pair_sums" in subprocess.check_output(
        ["planish", "inspect", tmp_path / "m.pln", "--json"], text=True
    )
    with pytest.raises(pl.Error, match=r"kernel 'pair_sums' is PTX, which the target 'cpu.*' cannot run"):
        pl.compile(model)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
def test_the_example_assembles(tmp_path):
    subprocess.check_call(["ptxas", "-arch=sm_90", SOURCE, "-o", tmp_path / "code"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"entry": "pair"}, "kernel 'pair': the PTX has no such entry"),
        ({"code": "/* " + CODE + " */"}, "no such entry"),
        (
            {"code": CODE.replace(".param .u64 x,", "// .param .u64 x,\n")},
            "it has 2 parameters, but there are 3",
        ),
        (
            {"code": CODE.replace(".u64 count", ".u32 count")},
            "must be an address, unlike '.param .u32 count'",
        ),
        ({"code": CODE.replace(".u64 count", ".b64 count[4]")}, "must be an address"),
        ({"grid": [1, 1, 1, 1]}, "one to three axes"),
        ({"threads": 2048}, "a block cannot have 2048 threads"),
    ],
)
def test_a_launch_that_cannot_be_right_is_refused(changes, message):
    with pytest.raises(pl.Error, match=message):
        pl.jit(lambda x: pair_sums(x, **changes)).record(random(4))


def test_a_kernel_has_no_gradient():
    with pytest.raises(pl.Error, match="kernel 'pair_sums': a PTX kernel has no gradient"):
        pl.grad(lambda x: pair_sums(x).sum())(random(4))
