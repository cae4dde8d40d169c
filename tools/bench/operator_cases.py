"""A case for each family of operators: ONNX nodes, and the same in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .small_graphs import Node, Operand, node

# Rows and columns of a matrix (m, n) and of a product (p, k); a vector's length (l) and a shorter one's (s);
# a batch (b) of images with c channels and a side of h, or of sequences with t steps of width d.
SIZES = {
    "small": {
        "m": 30,
        "n": 50,
        "p": 12,
        "k": 24,
        "l": 1500,
        "s": 200,
        "b": 1,
        "c": 8,
        "h": 14,
        "t": 8,
        "d": 16,
    },
    "large": {
        "m": 1000,
        "n": 1500,
        "p": 300,
        "k": 500,
        "l": 10**6,
        "s": 10**5,
        "b": 4,
        "c": 64,
        "h": 56,
        "t": 100,
        "d": 64,
    },
    "huge": {
        "m": 4000,
        "n": 3000,
        "p": 2000,
        "k": 1500,
        "l": 10**7,
        "s": 10**6,
        "b": 32,
        "c": 96,
        "h": 56,
        "t": 500,
        "d": 64,
    },
}


@dataclass(frozen=True)
class Case:
    nodes: Node
    # Takes the module `torch`, then the operands in order. None if PyTorch has no such operator.
    torch: Callable[..., Any] | None


def real(shape: str, dtype: Any = np.float32) -> Operand:
    return Operand(shape, dtype)


def weight(shape: str, dtype: Any = np.float32) -> Operand:
    return Operand(shape, dtype, is_constant=True)


def below(limit: str, shape: str, dtype: Any = np.int64, *, distinct: bool = False) -> Operand:
    return Operand(shape, dtype, limit, is_distinct=distinct)


def _nn(torch: Any) -> Any:
    return torch.nn.functional


def _recurrent(name: str, gates: int) -> Case:
    def peer(torch: Any, x: Any, w: Any, r: Any) -> Any:
        # ONNX has the gates in another order.
        order = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2]}[name]
        if not layers or layers[-1][0] is not w:
            layer = getattr(torch.nn, name)(w.shape[2], w.shape[2], bias=False, device=x.device)
            for own, given in zip(layer.parameters(), (w, r), strict=True):
                own.copy_(given.view(gates, -1)[order].view(own.shape))
            layers.append((w, layer))
        return layers[-1][1](x)[0][:, None]

    layers: list[tuple[Any, Any]] = []
    weights = [weight(f"1 {gates}*d d") for _ in range(2)]
    options = {"linear_before_reset": 1} if name == "GRU" else {}
    return Case(node(name, real("t b d"), *weights, hidden_size="d", **options), peer)


def _alone(
    name: str, x: Operand, peer: Callable[..., Any] | None, *constants: Any, **attributes: Any
) -> Case:
    return Case(node(name, x, *constants, **attributes), peer)


X, Y, VECTOR, IMAGES = real("m n"), real("m n"), real("l"), real("b c h h")
HEADS = [real("b 8 t d") for _ in range(3)]
SAME: dict[str, Any] = {"pads": [1, 1, 1, 1]}

ELEMENTWISE = {
    "add": Case(node("Add", X, Y), lambda t, x, y: x + y),
    "broadcast": Case(node("Mul", X, real("m 1")), lambda t, x, y: x * y),
    "exp": _alone("Exp", X, lambda t, x: x.exp()),
    "sin": _alone("Sin", X, lambda t, x: x.sin()),
    "tanh": _alone("Tanh", X, lambda t, x: x.tanh()),
    "gelu": _alone("Gelu", X, lambda t, x: _nn(t).gelu(x)),
    "pow": Case(node("Pow", node("Abs", X), Y), lambda t, x, y: x.abs() ** y),
    "where": Case(node("Where", below("2", "m n", bool), X, Y), lambda t, c, x, y: t.where(c, x, y)),
    "compare": Case(node("Less", X, Y), lambda t, x, y: x < y),
    "cast": _alone("Cast", X, lambda t, x: x.half(), to=10),
    "modulo": Case(
        node("Mod", below("l", "m n"), node("Add", below("m", "m n"), 1)), lambda t, x, y: x % (y + 1)
    ),
    "bits": Case(node("BitwiseXor", *(below("l", "m n", np.int32) for _ in "ab")), lambda t, x, y: x ^ y),
    "quantize": _alone(
        "QuantizeLinear", X, lambda t, x: (x * 16).round().clamp(-128, 127).char(), 1 / 16, np.int8(0)
    ),
    "dequantize": _alone("DequantizeLinear", below("100", "m n", np.int8), lambda t, x: x * 0.5, 0.5),
}
REDUCTIONS = {
    "sum_rows": _alone("ReduceSum", X, lambda t, x: x.sum(1, True), [1]),
    "sum_columns": _alone("ReduceSum", X, lambda t, x: x.sum(0, True), [0]),
    "max_all": _alone("ReduceMax", X, lambda t, x: x.amax((0, 1), True)),
    "logsumexp": _alone("ReduceLogSumExp", X, lambda t, x: x.logsumexp(1, True), [1]),
    "argmax": _alone("ArgMax", X, lambda t, x: x.argmax(1, True), axis=1),
    "argmax_vector": _alone("ArgMax", VECTOR, lambda t, x: x.argmax(0, True)),
    "softmax": _alone("Softmax", X, lambda t, x: x.softmax(1)),
    "softmax_columns": _alone("Softmax", X, lambda t, x: x.softmax(0), axis=0),
    "layer_norm": Case(
        node("LayerNormalization", X, weight("n")), lambda t, x, w: _nn(t).layer_norm(x, w.shape, w)
    ),
    "instance_norm": Case(
        node("InstanceNormalization", IMAGES, weight("c"), weight("c")),
        lambda t, x, w, b: _nn(t).instance_norm(x, weight=w, bias=b),
    ),
    "lrn": _alone("LRN", IMAGES, lambda t, x: _nn(t).local_response_norm(x, 5), size=5),
    "cross_entropy": Case(
        node("SoftmaxCrossEntropyLoss", X, below("n", "m")), lambda t, x, y: _nn(t).cross_entropy(x, y)
    ),
}
LINES = {
    "cumsum_rows": _alone("CumSum", X, lambda t, x: x.cumsum(1), 1),
    "cumsum_columns": _alone("CumSum", X, lambda t, x: x.cumsum(0), 0),
    "cumsum_vector": _alone("CumSum", VECTOR, lambda t, x: x.cumsum(0), 0),
    "top_k": _alone("TopK", X, lambda t, x: x.topk(10)[0], [10], outputs=2),
    "top_k_vector": _alone("TopK", real("s"), lambda t, x: x.topk(50)[0], [50], outputs=2),
    "sort_rows": _alone("TopK", real("p k"), lambda t, x: x.sort(1, True)[0], ["k"], outputs=2),
    "sort_vector": _alone("TopK", real("s"), lambda t, x: x.sort(0, True)[0], ["s"], outputs=2),
    "nonzero": _alone("NonZero", below("2", "p k", bool), lambda t, x: x.nonzero().T),
    "compress": Case(node("Compress", real("s"), below("2", "s", bool)), lambda t, x, c: x[c]),
    "unique": _alone("Unique", below("m", "s"), lambda t, x: x.unique()),
    "scatter_rows": Case(
        node("ScatterND", X, below("m", "p 1", distinct=True), real("p n")),
        lambda t, x, i, y: x.index_copy(0, i[:, 0], y),
    ),
    "scatter_add": Case(
        node("ScatterElements", X, below("n", "m n"), Y, axis=1, reduction="add"),
        lambda t, x, i, y: x.scatter_add(1, i, y),
    ),
    "scatter_vector": Case(
        node("ScatterElements", real("s"), below("s", "s"), real("s"), reduction="add"),
        lambda t, x, i, y: x.scatter_add(0, i, y),
    ),
}
MOVES = {
    "transpose": _alone("Transpose", X, lambda t, x: x.T.contiguous()),
    "channels_last": _alone(
        "Transpose", IMAGES, lambda t, x: x.permute(0, 2, 3, 1).contiguous(), perm=[0, 2, 3, 1]
    ),
    "concat": Case(node("Concat", X, Y, axis=1), lambda t, x, y: t.cat([x, y], 1)),
    "slice": _alone("Slice", X, lambda t, x: x[:, 1::2].contiguous(), [1], ["n"], [1], [2]),
    "pad": _alone("Pad", X, lambda t, x: _nn(t).pad(x, (2, 2, 1, 1)), [1, 2, 1, 2]),
    "pad_reflect": _alone(
        "Pad", IMAGES, lambda t, x: _nn(t).pad(x, [2] * 4, "reflect"), [0, 0, 2, 2] * 2, mode="reflect"
    ),
    "tile": _alone("Tile", real("p k"), lambda t, x: x.repeat(2, 3), [2, 3]),
    "depth_to_space": _alone(
        "DepthToSpace", IMAGES, lambda t, x: _nn(t).pixel_shuffle(x, 2), blocksize=2, mode="CRD"
    ),
    "trilu": _alone("Trilu", X, lambda t, x: x.triu()),
    "one_hot": _alone("OneHot", below("n", "m"), None, "n", [0.0, 1.0]),
    "gather_rows": Case(node("Gather", X, below("m", "m")), lambda t, x, i: x.index_select(0, i)),
    "gather_elements": Case(
        node("GatherElements", X, below("n", "m n"), axis=1), lambda t, x, i: x.gather(1, i)
    ),
}
PRODUCTS = {
    "matmul": Case(node("MatMul", real("p k"), real("k p")), lambda t, x, y: x @ y),
    "linear": Case(
        node("Gemm", real("p k"), weight("k k"), weight("k")), lambda t, x, w, b: t.addmm(b, x, w)
    ),
    "matrix_vector": Case(node("MatMul", X, real("n")), lambda t, x, y: x @ y),
    "einsum": Case(node("Einsum", *HEADS[:2], equation="bhik,bhjk->bhij"), lambda t, x, y: x @ y.mT),
    "matmul_int8": Case(
        node("MatMulInteger", below("100", "p k", np.uint8), Operand("k k", np.int8, "60", True)), None
    ),
    "attention": Case(node("Attention", *HEADS), lambda t, *x: _nn(t).scaled_dot_product_attention(*x)),
    "conv": Case(node("Conv", IMAGES, weight("c c 3 3"), **SAME), lambda t, x, w: t.conv2d(x, w, padding=1)),
    "conv_depthwise": Case(
        node("Conv", IMAGES, weight("c 1 3 3"), group="c", **SAME),
        lambda t, x, w: t.conv2d(x, w, padding=1, groups=len(w)),
    ),
    "conv_transpose": Case(
        node("ConvTranspose", IMAGES, weight("c 8 4 4"), strides=[2, 2], **SAME),
        lambda t, x, w: t.conv_transpose2d(x, w, stride=2, padding=1),
    ),
    "lstm": _recurrent("LSTM", 4),
    "gru": _recurrent("GRU", 3),
    "determinant": _alone("Det", real("m 4 4"), lambda t, x: x.det()),
    "dft": _alone("DFT", real("p 256 2"), lambda t, x: t.view_as_real(t.fft.fft(t.view_as_complex(x)))),
}
IMAGING = {
    "max_pool": _alone(
        "MaxPool", IMAGES, lambda t, x: t.max_pool2d(x, 3, 2, 1), kernel_shape=[3, 3], strides=[2, 2], **SAME
    ),
    "average_pool": _alone(
        "AveragePool", IMAGES, lambda t, x: _nn(t).avg_pool2d(x, 2), kernel_shape=[2, 2], strides=[2, 2]
    ),
    "global_pool": _alone("GlobalAveragePool", IMAGES, lambda t, x: x.mean((2, 3), True)),
    **{
        f"resize_{mode}": _alone(
            "Resize",
            IMAGES,
            lambda t, x, theirs=theirs: _nn(t).interpolate(x, None, 2, theirs),
            None,
            [1.0, 1.0, 2.0, 2.0],
            mode=mode,
        )
        for mode, theirs in [("nearest", "nearest"), ("linear", "bilinear"), ("cubic", "bicubic")]
    },
    "grid_sample": Case(
        node("GridSample", IMAGES, real("b h h 2")),
        lambda t, x, g: _nn(t).grid_sample(x, g, align_corners=False),
    ),
    "roi_align": Case(
        node(
            "RoiAlign",
            IMAGES,
            below("h", "p 4", np.float32),
            below("b", "p"),
            output_height=7,
            output_width=7,
            sampling_ratio=2,
        ),
        None,
    ),
    "suppression": Case(
        node("NonMaxSuppression", below("h", "1 m 4", np.float32), real("1 4 m"), ["t"], [0.5]), None
    ),
}
CASES = ELEMENTWISE | REDUCTIONS | LINES | MOVES | PRODUCTS | IMAGING
