"""Small models that reach each GPU emitter, and each of its paths."""

from dataclasses import dataclass, field

import numpy as np
import onnxruntime

import planish
from small_models import write_model

TOLERANCES = {"f32": 2e-6, "tf32": 1e-3, "f16": 2e-3, "bf16": 1e-2}


@dataclass(frozen=True)
class Case:
    """`body` computes y. A named size is dynamic, and takes its values from `sizes`, one dictionary a run."""

    body: str
    inputs: dict
    weights: dict = field(default_factory=dict)
    sizes: tuple = ({},)

    def write(self, path):
        random = np.random.default_rng(0)
        weights = {
            name: (random.standard_normal(shape) / np.sqrt(np.prod(shape) / max(shape))).astype(np.float32)
            for name, shape in self.weights.items()
        }
        inputs = ", ".join(
            f"float[{', '.join(map(str, shape))}] {name}" for name, shape in self.inputs.items()
        )
        return write_model(path, f"case ({inputs}) => (float[] y) {{ {self.body} }}", **weights)

    def feeds(self):
        random = np.random.default_rng(1)
        for sizes in self.sizes:
            yield {
                name: random.standard_normal([sizes.get(size, size) for size in shape], np.float32)
                for name, shape in self.inputs.items()
            }


def check_against_onnx_runtime(case, folder, device, target, precision, **options):
    """A second run must also give the same bits."""
    model = case.write(folder / "model.onnx")
    program = planish.compile(model, device, targets=target, precision=precision, **options)
    reference = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    for feeds in case.feeds():
        (expected,), actual = reference.run(None, feeds), program.run(feeds)["y"]
        assert actual.shape == expected.shape
        assert np.linalg.norm(actual - expected) <= TOLERANCES[precision] * np.linalg.norm(expected)
        np.testing.assert_array_equal(program.run(feeds)["y"], actual)


def each(name, *values):
    return tuple({name: value} for value in values)


def dense(rows, depth, columns, sizes=({},)):
    return Case(
        "p = MatMul(x, w) q = Add(p, b) s = Add(q, r) y = Relu(s)",
        {"x": (rows, depth), "r": (rows, columns)},
        {"w": (depth, columns), "b": (columns,)},
        sizes,
    )


def convolution(image, filters, attributes, sizes=({},)):
    return Case(
        f"c = Conv<{attributes}>(x, w, b) y = Relu(c)", {"x": image}, {"w": filters, "b": filters[:1]}, sizes
    )


def attention(batch, queries, keys, depth, width, bias=None, sizes=({},)):
    inputs = {"q": (batch, 3, queries, depth), "k": (batch, 3, keys, depth), "v": (batch, 3, keys, width)}
    return Case(
        f"""t = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, t)
        c = Constant<value_float = 0.15>() scaled = Mul(s, c)
        {"masked = Add(scaled, bias)" if bias else "masked = Identity(scaled)"}
        p = Softmax(masked) y = MatMul(p, v)""",
        inputs | ({"bias": bias} if bias else {}),
        sizes=sizes,
    )


def layer_norm(rows, width, sizes=({},)):
    return Case(
        "y = LayerNormalization(x, g, b)", {"x": (rows, width)}, {"g": (width,), "b": (width,)}, sizes
    )


PADDED = "pads = [1, 1, 1, 1]"

PRODUCTS = {
    "one_tile": dense(64, 64, 16),
    "ragged": dense(37, 101, 53),
    "one_row": dense(1, 520, 1000),
    "deep": dense(49, 4608, 72),
    "wide": dense(130, 1096, 1544),
    "tall": dense(17000, 200, 264),
    "large": dense(4200, 520, 1208),
    "first_columns": Case(
        """s = Constant<value_ints = [0]>() e = Constant<value_ints = [136]>()
        a = Constant<value_ints = [1]>() p = MatMul(x, v) part = Slice(p, s, e, a)
        q = MatMul(part, w) y = Add(q, p)""",
        {"x": (9000, 64)},
        {"v": (64, 512), "w": (136, 512)},
    ),
    "square": dense("n", 768, 768, each("n", 77, 2000)),
    "any_rows": dense("n", 384, 200, each("n", 0, 1, 100, 300, 1100, 5000)),
    "any_sizes": Case(
        "y = MatMul(a, b)",
        {"a": ("s", "m", "k"), "b": ("s", "k", "n")},
        sizes=tuple(
            dict(zip("smkn", sizes, strict=True)) for sizes in [(1, 1, 1, 1), (3, 70, 1500, 9), (2, 5, 0, 3)]
        ),
    ),
    "transposed": Case("y = Gemm<transA = 1, transB = 1>(a, b)", {"a": (72, 40), "b": (24, 72)}),
    "stem": convolution((1, 3, 37, 41), (24, 3, 7, 7), "pads = [3, 3, 3, 3], strides = [2, 2]"),
    "patches": convolution((2, 3, 32, 48), (40, 3, 16, 16), "strides = [16, 16]"),
    "window": convolution(("n", 40, 9, 11), (72, 40, 3, 3), PADDED, each("n", 1, 4)),
    "any_image": convolution(
        (1, 16, "h", "h"), (8, 16, 3, 3), f"{PADDED}, strides = [2, 2]", each("h", 1, 14)
    ),
    "groups": convolution((2, 32, 8, 8), (20, 8, 3, 3), "group = 4, dilations = [2, 2]"),
}

