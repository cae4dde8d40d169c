"""The PTX that the CUDA target writes. None of this needs a GPU."""

import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from gpu_cases import CASES

import planish
from small_models import write_model

PTXAS = shutil.which("ptxas") or Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin/ptxas")


def listings(folder, case, target, precision, **options):
    model = CASES[case].write(folder / "model.onnx")
    planish.compile_to_file(
        model, folder / "model.pln", targets=target, precision=precision, dump=folder, **options
    )
    files = sorted(folder.rglob("*.ptx"))
    assert files
    return files


def ptx_of(folder, case, target, precision):
    return "".join(file.read_text() for file in listings(folder, case, target, precision))


@pytest.mark.parametrize(("target", "precision"), [("cuda:sm_80", "f32"), ("cuda:sm_90", "f16")])
@pytest.mark.parametrize("case", CASES)
def test_ptxas_accepts_it(tmp_path, case, target, precision):
    for file in listings(tmp_path, case, target, precision):
        architecture = file.read_text().split(".target ")[1].split()[0]
        command = [PTXAS, "-arch", architecture, file, "-o", tmp_path / "kernel.cubin"]
        result = subprocess.run(command, capture_output=True, text=True)
        # It also speaks up when it has to serialise wgmma.
        assert (result.returncode, result.stdout + result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("case", "target", "precision", "instructions"),
    [
        ("window", "sm_80", "f16", ["m16n8k16.row.col.f32.f16.f16.f32", "cp.async.cg", "ldmatrix"]),
        ("window", "sm_86", "bf16", ["m16n8k16.row.col.f32.bf16.bf16.f32"]),
        ("one_tile", "sm_80", "f32", ["m16n8k8.row.col.f32.tf32.tf32.f32"]),
        ("one_tile", "sm_80", "tf32", ["cvt.rna.tf32.f32"]),
        ("one_tile", "sm_90", "bf16", ["k16.f32.bf16.bf16", "cp.async.bulk", "griddepcontrol.wait"]),
        ("deep", "sm_90", "f16", ["wgmma.mma_async", ".reqnctapercluster", "mapa"]),
        (
            "large",
            "sm_90a",
            "f16",
            ["wgmma.wait_group.sync.aligned 1", "setmaxnreg.inc", "cp.async.bulk.tensor"],
        ),
        ("attention", "sm_80", "f16", ["x4.trans", "ex2.approx"]),
        ("long_attention", "sm_90a", "f16", ["wgmma.mma_async"]),
        ("one_query", "sm_90", "f32", ["mapa.u64", "barrier.cluster.wait"]),
        ("rows", "sm_80", "f32", ["ld.global.v4", "st.global.v4", "shfl.sync"]),
    ],
)
def test_it_uses_the_hardware(tmp_path, case, target, precision, instructions):
    ptx = ptx_of(tmp_path, case, f"cuda:{target}", precision)
    assert [instruction for instruction in instructions if instruction not in ptx] == []


@pytest.mark.parametrize(("option", "instruction"), [("tensor_cores", "mma"), ("subgroups", "shfl")])
@pytest.mark.parametrize("case", ["attention", "ragged", "one_row"])
def test_it_keeps_to_a_limit(tmp_path, case, option, instruction):
    files = listings(tmp_path, case, "cuda:sm_90a", "f16", **{option: False})
    assert not any(f"{instruction}." in file.read_text() for file in files)


@pytest.mark.parametrize(("target", "instruction"), [("sm_80", "s32.s8.s8.s32"), ("sm_90a", "k32.s32.s8.s8")])
def test_bytes_go_to_tensor_cores(tmp_path, target, instruction):
    model = write_model(
        tmp_path / "model.onnx",
        "bytes (uint8[100, 200] x) => (int32[] y) { y = MatMulInteger(x, w) }",
        w=np.arange(200 * 72).astype(np.int8).reshape(200, 72),
    )
    planish.compile_to_file(model, tmp_path / "model.pln", targets=f"cuda:{target}", dump=tmp_path)
    (file,) = [file for file in tmp_path.rglob("*.ptx") if instruction in file.read_text()]
    subprocess.run([PTXAS, "-arch", target, file, "-o", tmp_path / "kernel.cubin"], check=True)


