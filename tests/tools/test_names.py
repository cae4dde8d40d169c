"""A model's names stay text wherever they are written."""

import json
import os
import re
import subprocess

import numpy as np
import pytest
from onnx import TensorProto, helper

import planish

NAME = '../up/\x1b[2J\u009b\r\nforged */ "\\ {} %n $0 é ??/'
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f]|^forged", re.MULTILINE)


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    x, i, y = (f"{role}{NAME}" for role in "xiy")
    graph = helper.make_graph(
        [helper.make_node("Gather", [x, i], ["rows"], NAME), helper.make_node("Add", ["rows", x], [y], NAME)],
        NAME,
        [
            helper.make_tensor_value_info(x, TensorProto.FLOAT, [NAME]),
            helper.make_tensor_value_info(i, TensorProto.INT64, [f"{NAME}2"]),
        ],
        [helper.make_empty_tensor_value_info(y)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]).SerializeToString()
    (tmp_path / "work/m.onnx").write_bytes(model)
    for name, indices in {"good": [0, 1], "range": [0, 7], "sizes": [0, 0, 0]}.items():
        np.savez(name, **{x: np.ones(2, "f"), i: np.array(indices)})
    return model


def call(command):
    environment = os.environ | {"PLANISH_LOG": "debug"}
    result = subprocess.run(["planish", *command.split()], capture_output=True, env=environment)
    return result.returncode, result.stdout.decode(), result.stderr.decode()


COMMANDS = [
    "run m.onnx -i good.npz --output out",
    "bench m.onnx -i good.npz --runs 1",
    "verify m.onnx -i good.npz",
    "inspect m.onnx",
]


@pytest.mark.parametrize("command", [*COMMANDS, "run m.onnx", "run m.onnx -i range.npz"])
def test_on_the_terminal(command):
    _, out, err = call(command)
    assert "é" in out + err
    assert not CONTROLS.search(out + err)


@pytest.mark.parametrize("command", COMMANDS)
def test_in_json(command):
    status, out, _ = call(f"{command} --json")
    assert status == 0
    assert repr(NAME)[1:-1] in repr(json.loads(out))
    assert not CONTROLS.search(out)


def test_in_files_and_code(tmp_path):
    assert call("run m.onnx -i good.npz --output out")[0] == 0
    assert call("compile m.onnx --target cpu --target cuda:sm_80 --target vulkan --dump dump")[0] == 0
    assert call("compile m.onnx -o libm.a")[0] == 0
    assert [path.name for path in tmp_path.iterdir()] == ["work"]
    assert not any(CONTROLS.search(path.name) for path in tmp_path.rglob("*"))
    code = [path for path in tmp_path.glob("work/dump/*") if path.suffix in (".ptx", ".s")]
    assert {path.suffix for path in code} == {".ptx", ".s"}
    assert not any("forged" in path.read_text() for path in code)
    header = re.sub(r"/\*.*?\*/", "", (tmp_path / "work/m.h").read_text(), flags=re.DOTALL)
    assert "forged" not in header and "%n" not in header


def test_in_python_errors():
    with pytest.raises(planish.Error, match=r"\{\} %n .*: 3 is not 2") as caught:
        planish.compile("m.onnx").run(dict(np.load("sizes.npz")))
    assert not CONTROLS.search(str(caught.value))


@pytest.mark.parametrize("bad", [b"\xff\xff", b"\0\0"])
def test_a_port_whose_name_is_not_text_is_refused(model, tmp_path, bad):
    (tmp_path / "work/m.onnx").write_bytes(model.replace("é".encode(), bad))
    with pytest.raises(planish.Error, match=r"\\x(FF|00).* is not UTF-8 text"):
        planish.compile("m.onnx")
