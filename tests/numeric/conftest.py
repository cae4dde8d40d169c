"""Runs every test that takes `device` once for each device of this machine, or each PLANISH_TEST_TARGETS."""

import os
from pathlib import Path

import pytest
from harness import Device

import planish


def pytest_generate_tests(metafunc):
    if "place" not in metafunc.fixturenames:
        return
    places = {name.removesuffix(":0"): (name, None) for name in planish.devices()}
    if "avx512f" in Path("/proc/cpuinfo").read_text() and not hasattr(metafunc.module, "HOST_TARGET_ONLY"):
        places["avx2"] = ("cpu", "cpu:avx2")
    if targets := os.environ.get("PLANISH_TEST_TARGETS"):
        places = {target: ("cpu", target) for target in targets.split()}
    metafunc.parametrize("place", places.values(), ids=places)


@pytest.fixture
def device(place, tmp_path):
    return Device(*place, tmp_path)


@pytest.fixture
def cpu(tmp_path):
    """For what no device has a part in."""
    return Device("cpu", None, tmp_path)
