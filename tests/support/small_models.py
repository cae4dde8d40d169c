"""Small ONNX files for the tests of the Python module and the tool."""

import ml_dtypes
import numpy as np
import onnx.parser

DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "int32",
    "int64",
    "uint64",
    "float16",
    ml_dtypes.bfloat16,
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e5m2,
    ml_dtypes.int4,
    "float32",
    "float64",
]
TABLE = np.arange(20, dtype=np.float32).reshape(5, 4)


def write_model(path, graph, **weights):
    """`graph` is in ONNX's text syntax. Each node is named after its first output."""
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 19, "acme" : 1]> ' + graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    for node in model.graph.node:
        node.name = f"/{node.output[0]}"
    onnx.save(model, path)
    return path


def write_lookup(path):
    """Its outputs are not in alphabetical order."""
    graph = """lookup (float[n, 4] x, int64[n] ids) => (float[n, 4] y, int64[n] doubled) {
        rows = Gather(table, ids)
        y = Add(rows, x)
        doubled = Add(ids, ids)
    }"""
    return write_model(path, graph, table=TABLE)


def lookup_feeds(n):
    return {"x": np.arange(4 * n, dtype=np.float32).reshape(n, 4) / 4, "ids": np.arange(n) * 3 % 5}


def assert_lookup(outputs, feeds):
    assert list(outputs) == ["y", "doubled"]
    np.testing.assert_array_equal(outputs["y"], TABLE[feeds["ids"]] + feeds["x"], strict=True)
    np.testing.assert_array_equal(outputs["doubled"], 2 * feeds["ids"], strict=True)


def write_running_sum(path):
    """With `past.0` as state, `total` sums every `x` so far."""
    graph = """sums (float[1, new, 4] x, float[1, old, 4] "past.0")
        => (float total, float[1, new, 4] negated, float[1, all, 4] "present.0") {
        "present.0" = Concat<axis = 1>("past.0", x)
        total = ReduceSum<keepdims = 0>("present.0")
        negated = Neg(x)
    }"""
    return write_model(path, graph)


def write_counting_loop(path):
    graph = """count (float[1] x, int64 trips) => (float[1] y) {
        y = Loop(trips, , x) <body = body (int64 i, bool go, float[1] a) => (bool on, float[1] b) {
            on = Identity(go)
            one = Constant <value = float {1}> ()
            b = Add(a, one)
        }>
    }"""
    return write_model(path, graph)


def write_unknown_operator(path):
    return write_model(path, "odd (float[2] x) => (float[2] y) { y = acme.Frobnicate(x) }")


def write_transposes(path):
    """For each of DTYPES, `in_NAME` is transposed into `out_NAME`."""
    types = {
        np.dtype(dtype).name: onnx.TensorProto.DataType.Name(
            onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        ).lower()
        for dtype in DTYPES
    }
    inputs = ", ".join(f"{kind}[a, b] in_{name}" for name, kind in types.items())
    outputs = ", ".join(f"{kind}[b, a] out_{name}" for name, kind in types.items())
    nodes = "\n".join(f"out_{name} = Transpose(in_{name})" for name in types)
    return write_model(path, f"transposes ({inputs}) => ({outputs}) {{ {nodes} }}")


def transpose_feeds():
    return {f"in_{np.dtype(dtype).name}": np.arange(6).reshape(2, 3).astype(dtype) for dtype in DTYPES}
