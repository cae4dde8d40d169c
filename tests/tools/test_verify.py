"""planish verify, on models that agree and on ones that cannot."""

import json

import numpy as np
import pytest
from test_tool import call, json_of, output_of, save_inputs

from small_models import TABLE, lookup_feeds, write_lookup, write_model


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_model_agrees_with_inputs_that_are_made_up():
    graph = """block (float[n, 4] x) => (float[n, 5] y) {
        w = Transpose(table)
        product = MatMul(x, w)
        y = Softmax(product)
    }"""
    report = json_of(f"verify {write_model('m.onnx', graph, table=TABLE / 20)} --shape x=7x4 --device cpu")
    assert (report["passed"], report["divergence"]) == (True, None)
    assert [(output["name"], output["tolerance"]) for output in report["unfused"]] == [("y", 1e-4)]


def test_the_first_node_and_kernel_that_diverge_are_named():
    # Only a fused multiply-add keeps what rounding takes off the square.
    graph = """cancels (float[64] x, float[64] rounded) => (float[1] y) {
        a = Neg(x)
        b = Abs(a)
        square = Mul(b, b)
        rest = Add(square, rounded)
        c = Abs(rest)
        d = Sqrt(c)
        y = ReduceSum(d)
    }"""
    x = np.linspace(1, 2, 64, dtype=np.float32)
    command = f"verify {write_model('m.onnx', graph)} {save_inputs({'x': x, 'rounded': -x * x})}"
    result = call(command)
    assert (result.returncode, result.stderr) == (1, "error: 'm.onnx' does not agree on cpu\n")
    assert "first to diverge: node '/rest' (Add)" in result.stdout
    found = json.loads(call(command + " --json").stdout)["divergence"]
    assert (found["tensor"]["name"], found["kernel"]) == ("rest", "kernel0")


def test_saved_outputs():
    feeds = lookup_feeds(3)
    command = f"verify {write_lookup('m.onnx')} {save_inputs(feeds)} --expect saved.npz"
    y, doubled = TABLE[feeds["ids"]] + feeds["x"], 2 * feeds["ids"]
    np.savez("saved.npz", y=y, doubled=doubled)
    assert "against the expected outputs" in output_of(command)
    for wrong in ({"y": y * 1.001}, {"y": y[:2]}, {"y": y * np.float32("nan")}, {"doubled": doubled + 1}):
        np.savez("saved.npz", **wrong)
        result = call(command + " --json")
        assert (result.returncode, json.loads(result.stdout)["expected"][0]["agrees"]) == (1, False)
    np.savez("saved.npz", y=y * 1.001)
    output_of(command + " --tolerance 0.01")
    np.savez("saved.npz", z=y)
    assert "no output 'z'" in call(command).stderr


def test_unseeded_random_operators_draw_alike_and_are_not_held_to_saved_values():
    graph = """noisy (float[50] x) => (float[50] y, float[50] steady) {
        noise = RandomNormalLike(x)
        y = Add(x, noise)
        steady = Neg(x)
    }"""
    x = np.ones(50, np.float32)
    np.savez("saved.npz", y=x, steady=-x)
    report = json_of(f"verify {write_model('m.onnx', graph)} {save_inputs({'x': x})} --expect saved.npz")
    assert report["passed"]
    assert {output["name"]: output["random"] for output in report["expected"]} == {"y": True, "steady": False}
