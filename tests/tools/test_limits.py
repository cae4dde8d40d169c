"""Past a limit the refusal is quick and clear, and below it the work grows about linearly."""

import subprocess

import numpy as np
import onnx
import pytest
from harness import assert_agree, onnx_runtime

import planish
from bench import scale
from small_models import write_model


def compile_under_caps(path):
    """Without a limit's check, or with work that doubles at each node, a cap ends the process."""
    caps = ["prlimit", "--cpu=30", f"--data={2 << 30}", f"--fsize={1 << 30}", "--core=0"]
    return subprocess.run([*caps, "planish", "compile", path], capture_output=True, text=True)


def calls(depth, width):
    """Each function calls the next `width` times."""

    def function(level):
        callee = f"acme.F{level + 1}" if level < depth else "Tanh"
        body = " ".join(f"v{i + 1} = {callee}(v{i})" for i in range(width))
        return f'<domain: "acme", opset_import: ["" : 19]> F{level} (v0) => (v{width}) {{ {body} }}'

    return "g (float[2] x) => (y) { y = acme.F0(x) }" + " ".join(map(function, range(depth + 1)))


TOO_MUCH = {
    "at most 32 are supported": f"g (float[{', '.join('1' * 33)}] x) => (y) {{ y = Neg(x) }}",
    "nest more than 64 deep": calls(70, 1),
    "more than 1000000 nodes": calls(50, 2),
    "is too large": """g (float[1] x) => (y) <int64[2] s = {1000000000, 1000000000}> { y = Expand(x, s) }""",
    "constants would take": """g (float[n, 200000] x) => (y) <int64[2] s = {200000, 100000}> {
        w = Expand(row, s)
        y = MatMul(x, w)
    }""",
}


@pytest.mark.parametrize("words", TOO_MUCH)
def test_a_model_past_a_limit(tmp_path, words):
    row = np.arange(100_000, dtype="f").reshape(1, -1)
    result = compile_under_caps(write_model(tmp_path / "m.onnx", TOO_MUCH[words], row=row))
    assert (result.returncode, words in result.stderr) == (1, True), result.stderr
    assert not (tmp_path / "m.pln").exists()


@pytest.mark.parametrize("kind", scale.LAYERS)
def test_a_long_chain_compiles_and_agrees(tmp_path, kind):
    scale.write_nodes(tmp_path / "m.onnx", kind, 120)
    result = compile_under_caps(tmp_path / "m.onnx")
    assert result.returncode == 0, result.stderr
    program, rng = planish.load(tmp_path / "m.pln"), np.random.default_rng(0)
    feeds = {
        x.name: rng.random([n if isinstance(n, int) and n >= 0 else 5 for n in x.shape]).astype(x.dtype)
        for x in program.inputs
    }
    expected = onnx_runtime(onnx.load(tmp_path / "m.onnx"))(feeds)
    for actual, right in zip(program.run(feeds).values(), expected, strict=True):
        assert_agree(actual, right, 1e-4)
