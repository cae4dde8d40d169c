"""Compiling, loading and running programs."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Unpack

from . import _native
from ._arrays import adapt_feeds
from ._options import CodeOptions, Options, SelectionOptions, apply

Path = str | PathLike[str]
Shapes = Mapping[str, Sequence[int | None]]


class AsyncRun:
    """A run that may still be under way. Later work on its stream may read `outputs` at once."""

    def __init__(self, outputs: dict[str, Any], native: _native.AsyncRun) -> None:
        self.outputs = outputs
        self._native = native

    def synchronize(self) -> dict[str, Any]:
        """Waits, fails if the run has, and returns the outputs."""
        self._native.synchronize()
        return self.outputs


class Program:
    """A compiled model on one device. Any number of threads may use it at once."""

    def __init__(self, native: _native.Program) -> None:
        self._native = native
        self.inputs = native.inputs
        self.outputs = native.outputs
        self.device = native.device
        self.target = native.target

    def run(self, feeds: Mapping[str, object], state: _native.State | None = None) -> dict[str, Any]:
        """Takes NumPy or DLPack arrays by name, and returns the outputs by name, in the model's order.

        They are `Tensor`s on the GPU if any input is there, and otherwise NumPy arrays.
        """
        return self._native.run(adapt_feeds(feeds), state)

    def run_async(self, feeds: Mapping[str, object], stream: int = 0) -> AsyncRun:
        """Queues a run behind the work on a CUDA stream, such as the `cuda_stream` of one of PyTorch's."""
        return AsyncRun(*self._native.run_async(adapt_feeds(feeds), stream))

    def selection(self) -> _native.Selection:
        """The device of the latest run, the reason for it, and the times that were tracked."""
        return self._native.selection()

    def estimate_memory(self, shapes: Mapping[str, Sequence[int]] | None = None) -> _native.MemoryEstimate:
        """What a run needs on the program's device. `shapes` has those of the inputs that are dynamic."""
        return self._native.estimate_memory({name: list(shape) for name, shape in (shapes or {}).items()})

    def run_batch(self, requests: Sequence[Mapping[str, object]], mask: str = "") -> list[dict[str, Any]]:
        """Runs the requests at once, joined along their first axes. To pad them, name the mask input."""
        return self._native.run_batch([adapt_feeds(feeds) for feeds in requests], mask)

    def time(self, feeds: Mapping[str, object], runs: int = 50, state: _native.State | None = None) -> float:
        """The median seconds that the device takes for a run, with the inputs already on it."""
        return self._native.time(adapt_feeds(feeds), runs, state)

    def profile(
        self, feeds: Mapping[str, object], runs: int = 20, state: _native.State | None = None
    ) -> list[dict[str, Any]]:
        """For each step that runs: its label, kernel, median seconds, flops, bytes and description."""
        return self._native.profile(adapt_feeds(feeds), runs, state)

    def state(self, capacity: int, batch: int = 1) -> _native.State:
        """An empty state for `run` to update, with room for `capacity` positions."""
        return self._native.state(capacity, batch)

    def save(self, path: Path) -> None:
        """Writes a .pln file, which replaces `path` only once it is whole."""
        self._native.save(path)

    def __repr__(self) -> str:
        return f"<planish.Program on {self.device}: {self.inputs} -> {self.outputs}>"


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def compile_options(
    targets: str | Sequence[str] | None = None,
    precision: str = "f32",
    shapes: Shapes | None = None,
    outputs: Sequence[str] = (),
    state: Mapping[str, str] | None = None,
    last_position_only: Sequence[str] = (),
    dump: Path | None = None,
) -> _native.CompileOptions:
    return _native.CompileOptions(
        _listed(targets or "cpu"),
        precision,
        {name: [-1 if size is None else size for size in shape] for name, shape in (shapes or {}).items()},
        _listed(outputs),
        dict(state or {}),
        _listed(last_position_only),
        dump or "",
    )


def compile(
    model: Path,
    device: str | None = None,
    *,
    targets: str | Sequence[str] | None = None,
    precision: str = "f32",
    shapes: Shapes | None = None,
    outputs: Sequence[str] = (),
    state: Mapping[str, str] | None = None,
    last_position_only: Sequence[str] = (),
    threads: int | None = None,
    dump: Path | None = None,
    **options: Unpack[Options],
) -> Program:
    """Compiles an ONNX file and loads it on `device`: "cpu" (the default), "cuda:1", "auto" and so on.

    targets: what `save` should hold code for, such as ["cpu:avx2", "cuda:sm_90"]. By default, `device`.
    precision: "f32", or "tf32", "bf16" or "f16" to narrow float32 products and activations.
    shapes: sizes to fix, by input name. None or -1 leaves an axis dynamic.
    outputs: the outputs to compute, if not all.
    state: inputs, and the outputs that next become them, as in {"past_key_values.*": "present.*"}.
    last_position_only: outputs of which only the last position along the second axis is computed.
    threads: CPU threads for each run. By default, one for each usable core.
    dump: a folder that receives the IR after each stage, and each kernel's code.
    options: for the choice of a device, the instructions and the cache. See docs/devices.md.
    """
    compiling = compile_options(targets, precision, shapes, outputs, state, last_position_only, dump)
    loading = _native.LoadOptions(device, threads or 0, False)
    apply(options, compiling, loading)
    return Program(_native.compile(model, compiling, loading))


def compile_to_file(
    model: Path,
    artifact: Path,
    *,
    targets: str | Sequence[str] | None = None,
    precision: str = "f32",
    shapes: Shapes | None = None,
    outputs: Sequence[str] = (),
    state: Mapping[str, str] | None = None,
    last_position_only: Sequence[str] = (),
    dump: Path | None = None,
    **options: Unpack[CodeOptions],
) -> None:
    """Like `compile`, but writes a .pln file, and needs none of the targets' devices."""
    compiling = compile_options(targets, precision, shapes, outputs, state, last_position_only, dump)
    apply(options, compiling)
    _native.compile_to_file(model, artifact, compiling)


def load(
    artifact: Path,
    device: str | None = None,
    *,
    threads: int | None = None,
    verify_weights: bool = True,
    **options: Unpack[SelectionOptions],
) -> Program:
    """Loads a .pln file: by default on the CPU, or on the first GPU if it has no code for a CPU.

    It holds machine code, so load only what you would trust as a shared library.
    """
    loading = _native.LoadOptions(device, threads or 0, verify_weights)
    apply(options, loading)
    return Program(_native.load(artifact, loading))
