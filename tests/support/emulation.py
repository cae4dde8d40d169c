"""Runs compiled models that this machine cannot: under qemu, through the C API, and under wasmtime."""

import fcntl
import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

import ml_dtypes  # noqa: F401  It tells NumPy the names of the narrow types.
import numpy as np
import pytest

import planish

ROOT = Path(__file__).parents[2]
# The least processor that qemu has for each.
ARM_PROCESSORS = {
    "cpu:neon": "cortex-a53",
    "cpu:dotprod": "neoverse-n1",
    "cpu:i8mm": "max,sve=off",
    "cpu:sve2": "max,sve256=on",
}
FOREIGN_TARGETS = [*ARM_PROCESSORS, "wasm"]


@functools.cache
def arm_runner():
    """Cross-compiles the runtime, beside the native build."""
    build = Path(shutil.which("planish")).resolve().parents[1] / "aarch64"
    with build.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        options = [
            "-G",
            "Ninja",
            "--toolchain",
            "cmake/aarch64.cmake",
            "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache",
        ]
        subprocess.run(["cmake", "-S", ROOT, "-B", build, *options], check=True)
        subprocess.run(["cmake", "--build", build, "-j", "2"], check=True)
    return build / "bin/planish-piped-run"


def qemu(processor):
    if processor in ARM_PROCESSORS.values():
        return ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", processor, arm_runner()]
    return ["qemu-x86_64", "-cpu", processor, shutil.which("planish-piped-run")]


class Foreign:
    def __getattr__(self, name):
        pytest.skip(f"an emulated program has no `{name}`")

    def arrays(self, feeds):
        arrays = [np.asarray(feeds[spec["name"]], order="C") for spec in self.signature["inputs"]]
        assert [(x.dtype.name, x.ndim) for x in arrays] == [
            (spec["dtype"], len(spec["shape"])) for spec in self.signature["inputs"]
        ]
        return arrays


class UnderQemu(Foreign):
    def __init__(self, artifact, processor):
        self.command = [*qemu(processor), artifact]
        self.signature = json.loads(subprocess.check_output(["planish", "inspect", "--json", artifact]))
        self.log = ""

    def run(self, feeds):
        given = b"".join(np.array(x.shape, np.int64).tobytes() + x.tobytes() for x in self.arrays(feeds))
        environment = os.environ | {"PLANISH_LOG": "info"}
        result = subprocess.run(self.command, input=given, capture_output=True, env=environment)
        self.log = result.stderr.decode()
        if result.returncode == 1:
            raise planish.Error(self.log.splitlines()[-1])
        assert result.returncode == 0, self.log
        outputs, offset = {}, 0
        for spec in self.signature["outputs"]:
            shape = np.frombuffer(result.stdout, np.int64, len(spec["shape"]), offset)
            elements = np.frombuffer(result.stdout, spec["dtype"], shape.prod(), offset + shape.nbytes)
            outputs[spec["name"]] = elements.reshape(shape).copy()
            offset += shape.nbytes + elements.nbytes
        return outputs


class UnderWasmtime(Foreign):
    def __init__(self, module):
        import wasmtime

        self.store = wasmtime.Store()
        instance = wasmtime.Instance(self.store, wasmtime.Module.from_file(self.store.engine, module), [])
        self.exports = instance.exports(self.store)
        self.memory = self.exports["memory"]
        self.signature = json.loads(self.text(self.exports["model_signature"](self.store)))
        self.top = 0

    def text(self, address):
        return self.memory.read(self.store, address, address + 65536).partition(b"\0")[0].decode()

    def call(self, function, *arguments):
        if message := self.exports[function](self.store, *arguments):
            raise planish.Error(self.text(message))

    def place(self, array):
        start = (self.top + 15) // 16 * 16
        self.top = start + array.nbytes
        self.memory.grow(self.store, max(self.top // 65536 + 2 - self.memory.size(self.store), 0))
        if array.size:
            self.memory.write(self.store, array.tobytes(), start)
        return start

    def fetch(self, address, like):
        data = self.memory.read(self.store, address, address + like.nbytes)
        return np.frombuffer(data, like.dtype).reshape(like.shape)

    def run(self, feeds):
        self.top = self.exports["__heap_base"].value(self.store)
        inputs, specs = self.arrays(feeds), self.signature["outputs"]
        sizes = self.place(np.array([size for x in inputs for size in x.shape], np.int64))
        planned = np.zeros(1 + sum(len(spec["shape"]) for spec in specs), np.int64)
        plan = self.place(planned)
        self.call("model_plan", sizes, plan + 8, plan)
        workspace_bytes, *axes = self.fetch(plan, planned)
        outputs = [np.ones([axes.pop(0) for _ in spec["shape"]], spec["dtype"]) for spec in specs]
        addresses = [[self.place(x) for x in arrays] for arrays in (inputs, outputs)]
        lists = [self.place(np.array(some, np.uint32)) for some in addresses]
        self.call("model_run", sizes, *lists, self.place(np.full(workspace_bytes, 255, np.uint8)))
        return {s["name"]: self.fetch(at, y) for s, at, y in zip(specs, addresses[1], outputs, strict=True)}


def compile_for(target, model, **options):
    if "threads" in options:
        pytest.skip("an emulated program has its default threads")
    compiled = model.with_name(f"{os.urandom(4).hex()}.{'wasm' if target == 'wasm' else 'pln'}")
    try:
        planish.compile_to_file(model, compiled, targets=target, **options)
    except planish.Error as error:
        if "WebAssembly" in str(error):
            pytest.skip(str(error))
        raise
    return UnderWasmtime(compiled) if target == "wasm" else UnderQemu(compiled, ARM_PROCESSORS[target])
