"""Times torch.compile's first and later calls with planish and with Inductor, each in a fresh process."""

import os
import statistics
import tempfile
import time
import timeit
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from .accuracy import TOLERANCES, relative_error
from .report import print_row

MODELS = ["layer", "resnet50", "bert"]


def _model(name: str) -> tuple[Any, Any]:
    import torch
    import torchvision
    import transformers

    if name == "layer":
        return torch.nn.TransformerEncoderLayer(512, 8, batch_first=True), torch.randn(1, 128, 512)
    if name == "resnet50":
        return torchvision.models.resnet50(), torch.randn(1, 3, 224, 224)
    return transformers.BertModel(transformers.BertConfig()), torch.randint(30000, (1, 128))


def _measure(name: str, backend: str, device: str, cache: str) -> tuple[float, float, float]:
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, PLANISH_CACHE_DIR=cache)
    import torch

    torch.backends.cudnn.allow_tf32 = False
    model, x = (part.to(device) for part in _model(name))
    compiled = torch.compile(model.eval(), backend=backend)
    with torch.no_grad():
        expected = model(x)[0].cpu().numpy()
        start = time.perf_counter()
        found = compiled(x)[0].cpu().numpy()
        first = time.perf_counter() - start
        later = statistics.median(timeit.repeat(lambda: compiled(x)[0].cpu(), number=1, repeat=9))
    return first, later, relative_error([found], [expected])


def main(options: Namespace) -> bool:
    print("The first call in seconds, and later ones in milliseconds.")
    print_row("model", ["planish", "Inductor", "sooner", "planish", "Inductor", "error"])
    agrees = True
    for name in options.models:
        results = []
        for backend in ("planish", "inductor"):
            with (
                tempfile.TemporaryDirectory() as cache,
                ProcessPoolExecutor(1, get_context("spawn")) as process,
            ):
                results.append(process.submit(_measure, name, backend, options.device, cache).result())
        (first, later, error), (their_first, their_later, _) = results
        times = [
            f"{first:.1f}",
            f"{their_first:.1f}",
            f"{their_first / first:.1f}x",
            f"{later * 1e3:.1f}",
            f"{their_later * 1e3:.1f}",
        ]
        print_row(name, [*times, f"{error:.1e}"])
        agrees &= error <= TOLERANCES["f32"]
    return agrees
