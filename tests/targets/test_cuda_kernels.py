"""Each kind of CUDA code that this machine's GPU can run, against ONNX Runtime."""

import numpy as np
import pytest
from gpu_cases import CASES, SWEEPS, TOLERANCES, attention, check_against_onnx_runtime, dense, each

import planish

pytestmark = pytest.mark.skipif("cuda:0" not in planish.devices(), reason="there is no CUDA device")

SETTINGS = [
    *[("cuda", precision) for precision in TOLERANCES],
    ("cuda:sm_80", "f32"),
    ("cuda:sm_80", "f16"),
    ("cuda:sm_100", "f16"),
]


def check(case, folder, target, precision):
    try:
        check_against_onnx_runtime(case, folder, "cuda", target, precision)
    except planish.Error as error:
        if "needs at least" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.mark.parametrize(
    ("case", "target", "precision"),
    [(case, *setting) for case in CASES for setting in (SETTINGS[:1] if case in SWEEPS else SETTINGS)],
)
def test_it_agrees_and_repeats(tmp_path, case, target, precision):
    check(CASES[case], tmp_path, target, precision)


def test_graphs_are_reused_for_new_sizes(tmp_path):
    case = dense("n", 2048, 72, each("n", *range(1, 140, 5), *range(150, 0, -7)))
    check(case, tmp_path, "cuda", "f16")


def test_huge_scores_pick_one_key(tmp_path):
    case = attention(1, 16, 32, 8, 8)
    (feeds,) = case.feeds()
    feeds["q"] *= 1e12
    best = np.argmax(feeds["q"].astype(float) @ feeds["k"].swapaxes(2, 3), axis=3)
    actual = planish.compile(case.write(tmp_path / "model.onnx"), "cuda").run(feeds)["y"]
    np.testing.assert_allclose(actual, np.take_along_axis(feeds["v"], best[..., None], 2), rtol=1e-6)


@pytest.mark.parametrize("option", ["subgroups", "tensor_cores"])
@pytest.mark.parametrize("case", ["ragged", "one_row", "window", "ragged_attention", "one_query", "rows"])
def test_it_agrees_with_fewer_instructions(tmp_path, case, option):
    check_against_onnx_runtime(CASES[case], tmp_path, "cuda", "cuda", "f32", **{option: False})
