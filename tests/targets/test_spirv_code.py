"""The code that the SPIR-V target writes. None of this needs a device."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from gpu_cases import CASES
from test_cuda_code import PTXAS

import planish
from small_models import write_model

SOME = ["ragged", "any_sizes", "window", "ragged_attention", "rows", "long_rows", "column_sums", "pool"]


def dumped(folder, model, target, pattern="*.spv", precision="f32", **options):
    folder.mkdir(exist_ok=True)
    if model in CASES:
        model = CASES[model].write(folder / "model.onnx")
    planish.compile_to_file(
        model, folder / "model.pln", targets=target, precision=precision, dump=folder, **options
    )
    files = sorted(folder.rglob(pattern))
    assert files
    return files


def assembly_of(files):
    return "".join(subprocess.check_output(["spirv-dis", file], text=True) for file in files)


def knows_matrices():
    version = (
        subprocess.check_output(["spirv-val", "--version"], text=True) if shutil.which("spirv-val") else ""
    )
    return re.search(r"SPIRV-Tools v?20(2[4-9]|[3-9]\d)", version)


recent_tools = pytest.mark.skipif(not knows_matrices(), reason="it needs SPIRV-Tools 2024 or later")


@recent_tools
@pytest.mark.parametrize(
    ("target", "precision"),
    [
        ("vulkan:portable", "f32"),
        ("vulkan:nvidia", "f16"),
        ("vulkan:rdna3+subgroup=64+shared=16384+threads=128", "f16"),
        ("vulkan:desktop+subgroup=16+matrix=8x16x16+subnormals16+subnormals32", "f16"),
        ("metal", "bf16"),
        ("opencl:portable", "f16"),
    ],
)
def test_the_validator_accepts_it(tmp_path, target, precision):
    environment = "opencl2.1" if target.startswith("opencl") else "vulkan1.2"
    for case in SOME:
        for file in dumped(tmp_path / case, case, target, precision=precision):
            subprocess.run(["spirv-val", "--target-env", environment, file], check=True)


@recent_tools
@pytest.mark.parametrize(
    ("case", "target", "precision", "present", "absent"),
    [
        ("window", "vulkan:nvidia", "f16", ["OpCooperativeMatrixMulAddKHR"], []),
        ("attention", "vulkan:nvidia", "f16", ["OpCooperativeMatrixMulAddKHR"], []),
        ("window", "vulkan:nvidia", "f32", ["Fma"], ["CooperativeMatrix"]),
        ("window", "vulkan:nvidia-matrix", "f16", ["Fma", "RoundingModeRTE 16"], ["CooperativeMatrix"]),
        ("rows", "vulkan:nvidia", "f32", ["OpGroupNonUniformShuffleXor", "SignedZeroInfNanPreserve 32"], []),
        ("rows", "vulkan:portable", "f32", ["OpControlBarrier"], ["GroupNonUniform"]),
        ("window", "vulkan:portable", "f16", [], ["OpTypeFloat 16"]),
    ],
)
def test_it_uses_what_the_profile_has(tmp_path, case, target, precision, present, absent):
    assembly = assembly_of(dumped(tmp_path, case, target, precision=precision))
    assert [word for word in present + absent if word in assembly] == present


@recent_tools
@pytest.mark.parametrize(
    ("case", "option", "word"),
    [("rows", "subgroups", "GroupNonUniform"), ("window", "tensor_cores", "CooperativeMatrix")],
)
def test_an_option_leaves_out_instructions(tmp_path, case, option, word):
    for allowed in (True, False):
        files = dumped(tmp_path / str(allowed), case, "vulkan:nvidia", precision="f16", **{option: allowed})
        assert (word in assembly_of(files)) == allowed


@pytest.mark.parametrize(
    ("element", "target", "feature"),
    [
        ("double", "vulkan:portable", "float64"),
        ("double", "metal", "float64"),
        ("double", "opencl:portable", "float64"),
        ("int8", "vulkan:nvidia-int8", "int8"),
        ("int16", "opencl:portable-int16", "int16"),
        ("float16", "vulkan:portable-int16", "int16"),
    ],
)
def test_a_type_that_the_profile_lacks_is_refused_by_name(tmp_path, element, target, feature):
    model = write_model(tmp_path / "m.onnx", f"g ({element}[n] x) => ({element}[n] y) {{ y = Add(x, x) }}")
    with pytest.raises(planish.Error, match=f"'/y'.*needs {feature}, which the target '{target}' lacks"):
        dumped(tmp_path, model, target)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("vulkan:voodoo", "unknown target 'vulkan:voodoo'.*vulkan:portable"),
        ("vulkan:", "unknown target 'vulkan:'"),
        ("vulkan:99", "device 'vulkan:99' is not available"),
        ("metal+warp=32", "cannot add 'warp=32'"),
        ("metal+", "cannot add ''"),
        ("metal+subgroup=3", "cannot add 'subgroup=3'"),
        ("metal-float64", "has no 'float64' to drop"),
        ("metal+shared=10000", "at least shared=16384"),
        ("opencl:nvidia-float64", "cannot drop a type"),
        ("metal-threads", "threads=128"),
        ("opencl:portable+subgroup=8", "cannot change 'subgroup'"),
    ],
)
def test_a_bad_target_is_explained(tmp_path, target, message):
    with pytest.raises(planish.Error, match=message):
        dumped(tmp_path, "map", target)


@pytest.mark.parametrize("case", ["any_sizes", "ragged_attention", "rows"])
def test_every_kernel_has_metal_source(tmp_path, case):
    sources = dumped(tmp_path, case, "metal", "*.metal", "f16")
    symbols = {
        symbol
        for file in tmp_path.glob("*.spv")
        for symbol in re.findall(rb"kernel\d+_\d+", file.read_bytes())
    }
    assert {re.search(rb"kernel void (\w+)", file.read_bytes())[1] for file in sources} == symbols


@pytest.mark.parametrize("case", ["any_sizes", "ragged_attention", "rows"])
def test_ptxas_accepts_the_code_for_nvidias_opencl(tmp_path, case):
    for file in dumped(tmp_path, case, "opencl:nvidia", "*.ptx"):
        assert "texmode_independent" in file.read_text()
        command = [PTXAS, "-O0", "-arch", "sm_90", file, "-o", tmp_path / "kernel.cubin"]
        result = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode, result.stdout + result.stderr) == (0, "")


@pytest.mark.parametrize("target", ["metal", "vulkan:portable", "opencl:nvidia", "cuda:sm_80"])
def test_scans_sorts_and_scatters_compile(tmp_path, target):
    def lines(x, few, i):
        return (
            x.cumsum(),
            planish.argsort(x),
            x.at[i].set(x),
            x.at[i].add(x),
            few.at[i].add(x),
            x.at[i].max(x),
        )

    arrays = {"x": np.zeros(40_000, np.float32), "few": np.zeros(9, np.float32), "i": np.zeros(40_000, int)}
    shapes = {name: array.shape for name, array in arrays.items()}
    planish.jit(lines).record(**arrays).save(tmp_path / "lines.pln", targets=target, shapes=shapes)
