"""The com.microsoft operators for transformers, against ONNX Runtime."""

import numpy as np
import pytest
from harness import Input, assert_agree, each, feeds_for, make_model, onnx_runtime, random, weights

import planish

MS = {"domain": "com.microsoft"}
ANGLES = np.outer(np.arange(64), 0.5 ** np.arange(8)).astype(np.float32)
TABLES = np.cos(ANGLES), np.sin(ANGLES)


def test_activations_and_norms(device):
    def build(op, x, skip):
        scale, bias, shift = (random(24, seed=seed) for seed in range(3))
        layer = op.SkipLayerNormalization(x, skip, scale, shift, bias, outputs=4, **MS)
        rms = op.SkipSimplifiedLayerNormalization(x, skip, scale, epsilon=1e-3, outputs=4, **MS)
        for node in op.nodes:
            node.output[1] = node.output[2] = ""
        gelus = [
            op.Gelu(x, **MS),
            op.BiasGelu(x, bias, **MS),
            op.FastGelu(x, bias, **MS),
            op.QuickGelu(x, **MS),
        ]
        return [*layer[::3], *rms[::3], op.SimplifiedLayerNormalization(x, scale), *gelus]

    device.check(build, Input("b", "s", 24), Input("b", "s", 24), sizes=each(b=[1, 2], s=[1, 7]))


def test_embedding(device):
    def build(op, words, segments, mask):
        tables = [random(rows, 12) for rows in (30, 9, 2)]
        return op.EmbedLayerNormalization(
            words, segments, *tables, random(12), weights(12), mask, outputs=3, **MS
        )

    mask = (np.arange(6) < [[6], [4]]).astype(np.int32)
    device.check(build, Input(2, 6, dtype="int32", below=30), Input(2, 6, dtype="int32", below=2), mask)


def test_fused_matmul(device):
    def build(op, a, b):
        flags = ["transA", "transB", "transBatchA transBatchB", "transA transBatchA transBatchB"]
        return [op.FusedMatMul(a, b, alpha=0.5, **dict.fromkeys(on.split(), 1), **MS) for on in flags]

    device.check(build, Input(4, 4, 4, 4), Input(4, 4, 4, 4))


def test_products_with_activations(device):
    def build(op, x):
        inputs, rows = (x, weights(3, 3, 3, 3), random(3)), op.Flatten(x, axis=3)
        return [
            op.FusedConv(*inputs, x, pads=[1] * 4, activation="Clip", activation_params=[-0.5, 1.0], **MS),
            op.FusedConv(*inputs, activation="HardSigmoid", activation_params=[0.3, 0.4], **MS),
            op.FusedGemm(rows, weights(4, 6), transB=1, activation="LeakyRelu", activation_alpha=0.2, **MS),
        ]

    device.check(build, Input(2, 3, 5, 6))


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(device, interleaved):
    def build(op, x, by_head, positions, first):
        options = {"interleaved": interleaved, **MS}
        return [
            op.RotaryEmbedding(x, positions, *TABLES, **options),
            op.RotaryEmbedding(x, first, *TABLES, num_heads=2, rotary_embedding_dim=16, **options),
            op.RotaryEmbedding(by_head, positions, *TABLES, **options),
        ]

    device.check(
        build, Input(2, 5, 48), Input(2, 3, 5, 16), Input(2, 5, dtype="int64", below=64), np.array([7])
    )


