"""Views, pads, joins, gathers and resizing, with sizes fixed and chosen at run time."""

import itertools

import numpy as np
import pytest
from harness import Input, each, f32, onnx_reference, onnx_runtime, random

SIZES = each(n=[1, 2, 5, 18, 3], m=[1, 7, 16, 33, 70])


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int64", "bool"])
def test_transposes(device, dtype):
    device.check(
        lambda op, x: [op.Transpose(x, perm=order) for order in itertools.permutations(range(3))],
        Input("n", 19, "m", dtype=dtype),
        sizes=[*SIZES, {"n": 0, "m": 3}],
    )


def test_reshapes_between_transposes(device):
    def build(op, x):
        turned = op.Transpose(x, perm=[2, 0, 1])
        return [
            op.Neg(op.Transpose(op.Reshape(turned, [-1, 4]))),
            op.Transpose(op.Reshape(op.Abs(turned), [0, 0, 3, 4])),
            op.Flatten(turned, axis=2),
            op.Squeeze(op.Unsqueeze(turned, [-1, 1]), [1]),
        ]

    device.check(build, Input("n", 12, "m"), sizes=SIZES)


@pytest.mark.parametrize("step", [1, 2, 5, -1, -3])
def test_slices_clamp_their_bounds(device, step):
    bounds = itertools.product([0, 3, -2, -20, 100], [0, 6, -1, -9, 2**31])
    device.check(
        lambda op, x: [op.Slice(x, [start], [end], [-1], [step]) for start, end in bounds],
        Input(2, "m"),
        sizes=each(m=[1, 2, 7, 40]),
    )


def test_attribute_forms_of_old_opsets(device):
    def build(op, x):
        return [
            op.Slice(x, starts=[1, -4], ends=[100, -1]),
            *op.Split(x, axis=1, split=[2, 4], outputs=2),
            op.Squeeze(op.Unsqueeze(x, axes=[0, 3]), axes=[0]),
            op.Pad(x, pads=[1, 0, 0, 2], value=1.5),
            op.Upsample(op.Unsqueeze(x, axes=[0, 1]), scales=[1.0, 1.0, 2.0, 3.0]),
            op.Upsample(op.Unsqueeze(x, axes=[0, 1]), scales=[1.0, 1.0, 2.0, 1.5], mode="linear"),
        ]

    device.check(build, Input("n", 6), sizes=each(n=[2, 5]), opset=7)


def test_shape_arithmetic(device):
    def build(op, x):
        n, m = (op.Gather(op.Shape(x), [axis]) for axis in (0, 1))
        half = op.Cast(op.Ceil(op.Div(op.Cast(m, to=1), 2.0)), to=7)
        scaled = op.Cast(op.Floor(op.Mul(op.Cast(n, to=1), 1.5)), to=7)
        return [
            op.Slice(x, op.Sub([0], half), m, [1]),
            op.Expand(x, op.Concat(scaled, [1], [1], axis=0)),
            op.Range(op.Squeeze(m), op.Neg(op.Squeeze(n)), -2),
            op.Range(0.0, op.Cast(op.Squeeze(m), to=1), 1.0),
            op.ConstantOfShape(op.Concat(op.Mod(m, [4]), op.Min(n, m), axis=0)),
            op.Mul(x, op.Cast(op.Size(x), to=1)),
            op.Tile(x, op.Concat([2], n, axis=0)),
            op.Range(0, op.Div(op.Size(x), op.Squeeze(m)), 1),
            op.Where(op.Less(n, m), op.ReduceProd(op.Shape(x)), op.Div(op.Sub(m, [20]), [3])),
        ]

    device.check(build, Input("n", "m"), sizes=SIZES)


def test_concatenation_and_splitting(device):
    def build(op, a, b):
        joined = op.Concat(op.Neg(a), b, a, axis=1)
        return [
            joined,
            op.Concat(a, op.Abs(a), axis=0),
            *op.Split(op.Abs(joined), axis=1, num_outputs=2, outputs=2),
        ]

    device.check(build, Input("n", "m"), Input("n", 5), sizes=[*SIZES, {"n": 2, "m": 0}])


def test_concatenation_of_many_parts(device):
    device.check(lambda op, x: op.Concat(*(op.Add(x, float(i)) for i in range(40)), axis=-1), Input(3, 5))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads(device, mode):
    amounts = [[0, 2, 0, 1], [1, 0, 2, 0], [2, 2, 1, 2], [-1, 1, 1, -2]][: 4 if mode == "constant" else 3]
    device.check(
        lambda op, x: [op.Exp(op.Pad(op.Neg(x), pads, 0.5, mode=mode)) for pads in amounts],
        Input("n", "m"),
        sizes=each(n=[3, 4, 9], m=[3, 17, 40]),
        reference=onnx_runtime if mode == "constant" else onnx_reference,
    )


def test_pad_with_a_value_from_run_time(device):
    device.check(lambda op, x, fill: op.Pad(x, [1, 2, 0, 3], fill), Input("n", "m"), Input(), sizes=SIZES)


