"""Runs Python with a mock of NVIDIA's driver, which runs no kernel, and prints each launch and each wait."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(shutil.which("planish")).resolve().parents[1] / "lib/mock_cuda"
ENVIRONMENT = {"LD_LIBRARY_PATH": f"{FOLDER}:{os.environ.get('LD_LIBRARY_PATH', '')}"}


def run(script, folder):
    command = [sys.executable, "-uc", script]
    return subprocess.check_output(command, cwd=folder, env=os.environ | ENVIRONMENT, text=True)
