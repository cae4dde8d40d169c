"""The programs in examples/, and the code in the manual."""

import re
import shutil
import subprocess
import sys

import pytest

EXPECTED = "7.5\n0\n16.5\n2\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, pytestconfig):
    """Holds what the Python example leaves behind."""
    folder = tmp_path_factory.mktemp("examples")
    shutil.copy(pytestconfig.rootpath / "examples/pair_sums.ptx", folder)
    with (folder / "printed").open("w") as printed:
        subprocess.check_call(
            [sys.executable, pytestconfig.rootpath / "examples/quickstart.py"], cwd=folder, stdout=printed
        )
    return folder


def test_the_python_example(folder):
    assert (folder / "printed").read_text().endswith("[[ 7.5  0. ]\n [16.5  2. ]]\n[[7.5 0. ]]\n")


@pytest.mark.parametrize(("language", "file"), [("c", "model.pln"), ("cpp", "model.onnx")])
def test_the_native_examples(folder, language, file):
    assert subprocess.check_output([f"planish-example-{language}", folder / file], text=True) == EXPECTED
    failed = subprocess.run([f"planish-example-{language}", "absent"], capture_output=True, text=True)
    assert (failed.returncode, failed.stderr) == (
        1,
        "error: cannot read 'absent': No such file or directory\n",
    )


def test_the_formula_example():
    printed = subprocess.check_output(
        ["planish-example-formula", "-x^2 + maximum(a * x, 1.5) / (1 + 1)"], text=True
    )
    assert printed == "a = 1: 0.75 -0.25 -3\na = 2: 0.75 0 -2\ncompiled 1 time\n"
    failed = subprocess.run(["planish-example-formula", "tanh(x, x)"], capture_output=True, text=True)
    assert (failed.returncode, failed.stderr) == (1, "error: tanh takes 1 operand, not 2\n")


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/jit.md",
        "docs/spirv.md",
        "docs/extending.md",
        "docs/gradients.md",
        "docs/sparse.md",
        "docs/torch.md",
        "docs/training.md",
        "docs/api.md",
        "docs/devices.md",
        "docs/tool.md",
    ],
)
def test_the_code_in_the_manual_runs(folder, pytestconfig, page):
    text = (pytestconfig.rootpath / page).read_text()
    commands = re.findall(r"^planish (?:compile|run|bench|verify|inspect|devices)\b.*", text, re.MULTILINE)
    python = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert commands or python
    subprocess.check_call(["sh", "-ec", "\n".join(commands)], cwd=folder)
    script = "\n".join(["import numpy; x = numpy.load('x.npy')", *python])
    subprocess.check_call([sys.executable, "-c", script], cwd=folder)