ATTENTIONS = {
    "attention": attention(1, 128, 128, 64, 64),
    "ragged_attention": attention(2, 19, 197, 20, 12, bias=(2, 1, 19, 197)),
    "one_query": attention(1, 1, 700, 128, 128),
    "wide_attention": attention(1, 2, 700, 128, 128),
    "long_attention": attention(9, 300, 333, 64, 64),
    "long_wide_attention": attention(9, 260, 200, 128, 80),
    "shared_attention": attention(3, 500, 500, 48, 128),
    "any_attention": attention(
        "n",
        "s",
        "s",
        32,
        32,
        ("n", 1, 1, "s"),
        tuple({"n": n, "s": s} for n, s in [(1, 1), (9, 130), (40, 70), (90, 100)]),
    ),
}

SWEEPS = {
    "map": Case("s = Add(x, b) y = Erf(s)", {"x": ("n", 24)}, {"b": (24,)}, each("n", 0, 1, 1000)),
    "odd_map": Case("y = Neg(x)", {"x": ("n",)}, sizes=each("n", 3, 1_100_001)),
    "transpose": Case("y = Transpose(x)", {"x": (33, 20)}),
    "short_rows": layer_norm(1000, 5),
    "rows": layer_norm("n", 768, each("n", 1, 130)),
    "long_rows": layer_norm(3, 50003),
    "any_rows_softmax": Case("y = Softmax(x)", {"x": (7, "n")}, sizes=each("n", 1, 1000)),
    "columns_softmax": Case("y = Softmax<axis = 1>(x)", {"x": (2, 21, 40)}),
    "total": Case("y = ReduceMax(x)", {"x": (300, 1001)}),
    "column_sums": Case(
        "a = Constant<value_ints = [0]>() y = ReduceSum(x, a)", {"x": ("n", 36)}, sizes=each("n", 1, 999)
    ),
    "pool": Case(f"y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], {PADDED}>(x)", {"x": (2, 8, 13, 16)}),
    "large_pool": Case(
        f"c = Conv(x, w) y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], {PADDED}>(c)",
        {"x": (2, 8, 99, 101)},
        {"w": (64, 8, 1, 1)},
    ),
    "large_depthwise": Case(
        "c = Conv(x, w) y = Conv<group = 96, pads = [3, 3, 3, 3]>(c, d, b)",
        {"x": ("n", 8, 29, 31)},
        {"w": (96, 8, 1, 1), "d": (96, 1, 7, 7), "b": (96,)},
        each("n", 1, 9),
    ),
    "tied": Case(
        "i = ArgMax<axis = 1, keepdims = 0>(x) e = Gather(w, i) t = Transpose(w) y = MatMul(e, t)",
        {"x": ("n", 5000)},
        {"w": (5000, 216)},
        each("n", 1, 9),
    ),
    "narrow_groups": Case(
        f"c = Conv(x, w) y = Conv<group = 32, {PADDED}>(c, d, b)",
        {"x": ("n", 8, 29, 31)},
        {"w": (128, 8, 1, 1), "d": (128, 4, 3, 3), "b": (128,)},
        each("n", 1, 9),
    ),
    "uneven_groups": convolution((2, 15, 10, 7), (10, 3, 2, 3), "group = 5, strides = [2, 1]"),
    "depthwise": convolution((2, 24, 10, 7), (24, 1, 3, 3), f"group = 24, {PADDED}"),
}

CASES = PRODUCTS | ATTENTIONS | SWEEPS