@pytest.mark.parametrize("index_type", ["int32", "int64"])
@pytest.mark.parametrize("dtype", ["float32", "int8", "float64"])
def test_gathers(device, dtype, index_type):
    def build(op, x, i):
        both_ends = op.Sub(i, np.array(5, index_type))
        return [op.Gather(x, both_ends, axis=axis) for axis in range(3)] + [
            op.Gather(random(11, 40, dtype=dtype), i)
        ]

    indices = Input("n", "m", dtype=index_type, below=10)
    device.check(build, Input(5, 6, 19, dtype=dtype), indices, sizes=[*SIZES, {"n": 0, "m": 2}])


def test_gathers_of_elements(device):
    def build(op, x, i):
        return [
            op.GatherElements(x, i, axis=1),
            op.GatherND(x, op.Slice(i, [0], [1], [2]), batch_dims=1),
            op.GatherND(op.Transpose(x, perm=[1, 2, 0]), i),
            op.OneHot(i, 4, f32(-1, 2), axis=1),
        ]

    device.check(build, Input("n", 5, 7), Input("n", "m", 2, dtype="int64", below=5), sizes=SIZES)


def test_gather_by_ranges(device):
    def build(op, x):
        n, m = (op.Gather(op.Shape(x), axis) for axis in (0, 1))
        flat = op.Add(op.Mul(op.Unsqueeze(op.Range(0, n, 1), [1]), m), op.Range(0, m, 2))
        return [op.Gather(op.Reshape(x, [-1]), flat), op.Gather(x, op.Range(op.Sub(m, 1), -1, -1), axis=1)]

    device.check(build, Input("n", "m"), sizes=SIZES)


def test_triangles_and_blocks(device):
    def build(op, x):
        packed = op.SpaceToDepth(op.Tile(x, [1, 1, 2, 2]), blocksize=2)
        return [
            op.Trilu(x),
            op.Trilu(x, -1, upper=0),
            packed,
            *(op.DepthToSpace(x, blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
        ]

    device.check(build, Input(2, 8, "n", "m"), sizes=SIZES)


def test_sequences(device):
    def build(op, x):
        parts = op.SplitToSequence(x, 2, axis=1)
        changed = op.SequenceInsert(op.SequenceErase(parts, 0), op.Neg(op.SequenceAt(parts, -1)), 1)
        return [op.ConcatFromSequence(changed, axis=1), op.SequenceLength(changed)]

    device.check(build, Input("n", 7), sizes=each(n=[1, 4]))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("transform", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
def test_resizing(device, mode, transform):
    def build(op, x):
        how = {"mode": mode, "coordinate_transformation_mode": transform}
        return [op.Resize(x, None, [1.0, 1, 2, 1.5], **how), op.Resize(x, None, None, [1, 2, 5, 13], **how)]

    sizes = each(n=[2, 8, 13], m=[4, 21, 6])
    device.check(build, Input(1, 2, "n", "m"), sizes=sizes, reference=onnx_reference)


def test_resizing_to_another_tensor(device):
    def build(op, x, like):
        return op.Resize(x, None, None, op.Shape(like), mode="linear")

    device.check(build, Input(1, 3, "n", "m"), Input(1, 3, "m", "n"), sizes=each(n=[2, 8, 13], m=[4, 21, 6]))


@pytest.mark.parametrize("dtype", ["float32", "uint8", "float64"])
@pytest.mark.parametrize("shape", [(3, 5), (19, 45), (2, 20011)])
def test_lines_that_are_made_of_pieces(device, dtype, shape):
    def build(op, x, y):
        return [
            op.Concat(x, op.Slice(y, [1], [4], [1]), y, axis=1),
            op.Concat(x, y, axis=0),
            *(op.Pad(x, [1, 3, 0, 2], mode=mode) for mode in ("constant", "reflect", "edge", "wrap")),
            op.Tile(x, [2, 3]),
            op.Slice(x, [1], [shape[1]], [1], [2]),
        ]

    device.check(build, Input(*shape, dtype=dtype), Input(*shape, dtype=dtype), reference=onnx_reference)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int64"])
def test_transposes_with_ragged_edges(device, dtype):
    def build(op, x, y):
        return [op.Transpose(x, perm=[2, 0, 1]), op.Add(op.Transpose(x, perm=[0, 2, 1]), y), op.Transpose(y)]

    device.check(
        build, Input(9, 21, 35, dtype=dtype), Input(9, 35, 21, dtype=dtype), reference=onnx_reference
    )


def test_a_transpose_of_any_size(device):
    sizes = each(n=[1, 15, 16, 40, 33, 0], m=[9, 30, 8, 7, 21, 9])
    device.check(lambda op, x: op.Transpose(x), Input("n", "m"), sizes=sizes)


def test_a_large_transpose(device):
    def build(op, x, y):
        return op.Add(op.Transpose(x, perm=[0, 2, 1]), y)

    device.check(build, Input("n", 516, 524), Input(516), sizes=each(n=[2]))


def test_sampling_many_channels(device):
    def build(op, x, grid, regions, images):
        pooled = op.RoiAlign(
            x, op.Abs(op.Mul(regions, 5.0)), images, output_height=3, output_width=2, sampling_ratio=2
        )
        return [op.GridSample(x, grid), pooled]

    device.check(build, Input(2, 19, 7, 9), Input(2, 6, 11, 2), Input(8, 4), Input(8, dtype="int64", below=2))
