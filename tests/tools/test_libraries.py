"""What the two libraries bring into a process."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest


def library(name):
    return Path(shutil.which("planish")).resolve().parents[1] / "lib" / f"lib{name}.so"


def test_the_runtime_is_under_a_mebibyte():
    assert library("planish_runtime").stat().st_size < 2**20


@pytest.mark.parametrize("name", ["planish", "planish_runtime"])
def test_a_library_exports_only_its_own_names_and_loads_no_llvm_or_cuda(name):
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", library(name)], text=True).split()
    assert "planish_context_run" in symbols
    assert [symbol for symbol in symbols if "planish" not in symbol] == []
    wanted = subprocess.check_output(["nm", "-DCuj", library(name)], text=True)
    assert re.findall(r"^(?!TLS init).*(?:google|llvm|mlir)::.*", wanted, re.MULTILINE) == []
    needed = subprocess.check_output(["ldd", library(name)], text=True)
    assert [word for word in ("libLLVM", "libMLIR", "libcuda", "libprotobuf") if word in needed] == []
