"""MiniLM as it is published, compiled here and run on other processors."""

import json
import subprocess

import emulation
import numpy as np
import pytest

import planish
from bench.accuracy import TOLERANCES, relative_error
from bench.engines import onnxruntime_session
from bench.model_files import MINILM, provide
from bench.workloads import Workload

FEEDS = Workload("minilm", 1, 5).feeds()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return provide([MINILM], tmp_path_factory.mktemp("download"))[MINILM]


def assert_embeds(outputs, model):
    assert relative_error(list(outputs), onnxruntime_session(model, 1).run(None, FEEDS)) < TOLERANCES["f32"]


def test_one_artifact_takes_the_best_target_on_each_processor(model):
    artifact = model.with_suffix(".pln")
    planish.compile_to_file(model, artifact, targets=["cpu:x86-64", "cpu:aarch64"])
    # Eleven targets have four widths of panels, and all share the embeddings.
    assert artifact.stat().st_size < 2.5 * model.stat().st_size
    choices = {"qemu64": "sse2", "Haswell": "avx2", "neoverse-n1": "dotprod", "max,sve256=on": "sve2"}
    for processor, target in choices.items():
        program = emulation.UnderQemu(artifact, processor)
        assert_embeds(program.run(FEEDS).values(), model)
        assert f"target cpu:{target} " in program.log


def test_a_module_runs_under_wasmtime_and_node(model):
    module = model.with_suffix(".wasm")
    planish.compile_to_file(model, module, targets="wasm")
    assert_embeds(emulation.UnderWasmtime(module).run(FEEDS).values(), model)
    feeds = ", ".join(
        f"{name}: {{shape: [1, 5], data: BigInt64Array.from({x[0].tolist()}, BigInt)}}"
        for name, x in FEEDS.items()
    )
    script = f"""
        import {{ readFile }} from "node:fs/promises";
        import {{ load }} from "{module.with_suffix(".mjs")}";
        const {{ shape, data }} = (await load(readFile("{module}"))).run({{ {feeds} }}).last_hidden_state;
        console.log(JSON.stringify([shape, Array.from(data)]));
    """
    shape, data = json.loads(subprocess.check_output(["node", "--input-type=module", "-e", script]))
    assert_embeds([np.reshape(data, shape)], model)
