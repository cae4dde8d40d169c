"""Writes a few ONNX nodes as a model. Sizes are letters, so that one description serves every size."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


@cache
def _noise(count: int, seed: int) -> Any:
    return np.random.default_rng(seed).standard_normal(count, np.float32)


def _size(text: str, sizes: dict[str, int]) -> int:
    return math.prod(sizes.get(factor) or int(factor) for factor in text.split("*"))


@dataclass(frozen=True, eq=False)
class Operand:
    shape: str
    dtype: Any
    # With it, the elements are whole numbers below it.
    limit: str | None = None
    is_constant: bool = False
    is_distinct: bool = False

    def elements(self, sizes: dict[str, int], seed: int) -> Any:
        shape = [_size(size, sizes) for size in self.shape.split()]
        if self.limit is None:
            noise = _noise(math.prod(shape), seed).reshape(shape)
            return noise / 8 if self.is_constant else noise
        chosen = np.random.default_rng(seed).choice(_size(self.limit, sizes), shape, not self.is_distinct)
        return chosen.astype(self.dtype)


@dataclass(frozen=True, eq=False)
class Node:
    operator: str
    arguments: tuple[Any, ...]
    attributes: dict[str, Any]
    outputs: int


def node(operator: str, *arguments: Any, outputs: int = 1, **attributes: Any) -> Node:
    """An argument is a node, an operand, a constant, or None. Only the first output is used."""
    return Node(operator, arguments, attributes, outputs)


class SmallGraph:
    def __init__(self, last: Node, sizes: dict[str, int], is_dynamic: bool = False) -> None:
        """With `is_dynamic`, the model leaves open each input's axes that `m`, `p`, `l`, `b` or `t` gives."""
        self.sizes, self.open_axes = sizes, "mplbt" if is_dynamic else ""
        self.operands: dict[str, Any] = {}
        self.feeds: dict[str, Any] = {}
        self.graph = onnx.GraphProto(name="case")
        self._add(last)
        self.graph.output.add().name = self.graph.node[-1].output[0] = "y"
        # ONNX Runtime lacks some operators' latest versions.
        opsets = [helper.make_opsetid("", 23 if last.operator == "Attention" else 21)]
        self.model = onnx.shape_inference.infer_shapes(
            helper.make_model(self.graph, opset_imports=opsets, ir_version=11)
        )

    def _resolved(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._resolved(item) for item in value]
        return self.sizes.get(value, value) if isinstance(value, str) else value

    def _add(self, value: Any) -> str:
        if value is None:
            return ""
        if isinstance(value, Node):
            inputs = [self._add(argument) for argument in value.arguments]
            outputs = [f"y{len(self.graph.node)}_{i}" for i in range(value.outputs)]
            attributes = {key: self._resolved(item) for key, item in value.attributes.items()}
            self.graph.node.append(helper.make_node(value.operator, inputs, outputs, **attributes))
            return outputs[0]
        name = f"x{len(self.graph.input) + len(self.graph.initializer) or ''}"
        if not isinstance(value, Operand):
            array = np.array(self._resolved(value))
            array = array.astype(np.float32) if array.dtype == np.float64 else array
        else:
            array = self.operands[name] = value.elements(self.sizes, len(self.operands))
        if not isinstance(value, Operand) or value.is_constant:
            self.graph.initializer.append(numpy_helper.from_array(array, name))
            return name
        self.feeds[name] = array
        shape = [size if size in self.open_axes else _size(size, self.sizes) for size in value.shape.split()]
        self.graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
        )
        return name
