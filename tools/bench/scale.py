"""How the time and memory of a compile grow with the number of nodes, and with the weights."""

import subprocess
import tempfile
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx.parser
from onnx import numpy_helper

from .report import print_row

# Each layer reads v{i} and gives v{n}. w{i} is a matrix of its own, and a{i} an input of its own.
LAYERS = {
    "products": ["p{i} = MatMul(v{i}, w{i})", "v{n} = Tanh(p{i})"],
    "arithmetic": ["p{i} = Tanh(v{i})", "v{n} = Add(p{i}, v{i})"],
    "rolls": [
        "p{i} = Slice(v{i}, one, end, one)",
        "q{i} = Slice(v{i}, zero, one, one)",
        "v{n} = Concat<axis = 1>(p{i}, q{i})",
    ],
    "shuffles": [
        "p{i} = Reshape(v{i}, halves)",
        "q{i} = Transpose<perm = [0, 2, 1]>(p{i})",
        "v{n} = Flatten(q{i})",
    ],
    "shifts": ["p{i} = Pad(v{i}, pads)", "v{n} = Slice(p{i}, zero, last, one)"],
    "mirrors": ['p{i} = Pad<mode = "reflect">(v{i}, pads)', "v{n} = Slice(p{i}, zero, last, one)"],
    "bent_mirrors": [
        'p{i} = Pad<mode = "reflect">(v{i}, pads)',
        "q{i} = Tanh(p{i})",
        "v{n} = Slice(q{i}, zero, last, one)",
    ],
    "sizes": [
        "p{i} = Slice(v{i}, one, last, zero)",
        "q{i} = Softmax(p{i})",
        "v{n} = Concat<axis = 0>(q{i}, v0)",
    ],
    "shapes": [
        "s{i} = Shape(v{i})",
        "p{i} = Reshape(v{i}, last)",
        "q{i} = Softmax(p{i})",
        "v{n} = Reshape(q{i}, s{i})",
    ],
    "towers": ["p{i} = MatMul(v0, w{i})", "v{n} = Add(v{i}, p{i})"],
    "constants": ["p{i} = Tanh(w{i})", "v{n} = MatMul(v{i}, p{i})"],
    "branches": [
        "v{n} = If(c) <then_branch = t () => (p{i}) {{ p{i} = Tanh(v{i}) }},",
        "else_branch = e () => (q{i}) {{",
        "q{i} = Softmax(v{i}) }}>",
    ],
    "inputs": ["p{i} = MatMul(v{i}, a{i})", "v{n} = Tanh(p{i})"],
    "outputs": ["out{i} = Softmax(v{i})", "v{n} = Tanh(out{i})"],
}
MODELS = [*LAYERS, "weights"]
WIDE = 4096


def make_model(
    kind: str, nodes: int, width: int, matrix: Callable[[int], onnx.TensorProto]
) -> onnx.ModelProto:
    """About one node for each line of a layer."""
    layer = "\n".join(LAYERS[kind]) + "\n"
    layers = range(nodes // len(LAYERS[kind]))
    inputs = "".join(f", float[{width}, {width}] a{i}" for i in layers if "a{i}" in layer)
    outputs = "".join(f", out{i}" for i in layers if "out{i}" in layer)
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21]>
        g (float[n, {width}] v0, bool c {inputs}) => (v{len(layers)} {outputs})
        <int64[1] last = {{-1}}, int64[1] end = {{99999}}, int64[1] zero = {{0}}, int64[1] one = {{1}},
         int64[3] halves = {{0, 2, -1}}, int64[4] pads = {{0, 1, 0, 0}}>
        {{ {"".join(layer.format(i=i, n=i + 1) for i in layers)} }}
    """)
    model.graph.initializer.extend(matrix(i) for i in layers if "w{i}" in layer)
    return model


def write_nodes(path: Path, kind: str, nodes: int) -> None:
    rng = np.random.default_rng(0)
    model = make_model(kind, nodes, 16, lambda i: numpy_helper.from_array(rng.random((16, 16), "f"), f"w{i}"))
    path.write_bytes(model.SerializeToString())


def write_weights(path: Path, gigabytes: float) -> None:
    numbers = np.random.default_rng(0).random((WIDE, WIDE), "f")
    with path.with_name("weights").open("wb") as file:

        def matrix(i: int) -> onnx.TensorProto:
            tensor = onnx.TensorProto(name=f"w{i}", dims=numbers.shape, data_type=onnx.TensorProto.FLOAT)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="weights")
            tensor.external_data.add(key="offset", value=str(file.tell()))
            (numbers + i).tofile(file)
            return tensor

        model = make_model("products", 2 * round(gigabytes * 1e9 / numbers.nbytes), WIDE, matrix)
    path.write_bytes(model.SerializeToString())


def cost_of_compiling(path: Path, most_seconds: int) -> str:
    report = path.with_name("cost")
    command: list[str | Path] = ["time", "--format=%U %S %M", "--output", report]
    command += ["prlimit", f"--cpu={most_seconds}", "planish", "compile", path]
    if subprocess.call(command, stdout=subprocess.DEVNULL) != 0:
        return "failed"
    user, system, peak = map(float, report.read_text().split())
    return f"{user + system:.1f} s {peak * 1024 / 1e6:.0f} MB"


def main(options: Namespace) -> bool:
    print("The processor time and the peak memory of a compile for the CPU")
    print_row("nodes", map(str, options.nodes))
    costs = []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx")
        for kind in options.models:
            if kind == "weights":
                print_row("gigabytes", map(str, options.gigabytes))
            row = []
            for size in options.gigabytes if kind == "weights" else options.nodes:
                write_weights(path, size) if kind == "weights" else write_nodes(path, kind, size)
                row.append(cost_of_compiling(path, options.seconds))
            print_row(kind, row)
            costs += row
    return "failed" not in costs
