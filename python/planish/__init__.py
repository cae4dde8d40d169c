"""Compiles ONNX models to CPU code and CUDA PTX, and runs them."""

from ._arrays import tensor
from ._native import Error, State, Tensor, TensorSpec, devices
from ._program import Program, compile, compile_to_file, load
from ._session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    SessionOptions,
    get_available_providers,
)

__all__ = [
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Program",
    "SessionOptions",
    "State",
    "Tensor",
    "TensorSpec",
    "compile",
    "compile_to_file",
    "devices",
    "get_available_providers",
    "load",
    "tensor",
]