def test_no_wide_subtraction_follows_the_high_half_of_a_product(tmp_path):
    """ptxas would join the two, and lose a carry."""
    graph = (
        "g (uint32[301] x, int64[301] z) => (int64[] y) { c = Cast<to = 7>(x) q = Div(c, d) y = Sub(q, z) }"
    )
    model = write_model(tmp_path / "model.onnx", graph, d=np.array(28))
    planish.compile_to_file(model, tmp_path / "model.pln", targets="cuda:sm_80", dump=tmp_path)
    (ptx,) = [file.read_text() for file in tmp_path.rglob("*.ptx")]
    (high,) = re.findall(r"mul\.hi\.u32\s+(%r\d+)", ptx)
    assert not re.search(rf"cvt\.u64\.u32\s+%rd\d+, {high};", ptx)


def test_hopper_code_comes_with_code_for_later_gpus(tmp_path):
    ptx = ptx_of(tmp_path, "one_tile", "cuda:sm_90", "f16")
    assert ".target sm_90a\n" in ptx
    assert ".target sm_90\n" in ptx


@pytest.mark.parametrize("name", ["cuda:sm_75", "cuda:sm_", "cuda:hopper", "cuda:sm_90x"])
def test_an_unknown_architecture_is_named(tmp_path, name):
    with pytest.raises(planish.Error, match=f"'{name}'.*sm_80"):
        listings(tmp_path, "map", name, "f32")


@pytest.mark.parametrize("case", ["square", "large"])
def test_blocks_that_move_registers_start_with_all_of_them(tmp_path, case):
    """With fewer, the warps that ask for more would wait for ever."""
    (file,) = [f for f in listings(tmp_path, case, "cuda:sm_90a", "f16") if "wgmma" in f.read_text()]
    entries = file.read_text().split(".entry ")[1:]
    moving = [entry.split("(")[0] for entry in entries if "setmaxnreg.inc" in entry]
    command = [PTXAS, "-v", "-arch", "sm_90a", file, "-o", tmp_path / "kernel.cubin"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    used = dict(re.findall(r"entry function '(\w+)'.*?Used (\d+) registers", report, re.DOTALL))
    assert {used[name] for name in moving} == {"168"}


@pytest.mark.parametrize(("last", "copies"), [(0, 1), (1, 2)])
def test_tied_weights_are_stored_once(tmp_path, last, copies):
    table = np.random.default_rng(0).standard_normal((4100, 256), np.float32)
    transposed = table.T.copy()
    transposed[-1, -1] += last
    text = "tied (int64[n] i) => (float[] y) { e = Gather(table, i) y = MatMul(e, transposed) }"
    model = write_model(tmp_path / "model.onnx", text, table=table, transposed=transposed)
    planish.compile_to_file(model, tmp_path / "model.pln", targets="cuda:sm_80")
    assert (tmp_path / "model.pln").stat().st_size // table.nbytes == copies


def test_a_long_chain_of_functions_is_not_unrolled(tmp_path):
    def chain(x, length):
        for step in range(length):
            x = planish.tanh(x + step)
        return x.sum()

    def size(length):
        recording = planish.jit(lambda x: chain(x, length)).record(np.ones(1000, np.float32))
        recording.save(tmp_path / "f.pln", targets="cuda:sm_80", shapes={"x": [1000]})
        return (tmp_path / "f.pln").stat().st_size

    assert size(10) < size(2)


@pytest.mark.parametrize("operator", ["Concat <axis = 0>", "Sum"])
@pytest.mark.parametrize("start", ["Neg(x)", "MatMul(x, x)"])
def test_no_kernel_has_more_arguments_than_opencl_promises(tmp_path, operator, start):
    names = [f"x{i}" for i in range(260)]
    graph = f"""g (float[4, 4] x, {", ".join(f"float[4, 4] {name}" for name in names)}) => (y) {{
        first = {start}
        y = {operator} (first, {", ".join(names)})
    }}"""
    model = write_model(tmp_path / "m.onnx", graph)
    planish.compile_to_file(model, tmp_path / "m.pln", targets="cuda:sm_80", dump=tmp_path)
    code = "".join(file.read_text() for file in tmp_path.glob("*.ptx"))
    assert 32 < max(entry.count(".param") for entry in re.findall(r"\.entry.*?\)", code, re.DOTALL)) <= 128
