"""Compiles ONNX models and recorded functions for CPUs and GPUs, and runs them."""

# ruff: noqa: F401, F403
from . import _array_methods
from ._arrays import tensor
from ._devices import Device, can_execute_on
from ._extensions import Model, call_function, call_ptx, register_function
from ._jit import Jitted, Recording, jit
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
from ._operations import (
    arange,
    clip,
    dot,
    eye,
    full_like,
    ones,
    ones_like,
    op,
    outer,
    pad,
    ravel,
    scatter,
    split,
    std,
    zeros,
    zeros_like,
)
from ._processes import all_gather, all_reduce, broadcast
from ._program import AsyncRun, Program, compile, compile_to_file, load
from ._recording import *
from ._session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    SessionOptions,
    get_available_providers,
)
from ._sparse import SparseMatrix, best_split, coo_matrix, csr_matrix, from_scipy, histogram
from ._training import SGD, Adam, AdamW, Trainer
from ._transforms import cond, grad, value_and_grad, vjp, vmap, while_loop
