"""The name and the arithmetic peak of what a benchmark runs on."""

import re
import subprocess
from pathlib import Path

import planish


def device_name(device: str) -> str:
    if device == "cpu":
        fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
        # Virtual machines often give a vague name, which the numbers make exact.
        return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"
    return planish.capabilities(device).model


def cpu_peak_flops(threads: int) -> float:
    return float(subprocess.check_output(["planish-fma-peak", str(threads)]))