MASKS = {
    "ends": [8, 6],
    "ends_and_starts": [8, 6, 0, 2],
    "keys": np.arange(8) < [[8], [6]],
    "pairs": np.arange(8) % 3 != np.arange(10).reshape(2, 5, 1) % 4,
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_with_a_past(device, mask):
    def build(op, x, mask, past):
        inputs = x, weights(48, 10).T, random(48), mask, past
        return op.Attention(*inputs, num_heads=2, unidirectional=1, outputs=2, **MS)

    device.check(build, Input(2, 5, 10), np.array(MASKS[mask], np.int32), Input(2, 2, 2, 3, 8))


def test_multi_head_attention(device):
    def build(op, x, y, mask, bias, past):
        options = {"num_heads": 2, **MS}
        return [
            *op.MultiHeadAttention(x, y, x, random(48), mask, bias, past, past, outputs=3, **options),
            op.MultiHeadAttention(x, past, past, random(48), scale=0.2, **options),
            op.MultiHeadAttention(x, y, y, unidirectional=1, **options),
        ]

    mask = MASKS["keys"].astype(np.int32)
    device.check(build, Input(2, 5, 16), Input(2, 5, 16), mask, Input(1, 2, 5, 8), Input(2, 2, 3, 8))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_rotary": 1, "local_window_size": 3},
        {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 2.0, "smooth_softmax": 1},
    ],
    ids=["plain", "packed_window", "capped"],
)
def test_group_query_attention(device, options):
    def build(op, x, keys, values, lasts, total):
        parts = (
            [x, None, None]
            if "local_window_size" in options
            else op.Split(x, [64, 32, 32], axis=2, outputs=3)
        )
        inputs = *parts, keys, values, lasts, total, *(TABLES if options else ())
        return op.GroupQueryAttention(*inputs, num_heads=4, kv_num_heads=2, outputs=3, **options, **MS)

    inputs = [
        Input("b", "s", 128),
        *[Input("b", 2, "p", 16)] * 2,
        Input("b", dtype="int32"),
        Input(dtype="int32"),
    ]
    model = make_model(build, *inputs)
    program, expect = device.compile(model), onnx_runtime(model)
    for sizes in each(b=[2, 1, 2], s=[6, 3, 1], p=[0, 4, 9]):
        total = np.array(sizes["s"] + sizes["p"], np.int32)
        feeds = feeds_for(inputs, sizes) | {"x3": np.full(sizes["b"], total - 1), "x4": total}
        for actual, expected in zip(program.run(feeds).values(), expect(feeds), strict=True):
            assert_agree(actual, expected, note=str(sizes))
    # Rows of different lengths, a past with room to spare, and both.
    # What lies past a row's end is not defined.
    for tokens, room, lengths in [(1, 9, [10, 6]), (3, 12, [7]), (1, 12, [3, 8]), (4, 12, [4, 4])]:
        feeds = feeds_for(inputs, {"b": len(lengths), "s": tokens, "p": room})
        feeds |= {"x3": np.array(lengths, np.int32) - 1, "x4": np.array(max(lengths), np.int32)}
        (actual, *caches), (expected, *expected_caches) = program.run(feeds).values(), expect(feeds)
        assert_agree(actual, expected, note=str(lengths))
        for cache, other in zip(caches, expected_caches, strict=True):
            assert cache.shape == other.shape
            for row, length in enumerate(lengths):
                assert_agree(cache[row, :, :length], other[row, :, :length])
    with pytest.raises(planish.Error, match=r"GroupQueryAttention\): a row's length does not fit"):
        program.run(feeds | {"x3": np.array([9, 20], np.int32), "x4": np.array(10, np.int32)})


def test_group_query_attention_keeps_its_cache_as_state(device):
    def build(op, x, total, keys, values):
        inputs = x, None, None, keys, values, op.Sub(total, np.int32(1)), total, *TABLES
        return op.GroupQueryAttention(*inputs, num_heads=4, kv_num_heads=2, do_rotary=1, outputs=3, **MS)

    model = make_model(build, Input(1, "s", 128), Input(1, dtype="int32"), *[Input(1, 2, "p", 16)] * 2)
    program = device.compile(model, state={f"x{i + 1}": model.graph.output[i].name for i in (1, 2)})
    state, expect = program.state(32), onnx_runtime(model)
    keys = values = random(1, 2, 0, 16)
    for step, count in enumerate([6, 1, 1, 4]):
        feeds = {"x0": random(1, count, 128, seed=step), "x1": np.array([state.length + count], np.int32)}
        expected, keys, values = expect(feeds | {"x2": keys, "x3": values})
        assert_agree(*program.run(feeds, state).values(), expected)
