"""Choosing schedules by timing them."""

import os
import re
import subprocess

import numpy as np
import pytest
from gpu_cases import dense

import planish

GPUS = [name for name in planish.devices() if name != "cpu"]


@pytest.mark.parametrize("device", GPUS)
def test_it_tries_several_schedules_and_agrees(tmp_path, device):
    case = dense(40, 136, 72)
    model = case.write(tmp_path / "model.onnx")
    command = ["planish", "compile", model, "--target", device.partition(":")[0], "--tune"]
    log = subprocess.run(
        command, env=os.environ | {"PLANISH_LOG": "debug"}, capture_output=True, text=True, check=True
    )
    assert len(set(re.findall(r"tuning .* us for (product.*)", log.stderr))) > 3
    (feeds,) = case.feeds()
    tuned = planish.load(model.with_suffix(".pln"), device).run(feeds)["y"]
    np.testing.assert_allclose(tuned, planish.compile(model).run(feeds)["y"], atol=1e-5)


@pytest.mark.parametrize("device", GPUS)
def test_it_needs_fixed_sizes(tmp_path, device):
    with pytest.raises(planish.Error, match="give input 'x' a shape"):
        planish.compile(dense("n", 8, 8).write(tmp_path / "model.onnx"), device, tune=True)


def test_the_cpu_is_refused(tmp_path):
    with pytest.raises(planish.Error, match="only a GPU's kernels can be tuned"):
        planish.compile(dense(8, 8, 8).write(tmp_path / "model.onnx"), tune=True)
