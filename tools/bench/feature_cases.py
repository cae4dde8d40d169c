"""A case for each feature of recorded functions, beside eager PyTorch, and for each way to call a model."""

import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import planish

from .engines import median_wall_seconds
from .operator_cases import below, real, weight
from .small_graphs import Operand, SmallGraph, node
from .tiny import seconds_of_calls

Call = Callable[[], Any]
# Takes `torch`, the device, and the operands as each side has them. Gives planish's call and PyTorch's.
Feature = Callable[[Any, str, list[Any], list[Any]], tuple[Call, Call]]


def _loss(w: Any, x: Any) -> Any:
    tanh = planish.tanh if isinstance(x, planish.Array) else import_module("torch").tanh
    return (tanh(x @ w) ** 2).mean()


def _gradient(torch: Any, device: str, ours: list[Any], theirs: list[Any]) -> tuple[Call, Call]:
    theirs[0].requires_grad_()
    peer = torch.enable_grad()(lambda: torch.autograd.grad(_loss(*theirs), theirs[0])[0])
    return partial(planish.jit(planish.grad(_loss), device), *ours), peer


def _batching(torch: Any, device: str, ours: list[Any], theirs: list[Any]) -> tuple[Call, Call]:
    batched = planish.jit(planish.vmap(_loss, (None, 0)), device)
    return partial(batched, *ours), partial(torch.vmap(_loss, (None, 0)), *theirs)


def _training(torch: Any, device: str, ours: list[Any], theirs: list[Any]) -> tuple[Call, Call]:
    trainer = planish.Trainer(_loss, ours[0], planish.SGD(1e-3, 0.9), device)
    w, x = theirs[0].clone().requires_grad_(), theirs[1]
    optimizer = torch.optim.SGD([w], 1e-3, 0.9, fused=True)

    def step() -> Any:
        optimizer.zero_grad()
        loss = _loss(w, x)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return lambda: np.array(trainer.step(ours[1])), torch.enable_grad()(step)


def _loop(torch: Any, device: str, ours: list[Any], theirs: list[Any]) -> tuple[Call, Call]:
    def peer(x: Any) -> Any:
        while x.max() > 1:
            x = x * 0.9
        return x

    shrink = planish.jit(lambda x: planish.while_loop(lambda y: y.max() > 1, lambda y: y * 0.9, x), device)
    return partial(shrink, *ours), partial(peer, *theirs)


def _branch(torch: Any, device: str, ours: list[Any], theirs: list[Any]) -> tuple[Call, Call]:
    chosen, (x,) = planish.jit(lambda x: planish.cond(x.max() > 1, lambda: x * 2, lambda: -x), device), theirs
    return partial(chosen, *ours), lambda: x * 2 if x.max() > 1 else -x


def _sparse(torch: Any, device: str, ours: list[Any], theirs: list[Any]) -> tuple[Call, Call]:
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
    columns, values, dense = theirs
    offsets, shape = np.arange(len(columns) + 1) * columns.shape[1], (len(columns), len(dense))
    a = torch.sparse_csr_tensor(
        torch.from_numpy(offsets).to(device), columns.ravel(), values.ravel(), shape, check_invariants=False
    )
    product = planish.jit(lambda i, j, x, b: planish.csr_matrix(i, j.ravel(), x.ravel(), shape) @ b, device)
    return partial(product, planish.tensor(offsets, device), *ours), lambda: a @ dense


def _histogram(torch: Any, device: str, ours: list[Any], theirs: list[Any]) -> tuple[Call, Call]:
    bins, gradients, hessians = theirs

    def peer() -> Any:
        terms = torch.stack([gradients, hessians, torch.ones_like(hessians)], 1).double()
        places = (bins + 256 * torch.arange(8, device=device)).ravel()
        return (
            terms.new_zeros(8 * 256, 3).index_add_(0, places, terms.repeat_interleave(8, 0)).view(8, 256, 3)
        )

    return partial(planish.jit(planish.histogram, device), *ours), peer


LAYER = [weight("k d"), real("p k")]
FEATURES: dict[str, tuple[Feature, list[Operand]]] = {
    "grad": (_gradient, LAYER),
    "vmap": (_batching, LAYER),
    "training_step": (_training, LAYER),
    "while_loop": (_loop, [real("p k")]),
    "cond": (_branch, [real("p k")]),
    "sparse_product": (_sparse, [below("n", "m t"), real("m t"), real("n d")]),
    "histogram": (_histogram, [below("256", "s 8", np.uint8), real("s"), real("s")]),
}

PEER_PROCESS = """import sys, numpy, onnxruntime
model, x, y = sys.argv[1:]
numpy.save(y, onnxruntime.InferenceSession(model).run(None, {"x": numpy.load(x)})[0])"""
INTERFACES = ["from_c", "from_cpp", "from_the_tool"]


def interface_seconds(name: str, sizes: dict[str, int], path: Path) -> tuple[float, float]:
    """For a Relu on the CPU. The tool's peer is a Python process that also reads and writes the arrays."""
    graph = SmallGraph(node("Relu", real("1 s")), sizes)
    onnx.save(graph.model, path)
    if name != "from_the_tool":
        seconds = seconds_of_calls(path, sizes["s"], sizes["s"])
        return seconds[name.removeprefix("from_")], seconds["onnxruntime"]
    artifact, x, y = (path.with_suffix(suffix) for suffix in (".pln", ".x.npy", ".y.npy"))
    planish.compile_to_file(path, artifact)
    np.save(x, graph.feeds["x"])
    tool = ["planish", "run", artifact, "-i", f"x={x}", "-o", path.parent]
    own, peer = (
        median_wall_seconds(partial(subprocess.check_output, list(map(str, command))), 3)
        for command in (tool, [sys.executable, "-c", PEER_PROCESS, path, x, y])
    )
    return own, peer
