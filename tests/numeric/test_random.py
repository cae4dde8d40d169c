"""Random operators: their distributions, and when their numbers repeat."""

import numpy as np
from harness import Input, Recorder, f32, make_model
from onnx import TensorProto, helper

COUNT = 200_000
# Six standard errors of a mean, for a deviation of 1.
MARGIN = 6 / np.sqrt(COUNT)


def test_distributions(device):
    def build(op, chance, logits):
        return [
            op.RandomUniform(shape=[COUNT], low=2.0, high=3.0, seed=1.0),
            op.RandomNormalLike(chance, mean=5.0, scale=2.0, seed=2.0, dtype=TensorProto.DOUBLE),
            op.Bernoulli(chance, seed=3.0),
            op.Multinomial(logits, sample_size=COUNT, seed=4.0),
            *op.Dropout(chance, 0.25, True, seed=5, outputs=2),
        ]

    logits = f32([np.log(0.2) + 80, -np.inf, np.log(0.8) + 80])
    uniform, normal, coins, classes, dropped, kept = device.run(
        build, np.full(COUNT, 0.3, np.float32), logits
    )
    quantiles = np.linspace(0, 1, 11)
    np.testing.assert_allclose(np.quantile(uniform, quantiles), 2 + quantiles, atol=MARGIN / 2)
    standard = (normal - 5) / 2
    moments = [
        standard.mean(),
        standard.std(),
        (abs(standard) < 1).mean(),
        (standard[1:] * standard[:-1]).mean(),
    ]
    np.testing.assert_allclose(moments, [0, 1, 0.6827, 0], atol=MARGIN)
    assert set(coins) == {0, 1}
    assert set(classes[0]) == {0, 2}
    np.testing.assert_allclose(
        [coins.mean(), (classes == 0).mean(), kept.mean()], [0.3, 0.2, 0.75], atol=MARGIN / 2
    )
    np.testing.assert_allclose(dropped, kept * 0.4, rtol=1e-6)


def test_only_a_seed_repeats_numbers(device):
    def build(op, x):
        return [op.RandomUniformLike(x, **seed) for seed in ({}, {}, {"seed": 1.0}, {"seed": 2.0})]

    program = device.compile(make_model(build, Input(64)))
    first, second = (list(program.run({"x0": np.zeros(64, np.float32)}).values()) for _ in range(2))
    np.testing.assert_array_equal(first[2:], second[2:])
    assert len({draw.tobytes() for draw in first + second}) == 6


def test_a_loop_draws_anew_and_sees_one_draw_from_outside(device):
    def build(op, count):
        outside = op.RandomUniform(shape=[8])
        inner = Recorder("body_")
        draws = [inner.RandomUniform(shape=[8]), inner.RandomUniform(shape=[8], seed=1.0), inner.Neg(outside)]
        arguments = [helper.make_empty_tensor_value_info(name) for name in ("i", "go")]
        body = inner.graph(arguments, [inner.Identity("go"), *draws])
        return [outside, *op.Loop(count, None, body=body, outputs=3)]

    outside, unseeded, seeded, seen = device.run(build, np.array(5))
    assert len(np.unique(unseeded, axis=0)) == len(np.unique(seeded, axis=0)) == 5
    np.testing.assert_array_equal(seen, [-outside] * 5)
