"""`torch.compile(model, backend="planish")`. PyTorch reduces a graph to the operators that are recorded.

Weights are inputs of the program, which reads them where they are in every call, so none is ever stale.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.dlpack import to_dlpack

from . import _aten, _native, _recording
from ._aten import PROMOTING, dtype_of, name_of
from ._jit import jit
from ._torch_layers import LAYER, attention, encoder_layer

OPERATORS: dict[str, Any] = _aten.OPERATORS | {
    LAYER: encoder_layer,
    "_native_multi_head_attention": attention,
}


def _decompositions() -> dict[Any, Any]:
    """PyTorch's own. That of `lift_fresh` fails for a number that is assigned to CUDA elements."""
    kept = {*OPERATORS, "lift_fresh"}
    return {
        op: rule
        for op, rule in decomposition_table.items()
        if isinstance(op, torch._ops.OpOverload) and op.namespace == "aten" and name_of(op) not in kept
    }


def _is_operator(node: Any) -> bool:
    return isinstance(node.target, torch._ops.OpOverload)


def _imported(tensor: Any) -> _native.Tensor:
    return _native.import_array(to_dlpack(tensor.detach().resolve_neg().contiguous()))


def _as_traced(value: Any, traced: Any) -> Any:
    """In PyTorch's type for it, where NumPy's rules give another."""
    if isinstance(traced, tuple | list):
        return [_as_traced(*pair) for pair in zip(value, traced, strict=True)]
    return (
        _recording.astype(value, dtype_of(traced.dtype))
        if isinstance(traced, torch.Tensor) and value is not None
        else value
    )


def _record(module: Any, values: dict[Any, Any]) -> list[Any]:
    *nodes, output = module.graph.nodes
    for node in nodes:
        if node.op == "get_attr":
            values[node] = _recording.asarray(_imported(getattr(module, node.target).cpu()))
        elif node.op == "call_function":
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if not _is_operator(node):
                values[node] = {torch.sym_max: max, torch.sym_min: min}.get(node.target, node.target)(
                    *args, **kwargs
                )
                continue
            traced = node.meta.get("val")
            if name_of(node.target) in PROMOTING:
                # As in PyTorch, a number beside half-precision elements is not rounded to their type.
                is_widened = traced.dtype in (torch.float16, torch.bfloat16) and name_of(node.target) not in (
                    "mm",
                    "bmm",
                )
                dtype = "float32" if is_widened else dtype_of(traced.dtype)
                args = [x.astype(dtype) if isinstance(x, _recording.Array) else x for x in args]
            settings = {key: x for key, x in kwargs.items() if key not in _IGNORED_SETTINGS}
            if name_of(node.target) == LAYER:
                settings["on_cuda"] = traced.is_cuda
            values[node] = _as_traced(OPERATORS[name_of(node.target)](*args, **settings), traced)
    return [
        values[node]
        for node in output.args[0]
        if isinstance(node, torch.fx.Node) and values[node] is not None
    ]


# Types come from the trace, and the rest concerns memory alone.
_IGNORED_SETTINGS = {"device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory", "implicit"}


def _compile(module: Any, options: dict[str, Any]) -> Callable[..., Any]:
    nodes = list(module.graph.nodes)
    if missing := sorted(
        {str(n.target) for n in nodes if _is_operator(n) and name_of(n.target) not in OPERATORS}
    ):
        raise _native.Error(f"these operators of PyTorch's are not supported: {', '.join(missing)}")
    inputs = [node for node in nodes if node.op == "placeholder"]
    # A size that is an input is read off a tensor, so that one program serves them all.
    axes = {
        str(size): (node, axis)
        for node in inputs
        if isinstance(node.meta["val"], torch.Tensor)
        for axis, size in enumerate(node.meta["val"].shape)
    }
    sizes = {
        node: axes[str(node.meta["val"])]
        for node in inputs
        if isinstance(node.meta["val"], torch.SymInt) and str(node.meta["val"]) in axes
    }
    passed = [position for position, node in enumerate(inputs) if node not in sizes]
    outputs = nodes[-1].args[0]
    traced = [node.meta["val"] if isinstance(node, torch.fx.Node) else None for node in outputs]

    def function(*arrays: Any) -> list[Any]:
        values = {inputs[position]: array for position, array in zip(passed, arrays, strict=True)}
        return _record(
            module, values | {node: values[source].shape[axis] for node, (source, axis) in sizes.items()}
        )

    compiled = jit(function, **options)
    gpus = {x.device for node in inputs if isinstance(x := node.meta["val"], torch.Tensor) and x.is_cuda}

    def exported(result: Any, like: Any) -> Any:
        if not isinstance(like, torch.Tensor):
            return _native.import_array(result).numpy().item()
        if like.dtype == torch.bfloat16 and not isinstance(result, _native.Tensor):
            return torch.from_numpy(result.view("int16")).view(like.dtype).to(like.device)
        return torch.from_dlpack(result).to(like.device)

    def run(*args: Any) -> list[Any]:
        given = [_imported(args[i]) if isinstance(args[i], torch.Tensor) else args[i] for i in passed]
        for device in gpus:
            torch.cuda.current_stream(device).synchronize()
        results = iter(compiled(*given) if any(like is not None for like in traced) else ())
        return [
            exported(next(results), like)
            if like is not None
            else None
            if isinstance(node, torch.fx.Node)
            else node
            for node, like in zip(outputs, traced, strict=True)
        ]

    return make_boxed_func(run)  # type: ignore[no-any-return]


def backend(module: Any, examples: Sequence[Any], options: dict[str, Any] | None = None) -> Any:
    """`options` are those of `planish.jit`. A backward pass, if there is one, is left to PyTorch."""
    compiler = aot_autograd(
        fw_compiler=lambda graph, _: _compile(graph, options or {}),
        bw_compiler=lambda graph, _: make_boxed_func(graph),
        decompositions=_decompositions(),
    )
    # Spelled out, attention looks the same on every device, and is recognised again when it is compiled.
    with sdpa_kernel(SDPBackend.MATH):
        return compiler(module, examples)
