"""A program written for ONNX Runtime, with only its import changed."""

import numpy as np
import onnxruntime
import pytest
from onnx import parser

import planish

MODEL = parser.parse_model("""
    <ir_version: 9, opset_import: ["": 18]>
    model (float[batch, 3] x, int64[1] n) => (float[batch, 3] y, int64[1] m) { y = Relu(x)  m = Neg(n) }
""").SerializeToString()
FEEDS = {"x": np.array([[1, -2, 3]], np.float32), "n": np.array([4])}


def use(ort, model):
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    session = ort.InferenceSession(model, sess_options=options, providers=[("CPUExecutionProvider", {})])
    signature = [(arg.name, arg.type, arg.shape) for arg in session.get_inputs() + session.get_outputs()]
    return signature, session.get_providers(), session.run(None, FEEDS), session.run(["m", "y"], FEEDS)


def test_bytes_and_paths_behave_as_in_onnx_runtime(tmp_path):
    path = tmp_path / "modèle 1.onnx"
    path.write_bytes(MODEL)
    for model in (MODEL, path, str(path)):
        np.testing.assert_equal(use(planish, model), use(onnxruntime, model))


def test_a_provider_falls_back_only_to_another_that_was_listed():
    listed = ["TensorrtExecutionProvider", "CPUExecutionProvider"]
    assert planish.InferenceSession(MODEL, providers=listed).get_providers() == listed[1:]
    with pytest.raises(planish.Error, match=r"Tensorrt.*Available here: .*CPUExecutionProvider"):
        planish.InferenceSession(MODEL, providers=listed[:1])


def test_an_unknown_output_is_named():
    with pytest.raises(planish.Error, match="no output 'z'"):
        planish.InferenceSession(MODEL).run(["z"], FEEDS)
