"""Each kind of code for Vulkan and OpenCL, under each device's own profile and under narrower ones."""

import os
from pathlib import Path

import numpy as np
import pytest
from gpu_cases import CASES, SWEEPS, check_against_onnx_runtime

import planish
from small_models import write_model

DEVICES = [name for name in planish.devices() if name.startswith(("vulkan", "opencl", "metal"))]


def targets_for(device):
    portable = ["opencl:portable"] if device.startswith("opencl") else ["vulkan:portable", "metal"]
    return [device] if "ptx" in planish.capabilities(device).features else [device, *portable]


PLACES = [(device, target) for device in DEVICES for target in targets_for(device)]
everywhere = pytest.mark.parametrize("place", PLACES, ids="-".join)
everywhere_and_always = pytest.mark.parametrize(("device", "target"), PLACES)


@pytest.mark.parametrize("kind", os.environ.get("PLANISH_SOFTWARE_DEVICE", "").split())
def test_the_software_device_that_was_set_up_is_there_but_never_chosen(tmp_path, kind):
    assert [
        name for name in DEVICES if name.startswith(kind) and planish.capabilities(name).type == "software"
    ]
    assert kind != "vulkan" or "libVkLayer_khronos_validation" in Path("/proc/self/maps").read_text()
    program = planish.compile(CASES["map"].write(tmp_path / "m.onnx"), "auto", preset="prefer_gpu")
    assert planish.capabilities(program.selection().device).type != "software"


@everywhere
@pytest.mark.parametrize(
    ("case", "precision"),
    [
        (case, precision)
        for case in CASES
        for precision in (["f32"] if case in SWEEPS else ["f32", "f16", "bf16"])
    ],
)
def test_it_agrees_and_repeats(tmp_path, place, case, precision):
    check_against_onnx_runtime(CASES[case], tmp_path, *place, precision)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("case", "precision"), [("ragged", "f32"), ("window", "f16"), ("ragged_attention", "f16")]
)
def test_the_main_kernels_agree(tmp_path, device, case, precision):
    check_against_onnx_runtime(CASES[case], tmp_path, device, device, precision)


@everywhere_and_always
def test_elementary_functions_agree_with_the_cpu(tmp_path, device, target):
    graph = """g (float[n] x, float[n] y) => (float[n] s, float[n] c, float[n] p, float[n] q, float[n] r) {
        s = Sin(x) c = Cos(x) p = Pow(x, y) q = Div(x, y) r = Sqrt(x) }"""
    model = write_model(tmp_path / "m.onnx", graph)
    special = [0, -0.0, 1, -2, 3, 6, 1e6, -1e6, np.inf, -np.inf, np.nan]
    x, y = (grid.ravel() for grid in np.meshgrid(special, special))
    sizes = np.geomspace(1e-30, 3e38, 3000) * np.resize([1, -1], 3000)
    feeds = {
        "x": np.append(x, sizes).astype("float32"),
        "y": np.append(y, np.full(3000, 3)).astype("float32"),
    }
    actual, expected = (
        planish.compile(model, device, targets=target).run(feeds),
        planish.compile(model).run(feeds),
    )
    for name in expected:
        np.testing.assert_allclose(
            actual[name], expected[name], 0 if name in "qr" else 5e-7, 1.2e-38, err_msg=name
        )


@everywhere_and_always
def test_every_float16_converts_exactly(tmp_path, device, target):
    graph = """g (float16[n] h, float[m] x) => (float[n] wide, float16[m] narrow) {
        wide = Cast<to = 1>(h) narrow = Cast<to = 10>(x) }"""
    program = planish.compile(write_model(tmp_path / "m.onnx", graph), device, targets=target)
    halves = np.arange(2**16, dtype="uint16").view("float16")
    with np.errstate(all="ignore"):
        exact = halves.astype("float32")
        ties = (exact[:-1] + exact[1:]) / 2
        x = np.concatenate(
            [exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65520, 1e9]], dtype="float32"
        )
        results = program.run({"h": halves, "x": x})
        np.testing.assert_array_equal(results["wide"], exact)
        np.testing.assert_array_equal(results["narrow"], x.astype("float16"))


@pytest.mark.parametrize("device", DEVICES)
def test_more_blocks_than_one_dispatch_and_more_weights_than_one_allocation(tmp_path, device):
    count = 65536 * 128 + 129
    a, b = np.arange(count, dtype="int32"), np.arange(count, dtype="int32")[::-1] * 3
    graph = f"g (int32[{count}] x) => (int32[{count}] y) {{ s = Mul(x, a) y = Add(s, b) }}"
    program = planish.compile(write_model(tmp_path / "m.onnx", graph, a=a, b=b), device, cache=False)
    np.testing.assert_array_equal(program.run({"x": b})["y"], b * a + b)


@pytest.mark.parametrize("device", DEVICES)
def test_one_artifact_serves_every_kind_of_device(tmp_path, device):
    case = CASES["map"]
    targets = [
        "cpu",
        "cuda:sm_80",
        "vulkan:nvidia+subgroup=4+matrix=16x8x8",
        "vulkan:portable",
        "opencl:nvidia",
        "opencl:portable",
    ]
    planish.compile_to_file(case.write(tmp_path / "m.onnx"), tmp_path / "m.pln", targets=targets)
    program, feeds = planish.load(tmp_path / "m.pln", device), list(case.feeds())[-1]
    assert program.target in targets[3:]
    expected = planish.load(tmp_path / "m.pln", "cpu").run(feeds)["y"]
    np.testing.assert_allclose(program.run(feeds)["y"], expected, atol=1e-6)


@pytest.mark.parametrize("device", [name for name in DEVICES if name.startswith("vulkan")])
def test_a_device_names_what_it_lacks_for_an_artifact(tmp_path, device):
    model = CASES["square"].write(tmp_path / "m.onnx")
    planish.compile_to_file(
        model, tmp_path / "m.pln", targets="vulkan:nvidia+subgroup=4+matrix=16x8x8", precision="f16"
    )
    with pytest.raises(planish.Error, match=r"needs subgroup=4, matrix=16x8x8.*this device has"):
        planish.load(tmp_path / "m.pln", device)


@pytest.mark.parametrize("device", DEVICES)
def test_timestamps_time_each_step(tmp_path, device):
    case = CASES["columns_softmax"]
    program, (feeds,) = planish.compile(case.write(tmp_path / "m.onnx"), device), case.feeds()
    assert 0 < program.time(feeds, 2) < 60
    steps = program.profile(feeds, 2)
    assert steps
    assert all(0 < step["seconds"] < 60 for step in steps)
