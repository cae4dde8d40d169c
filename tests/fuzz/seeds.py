"""Fills a folder with a fuzzer's first inputs: `seeds.py NAME FOLDER`."""

import io
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from graphs.generate import generate

import planish


def random_models(count):
    return (x for seed in range(count) if len(x := generate(seed).model().SerializeToString()) < 3000)


def models():
    """The numeric tests leave their models behind, and reach operators that random graphs lack."""
    yield from random_models(1500)
    tests = Path(__file__).parents[1] / "numeric"
    with tempfile.TemporaryDirectory() as folder:
        own = "not node_cases and not random_graphs"
        subprocess.check_call(["pytest", "-q", tests, "-k", own, "--basetemp", folder])
        yield from {x for path in Path(folder).rglob("*.onnx") if len(x := path.read_bytes()) < 6000}


def artifacts():
    with tempfile.TemporaryDirectory() as folder:
        for model in random_models(30):
            Path(folder, "m.onnx").write_bytes(model)
            planish.compile_to_file(Path(folder, "m.onnx"), Path(folder, "m.pln"))
            whole = Path(folder, "m.pln").read_bytes()
            yield whole[-struct.unpack_from("<Q", whole, 24)[0] :]
    yield whole


def equations():
    yield from (b"ij,jk->ik\n23\n3?", b"...ii->...i\n?44", b"b...i, bi ,i\n2?13\n13\n3", b"Ab,b...\n20\n0")


def arguments():
    yield from (b"cpu", b" CUDA:1", b"vulkan:0", b"auto", b"x=1x128", b"ids=(?, -1, 3)", b"x=[]")
    for dtype in ("<f4", ">i8", "?", "f2"):
        for array in (np.ones((), dtype), np.ones((2, 3), dtype), np.ones((3, 1, 2), dtype, order="F")):
            np.save(file := io.BytesIO(), array)
            yield file.getvalue()


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    seeds = {"onnx": models, "pln": artifacts, "einsum": equations, "arguments": arguments}[name]
    folder.mkdir(parents=True)
    for number, seed in enumerate(seeds()):
        (folder / f"seed{number}").write_bytes(seed)
