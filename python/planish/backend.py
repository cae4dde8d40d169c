"""ONNX's standard backend interface. It needs the `onnx` package."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from . import _native
from ._program import Program, compile
from ._session import as_file

NEEDS_CONSTANT = re.compile(r"input '([^']+)' is known only at run time")


def _values_behind(graph: onnx.GraphProto, wanted: Iterable[str]) -> set[str]:
    """These values, and those whose elements they depend on."""
    names = set(wanted)
    for node in reversed(graph.node):
        if node.op_type not in ("Shape", "Size") and names.intersection(node.output):
            names.update(node.input[:1] if node.op_type == "CastLike" else node.input)
        for body in (attribute.g for attribute in node.attribute):
            taken = [
                value.name for name, value in zip(node.output, body.output, strict=False) if name in names
            ]
            names |= _values_behind(body, names.union(taken))
    return names


def _device_name(device: str) -> str:
    name = device.lower()
    return "cpu" if name == "cpu:0" else "cuda:0" if name == "cuda" else name


class PreparedModel(base.BackendRep):
    """An input that gives axes or the like becomes a constant, and a new value of it means a new compile."""

    def __init__(self, model: onnx.ModelProto, device: str, options: Mapping[str, Any]) -> None:
        self._model, self._device, self._options = model, device, options
        weights = {tensor.name for tensor in model.graph.initializer}
        self._inputs = [value.name for value in model.graph.input if value.name not in weights]
        self._frozen: set[str] = set()
        self._latest: tuple[list[onnx.TensorProto], Program] | None = None
        self._compile([])

    def _compile(self, constants: list[onnx.TensorProto]) -> None:
        """Either compiles, or finds more inputs to freeze."""
        # Joined messages merge, which spares copying the weights.
        extra = onnx.ModelProto(graph=onnx.GraphProto(initializer=constants))
        try:
            with as_file(self._model.SerializeToString() + extra.SerializeToString()) as path:
                self._latest = constants, compile(path, self._device, **self._options)
        except _native.Error as error:
            needed = _values_behind(self._model.graph, NEEDS_CONSTANT.findall(str(error))).intersection(
                self._inputs
            )
            if needed <= self._frozen:
                raise
            self._frozen |= needed

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the model's order, or the only array."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(self._inputs):
                raise _native.Error(f"got {len(arrays)} inputs, but the model takes {self._inputs}")
            inputs = dict(zip(self._inputs, arrays, strict=True))
        while True:
            if missing := sorted(self._frozen.difference(inputs)):
                raise _native.Error(f"input '{missing[0]}' is missing")
            constants = [
                onnx.numpy_helper.from_array(np.asarray(inputs[name]), name) for name in sorted(self._frozen)
            ]
            if (latest := self._latest) and latest[0] == constants:
                break
            self._compile(constants)
        outputs = latest[1].run({name: array for name, array in inputs.items() if name not in self._frozen})
        names = [value.name for value in self._model.graph.output]
        return base.namedtupledict("Outputs", names)(*(outputs[name] for name in names))


def supports_device(device: str) -> bool:
    return _device_name(device) in _native.devices()


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
    """Of `options`, those that `planish.compile` has go to it. ONNX's test runner passes others."""
    known = {name: value for name, value in options.items() if name in (compile.__kwdefaults__ or {})}
    return PreparedModel(model, _device_name(device), known)


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: object = None, **options: Any
) -> tuple[Any, ...]:
    helper = onnx.helper
    arrays = {name: np.asarray(x) for name, x in zip(filter(None, node.input), inputs, strict=True)}
    graph = helper.make_graph(
        [node],
        node.op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opset = helper.make_opsetid("", options.get("opset_version", onnx.defs.onnx_opset_version()))
    return run_model(helper.make_model(graph, opset_imports=[opset]), arrays, device, **options)
