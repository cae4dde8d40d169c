"""Compares recorded functions with NumPy."""

import numpy as np

import planish
from planish._trees import flatten

_generator = np.random.default_rng(0)


def random(*shape, dtype=np.float32):
    return _generator.standard_normal(shape).astype(dtype)


def assert_same(found, expected):
    found, expected = flatten(found), flatten(expected)
    assert found[1].names() == expected[1].names()
    for name, ours, theirs in zip(found[1].names(), found[0], map(np.asarray, expected[0]), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        tolerance = {"float32": 2e-5, "float64": 1e-12}.get(ours.dtype.name, 0)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=name)


def agree(device, function, *arguments, then=None):
    """`function` takes a module and the arguments. Those in `then` have other sizes, which are dynamic."""
    compiled = planish.jit(lambda *given: function(planish, *given), device)
    for given in [arguments, then] if then else [arguments]:
        with np.errstate(all="ignore"):
            expected = function(np, *given)
        assert_same(compiled(*given), expected)
    assert compiled.record_count == 1
