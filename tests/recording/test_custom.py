"""Operations of an application's own, and ONNX models within recorded functions."""

import ctypes
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from recorded import assert_same, random

import planish as pl


def save_model(path, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20, "acme": 1]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    onnx.save(model, path)
    return path


def medians(x):
    return pl.call_function("median", x * 2, results=[(x.shape[:1], x.dtype)])[0] + 1


@pytest.fixture
def median():
    pl.register_function("median", lambda x: np.median(x, axis=1))
    yield
    pl.register_function("median", None)


def test_a_host_function_has_a_shape_rule(device, median):
    f = pl.jit(medians, device)
    for x in [random(2, 5), random(7, 3), random(0, 3)]:
        assert_same(f(x), np.median(x * 2, axis=1) + 1)
    assert f.record_count == 1


def test_a_saved_program_finds_its_function_by_name(tmp_path, median):
    x = random(2, 3)
    pl.jit(medians).record(x).save(tmp_path / "f.pln")
    program = pl.load(tmp_path / "f.pln")
    assert_same(program.run({"x": x})["y"], np.median(x * 2, axis=1) + 1)
    for function, error, message in [
        (None, pl.Error, "calls the function 'median', which is not registered"),
        (lambda x: x, pl.Error, r"gave float32 \[2, 3\] in place of float32 \[2\]"),
        (lambda x: 1 / 0, ZeroDivisionError, "division by zero"),
    ]:
        pl.register_function("median", function)
        with pytest.raises(error, match=message):
            program.run({"x": x})


def test_a_host_function_has_no_gradient(median):
    with pytest.raises(pl.Error, match="function 'median': a function on the host has no gradient"):
        pl.grad(lambda x: medians(x).sum())(random(2, 3))


def test_a_c_function_defines_an_onnx_operator(device, tmp_path, pytestconfig):
    (tmp_path / "halve.c").write_text("""
        #include <planish/runtime.h>
        static const char* halve(const planish_tensor* in, size_t ins,
                                 const planish_tensor* out, size_t outs, void* data) {
          if (in->shape[0] % 2) return "the length is odd";
          for (int64_t i = 0; i < out->shape[0]; ++i) ((float*)out->data)[i] = ((float*)in->data)[2 * i];
          return 0;
        }
        int install(__typeof__(planish_register_function)* add) { return add("halve", halve, 0); }
    """)
    include = pytestconfig.rootpath / "include"
    subprocess.check_call(
        ["clang-22", "-shared", "-fPIC", f"-I{include}", "halve.c", "-o", "halve.so"], cwd=tmp_path
    )
    add = ctypes.CDLL(pl._native.__file__).planish_register_function
    assert ctypes.CDLL(tmp_path / "halve.so").install(add) == 0

    pl.register_operator(
        "acme.Halve", lambda x: pl.call_function("halve", x, results=[([x.shape[0] // 2], x.dtype)])
    )
    path = save_model(tmp_path / "m.onnx", "(float[n] x) => (float[m] y) { h = acme.Halve(x) y = Neg(h) }")
    program, x = pl.compile(path, device), random(6)
    pl.register_operator("acme.Halve", None)
    assert_same(program.run({"x": x})["y"], -x[::2])
    with pytest.raises(pl.Error, match="function 'halve': the length is odd"):
        program.run({"x": random(3)})


def test_a_composition_defines_an_onnx_operator(tmp_path):
    text = '(float[n] x) => (float[n] y) { y = acme.Scale<by = 3.0, mode = "up">(x, ) }'
    path, x = save_model(tmp_path / "m.onnx", text), random(4)
    for sign in (1, -1):
        pl.register_operator(
            "acme.Scale", lambda x, absent=None, *, by, mode, sign=sign: x * by * sign * len(mode)
        )
        assert_same(pl.compile(path).run({"x": x})["y"], x * 6 * sign)
    assert_same(pl.jit(lambda x: pl.op("acme.Scale", x, by=2, mode="a"))(x), x * -2)
    pl.register_operator("acme.Scale", lambda x, *_, **__: x.sum(3))
    with pytest.raises(pl.Error, match=r"node 'y' \(acme.Scale\): sum: axis 3 is out of range"):
        pl.compile(path)
    pl.register_operator("acme.Scale", None)
    with pytest.raises(pl.Error, match="this operator is not supported"):
        pl.compile(path)
    with pytest.raises(pl.Error, match=r"must be DOMAIN\.TYPE"):
        pl.register_operator("Relu", abs)


def test_a_model_is_differentiated_by_its_weights(device, tmp_path):
    text = """(float[n, 3] x) => (float[n, 2] y) {
        p = MatMul(x, w)
        y = BatchNormalization<epsilon = 0.0>(p, scale, shift, mean, variance)
    }"""
    weights = {"w": random(3, 2), "scale": np.ones(2, np.float32), "shift": random(2)}
    statistics = {"mean": random(2), "variance": np.full(2, 4, np.float32)}
    model, x = pl.Model(save_model(tmp_path / "m.onnx", text, **weights, **statistics)), random(5, 3)
    assert_same(model.weights(), dict(sorted(weights.items())))
    standard = (x @ weights["w"] - statistics["mean"]) / 2
    assert_same(model({"x": x}), {"y": standard + weights["shift"]})
    gradient = pl.jit(pl.grad(lambda weights, x: model({"x": x}, weights)["y"].sum()), device)(weights, x)
    by_w = np.repeat(x.sum(0)[:, None] / 2, 2, 1)
    assert_same(gradient, {"w": by_w, "scale": standard.sum(0), "shift": np.full(2, 5, np.float32)})
    for given, message in [
        ({}, "input 'x' is missing"),
        ({"x": x, "v": x}, "'v' is neither an input nor an initializer"),
        ({"x": x, "w": x}, r"'w' must have the shape \[3, 2\]"),
    ]:
        with pytest.raises(pl.Error, match=message):
            model(given)


def test_requests_run_as_one_batch(device):
    def attend(x, mask):
        y = pl.attention(x, x, x, mask[:, None] != 0)
        return {"tokens": y, "pooled": (y * mask[..., None]).sum(1)}

    requests = [
        {"x": random(*shape, 8), "mask": np.ones(shape, np.float32)} for shape in [(1, 3), (2, 7), (1, 1)]
    ]
    program = pl.jit(attend).record(**requests[1]).compile(device)
    assert_same(program.run_batch(requests, mask="mask"), [program.run(request) for request in requests])
    assert_same(program.run_batch(requests[:1] * 2), [program.run(requests[0])] * 2)
    with pytest.raises(pl.Error, match="To pad them, name the input that masks the padding"):
        program.run_batch(requests)
    with pytest.raises(pl.Error, match="output 'y' does not have the requests along its first axis"):
        pl.jit(pl.sum).record(x=random(2)).compile().run_batch([{"x": random(2)}] * 2)


def test_two_processes():
    command = ["mpirun", "-n", "2", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"]
    script = Path(__file__).with_name("two_processes.py")
    printed = subprocess.check_output([*command, sys.executable, script], text=True, timeout=300)
    assert printed.count("agrees") == 2
