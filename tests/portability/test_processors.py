"""What differs between processors, on each. PLANISH_TEST_TARGETS runs the whole numeric suite on them."""

import re
import subprocess

import emulation
import numpy as np
import pytest
from harness import Device, Input, assert_agree, each, make_model, random, weights

import planish

RUNNABLE = ["cpu:scalar", "cpu:sse2", "cpu:sse4.2", *emulation.FOREIGN_TARGETS]


@pytest.fixture(params=RUNNABLE)
def device(request, tmp_path):
    return Device("cpu", request.param, tmp_path)


def test_attention_and_convolution(device):
    def build(op, x):
        y = op.Gelu(op.Conv(op.Conv(x, weights(3, 1, 3, 3), group=3), weights(5, 3, 3, 3), pads=[1] * 4))
        q = op.LayerNormalization(op.MatMul(y, weights(19, 10)), random(10))
        return op.MatMul(op.Softmax(op.MatMul(q, op.Transpose(q, perm=[0, 1, 3, 2]))), y)

    device.check(build, Input(2, 3, "n", 21), sizes=each(n=[3, 17]), tolerance=1e-4)


def test_products_of_bytes_are_exact(device):
    right = np.random.default_rng(0).choice(np.int8([-128, 127, -3, 50]), (67, 37))
    model = make_model(lambda op, x: op.MatMulInteger(x, right, np.uint8(3)), Input("n", 67, dtype="uint8"))
    program = device.compile(model)
    for rows in (1, 8, 27):
        x = np.random.default_rng(rows).choice(np.uint8([0, 255, 128, 7]), (rows, 67))
        assert_agree(*program.run({"x0": x}).values(), (x.astype(np.int32) - 3) @ right)


def test_what_some_processors_have_no_instruction_for(device):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    x = np.concatenate(
        [(finite[1:] + finite[:-1]) / 2, finite * np.float32(1.0003), np.float32([1e30, -np.inf])]
    )

    def build(op, halves, x, wide):
        rounded = [rounding(y) for y in (x, wide) for rounding in (op.Floor, op.Ceil, op.Round)]
        return [
            op.Cast(halves, to=1),
            op.Cast(x, to=10),
            *rounded,
            op.Mod(wide, 0.1 * np.ones(()), fmod=1),
            op.Sin(wide),
        ]

    wide = x.astype(float) * 1e3
    *exact, sines = device.run(build, halves, x, wide)
    with np.errstate(all="ignore"):
        rounded = [rounding(y) for y in (x, wide) for rounding in (np.floor, np.ceil, np.rint)]
        expected = [halves.astype(np.float32), x.astype(np.float16), *rounded, np.fmod(wide, 0.1)]
        assert_agree(sines[:-2], np.sin(wide[:-2]))
    for actual, wanted in zip(exact, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


def listing(folder, target, build, *inputs, **options):
    path = folder / "m.onnx"
    path.write_bytes(make_model(build, *inputs).SerializeToString())
    planish.compile_to_file(path, folder / "m.pln", targets=target, dump=folder, **options)
    return "".join(file.read_text() for file in folder.glob("*kernel*.s"))


def busiest_loop(assembly, instruction):
    loops = re.findall(
        r"^(\.LBB\w+):.*\n((?:[ \t].*\n)*?\s+(?:b\.\w+|cbnz|j\w+)\s.*\1\n)", assembly, re.MULTILINE
    )
    return max((body for _, body in loops), key=lambda body: body.count(instruction))


# With how many of the instruction the core can start in a cycle.
@pytest.mark.parametrize(
    ("target", "core", "instruction", "peak"),
    [
        ("cpu:neon", "neoverse-n1", "fmla", 2),
        ("cpu:dotprod", "neoverse-n1", "sdot", 2),
        ("cpu:i8mm", "neoverse-v1", "fmla", 4),
        ("cpu:i8mm", "neoverse-v1", "usmmla", 4),
        ("cpu:sve2", "neoverse-v2", "fmla", 4),
        ("cpu:sve2", "neoverse-v2", "usmmla", 4),
        ("cpu:avxvnni", "alderlake", "vpdpbusd", 2),
    ],
)
def test_product_loops_keep_their_sums_in_registers_and_near_the_peak(
    tmp_path, target, core, instruction, peak
):
    if instruction == "fmla":
        code = listing(tmp_path, target, lambda op, x: op.MatMul(x, weights(384, 384)), Input("n", 384))
    else:
        right = random(384, 384, dtype="int8")
        code = listing(
            tmp_path, target, lambda op, x: op.MatMulInteger(x, right), Input("n", 384, dtype="uint8")
        )
    loop = busiest_loop(code, instruction)
    assert loop.count(instruction) >= 12
    assert not re.search(r"Spill|Reload|\[sp\b|\(%rsp\)", loop), loop
    triple = "x86_64" if core == "alderlake" else "aarch64"
    command = ["llvm-mca-22", f"-mtriple={triple}", f"-mcpu={core}", "-iterations=1000"]
    report = subprocess.run(command, input=loop, capture_output=True, text=True, check=True).stdout
    share = 1000 * loop.count(instruction) / peak / int(re.search(r"Total Cycles: +(\d+)", report)[1])
    print(f"{target} {core} {instruction}: {share:.0%} of peak")
    assert 0.8 <= share <= 1, loop


@pytest.mark.parametrize(
    ("target", "dtype", "instruction", "count"),
    [
        ("cpu:avx512bf16", "float32", "vdpbf16ps", 24),
        ("cpu:amx", "float32", "tdpbf16ps", 4),
        ("cpu:amx", "uint8", "tdpbusd", 4),
    ],
)
def test_narrow_products_use_their_instructions(tmp_path, target, dtype, instruction, count):
    def build(op, x):
        if dtype == "uint8":
            return op.MatMulInteger(x, random(384, 384, dtype="int8"))
        return op.MatMul(x, weights(384, 384))

    x = Input(96, 384, dtype=dtype)
    assert "bf16" not in listing(tmp_path, target, build, x)
    assert listing(tmp_path, target, build, x, precision="bf16").count(instruction) >= count


def test_a_processor_that_lacks_a_feature_is_told_which(tmp_path):
    listing(tmp_path, ["cpu:avx2", "cpu:sve2"], lambda op, x: op.Relu(x), Input(3))
    for processor, missing in [("Nehalem", "avx2, fma, f16c"), ("neoverse-n1", "i8mm, sve2")]:
        with pytest.raises(planish.Error, match=f"needs {missing}, which this processor lacks"):
            emulation.UnderQemu(tmp_path / "m.pln", processor).run({"x0": random(3)})


def test_masked_loads_keep_their_masks(tmp_path):
    """Every row is shorter than a vector, so a whole load from one would read past the end."""

    def build(op, query, keys, values):
        return op.MatMul(op.Softmax(op.MatMul(query, op.Transpose(keys, perm=[0, 1, 3, 2]))), values)

    keys = Input(32, 6, 100, 1)
    assembly = listing(tmp_path, "cpu:avx512", build, Input(32, 6, 1, 1), keys, keys)
    loads = re.findall(r"vmovups\s+[^%\s]*\(%r(?!ip|sp).*zmm.*", assembly)
    assert loads
    assert [load for load in loads if "{%k" not in load] == []
