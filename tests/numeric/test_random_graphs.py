"""Seeded random graphs of views, joins, gathers, reductions and products, with sizes chosen at run time."""

import os
import random as seeded

import numpy as np
import pytest
from harness import Input, each, random, weights

# A longer search: PLANISH_RANDOM_GRAPHS=2000 pytest tests/numeric/test_random_graphs.py
COUNT = int(os.environ.get("PLANISH_RANDOM_GRAPHS", "60"))


class Grower:
    """Keeps values with their shapes, in which a size is a number, or a name if it is not known yet."""

    def __init__(self, op, rng, values):
        self.op, self.rng, self.values = op, rng, values

    def grow(self, steps):
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        while steps:
            x, shape = self.rng.choice(self.values[-3:])
            made = self.rng.choice(makers)(x, list(shape), self.rng.randrange(len(shape)))
            if (
                made
                and 0 < len(made[1]) <= 5
                and np.prod([7 if isinstance(n, str) else n for n in made[1]]) < 30000
            ):
                self.values.append(made)
                steps -= 1
        return list(dict.fromkeys([self.values[-1][0], self.rng.choice(self.values)[0]]))

    def like(self, shape):
        return self.rng.choice([x for x, other in self.values if list(other) == shape])

    def resized(self, shape, axis, formula, *operands):
        known = not any(isinstance(size, str) for size in operands)
        return [
            *shape[:axis],
            formula(*operands) if known else f"after {len(self.values)}",
            *shape[axis + 1 :],
        ]

    def make_unary(self, x, shape, axis):
        return getattr(self.op, self.rng.choice(["Tanh", "Relu", "Neg", "Abs", "Sigmoid"]))(x), shape

    def make_binary(self, x, shape, axis):
        return getattr(self.op, self.rng.choice(["Add", "Mul", "Max"]))(x, self.like(shape)), shape

    def make_bias(self, x, shape, axis):
        sizes = [size if isinstance(size, int) and self.rng.random() < 0.6 else 1 for size in shape[axis:]]
        return self.rng.choice([self.op.Add, self.op.Mul])(x, random(*sizes)), shape

    def make_transpose(self, x, shape, axis):
        order = self.rng.sample(range(len(shape)), len(shape))
        return self.op.Transpose(x, perm=order), [shape[i] for i in order]

    def make_merge(self, x, shape, axis):
        if axis + 1 == len(shape):
            return None
        sizes = self.op.Concat([0] * axis + [-1], self.op.Shape(x, start=axis + 2), axis=0)
        return self.op.Reshape(x, sizes), self.resized(
            shape[: axis + 1], axis, int.__mul__, *shape[axis : axis + 2]
        ) + shape[axis + 2 :]

    def make_split(self, x, shape, axis):
        if isinstance(shape[axis], str):
            return None
        inner = self.rng.choice([d for d in range(1, shape[axis] + 1) if shape[axis] % d == 0])
        pair = [shape[axis] // inner, inner]
        sizes = self.op.Concat([0] * axis + pair, self.op.Shape(x, start=axis + 1), axis=0)
        return self.op.Reshape(x, sizes), shape[:axis] + pair + shape[axis + 1 :]

    def make_slice(self, x, shape, axis):
        start, end, step = self.rng.choice(
            [(0, 3, 1), (-2, 999, 1), (0, 999, 2), (-1, -999, -1), (-1, -999, -3)]
        )
        return self.op.Slice(x, [start], [end], [axis], [step]), self.resized(
            shape, axis, lambda n: len(range(n)[start:end:step]), shape[axis]
        )

    def make_pad(self, x, shape, axis):
        pads, fill = [self.rng.randrange(3), self.rng.randrange(3)], self.rng.choice([0.0, 0.0, 1.5])
        y = self.op.Pad(x, pads, fill, [axis], mode=self.rng.choice(["constant", "constant", "edge"]))
        return y, self.resized(shape, axis, lambda n: n + sum(pads), shape[axis])

    def make_concat(self, x, shape, axis):
        return self.op.Concat(x, self.like(shape), axis=axis), self.resized(
            shape, axis, lambda n: 2 * n, shape[axis]
        )

    def make_expand(self, x, shape, axis):
        y = self.op.Expand(self.op.Unsqueeze(x, [axis]), [3] + [1] * (len(shape) - axis))
        return y, [*shape[:axis], 3, *shape[axis:]]

    def make_gather(self, x, shape, axis):
        bound = 1 if isinstance(shape[axis], str) else shape[axis]
        indices = [self.rng.randrange(-bound, bound) for _ in range(self.rng.choice([1, 4, 17]))]
        return self.op.Gather(x, indices, axis=axis), [*shape[:axis], len(indices), *shape[axis + 1 :]]

    def make_reduce(self, x, shape, axis):
        y = self.rng.choice([self.op.ReduceMean, self.op.ReduceMax])(x, [axis])
        return (
            (self.op.Sub(x, y), shape)
            if self.rng.random() < 0.4
            else (y, [*shape[:axis], 1, *shape[axis + 1 :]])
        )

    def make_softmax(self, x, shape, axis):
        return self.op.Softmax(x, axis=axis), shape

    def make_norm(self, x, shape, axis):
        return self.op.LayerNormalization(x, [1.5], axis=axis, epsilon=0.1), shape

    def make_linear(self, x, shape, axis):
        if isinstance(shape[-1], str):
            return None
        columns = self.rng.choice([1, 5, 16, 24, 35])
        return self.op.MatMul(x, weights(columns, shape[-1]).T.copy()), [*shape[:-1], columns]

    def make_product(self, x, shape, axis):
        if len(shape) < 2:
            return None
        other = self.op.Transpose(
            self.like(shape), perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        )
        if self.rng.random() < 0.5:
            return self.op.Mul(self.op.MatMul(x, other), 0.1), [*shape[:-1], shape[-2]]
        return self.op.MatMul(
            self.op.Softmax(self.op.Mul(self.op.MatMul(x, other), 0.1)), self.like(shape)
        ), shape

    def make_convolution(self, x, shape, axis):
        if len(shape) < 3 or isinstance(shape[1], str):
            return None
        rank, size, groups = len(shape) - 2, self.rng.choice([1, 3]), self.rng.choice([1, shape[1]])
        outputs = self.rng.choice([4, 18]) if groups == 1 else groups
        y = self.op.Conv(
            x, weights(outputs, shape[1] // groups, *[size] * rank), pads=[size // 2] * 2 * rank, group=groups
        )
        return y, [shape[0], outputs, *shape[2:]]

    def make_pool(self, x, shape, axis):
        rank = len(shape) - 2
        if rank < 1:
            return None
        return self.rng.choice([self.op.MaxPool, self.op.AveragePool])(
            x, kernel_shape=[3] * rank, pads=[1] * 2 * rank
        ), shape


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_graph(device, seed):
    rng = seeded.Random(seed)
    shape = [rng.choice(["n", "m", 1, 2, 3, 6, 8, 16, 20]) for _ in range(rng.randint(2, 4))]
    device.check(
        lambda op, *inputs: Grower(op, rng, [(x, shape) for x in inputs]).grow(rng.randint(3, 12)),
        Input(*shape),
        Input(*shape),
        sizes=each(n=[1, 3, 7], m=[5, 1, 18]),
        tolerance=2e-4,
    )
