"""Writes small ONNX graphs as Python functions, and compares planish's results with a reference's."""

from dataclasses import dataclass
from pathlib import Path

import emulation
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import planish

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
TOLERANCES = {"float64": 1e-11, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


def f32(*values):
    return np.array(values, np.float32)


def random(*shape, dtype="float32", seed=0):
    """Normal floats, or small integers. The same arguments give the same numbers."""
    rng = np.random.default_rng([seed, *shape])
    dtype = np.dtype(dtype)
    if dtype.kind in "iub":
        return rng.integers(-9 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 10, shape).astype(
            dtype
        )
    return rng.standard_normal(shape).astype(dtype)


def weights(*shape, seed=1):
    """Scaled so that sums over all axes but the first stay near 1."""
    return random(*shape, seed=seed) / np.float32(np.sqrt(max(np.prod(shape[1:]), 1)))


class Input:
    """An input whose sizes may be names. Integers lie in [0, below) if that is given."""

    def __init__(self, *shape, dtype="float32", below=None):
        self.shape, self.dtype, self.below = shape, np.dtype(dtype), below

    def sample(self, sizes, seed):
        shape = [sizes.get(size, size) for size in self.shape]
        if self.below:
            return np.random.default_rng(seed).integers(0, self.below, shape).astype(self.dtype)
        return random(*shape, dtype=self.dtype, seed=seed + 100)


class Recorder:
    """`op.Add(x, 1.0)` records a node and returns its output's name. What is not a name is a constant."""

    def __init__(self, prefix=""):
        self.prefix, self.nodes, self.initializers = prefix, [], []

    def constant(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        array = np.asarray(value)
        if not isinstance(value, np.ndarray | np.generic) and array.dtype == np.float64:
            array = array.astype(np.float32 if array.size else np.int64)
        self.initializers.append(numpy_helper.from_array(array, f"{self.prefix}c{len(self.initializers)}"))
        return self.initializers[-1].name

    def __getattr__(self, operator):
        def record(*inputs, outputs=1, **attributes):
            name = f"{self.prefix}{operator.lower()}{len(self.nodes)}"
            results = [f"{name}_{i}" for i in range(outputs)]
            self.nodes.append(
                helper.make_node(operator, map(self.constant, inputs), results, name, **attributes)
            )
            return results[0] if outputs == 1 else results

        return record

    def graph(self, inputs, results):
        results = [results] if isinstance(results, str) else results
        outputs = [helper.make_empty_tensor_value_info(name) for name in results]
        return helper.make_graph(self.nodes, f"{self.prefix}graph", inputs, outputs, self.initializers)


def make_model(build, *inputs, opset=21):
    """`build(op, x0, x1, ...)` returns the outputs. Each input is an array or an `Input`."""
    declared = [
        helper.make_tensor_value_info(f"x{i}", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for i, x in enumerate(inputs)
    ]
    op = Recorder()
    graph = op.graph(declared, build(op, *(x.name for x in declared)))
    opsets = {node.domain: 1 for node in graph.node} | {"": opset}
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid(*item) for item in opsets.items()], ir_version=10
    )


def feeds_for(inputs, sizes=None):
    return {f"x{i}": x.sample(sizes or {}, i) if isinstance(x, Input) else x for i, x in enumerate(inputs)}


def onnx_runtime(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def onnx_reference(model):
    evaluator = ReferenceEvaluator(model)

    def run(feeds):
        with np.errstate(all="ignore"):
            return evaluator.run(None, feeds)

    return run


def assert_agree(actual, expected, tolerance=None, note=""):
    """Integers are exact. A float may be off by the tolerance times its size plus the typical size."""
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), note
    if expected.dtype.name not in TOLERANCES:
        np.testing.assert_array_equal(actual, expected, err_msg=note)
        return
    tolerance = TOLERANCES[expected.dtype.name] if tolerance is None else tolerance
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
    typical = np.median(sizes) if sizes.size else 1
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * typical, err_msg=note)


@dataclass
class Device:
    name: str
    target: str | None
    folder: Path

    def compile(self, model, **options):
        path = self.folder / "model.onnx"
        path.unlink(missing_ok=True)
        onnx.save(model, path)
        if self.target in emulation.FOREIGN_TARGETS:
            return emulation.compile_for(self.target, path, **options)
        return planish.compile(path, self.name, targets=self.target, **options)

    def keeps_subnormals(self):
        """Of float32. A Vulkan device may flush them."""
        return (
            not self.name.startswith(("vulkan", "metal"))
            or "subnormals32" in planish.capabilities(self.name).features
        )

    def run(self, build, *inputs, opset=21):
        """The outputs as a list, or the only one."""
        outputs = list(self.compile(make_model(build, *inputs, opset=opset)).run(feeds_for(inputs)).values())
        return outputs[0] if len(outputs) == 1 else outputs

    def check(self, build, *inputs, sizes=({},), opset=21, reference=onnx_runtime, tolerance=None, **options):
        """Compiles once, and compares with the reference for each choice of the named sizes."""
        model = make_model(build, *inputs, opset=opset)
        program, expect = self.compile(model, **options), reference(model)
        for chosen in sizes:
            feeds = feeds_for(inputs, chosen)
            for (name, actual), expected in zip(program.run(feeds).items(), expect(feeds), strict=True):
                if actual.dtype == np.float32 and not self.keeps_subnormals():
                    is_flushed = (actual == 0) & (np.abs(expected) < np.finfo(np.float32).tiny)
                    actual = np.where(is_flushed, expected, actual)
                assert_agree(actual, expected, tolerance, f"output {name} with sizes {chosen}")


def each(**choices):
    """`each(n=[1, 2], m=[3, 4])` gives {"n": 1, "m": 3} and {"n": 2, "m": 4}."""
    return [dict(zip(choices, values, strict=True)) for values in zip(*choices.values(), strict=True)]
