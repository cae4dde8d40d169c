"""Names the benchmark's ONNX files, and downloads or exports the ones that a folder lacks."""

import multiprocessing
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

EXPORTERS = ("dynamo", "torchscript")


@dataclass(frozen=True)
class Download:
    """A file as it is published on Hugging Face."""

    model: str
    repository: str
    suffix: str = ""

    @property
    def name(self) -> str:
        return f"{self.model}{self.suffix}.onnx"

    def write(self, path: Path) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(self.repository, f"onnx/model{self.suffix}.onnx"), path)


@dataclass(frozen=True)
class LibraryExport:
    """A transformers or timm model, with dynamic sizes."""

    model: str
    exporter: str
    pretrained: bool

    @property
    def name(self) -> str:
        return f"{self.model}.{self.exporter}{'' if self.pretrained else '.random'}.onnx"

    def write(self, path: Path) -> None:
        from .onnx_export import export_library_model

        export_library_model(self.model, self.exporter, self.pretrained, path)


ModelFile = Download | LibraryExport

MINILM = Download("minilm", "Xenova/all-MiniLM-L6-v2")


def library_file(model: str, exporter: str, pretrained: bool) -> ModelFile:
    return MINILM if model == MINILM.model and pretrained else LibraryExport(model, exporter, pretrained)


def cores() -> int:
    return len(os.sched_getaffinity(0))


def process_pool(workers: int) -> ProcessPoolExecutor:
    """Fresh interpreters, since neither PyTorch's threads nor CUDA survive a fork."""
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))


class Writable(Protocol):
    def write(self, path: Path) -> None: ...


class Named(Writable, Protocol):
    @property
    def name(self) -> str: ...


File = TypeVar("File", bound=Named)


def write_whole(file: Writable, path: Path) -> None:
    """The model appears last, after its external weights, so an interrupted run caches nothing broken."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        file.write(Path(scratch, path.name))
        for part in sorted(Path(scratch).iterdir(), key=lambda part: part.name == path.name):
            part.replace(path.with_name(part.name))


def provide(files: Iterable[File], folder: Path) -> dict[File, Path]:
    """Returns the path of each file, after making the missing ones side by side."""
    paths = {file: folder / file.name for file in files}
    missing = {file: path for file, path in paths.items() if not path.exists()}
    if missing:
        print(f"Making {', '.join(file.name for file in missing)} in {folder}", file=sys.stderr)
        with process_pool(min(cores(), len(missing))) as pool:
            list(pool.map(write_whole, missing.keys(), missing.values()))
    return paths
