"""A graph with the inputs of a few runs."""

from dataclasses import dataclass, replace

import numpy as np
from onnx import helper, numpy_helper

OPSET = 23


def is_float(dtype):
    return dtype.name in ("float16", "bfloat16", "float32", "float64")


def bodies_of(node):
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def names_read_by(node):
    names = {name for name in node.input if name}
    for body in bodies_of(node):
        names |= {output.name for output in body.output}.union(*map(names_read_by, body.node))
    return names


def needed(nodes, outputs):
    """The nodes that the outputs need, and the names that those read."""
    kept, read = [], set(outputs)
    for node in reversed(nodes):
        if read.intersection(node.output):
            kept.insert(0, node)
            read |= names_read_by(node)
    return kept, read


def describe(node, indent=""):
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute if not a.HasField("g")}
    arguments = [*node.input, *(f"{name}={' '.join(str(v).split())}" for name, v in attributes.items())]
    lines = [f"{indent}{', '.join(node.output)} = {node.op_type}({', '.join(arguments)})"]
    for body in bodies_of(node):
        lines.append(f"{indent}  {body.name}({', '.join(value.name for value in body.input)}):")
        lines += [describe(inner, indent + "    ") for inner in body.node]
        lines.append(f"{indent}    return {', '.join(value.name for value in body.output)}")
    return "\n".join(lines)


def sample_of(array):
    return f"{array.dtype}{list(array.shape)} {array.ravel()[:8].tolist()}{'...' * (array.size > 8)}"


@dataclass(frozen=True)
class Case:
    nodes: list
    constants: dict
    # The shapes of the inputs, with None for a dynamic size.
    declared: dict
    # The feeds of each run.
    runs: list
    outputs: list
    # Of every value, or of its items if it is a sequence.
    dtypes: dict

    def changed(self, **fields):
        """Also drops what the outputs do not need."""
        case = replace(self, **fields)
        nodes, read = needed(case.nodes, case.outputs)
        only_read = lambda table: {name: x for name, x in table.items() if name in read}  # noqa: E731
        return replace(
            case,
            nodes=nodes,
            constants=only_read(case.constants),
            declared=only_read(case.declared),
            runs=[only_read(feeds) for feeds in case.runs],
        )

    def tensors(self):
        return [name for node in self.nodes for name in node.output if not name.startswith("list")]

    def unfused(self):
        """Every result is an output, so no two nodes can share a kernel or be taken for a pattern."""
        return self.changed(outputs=self.tensors())

    def model(self):
        graph = helper.make_graph(
            self.nodes,
            "random",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self.dtypes[name]), shape)
                for name, shape in self.declared.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in self.outputs],
            [numpy_helper.from_array(np.asarray(x), name) for name, x in self.constants.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=11)

    def __str__(self):
        lines = [
            f"{name}: {shape} = {' or '.join(sample_of(feeds[name]) for feeds in self.runs)}"
            for name, shape in self.declared.items()
        ]
        lines += [f"{name} = {sample_of(x)}" for name, x in self.constants.items()]
        return "\n".join([*lines, *map(describe, self.nodes), f"return {', '.join(self.outputs)}"])
