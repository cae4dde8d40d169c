"""What a graph should give: ONNX's reference evaluator in float64, one node at a time.

Rounding may be amplified without bound, by a difference, a comparison or a cast. So the graph is evaluated
again with rounding errors drawn at random, and a result may stray a few times as far as those runs do.
"""

import functools

import ml_dtypes
import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from .case import OPSET, is_float
from .corrections import CORRECTIONS

# The relative error that one operator may add to what it reads and to what it gives.
NOISE = {"float64": 1e-14, "float32": 2e-6, "float16": 1e-3, "bfloat16": 8e-3}
MOST_NOISY_RUNS = 48
MARGIN = 3

EXACT = set(
    """Abs ArgMax ArgMin Cast Ceil CenterCropPad Clip Compress Concat ConcatFromSequence ConstantOfShape
    DepthToSpace Equal Expand EyeLike Flatten Floor Gather GatherElements GatherND GlobalMaxPool Greater
    GreaterOrEqual Hardmax Identity IsInf IsNaN Less LessOrEqual Max MaxPool Min Neg NonZero OneHot Pad
    ReduceMax ReduceMin Relu Reshape ReverseSequence Round SequenceAt SequenceConstruct SequenceErase
    SequenceInsert SequenceLength Shape Sign Size Slice SpaceToDepth Split SplitToSequence Squeeze
    ThresholdedRelu Tile TopK Transpose Trilu Unique Unsqueeze Where""".split()  # noqa: SIM905
)
# These are exact where the result fits the type.
ROUNDED_ONCE = {"Add", "Sub", "Mul", "Div"}
# Of two zeros, these may give either.
CHOOSERS = {"Clip", "GlobalMaxPool", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin", "Relu"}
# Beyond this, a sum of squares can overflow float32 on the way to a result that would fit.
HUGE = 1e17
# Their errors follow the size of the whole result, or 1, and not that of each element.
ABSOLUTE = set(
    """Attention Conv DFT Det GRU Gelu GridSample GroupNormalization InstanceNormalization LSTM
    LayerNormalization LogSoftmax LpPool ReduceL2 RNN Resize""".split()  # noqa: SIM905
)
# CUDA splits their float32 operands in two, which turns an infinity into NaN.
PRODUCTS = {"Conv", "Einsum", "Gemm", "MatMul"}


class Undefined(Exception):
    """ONNX does not say what a node gives for these values, or its evaluator cannot tell."""


def widened(x):
    if isinstance(x, list):
        return [widened(item) for item in x]
    x = np.asarray(x)
    return x.astype(np.float64) if is_float(x.dtype) else x


def attributes_of(node):
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


@functools.lru_cache(256)
def function_of(serialized):
    node = onnx.NodeProto.FromString(serialized)
    if node.op_type in CORRECTIONS:
        return functools.partial(CORRECTIONS[node.op_type], **attributes_of(node))
    evaluator = ReferenceEvaluator(node, opsets={"": OPSET})
    return lambda *inputs: evaluator.run(None, dict(zip(node.input, inputs, strict=True)))


def cancelled(noisy, exact):
    """What is smaller than its rounding error may also come out as zero exactly."""
    return (
        np.where(np.abs(noisy - exact) > np.abs(exact), 0, noisy)
        if np.asarray(noisy).dtype.kind == "f"
        else noisy
    )


def in_float32(node, inputs):
    inputs = [x.astype("float32") if x is not None and is_float(x.dtype) else x for x in inputs]
    results = function_of(node.SerializeToString())(*inputs)
    if node.op_type not in ("ReduceMean", "ReduceL2"):
        return results
    # The evaluator rescues a sum that overflows, as neither NumPy nor ONNX Runtime does.
    count = np.float32(inputs[0].size / max(results[0].size, 1))
    total = results[0] * (count if node.op_type == "ReduceMean" else results[0])
    return [np.where(np.isinf(total), total, results[0])]


class Evaluation:
    """With a generator of random numbers, it makes rounding errors of its own."""

    def __init__(self, dtypes, values, rng=None, splits=False, exact=None):
        self.dtypes, self.values, self.rng, self.splits, self.exact = dtypes, values, rng, splits, exact or {}
        # As in one fused kernel. Random errors alone seldom come as near to a pole as that may.
        self.widens_halves = rng and rng.random() < 0.2

    def run(self, nodes):
        for node in nodes:
            control = {"If": self.branch, "Loop": self.loop}.get(node.op_type, self.compute)
            with np.errstate(all="ignore"):
                self.values.update(zip(node.output, control(node), strict=False))
        return self.values

    def call(self, body, *arguments):
        self.values.update(zip((value.name for value in body.input), arguments, strict=True))
        self.run(body.node)
        return [self.values[output.name] for output in body.output]

    def branch(self, node):
        return self.call(attributes_of(node)["then_branch" if self.values[node.input[0]] else "else_branch"])

    def loop(self, node):
        """Of one carried value, and perhaps one that is stacked."""
        count, going, carried = (self.values[name] for name in node.input)
        steps = []
        while going and len(steps) < count:
            going, carried, *step = self.call(node.attribute[0].g, np.array(len(steps)), going, carried)
            steps.append(step)
        return [carried, *map(np.stack, zip(*steps, strict=True))]

    def compute(self, node):
        inputs = [self.values[name] if name else None for name in node.input]
        given = list(inputs)
        is_noisy = self.rng and node.op_type not in EXACT
        if is_noisy and node.op_type not in ROUNDED_ONCE:
            # An exponent that was no longer whole would give NaN.
            count = 1 if node.op_type == "Pow" else len(inputs)
            inputs[:count] = map(self.shaken, inputs[:count], node.input)
        overflows = is_noisy and self.rng.random() < 0.25 and any(map(self.is_huge, inputs, node.input))
        results = in_float32(node, inputs) if overflows else function_of(node.SerializeToString())(*inputs)
        if is_noisy and self.rng.random() < 0.5:
            results = map(cancelled, results, function_of(node.SerializeToString())(*given))
        if node.op_type == "Equal" and is_float(self.dtypes[node.input[0]]):
            results = [results[0] | self.have_crossed(*node.input)]
        for name, y in zip(node.output, map(widened, results), strict=False):
            dtype = self.dtypes[name]
            if isinstance(y, list):
                yield y
            elif is_noisy and is_float(dtype):
                yield self.rounded_somehow(y, name, node.op_type)
            elif self.rng and is_float(dtype) and node.op_type in CHOOSERS:
                yield self.with_any_zero(y)
            else:
                yield y if self.rng and is_float(dtype) else widened(y.astype(dtype))

    def have_crossed(self, *names):
        """Two values that rounding can carry past each other may also be equal."""
        if any(name not in self.exact or self.exact[name].shape != self.values[name].shape for name in names):
            return False
        (a, b), (exact_a, exact_b) = (
            [values[name] for name in names] for values in (self.values, self.exact)
        )
        return (a - b) * (exact_a - exact_b) < 0

    def is_huge(self, x, name):
        is_narrow = name and self.dtypes[name].name in ("float32", "bfloat16")
        return is_narrow and (np.abs(x[np.isfinite(x)]) > HUGE).any()

    def precision(self, name):
        dtype = self.dtypes[name]
        return np.dtype("float32") if dtype.itemsize == 2 and self.widens_halves else dtype

    def noise(self, x, name):
        return NOISE[self.precision(name).name] * self.rng.uniform(-1, 1, x.shape)

    def with_any_zero(self, x):
        return np.where(x == 0, self.rng.choice([0.0, -0.0]), x)

    def shaken(self, x, name):
        if not name or not is_float(self.dtypes[name]):
            return x
        # Nothing defines the sign of a zero that a sum gives.
        return self.with_any_zero(x * (1 + self.noise(x, name)))

    def rounded_somehow(self, y, name, operator):
        dtype = self.dtypes[name]
        noisy = y * (1 + self.noise(y, name)) if operator in ROUNDED_ONCE else self.shaken(y, name)
        if operator in ABSOLUTE:
            noisy = noisy + self.noise(y, name) * np.abs(y[np.isfinite(y)]).max(initial=1)
        if operator in PRODUCTS and self.splits and dtype == "float32" and self.rng.random() < 0.5:
            noisy = np.where(np.isinf(noisy), np.nan, noisy)
        if operator in ROUNDED_ONCE:
            noisy = np.where(widened(y.astype("float32").astype(dtype)) == y, y, noisy)
        # A kernel may keep half precision as float32.
        kept = (
            np.dtype("float32") if dtype.itemsize == 2 and self.rng.random() < 0.5 else self.precision(name)
        )
        # It may flush what is about to underflow, or round that twice.
        is_tiny = np.abs(noisy) < 4 * float(ml_dtypes.finfo(kept).tiny)
        if self.rng.random() < 0.5:
            noisy = np.where(is_tiny, 0, noisy)
        elif operator not in ROUNDED_ONCE:
            step = float(ml_dtypes.finfo(kept).smallest_subnormal) * self.rng.uniform(-1, 1, y.shape)
            noisy = np.where(is_tiny & (y != 0), noisy + step, noisy)
        return widened(np.asarray(noisy).astype(kept))


def evaluate(case, feeds, rng=None, splits=False, exact=None):
    values = {name: widened(x) for name, x in (case.constants | feeds).items()}
    return Evaluation(case.dtypes, values, rng, splits, exact).run(case.nodes)


def differs(a, b):
    return (a != b) & ((a == a) | (b == b))


def mismatch(case, feeds, outputs, splits=False):
    """Describes the first output that rounding cannot explain, if there is one."""
    expected = evaluate(case, feeds)
    for name, y in outputs.items():
        if (y.dtype, y.shape) != (case.dtypes[name], expected[name].shape):
            return f"{name} is {y.dtype}{y.shape}, not {case.dtypes[name]}{expected[name].shape}"
    actual = {name: widened(y) for name, y in outputs.items()}
    wrong = {name: differs(y, expected[name]) for name, y in actual.items()}
    rng = np.random.default_rng(0)
    for _ in range(MOST_NOISY_RUNS):
        wrong = {name: places for name, places in wrong.items() if places.any()}
        if not wrong:
            return None
        noisy = evaluate(case, feeds, rng, splits, expected)
        for name in wrong:
            y, exact, other = actual[name], expected[name], noisy[name]
            excused = differs(other, exact)
            if y.dtype.kind == "f":
                with np.errstate(all="ignore"):
                    spread = np.abs(other - exact)
                    excused &= ~np.isfinite(spread) | (np.abs(y - exact) <= MARGIN * spread)
            wrong[name] = wrong[name] & ~excused
    for name, places in wrong.items():
        if places.any():
            at = tuple(np.argwhere(places)[0].tolist())
            return (
                f"{name}{list(at)} is {actual[name][at]}, not {expected[name][at]}"
                f" ({places.sum()} of {places.size} are wrong)"
            )
    return None
