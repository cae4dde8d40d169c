"""Times training steps beside PyTorch, sparse products beside SciPy, and histograms beside scikit-learn."""

import operator
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np

import planish

from .accuracy import TOLERANCES, relative_error
from .functions import print_kernels, seconds_each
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


def _training(network: Callable[..., Any], batch: tuple[int, ...], shapes: list[tuple[int, ...]]) -> Contest:
    torch, functional = import_module("torch"), import_module("torch.nn.functional")
    theirs = SimpleNamespace(
        relu=functional.relu,
        gelu=functional.gelu,
        conv=functional.conv2d,
        max_pool=functional.max_pool2d,
        attention=functional.scaled_dot_product_attention,
        layer_norm=lambda x: functional.layer_norm(x, x.shape[-1:]),
    )
    x, labels, start = _normal(*batch), np.arange(batch[0]) % 10, [_normal(*shape) / 20 for shape in shapes]
    trainer = planish.Trainer(
        lambda w, x, y: planish.cross_entropy(network(planish, w, x), y), start, planish.Adam(1e-5)
    )
    weights = [torch.tensor(weight, requires_grad=True) for weight in start]
    optimizer = torch.optim.Adam(weights, 1e-5, fused=True)

    def step() -> Any:
        optimizer.zero_grad()
        loss = functional.cross_entropy(
            network(theirs, weights, torch.from_numpy(x)), torch.from_numpy(labels)
        )
        loss.backward()
        optimizer.step()
        return loss.item()

    return (
        partial(trainer.step, x, labels),
        step,
        trainer.program(x, labels),
        [*trainer.state().values(), np.float32(0), x, labels],
    )


def _sparse(*columns: int) -> Contest:
    a = import_module("scipy.sparse").random_array(
        (20000, 20000), density=0.002, format="csr", dtype=np.float32, rng=_generator
    )
    b, product = _normal(20000, *columns), planish.jit(operator.matmul)
    return partial(product, a, b), lambda: a @ b, product.program(a, b), [a.indptr, a.indices, a.data, b]


def _histogram() -> Contest:
    count = 1_000_000
    arrays = [_generator.integers(0, 256, (count, 100), np.uint8), _normal(count), _normal(count) ** 2]
    module = import_module("sklearn.ensemble._hist_gradient_boosting.histogram")
    builder = module.HistogramBuilder(np.asfortranarray(arrays[0]), 256, *arrays[1:], False, cores())
    rows, ours = np.arange(count, dtype=np.uint32), planish.jit(lambda *x: planish.histogram(*x)[..., 0])
    return (
        partial(ours, *arrays),
        lambda: np.asarray(builder.compute_histograms_brute(rows))["sum_gradients"],
        ours.program(*arrays),
        arrays,
    )


MODELS: dict[str, Callable[[], Contest]] = {
    "mlp": partial(_training, _mlp, (128, 784), [(784, 512), (512, 512), (512, 10)]),
    "cnn": partial(_training, _cnn, (32, 3, 32, 32), [(32, 3, 3, 3), (64, 32, 3, 3), (4096, 10)]),
    "transformer": partial(
        _training,
        _transformer,
        (16, 64, 128),
        [*([(128, 128)] * 4 + [(128, 512), (512, 128)]) * 2, (128, 10)],
    ),
    "sparse_vector": _sparse,
    "sparse_matrix": partial(_sparse, 64),
    "histogram": _histogram,
}


def main(options: Namespace) -> bool:
    print("Median times in milliseconds, on the CPU.")
    print_row("workload", ["planish", "peer", "speed-up"])
    for name in options.models:
        ours, theirs, program, inputs = MODELS[name]()
        for _ in range(3):
            if (error := relative_error([np.asarray(ours())], [np.asarray(theirs())])) > TOLERANCES["f32"]:
                print(f"{name} differs from its peer by {error:.1e}")
                return False
        own, peer = seconds_each({"planish": ours, "peer": theirs}).values()
        print_row(name, [f"{own * 1e3:.2f}", f"{peer * 1e3:.2f}", f"{peer / own:.2f}x"])
        if options.profile:
            print_kernels(program, inputs)
    return True
