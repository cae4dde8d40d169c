"""Batch inference from a .pln file on Ray Data, which must be installed: `pip install 'planish[ray]'`."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path as FilePath
from typing import Any
from unittest.mock import patch

import ray
from numpy.typing import NDArray

from ._native import Error
from ._program import Path, load

Batch = dict[str, NDArray[Any]]


def start(address: str | None = None, **options: Any) -> None:
    """Joins the cluster at `address`, or else starts one that this machine alone can reach.

    Does nothing once Ray is running. `options` are those of `ray.init`.
    """
    if ray.is_initialized():
        return
    if address is not None:
        ray.init(address, **options)
        return
    # The second keeps Ray on the loopback interface, on Linux too.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    # Even with statistics off, Ray's API server asks for cloud metadata and reports that they are off.
    with (
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init("local", include_dashboard=False, **options)


class _Worker:
    def __init__(self, artifact: Any, device: str | None, threads: int) -> None:
        with tempfile.NamedTemporaryFile(suffix=".pln") as file:
            file.write(ray.get(artifact))
            file.flush()
            self._program = load(file.name, device, threads=threads)

    def __call__(self, batch: Batch) -> Batch:
        names = [spec.name for spec in self._program.inputs]
        outputs = self._program.run({name: batch[name] for name in names if name in batch})
        rows = len(next(iter(batch.values())))
        for name, output in outputs.items():
            if output.shape[:1] != (rows,):
                raise Error(f"output '{name}' has the shape {output.shape}, and so no row for each of {rows}")
        return {name: column for name, column in batch.items() if name not in names} | outputs


def predict(
    artifact: Path,
    data: Any,
    device: str | None = None,
    *,
    workers: int = 1,
    threads: int = 1,
    batch_size: int = 256,
    address: str | None = None,
) -> Any:
    """Gives a `ray.data.Dataset` in which the program's outputs replace the columns that are its inputs.

    `data` is a Dataset, or a dict of arrays with a row along their first axis. Rows may change their order.
    Each worker gets a copy of the program, `threads` cores, and a GPU if `device` is not the CPU. One that
    dies is started again, and its batches are repeated.
    """
    code = FilePath(artifact).read_bytes()
    start(address)
    if isinstance(data, Mapping):
        data = _from_columns(data, batch_size)
    return data.map_batches(
        _Worker,
        fn_constructor_args=(ray.put(code), device, threads),
        batch_size=batch_size,
        batch_format="numpy",
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=threads,
        num_gpus=int(device not in (None, "cpu")),
        max_restarts=-1,
        max_task_retries=-1,
    )


def _from_columns(columns: Mapping[str, NDArray[Any]], size: int) -> Any:
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) != 1:
        raise Error(f"the columns must be equally long, unlike {lengths}")
    return ray.data.from_arrow(
        [
            ray.data.block.BlockAccessor.batch_to_block(
                {name: x[first : first + size] for name, x in columns.items()}
            )
            for first in range(0, max(*lengths.values(), 1), size)
        ]
    )
