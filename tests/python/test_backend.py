"""ONNX's backend interface. tests/numeric/test_node_cases.py runs ONNX's own cases through it."""

import numpy as np
import pytest
from onnx import helper, parser

import planish
from planish import backend

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def model(operator):
    return parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 18]>
        model (float[2, 3] x, int64[1] axes) => (float[n] y) {{ y = {operator}<keepdims = 0>(x, axes) }}
    """)


def test_an_input_that_gives_axes_may_change_between_runs():
    prepared = backend.prepare(model("ReduceSum"), "CPU", threads=1)
    for axis in (0, 1, 1, 0):
        np.testing.assert_array_equal(prepared.run([X, np.array([axis])])["y"], X.sum(axis))
    with pytest.raises(planish.Error, match="input 'axes' is missing"):
        prepared.run({"x": X})


def test_an_unknown_operator_is_refused_before_any_run():
    with pytest.raises(planish.Error, match=r"\(Strange\): this operator is not supported"):
        backend.prepare(model("Strange"))


def test_one_node_and_the_devices():
    np.testing.assert_array_equal(backend.run_node(helper.make_node("Neg", ["a"], ["b"]), [X])[0], -X)
    assert backend.supports_device("CPU")
    assert backend.supports_device("CUDA") == ("cuda:0" in planish.devices())
