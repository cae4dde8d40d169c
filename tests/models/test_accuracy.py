"""The measure that every comparison with ONNX Runtime rests on must not pass a broken output."""

import numpy as np
import pytest

from bench.accuracy import relative_error

ONES = np.ones((2, 2), np.float32)


def test_the_worst_output_counts():
    assert relative_error([ONES, ONES * 1.5], [ONES, ONES]) == pytest.approx(0.5)


@pytest.mark.parametrize("outputs", [[ONES * np.nan], [ONES[:1]], [], [ONES, ONES]])
def test_broken_outputs_exceed_any_tolerance(outputs):
    assert relative_error(outputs, [ONES]) > 1e30
