"""Times training steps beside PyTorch, sparse products beside SciPy, and histograms beside scikit-learn.

On CUDA the peers are torch.compile, replayed as one CUDA graph, and PyTorch's index_add_.
"""

import operator
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

import planish

from .accuracy import TOLERANCES, relative_error
from .functions import print_kernels, seconds_each
from .hardware import device_name
from .model_files import cores
from .report import print_row

# planish's call, the peer's, and planish's program with its inputs.
Contest = tuple[Callable[[], Any], Callable[[], Any], planish.Program, list[Any]]
_generator = np.random.default_rng(0)


def _normal(*shape: int) -> Any:
    return _generator.standard_normal(shape, np.float32)


def _mlp(nn: Any, weights: list[Any], x: Any) -> Any:
    return nn.relu(nn.relu(x @ weights[0]) @ weights[1]) @ weights[2]


def _cnn(nn: Any, weights: list[Any], x: Any) -> Any:
    for weight in weights[:-1]:
        x = nn.max_pool(nn.relu(nn.conv(x, weight, padding=1)), 2)
    return x.reshape(x.shape[0], -1) @ weights[-1]


def _transformer(nn: Any, weights: list[Any], x: Any) -> Any:
    for first in range(0, len(weights) - 1, 6):
        *projections, joining, up, down = weights[first : first + 6]
        normal = nn.layer_norm(x)
        heads = ((normal @ w).reshape(*x.shape[:2], 4, -1).swapaxes(1, 2) for w in projections)
        x = x + nn.attention(*heads).swapaxes(1, 2).reshape(x.shape) @ joining
        x = x + nn.gelu(nn.layer_norm(x) @ up) @ down
    return x.mean(1) @ weights[-1]


def _placed(device: str, arrays: list[Any]) -> list[Any]:
    return arrays if device == "cpu" else [planish.tensor(x, device) for x in arrays]


def _replayed(step: Callable[[], Any], weights: list[Any], optimizer: Any) -> Callable[[], Any]:
    """The whole step as one CUDA graph, which starts from the weights as they were."""
    torch = import_module("torch")
    start, graph = [weight.detach().clone() for weight in weights], torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph):
        loss = step()
    for weight, first in zip(weights, start, strict=True):
        weight.detach().copy_(first)
        for moment in optimizer.state[weight].values():
            moment.zero_()
    return lambda: (graph.replay(), loss)[1]


def _training(
    network: Callable[..., Any], batch: tuple[int, ...], shapes: list[tuple[int, ...]], device: str
) -> Contest:
    torch, functional = import_module("torch"), import_module("torch.nn.functional")
    torch.backends.cudnn.allow_tf32 = False
    theirs = SimpleNamespace(
        relu=functional.relu,
        gelu=functional.gelu,
        conv=functional.conv2d,
        max_pool=functional.max_pool2d,
        attention=functional.scaled_dot_product_attention,
        layer_norm=lambda x: functional.layer_norm(x, x.shape[-1:]),
    )
    arrays, start = [_normal(*batch), np.arange(batch[0]) % 10], [_normal(*shape) / 20 for shape in shapes]
    trainer = planish.Trainer(
        lambda w, x, y: planish.cross_entropy(network(planish, w, x), y), start, planish.Adam(1e-5), device
    )
    on_gpu = device != "cpu"
    weights = [torch.tensor(weight, device=device, requires_grad=True) for weight in start]
    optimizer = torch.optim.Adam(weights, 1e-5, fused=True, capturable=on_gpu)
    x, labels = (torch.from_numpy(array).to(device) for array in arrays)
    forward = torch.compile(
        lambda: functional.cross_entropy(network(theirs, weights, x), labels), disable=not on_gpu
    )

    def step() -> Any:
        optimizer.zero_grad()
        loss = forward()
        loss.backward()
        optimizer.step()
        return loss.detach()

    peer, own = _replayed(step, weights, optimizer) if on_gpu else step, _placed(device, arrays)
    return (
        partial(trainer.step, *own),
        lambda: peer().item(),
        trainer.program(*own),
        [*trainer.state().values(), np.float32(0), *own],
    )


def _sparse(columns: tuple[int, ...], device: str) -> Contest:
    a = import_module("scipy.sparse").random_array(
        (20000, 20000), density=0.002, format="csr", dtype=np.float32, rng=_generator
    )
    b, product = _normal(20000, *columns), planish.jit(operator.matmul, device)
    return partial(product, a, b), lambda: a @ b, product.program(a, b), [a.indptr, a.indices, a.data, b]


