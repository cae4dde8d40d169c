"""Products with one row and attention with one query, alone and as a decoder has them for each token."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from harness import Input, assert_agree, each, make_model, onnx_runtime, random, weights
from test_state import CACHE, renamed, tokens

import planish

MICROSOFT = {"domain": "com.microsoft"}


def dense(op, x, depth, columns, form, seed=0):
    """`form` is a float type, or the bits, block size and kind of zero points of MatMulNBits."""
    if isinstance(form, str):
        return op.MatMul(x, weights(columns, depth, seed=seed).T.astype(form))
    bits, block, zeros = form
    rng, blocks = np.random.default_rng(seed), -(-depth // block)
    codes = rng.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
    scales = rng.uniform(1, 3, columns * blocks).astype(np.float32) / np.float32(2**bits * depth**0.5)
    points = {
        "none": None,
        "packed": rng.integers(0, 256, columns * -(-blocks * bits // 8), np.uint8),
        "float": rng.uniform(0, 2**bits, columns * blocks).astype(np.float32),
    }[zeros]
    return op.MatMulNBits(
        x, codes, scales, points, K=depth, N=columns, bits=bits, block_size=block, **MICROSOFT
    )


def rms_norm(op, x, width, dtype="float32"):
    wide = op.Cast(x, to=1)
    scaled = op.Div(wide, op.Sqrt(op.Add(op.ReduceMean(op.Mul(wide, wide), [-1]), 1e-5)))
    return op.Mul(op.CastLike(scaled, x), (1 + random(width) / 4).astype(dtype))


@pytest.mark.parametrize(
    ("depth", "columns", "form"),
    [
        (1, 1, "float32"),
        (101, 53, "float32"),
        (577, 4001, "float16"),
        (4104, 200, "float32"),
        (7001, 9, "float32"),
        (576, 3900, (4, 32, "none")),
        (5120, 30, (4, 128, "packed")),
        (320, 100, (4, 16, "float")),
        (200, 100, (4, 32, "packed")),
        (1024, 77, (8, 32, "packed")),
        (1024, 77, (2, 64, "none")),
    ],
    ids=str,
)
def test_a_normalised_row_times_weights(device, depth, columns, form):
    dtype = form if isinstance(form, str) else "float32"

    def build(op, x, residual):
        return op.Add(dense(op, rms_norm(op, x, depth, dtype), depth, columns, form), residual)

    device.check(build, Input(1, depth, dtype=dtype), Input(1, columns, dtype=dtype))


def test_a_row_with_a_large_mean_stays_accurate(device):
    row = np.round(random(1, 768) * 64) / 64

    def build(op, x):
        return dense(op, op.LayerNormalization(x, random(768), random(768, seed=1)), 768, 40, "float32")

    assert_agree(
        device.run(build, row + np.float32(1e4)), onnx_runtime(make_model(build, row))({"x0": row})[0]
    )


def test_signed_codes_with_a_scale_for_each_column(device):

    codes = np.random.default_rng(0).integers(-8, 8, (256, 100)).astype(ml_dtypes.int4)
    device.check(lambda op, x: op.MatMul(x, op.DequantizeLinear(codes, random(100), axis=1)), Input(1, 256))


@pytest.mark.parametrize(("depth", "width"), [(64, 64), (20, 12), (128, 80), (3, 5)])
def test_one_query(device, depth, width):
    def build(op, query, keys, values, bias):
        scores = op.Mul(op.MatMul(query, op.Transpose(keys, perm=[0, 1, 3, 2])), depth**-0.5)
        return op.MatMul(op.Softmax(op.Add(scores, bias)), values)

    inputs = Input(2, 3, 1, depth), Input(2, 3, "n", depth), Input(2, 3, "n", width), Input(2, 1, 1, "n")
    device.check(build, *inputs, sizes=each(n=[1, 37, 129, 300, 700, 2500]))


def llama(form, heads=6, key_heads=2, head=32, inner=320):
    dtype = form if isinstance(form, str) else "float32"
    width = heads * head

    def layer(op, x, turn, past, seed):
        normed = rms_norm(op, x, width, dtype)
        query, key, value = (
            op.Transpose(
                op.Reshape(dense(op, normed, width, n * head, form, seed + i), [0, 0, n, head]),
                perm=[0, 2, 1, 3],
            )
            for i, n in enumerate([heads, key_heads, key_heads])
        )
        present = [op.Concat(old, new, axis=2) for old, new in zip(past, [turn(key), value], strict=True)]
        keys, values = (
            op.Reshape(
                op.Expand(op.Unsqueeze(part, [2]), [1, 1, heads // key_heads, 1, 1]), [0, heads, -1, head]
            )
            for part in present
        )
        scores = op.Mul(op.MatMul(turn(query), op.Transpose(keys, perm=[0, 1, 3, 2])), np.array(0.125, dtype))
        shares = op.CastLike(op.Softmax(op.Cast(scores, to=1)), x)
        mixed = op.Reshape(op.Transpose(op.MatMul(shares, values), perm=[0, 2, 1, 3]), [0, 0, width])
        x = op.Add(x, dense(op, mixed, width, width, form, seed + 3))
        normed = rms_norm(op, x, width, dtype)
        gate, up = (dense(op, normed, width, inner, form, seed + i) for i in (4, 5))
        return op.Add(
            x, dense(op, op.Mul(op.Mul(gate, op.Sigmoid(gate)), up), inner, width, form, seed + 6)
        ), present

    def build(op, ids, *past):
        angles = random(50, head)
        cosines, sines = (
            op.Unsqueeze(op.Gather(f(angles).astype(dtype), ids), [1]) for f in (np.cos, np.sin)
        )

        def turn(x):
            first, second = op.Split(x, axis=3, num_outputs=2, outputs=2)
            return op.Add(op.Mul(x, cosines), op.Mul(op.Concat(op.Neg(second), first, axis=3), sines))

        x, first = layer(op, op.Gather(random(50, width, dtype=dtype), ids), turn, past[:2], 0)
        x, second = layer(op, x, turn, past[2:], 10)
        return [dense(op, rms_norm(op, x, width, dtype), width, 99, form), *first, *second]

    past = Input("batch", key_heads, "past", head, dtype=dtype)
    model = make_model(build, Input("batch", "new", dtype="int64"), *[past] * 4)
    return renamed(
        model, [f"past.{i}" for i in range(4)], ["logits", *(f"present.{i}" for i in range(4))]
    ), past


@pytest.mark.parametrize(
    ("form", "tolerance"), [("float32", 1e-5), ("float16", 5e-3), ((4, 32, "none"), 1e-5)], ids=str
)
def test_single_tokens_between_prompts(device, form, tolerance):
    model, past = llama(form)
    program, expect = device.compile(model, state=CACHE), onnx_runtime(model)
    for batch, counts in [(1, [1, 1, 253, 1, 1, 1, 900, 1]), (2, [1, 3, 1])]:
        state, cache = program.state(1200, batch), [past.sample({"batch": batch, "past": 0}, 0)] * 4
        for step, count in enumerate(counts):
            feeds = {"x0": tokens(count, batch, step)}
            expected, *cache = expect(feeds | {f"past.{i}": part for i, part in enumerate(cache)})
            error = program.run(feeds, state)["logits"].astype(float) - expected
            assert np.linalg.norm(error) <= tolerance * np.linalg.norm(expected.astype(float)), (batch, step)


@pytest.mark.parametrize("form", ["float16", (4, 32, "none")], ids=str)
def test_a_token_takes_five_cuda_launches_for_each_layer(tmp_path, form):
    onnx.save(llama(form)[0], tmp_path / "model.onnx")
    options = {"targets": "cuda:sm_90a", "state": CACHE, "dump": tmp_path}
    planish.compile_to_file(tmp_path / "model.onnx", tmp_path / "model.pln", **options)
    (stage,) = tmp_path.glob("*fuse.mlir")
    ends = re.findall(r"\} \{(.*constant_inputs.*)\}", stage.read_text().split("// Block")[-1])
    launches = [end for end in ends if not re.search(r"\b(constant|joins)\b", end)]
    # The embeddings come first, and the logits last.
    assert len(launches) == 1 + 2 * 5 + 1
