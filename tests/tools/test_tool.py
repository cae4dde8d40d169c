"""The planish tool, as people call it."""

import json
import os
import pty
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import planish
from small_models import (
    assert_lookup,
    lookup_feeds,
    transpose_feeds,
    write_lookup,
    write_model,
    write_running_sum,
    write_transposes,
    write_unknown_operator,
)

INPUTS = "--input x=x.npy --input ids=ids.npy"


def call(arguments):
    return subprocess.run(["planish", *shlex.split(arguments)], capture_output=True, text=True)


def output_of(arguments):
    result = call(arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def json_of(arguments):
    return json.loads(output_of(arguments + " --json"))


def save_inputs(feeds):
    for name, array in feeds.items():
        np.save(f"{name}.npy", array)
    return " ".join(f"-i {name}={name}.npy" for name in feeds)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    output_of(f"compile {write_lookup(folder / 'm.onnx')}")
    write_unknown_operator(folder / "odd.onnx")
    for name, array in (lookup_feeds(3) | {"wide": np.ones((3, 5), np.float32)}).items():
        np.save(folder / f"{name}.npy", array)
    np.save(folder / "words.npy", np.array(["one"]))
    np.savez(folder / "both.npz", **lookup_feeds(3))
    for name in ("m.onnx", "m.pln", "x.npy"):
        whole = (folder / name).read_bytes()
        (folder / f"cut.{name}").write_bytes(whole[: len(whole) * 4 // 5])
    return folder


@pytest.fixture(autouse=True)
def in_a_copy_of_the_files(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))


@pytest.mark.parametrize("file", ["m.pln", *(f"m.onnx --device {device}" for device in planish.devices())])
def test_run_prints_a_summary_and_writes_the_outputs(file):
    assert output_of(f"run {INPUTS} {file} --output new/out").splitlines() == [
        "y: float32 [3, 4]",
        "  min 0, max 16.75, mean 8.20833",
        "  first 0, 1.25, 2.5, 3.75, 13, 14.25, 15.5, 16.75",
        "doubled: int64 [3]",
        "  min 0, max 6, mean 2.66667",
        "  first 0, 6, 2",
    ]
    assert_lookup({name: np.load(f"new/out/{name}.npy") for name in ("y", "doubled")}, lookup_feeds(3))


def test_json_has_no_nan():
    np.save("x.npy", np.where(np.eye(3, 4), np.float32("nan"), np.float32(0)))
    y = json_of(f"run m.pln {INPUTS}")["outputs"][0]
    assert (y["nans"], y["first"][:2], y["min"], y["max"]) == (3, [None, 1], 1, 15)


@pytest.mark.parametrize(
    "save",
    [
        lambda file, x: np.save(file, np.asfortranarray(x)),
        lambda file, x: np.save(file, x.astype(">f4")),
        lambda file, x: np.lib.format.write_array(file, x, version=(3, 0)),
    ],
    ids=["column-major", "big-endian", "version 3"],
)
def test_every_form_of_npy_gives_the_same_result(save):
    expected = output_of(f"run m.pln {INPUTS}")
    with Path("x.npy").open("wb") as file:
        save(file, lookup_feeds(3)["x"])
    assert output_of(f"run m.pln {INPUTS}") == expected


def test_every_element_type_goes_in_and_out():
    feeds = transpose_feeds()
    outputs = json_of(f"run {write_transposes('t.onnx')} {save_inputs(feeds)} -o out")["outputs"]
    for output, given in zip(outputs, feeds.values(), strict=True):
        assert output["dtype"] == given.dtype.name
        assert output["first"] == given.T.astype(float).ravel().tolist()
        np.testing.assert_array_equal(np.load(output["file"]).view(given.dtype), given.T, strict=True)


def test_outputs_named_like_paths_get_a_file_each_inside_the_folder():
    graph = "g (float x) => (float a, float b) { a = Neg(x)\n b = Abs(x) }"
    model = onnx.load(write_model("p.onnx", graph))
    for node, output, name in zip(model.graph.node, model.graph.output, ["../y", ".._y"], strict=True):
        node.output[0] = output.name = name
    onnx.save(model, "p.onnx")
    output_of(f"run p.onnx {save_inputs({'x': np.float32(2)})} -o out")
    assert {file.name: np.load(file).tolist() for file in Path("out").iterdir()} == {
        ".._y.npy": -2,
        ".._y-2.npy": 2,
    }


@pytest.mark.parametrize("shape", ["2x4", "2X4", "2,4", "'(2, 4)'", "'[2, 4]'", "'2 x ?'", "2x-1"])
def test_a_shape_as_people_type_it(shape):
    output_of(f"compile --shape x={shape} m.onnx -o fixed.pln")
    assert json_of("inspect fixed.pln")["inputs"][0]["shape"] == [2, 4]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_gives_what_its_arrays_do(save):
    feeds = lookup_feeds(3)
    save_inputs(feeds)
    save("entrées 1.npz", x=np.asfortranarray(feeds["x"]), ids=feeds["ids"].astype(">i8"))
    assert output_of("run m.pln -i 'entrées 1.npz'") == output_of(f"run m.pln {INPUTS}")

    whole = Path("entrées 1.npz").read_bytes()
    flipped = whole[:120] + bytes([whole[120] ^ 1]) + whole[121:]
    for content, problem in [(whole[:-30], "not a whole .npz file"), (flipped, "its array 'x' is damaged")]:
        Path("bad.npz").write_bytes(content)
        assert problem in call("run m.pln -i bad.npz").stderr


def test_empty_arrays_and_paths_with_spaces_and_accents():
    Path("mes modèles").mkdir()
    output_of(f"compile '{shutil.copy('m.onnx', 'mes modèles/n° 1.onnx')}'")
    np.save("mes modèles/x=é.npy", lookup_feeds(0)["x"])
    np.savez("mes modèles/où.npz", ids=lookup_feeds(0)["ids"])
    output_of("run 'mes modèles/n° 1.pln' -i 'x=mes modèles/x=é.npy' -i 'mes modèles/où.npz' -o 'à voir'")
    assert_lookup({name: np.load(f"à voir/{name}.npy") for name in ("y", "doubled")}, lookup_feeds(0))


def test_state_and_chosen_outputs_leave_the_signature():
    output_of(f"compile {write_running_sum('s.onnx')} --state 'past.*=present.*' --only total")
    assert [[spec["name"] for spec in json_of("inspect s.pln")[side]] for side in ("inputs", "outputs")] == [
        ["x"],
        ["total"],
    ]
    inputs = save_inputs({"x": np.ones((1, 3, 4), np.float32)})
    assert json_of(f"run s.pln {inputs}")["outputs"][0]["first"] == [12]
    output_of("compile s.onnx --state past.0=present.0 --only negated --last-position-only negated")
    assert json_of(f"run s.pln {inputs}")["outputs"][0]["shape"] == [1, 1, 4]


def test_inspect_checks_a_model_as_compile_would():
    model, artifact = json_of("inspect m.onnx"), json_of("inspect m.pln")
    assert (model["inputs"], model["outputs"]) == (artifact["inputs"], artifact["outputs"])
    refused = call("inspect odd.onnx")
    assert (refused.returncode, refused.stderr) == (1, call("compile odd.onnx").stderr)
    assert "not supported" in refused.stderr


def test_inspect_shows_the_signature_and_plans_memory_for_a_shape():
    graph = """g (float[n, 64] x) => (float[n, n] y) {
        t = Transpose(x)
        s = MatMul(t, x)
        h = MatMul(x, s)
        y = MatMul(h, t)
    }"""
    output_of(f"compile {write_model('g.onnx', graph)}")
    small, large = (json_of(f"inspect g.pln --shape x={n}x64")["targets"][0] for n in (1, 1000))
    assert large["memory"]["arena_bytes"] >= 1000 * 64 * 4 > small["memory"]["arena_bytes"]
    text = output_of("inspect g.pln")
    assert "x  float32 [n, 64]" in text
    assert large["kernels"][0]["kernel"] in text


def test_a_gpu_target_compiles_anywhere_and_the_cpu_is_the_default():
    output_of("compile m.onnx -o both.pln --target cuda:sm_80 --target cpu --dump dump")
    assert {"cuda:sm_80"} < {target["name"] for target in json_of("inspect both.pln")["targets"]}
    assert {".ptx", ".s"} <= {file.suffix for file in Path("dump").rglob("*")}
    assert json_of("bench both.pln --runs 1")["device"] == "cpu"


def test_bench_makes_up_inputs_and_profiles_each_kernel():
    result = json_of("bench m.onnx --shape x=50x4 --runs 3")
    assert result["shapes"] == {"x": [50, 4], "ids": [50]}
    assert result["seconds"] > 0
    assert sum(kernel["steps"] for kernel in result["kernels"]) == len(result["steps"])
    assert "/doubled" in output_of("bench m.pln -i x=x.npy --steps")


def test_devices():
    assert [device["name"] for device in json_of("devices")["devices"]] == planish.devices()
    assert output_of("devices").startswith("cpu: ")


def test_progress_shows_on_a_terminal_and_is_wiped():
    ours, theirs = pty.openpty()
    subprocess.run(["planish", "compile", "m.onnx"], stderr=theirs, check=True, timeout=60)
    shown = os.read(ours, 1 << 16).split(b"\r\x1b[K")
    os.close(ours)
    os.close(theirs)
    assert any(shown)
    assert shown[-1] == b""


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("compile absent.onnx", ["'absent.onnx'", "No such file"]),
        ("compile cut.m.onnx", ["cut.m.onnx"]),
        ("compile odd.onnx", ["'/y'", "Frobnicate"]),
        ("compile m.onnx -o absent/m.pln", ["'absent/m.pln'", "No such file"]),
        ("compile m.onnx -o ./m.onnx", ["the model itself"]),
        ("compile m.onnx -o odd.onnx", ["'odd.onnx'", "part of an ONNX model"]),
        ("compile m.onnx --target abacus", ["abacus"]),
        ("compile m.onnx --precision half", ["'half'", "f16"]),
        ("compile m.onnx --shape x=2.5x4", ["'x'", "'2.5x4'"]),
        ("compile m.onnx --shape x=2x5", ["'x'"]),
        (f"run absent.pln {INPUTS}", ["'absent.pln'", "No such file"]),
        (f"run cut.m.pln {INPUTS}", ["'cut.m.pln'", "cut short"]),
        (f"run m.pln {INPUTS} --device cuda:99", ["'cuda:99' is not available", "Available here: cpu"]),
        (f"run m.pln {INPUTS} --precision f16", ["--precision", ".onnx"]),
        (f"run m.pln {INPUTS} -i x=x.npy", ["twice", "'x'"]),
        (f"run m.pln {INPUTS} -i z=x.npy", ["no input 'z'", "'x', 'ids'"]),
        (f"run m.pln {INPUTS} -o x.npy", ["folder 'x.npy'"]),
        ("run m.pln -i x=x.npy", ["input 'ids' is missing", "int64 [n]"]),
        ("run m.pln -i x=x.npy -i ids=x.npy", ["input 'ids'", "expected int64", "got float32"]),
        ("run m.pln -i x=wide.npy -i ids=ids.npy", ["input 'x'", "[n, 4]", "[3, 5]"]),
        ("run m.pln -i x.npy", ["NAME=FILE.npy"]),
        ("run m.pln -i x=absent.npy", ["input 'x'", "'absent.npy'", "No such file"]),
        ("run m.pln -i x=.", ["input 'x'", "directory"]),
        ("run m.pln -i x=cut.x.npy", ["input 'x'", "cut short"]),
        ("run m.pln -i x=words.npy", ["input 'x'", "'U3'"]),
        ("run m.pln -i x=both.npz", ["input 'x'", "without a name"]),
        ("bench m.pln --runs 0", ["at least 1"]),
        ("inspect x.npy", ["not a planish artifact"]),
        ("run m.pln -i both.npz -i x=x.npy", ["input 'x'", "in an archive too"]),
        ("run m.pln -i absent.npz", ["absent.npz", "No such file"]),
        ("inspect m.pln --shape x=3", ["input 'x'", "[n, 4]"]),
    ],
)
def test_a_failure_is_one_line_that_names_its_cause_and_changes_no_file(arguments, words):
    before = {file: file.read_bytes() for file in Path().iterdir()}
    result = call(arguments)
    assert (result.returncode, result.stdout) == (1, "")
    (message,) = result.stderr.splitlines()
    assert message.startswith("error: ")
    assert [word for word in words if word not in message] == [], message
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_a_failed_compile_leaves_the_previous_artifact_whole():
    before = Path("m.pln").read_bytes()
    assert call("compile odd.onnx -o m.pln").returncode == 1
    assert Path("m.pln").read_bytes() == before


@pytest.mark.parametrize("arguments", ["", "frobnicate", "run", "run m.pln --threads many"])
def test_misuse_exits_with_2(arguments):
    result = call(arguments)
    assert result.returncode == 2
    assert "--help" in result.stderr
