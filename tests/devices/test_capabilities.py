"""Names of devices, and what is reported of them."""

import json
import pickle
import subprocess

import pytest

import planish
from small_models import write_lookup, write_unknown_operator


@pytest.mark.parametrize(
    ("text", "name"),
    [
        *(
            (name, name)
            for name in ("cpu", "cuda:1", "vulkan:0", "opencl:0", "metal", "wasm", "webgpu", "auto")
        ),
        *[("mps", "metal"), ("cuda", "cuda:0"), ("rocm", "rocm:0"), ("tpu:3", "tpu:3"), ("cpu:0", "cpu")],
        (" CUDA:2\r\n", "cuda:2"),
    ],
)
def test_names_parse_print_and_serialise(text, name):
    device = planish.Device(text)
    assert (
        device == pickle.loads(pickle.dumps(device)) == planish.Device(json.loads(json.dumps(device))) == name
    )
    assert planish.Device(f"{device.kind}:{device.ordinal}") == name


@pytest.mark.parametrize("text", ["", "gpu", "cpu:1", "cuda:", "cuda:0:1", "cuda:99999999999", "auto:1"])
def test_other_names_are_refused(text):
    with pytest.raises(planish.Error, match=r"unknown device .* cuda\[:N\]"):
        planish.Device(text)


@pytest.mark.parametrize(("name", "advice"), [("rocm", "vulkan"), ("webgpu", "vulkan"), ("tpu", "cuda")])
def test_an_absent_device_says_what_to_use(name, advice, tmp_path):
    found = planish.capabilities(name)
    assert not (found.present or found.jit or found.supports("Add")) and advice in found.why_absent
    with pytest.raises(planish.Error, match=f"not available: .*Use .*{advice}.*Available here: cpu"):
        planish.compile(write_lookup(tmp_path / "m.onnx"), planish.Device(name))


def test_the_tool_and_python_agree():
    report = json.loads(subprocess.check_output(["planish", "devices", "--json"]))
    for device in report["devices"]:
        found = planish.capabilities(device["name"])
        del device["free_bytes"]
        assert device == {key: getattr(found, key) for key in device}
        assert found.jit and found.model in found.summary()
        assert found.max_tensor_bytes > 0 and found.total_bytes > 0 and found.max_rank >= 8
    absent = {device["name"]: device["reason"] for device in report["absent"]}
    assert absent["tpu:0"] == planish.capabilities("tpu").why_absent


def test_can_execute_on(tmp_path):
    model = write_lookup(tmp_path / "m.onnx")
    planish.compile_to_file(model, tmp_path / "gpu.pln", targets="cuda:sm_80")
    planish.compile_to_file(model, tmp_path / "cpu.pln")
    assert planish.can_execute_on(model, "cpu") and planish.can_execute_on(tmp_path / "cpu.pln", "cpu")
    assert not planish.can_execute_on(model, "tpu")
    assert planish.why_cannot_execute_on(tmp_path / "gpu.pln", "cpu") == "the program has no code for cpu"
    assert "Frobnicate" in planish.why_cannot_execute_on(write_unknown_operator(tmp_path / "odd.onnx"), "cpu")
    with pytest.raises(planish.Error, match="cannot read"):
        planish.can_execute_on(tmp_path / "absent.pln", "cpu")
