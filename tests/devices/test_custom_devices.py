"""Runs the tests that need mock devices, in a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    "arguments",
    [[HERE / "mock_device_cases.py"], [HERE.parent / "numeric/test_state.py", "-k", "card"]],
    ids=["cases", "states"],
)
def test_with_mock_devices(arguments, tmp_path):
    path = os.pathsep.join([str(HERE), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-m", "pytest", "-q", "-p", "mock_devices", f"--basetemp={tmp_path}"]
    subprocess.check_call([*command, *arguments], env=os.environ | {"PYTHONPATH": path})
