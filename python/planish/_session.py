"""The part of ONNX Runtime's interface that programs commonly use."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path as FilePath
from typing import Any

from . import _native
from ._program import Path, compile

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
ONNX_TYPE_NAMES = {"float32": "float", "float64": "double"}

Provider = str | tuple[str, Mapping[str, Any]]

GraphOptimizationLevel = IntEnum(
    "GraphOptimizationLevel",
    {"ORT_DISABLE_ALL": 0, "ORT_ENABLE_BASIC": 1, "ORT_ENABLE_EXTENDED": 2, "ORT_ENABLE_ALL": 99},
)
ExecutionMode = IntEnum("ExecutionMode", {"ORT_SEQUENTIAL": 0, "ORT_PARALLEL": 1})


class SessionOptions:
    """Takes any setting. Only `intra_op_num_threads` means anything to planish."""

    def __init__(self) -> None:
        self.intra_op_num_threads = 0

    def add_session_config_entry(self, key: str, value: str) -> None:
        """These tune ONNX Runtime's own machinery."""


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str]

    @staticmethod
    def of(spec: _native.TensorSpec) -> "NodeArg":
        shape = [name if size < 0 else size for size, name in zip(spec.shape, spec.axis_names, strict=True)]
        return NodeArg(spec.name, f"tensor({ONNX_TYPE_NAMES.get(spec.dtype, spec.dtype)})", shape)


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if "cuda:0" in _native.devices() else [CPU]


@contextmanager
def as_file(model: Path | bytes) -> Iterator[Path]:
    if not isinstance(model, bytes):
        yield model
        return
    # A folder of its own, so that the model cannot name another temporary file as its weights.
    with tempfile.TemporaryDirectory() as folder:
        path = FilePath(folder, "model.onnx")
        path.write_bytes(model)
        yield path


class InferenceSession:
    """Compiles a model for the first of `providers` that this machine has."""

    def __init__(
        self,
        path_or_bytes: Path | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        asked = dict((item, {}) if isinstance(item, str) else item for item in providers or [CPU])
        asked.update(zip(asked, provider_options or [], strict=False))
        available = get_available_providers() if CUDA in asked else [CPU]
        usable = [name for name in asked if name in available]
        if not usable:
            raise _native.Error(
                f"none of {list(asked)} is available. Available here: {get_available_providers()}"
            )
        self._provider = usable[0]
        device = "cpu" if self._provider == CPU else f"cuda:{asked[CUDA].get('device_id', 0)}"
        with as_file(path_or_bytes) as path:
            self._program = compile(
                path, device, threads=sess_options.intra_op_num_threads if sess_options else None
            )

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg.of(spec) for spec in self._program.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg.of(spec) for spec in self._program.outputs]

    def get_providers(self) -> list[str]:
        return [self._provider]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, object], run_options: object = None
    ) -> list[Any]:
        outputs = self._program.run(input_feed)
        for name in output_names or []:
            if name not in outputs:
                raise _native.Error(f"the model has no output '{name}'. It gives {list(outputs)}")
        return [outputs[name] for name in output_names or outputs]
