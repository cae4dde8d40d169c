"""Compiles ONNX models to CPU code and CUDA PTX, and runs them."""

from ._arrays import tensor
from ._devices import Device, can_execute_on
from ._native import (
    Cancellation,
    Cancelled,
    Capabilities,
    Error,
    MemoryEstimate,
    MemoryUse,
    Selection,
    State,
    Tensor,
    TensorSpec,
    capabilities,
    devices,
    from_pointer,
    memory_use,
    reset_peak_memory,
    set_memory_limit,
    why_cannot_execute_on,
)
from ._program import AsyncRun, Program, compile, compile_to_file, load
from ._session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    SessionOptions,
    get_available_providers,
)

__all__ = [
    "AsyncRun",
    "Cancellation",
    "Cancelled",
    "Capabilities",
    "Device",
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "MemoryEstimate",
    "MemoryUse",
    "Program",
    "Selection",
    "SessionOptions",
    "State",
    "Tensor",
    "TensorSpec",
    "can_execute_on",
    "capabilities",
    "compile",
    "compile_to_file",
    "devices",
    "from_pointer",
    "get_available_providers",
    "load",
    "memory_use",
    "reset_peak_memory",
    "set_memory_limit",
    "tensor",
    "why_cannot_execute_on",
]