def _scikit_histogram(bins: Any, gradients: Any, hessians: Any) -> Callable[[], Any]:
    module = import_module("sklearn.ensemble._hist_gradient_boosting.histogram")
    builder = module.HistogramBuilder(np.asfortranarray(bins), 256, gradients, hessians, False, cores())
    rows = np.arange(len(bins), dtype=np.uint32)
    return lambda: structured_to_unstructured(np.asarray(builder.compute_histograms_brute(rows)))


def _torch_histogram(device: str, *arrays: Any) -> Callable[[], Any]:
    """Its positions and its updates are made beforehand."""
    torch = import_module("torch")
    bins, gradients, hessians = (torch.from_numpy(array).to(device) for array in arrays)
    features = bins.shape[1]
    positions = (bins + 256 * torch.arange(features, device=device)).flatten()
    updates = torch.stack([gradients, hessians, torch.ones_like(hessians)], 1).repeat_interleave(features, 0)
    return lambda: (
        updates.new_zeros(features * 256, 3).index_add_(0, positions, updates).view(-1, 256, 3).cpu()
    )


def _histogram(device: str) -> Contest:
    count = 1_000_000
    arrays = [_generator.integers(0, 256, (count, 100), np.uint8), _normal(count), _normal(count) ** 2]
    ours, own = planish.jit(planish.histogram), _placed(device, arrays)
    peer = _scikit_histogram(*arrays) if device == "cpu" else _torch_histogram(device, *arrays)
    return lambda: planish.tensor(ours(*own)).numpy(), peer, ours.program(*own), own


def print_adam(device: str) -> None:
    """The kernel of an update, which must move seven arrays: four in and three out."""
    x = np.ones(2**26, np.float32)
    trainer = planish.Trainer(lambda w, x: (w * x).sum(), x, planish.Adam(), device)
    program, arrays = trainer.program(x), [*trainer.state().values(), np.float32(0), x]
    steps = program.profile({spec.name: array for spec, array in zip(program.inputs, arrays, strict=True)}, 9)
    rate = 7 * x.nbytes / max(steps, key=lambda step: step["bytes"])["seconds"] / 1e9
    source = import_module("torch").from_numpy(x).to(device)
    copy = source.clone()

    def copy_often() -> None:
        for _ in range(8):
            copy.copy_(source)
        copy[0].item()

    copying = seconds_each({"": copy_often})[""] / 8
    peak = 2 * x.nbytes / copying / 1e9
    print(f"Adam alone moves {rate:.0f} GB/s, {rate / peak:.0%} of a copy's {peak:.0f} GB/s.")


CONTESTS: dict[str, Callable[[str], Contest]] = {
    "mlp": partial(_training, _mlp, (128, 784), [(784, 512), (512, 512), (512, 10)]),
    "cnn": partial(_training, _cnn, (32, 3, 32, 32), [(32, 3, 3, 3), (64, 32, 3, 3), (4096, 10)]),
    "transformer": partial(
        _training,
        _transformer,
        (16, 64, 128),
        [*([(128, 128)] * 4 + [(128, 512), (512, 128)]) * 2, (128, 10)],
    ),
    "sparse_vector": partial(_sparse, ()),
    "sparse_matrix": partial(_sparse, (64,)),
    "histogram": _histogram,
}
MODELS = [*CONTESTS, "adam"]


def main(options: Namespace) -> bool:
    print(f"Median times in milliseconds, on {device_name(options.device)}.")
    print_row("workload", ["planish", "peer", "speed-up"])
    for name in options.models:
        if name == "adam":
            print_adam(options.device)
            continue
        ours, theirs, program, inputs = CONTESTS[name](options.device)
        for _ in range(3):
            if (error := relative_error([np.asarray(ours())], [np.asarray(theirs())])) > TOLERANCES["f32"]:
                print(f"{name} differs from its peer by {error:.1e}")
                return False
        own, peer = seconds_each({"planish": ours, "peer": theirs}).values()
        print_row(name, [f"{own * 1e3:.3f}", f"{peer * 1e3:.3f}", f"{peer / own:.2f}x"])
        if options.profile:
            print_kernels(program, inputs)
    return True
