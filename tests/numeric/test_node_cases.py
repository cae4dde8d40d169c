"""ONNX's own node tests. Each one passes, or is refused for a reason that docs/operators.md gives."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import TOLERANCES, onnx_runtime
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import planish
from planish import backend

HOST_TARGET_ONLY = True

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = collect_testcases()

DOCUMENT = (Path(__file__).parents[2] / "docs/operators.md").read_text()
SUPPORTED = {
    name: int(first) for name, first in re.findall(r"^\| ([\w.]+) \| (\d+) \|", DOCUMENT, re.MULTILINE)
}

LIMITS = [
    r"has the element type (string|complex\d+), which is not supported",
    r"is not a tensor, which is not supported",
    r"only tensors are supported as outputs",
]


def by_onnx_runtime(case, feeds):
    return onnx_runtime(case.model)(feeds)


def in_float64(case, feeds):
    operator = next(other for other in CASES if other.name == case.name.removesuffix("_expanded"))
    wide = {name: x.astype(float) if x.dtype.kind == "f" else x for name, x in feeds.items()}
    exact = ReferenceEvaluator(operator.model).run(None, wide)
    return [y.astype(like.dtype) for y, like in zip(exact, case.data_sets[0][1], strict=True)]


def through_an_integer(case, feeds):
    like = as_array(case.data_sets[0][1][0])
    return [as_array(feeds["input"]).astype(np.int32).astype(like.dtype)]


# The cases whose own expected values are not used, and what stands in for them.
OTHER_REFERENCES = {
    # They carry the rounding of each step in float16.
    "attention_4d_causal_fp16_expanded": in_float64,
    # They carry the rounding of a transform in float32, where the exact value is 0.
    "dft_inverse": in_float64,
    # They are the operator's, which its expansion into log(sum(exp(x))) rounds to 0.
    r"logsoftmax_small_log_probability_float(32|64)_.*_expanded(_ver18)?$": by_onnx_runtime,
    # They count what ceil_mode adds beyond the padding, unlike the cases that have padding.
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": by_onnx_runtime,
    # ONNX leaves a float that is out of range undefined. They wrap, as ONNX Runtime does, with ml_dtypes 0.5,
    # and are 0 with 0.7.
    r"cast(like)?_FLOAT(16)?_to_U?INT[24]($|_)": through_an_integer,
}
# These expect the draws of NumPy's generator, which ONNX does not demand. test_random.py checks the numbers.
DRAWS = r"test_(bernoulli|training_dropout(?!_zero_ratio))"


def is_documented(problem):
    if found := re.search(
        r"\(([\w.]+)\): this operator is (not supported|supported from .* opset (\d+))", problem
    ):
        return found[1] not in SUPPORTED or int(found[3] or 999) < SUPPORTED[found[1]]
    return any(re.search(limit, problem) for limit in LIMITS)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


@pytest.mark.parametrize("case", CASES, ids=[case.name.removeprefix("test_") for case in CASES])
def test_node_case(device, case):
    for inputs, outputs in case.data_sets:
        feeds = dict(zip((value.name for value in case.model.graph.input), inputs, strict=False))
        for pattern, reference in OTHER_REFERENCES.items():
            if re.search(pattern, case.name):
                outputs = reference(case, feeds)
        try:
            prepared = backend.prepare(case.model, device.name, targets=device.target)
            results = prepared.run({name: as_array(value) for name, value in feeds.items()})
        except planish.Error as error:
            problems = [line for line in str(error).splitlines() if not line.endswith("problems:")]
            assert all(map(is_documented, problems)), str(error)
            continue
        for actual, expected in zip(results, map(as_array, outputs), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            if re.match(DRAWS, case.name):
                continue
            if expected.dtype.name in TOLERANCES:
                # As in ONNX's own runner.
                rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
                np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, case.atol)
            elif "float" in expected.dtype.name:
                np.testing.assert_array_equal(actual.astype(float), expected.astype(float))
            else:
                np.testing.assert_array_equal(actual, expected)
