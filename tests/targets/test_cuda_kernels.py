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


def test_a_matrix_is_mapped_again_for_other_rows(tmp_path):
    """The launch's grid is the same for all of them."""
    check(dense("n", 200, 768, each("n", *range(9000, 9130, 13), 9129, 8999)), tmp_path, "cuda", "f16")


def test_huge_scores_pick_one_key(tmp_path):
    case = attention(1, 16, 32, 8, 8)
    (feeds,) = case.feeds()
    feeds["q"] *= 1e12
    best = np.argmax(feeds["q"].astype(float) @ feeds["k"].swapaxes(2, 3), axis=3)
    actual = planish.compile(case.write(tmp_path / "model.onnx"), "cuda").run(feeds)["y"]
    np.testing.assert_allclose(actual, np.take_along_axis(feeds["v"], best[..., None], 2), rtol=1e-6)


def check_attention(case, feeds, folder, precision):
    scores = 0.15 * feeds["q"].astype(float) @ feeds["k"].swapaxes(2, 3) + feeds.get("bias", 0)
    weights = np.exp(scores - scores.max(3, keepdims=True))
    expected = weights / weights.sum(3, keepdims=True) @ feeds["v"]
    actual = planish.compile(case.write(folder / "model.onnx"), "cuda", precision=precision).run(feeds)["y"]
    assert np.linalg.norm(actual - expected) <= TOLERANCES[precision] * np.linalg.norm(expected)


KEYS = np.arange(333)
LEVELS = {
    "rising": KEYS / 4,
    "falling": -KEYS,
    "step": np.where(KEYS < 200, -900, 0),
    "spike": np.where(KEYS == 150, 40, 0),
    "far": np.full(KEYS.shape, 1500),
    "huge_ties": np.where(KEYS % 100 == 7, 60000, 0),
}


@pytest.mark.parametrize("levels", LEVELS)
def test_scores_that_change_along_the_keys(tmp_path, levels):
    case = attention(9, 300, len(KEYS), 64, 64)
    (feeds,) = case.feeds()
    feeds["q"][:] = feeds["k"][:] = 0
    feeds["q"][..., 0] = np.resize([1, -1, 0.5, 30000 if levels == "huge_ties" else 2], 300)
    feeds["q"][::2] = abs(feeds["q"][::2])
    feeds["k"][..., 0] = LEVELS[levels]
    check_attention(case, feeds, tmp_path, "f16")


AHEAD = KEYS - np.arange(300)[:, None]
MASKS = {
    "causal": np.where(AHEAD > 33, -np.inf, 0),
    "lowest": np.where(AHEAD > 0, np.finfo(np.float32).min, 0),
    "window": np.where((AHEAD > 0) | (AHEAD < -100), -np.inf, 0),
    "soft": np.where(AHEAD > 0, -2.0, 0),
    "some_rows": np.where(AHEAD > 0, -np.inf, np.arange(300)[:, None] // 37 % 2 * AHEAD / 50),
}


@pytest.mark.parametrize("precision", ["f32", "f16"])
@pytest.mark.parametrize("batch", [1, 9, 60])
@pytest.mark.parametrize("mask", MASKS)
def test_masks_of_many_keys(tmp_path, mask, batch, precision):
    case = attention(batch, *AHEAD.shape, 64, 64, bias=(1, 1, *AHEAD.shape))
    (feeds,) = case.feeds()
    feeds["bias"][:] = MASKS[mask]
    check_attention(case, feeds, tmp_path, precision)


@pytest.mark.parametrize("option", ["subgroups", "tensor_cores"])
@pytest.mark.parametrize("case", ["ragged", "one_row", "window", "ragged_attention", "one_query", "rows"])
def test_it_agrees_with_fewer_instructions(tmp_path, case, option):
    check_against_onnx_runtime(CASES[case], tmp_path, "cuda", "cuda", "f32", **{option: False})
