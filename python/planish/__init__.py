"""Compiles ONNX models to CPU code and CUDA PTX, and runs them."""

from ._arrays import tensor
from ._native import Error, State, Tensor, TensorSpec, devices
from ._program import Program, compile, compile_to_file, load

__all__ = [
    "Error",
    "Program",
    "State",
    "Tensor",
    "TensorSpec",
    "compile",
    "compile_to_file",
    "devices",
    "load",
    "tensor",
]
