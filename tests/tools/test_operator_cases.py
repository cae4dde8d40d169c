"""The benchmark's cases run, and agree with their peers. It fails if one does not."""

import subprocess
import sys

from bench.feature_cases import FEATURES
from bench.operator_cases import CASES


def test_every_small_case_agrees(pytestconfig):
    command = [
        sys.executable,
        "-m",
        "bench",
        "operators",
        "--sizes",
        "small",
        "--rounds",
        "1",
        "--threads",
        "1",
    ]
    printed = subprocess.check_output(
        [*command, "--models", *CASES, *FEATURES], text=True, cwd=pytestconfig.rootpath / "tools"
    )
    assert f"Geometric mean of {len(CASES) + len(FEATURES)}:" in printed
