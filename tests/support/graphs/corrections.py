"""Operators for which ONNX's reference evaluator is wrong at the edges, inexact in float64, or very slow."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def windows(x, fill, kernel_shape, strides, pads, dilations):
    """[N, C, positions..., window...]"""
    rank = len(kernel_shape)
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)], constant_values=fill)
    spans = [(size - 1) * step + 1 for size, step in zip(kernel_shape, dilations, strict=True)]
    every = sliding_window_view(padded, spans, tuple(range(2, 2 + rank)))
    return every[(..., *(slice(None, None, step) for step in [*strides, *dilations]))]


def pooled(reduce, x, fill, window):
    return reduce(windows(x, fill, **window), tuple(range(x.ndim, 2 * x.ndim - 2)))


def max_pool(x, **window):
    return [pooled(np.max, x, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min, window)]


def average_pool(x, count_include_pad, **window):
    return [pooled(np.sum, x, 0, window) / pooled(np.sum, np.ones_like(x), count_include_pad, window)]


def convolution(x, w, bias=None, *, group, **window):
    rank, each = x.ndim - 2, windows(x, 0, **window)
    summed = [1, *range(2 + rank, 2 + 2 * rank)], list(range(1, 2 + rank))
    parts = zip(np.split(each, group, 1), np.split(w, group), strict=True)
    y = np.concatenate([np.tensordot(a, b, summed) for a, b in parts], -1)
    return [np.moveaxis(y if bias is None else y + bias, -1, 1)]


def integer_convolution(x, w, x_zero, w_zero, **attributes):
    return convolution(x.astype(np.int64) - x_zero, w.astype(np.int64) - w_zero, **attributes)


def product(a, b):
    """For a sum of one term, NumPy skips a factor of zero, even beside NaN."""
    if a.shape[-1] == 1:
        a, b = (
            np.concatenate([a, np.zeros_like(a)], -1),
            np.concatenate([b, np.zeros_like(b)], max(b.ndim - 2, 0)),
        )
    return [a @ b]


def shifted(x, axis):
    return x - x.max(axis, keepdims=True, initial=-np.inf)


def log_softmax(x, axis):
    return [shifted(x, axis) - np.logaddexp.reduce(shifted(x, axis), axis, keepdims=True)]


def gather_elements(x, indices, axis):
    covered = tuple(slice(None if i == axis % x.ndim else n) for i, n in enumerate(indices.shape))
    return [np.take_along_axis(x[covered], indices, axis)]


def scatter_elements(x, indices, updates, axis, reduction):
    at, y = list(np.indices(indices.shape)), x.copy()
    at[axis] = indices
    combine = {b"add": np.add, b"mul": np.multiply, b"max": np.maximum, b"min": np.minimum}.get(reduction)
    if combine:
        combine.at(y, tuple(at), updates)
    else:
        y[tuple(at)] = updates
    return [y]


def pad(x, pads, fill, axes, mode):
    """The evaluator takes no negative pads."""
    (before, after), (axis,) = pads, axes
    x = x.take(np.arange(max(-before, 0), x.shape[axis] + min(after, 0)), axis)
    widths = [(0, 0)] * x.ndim
    widths[axis] = max(before, 0), max(after, 0)
    return [np.pad(x, widths, mode.decode(), **({"constant_values": fill} if mode == b"constant" else {}))]


erfc = np.vectorize(math.erfc, otypes=[float])


def gelu(x, approximate):
    if approximate == b"tanh":
        return [x / (1 + np.exp(-((8 / np.pi) ** 0.5) * (x + 0.044715 * x**3)))]
    return [x / 2 * erfc(-x / 2**0.5)]


CORRECTIONS = {
    "AveragePool": average_pool,
    "Conv": convolution,
    "ConvInteger": integer_convolution,
    "Elu": lambda x, alpha: [np.where(x < 0, alpha * np.expm1(x), x)],
    "Celu": lambda x, alpha: [np.where(x < 0, alpha * np.expm1(x / alpha), x)],
    "Selu": lambda x, alpha, gamma: [gamma * np.where(x < 0, alpha * np.expm1(x), x)],
    "Erf": lambda x: [np.vectorize(math.erf, otypes=[float])(x)],
    "Gather": lambda x, indices, axis=0: [np.take(x, indices, axis)],
    "GatherElements": gather_elements,
    "Gelu": gelu,
    "GlobalMaxPool": lambda x: [x.max(tuple(range(2, x.ndim)), keepdims=True)],
    "HardSwish": lambda x: [x * np.clip(x / 6 + 0.5, 0, 1)],
    "LogSoftmax": log_softmax,
    "LpPool": lambda x, p, **window: [pooled(np.sum, np.abs(x) ** p, 0, window) ** (1 / p)],
    "MatMul": product,
    "MaxPool": max_pool,
    "Mish": lambda x: [x * np.tanh(np.logaddexp(x, 0))],
    "Pad": pad,
    "PRelu": lambda x, slope: [np.where(x < 0, x * slope, x)],
    "ScatterElements": scatter_elements,
    "Softplus": lambda x: [np.logaddexp(x, 0)],
}
