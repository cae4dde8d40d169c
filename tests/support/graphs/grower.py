"""Records a graph while it evaluates it, so that each node is chosen knowing its operands in every run."""

import math
import random
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
from onnx import helper

from .case import OPSET, Case, is_float, names_read_by, needed
from .reference import EXACT, Evaluation, Undefined, widened

FLOATS = [np.dtype(name) for name in ["float32"] * 6 + ["float16"] * 2 + ["float64", ml_dtypes.bfloat16]]
INTEGERS = [np.dtype(code) for code in ["i1", "u1", "i2", "u2", "i4", "i4", "u4", "i8", "i8", "u8"]]
BOOL, INT64 = np.dtype(bool), np.dtype("int64")
# Around the widths of vectors, warps and tiles.
SIZES = [
    1,
    1,
    1,
    2,
    2,
    3,
    3,
    4,
    4,
    5,
    6,
    7,
    8,
    8,
    9,
    12,
    15,
    16,
    17,
    24,
    31,
    32,
    33,
    48,
    64,
    65,
    100,
    128,
    130,
]
LONG_SIZES = [255, 256, 513, 1024, 2049, 4100, 20000]
MOST_ELEMENTS = 70_000


def require(condition):
    if not condition:
        raise Undefined


@dataclass
class Value:
    name: str
    dtype: np.dtype
    # What it holds in each run.
    arrays: list
    # Whether no rounding has touched it, so that a size or a branch may depend on it.
    is_exact: bool = True

    @property
    def shape(self):
        """A size is a tuple, with a number for each run."""
        return list(zip(*(x.shape for x in self.arrays), strict=True))

    @property
    def rank(self):
        return self.arrays[0].ndim

    def fixed(self, axis):
        require(-self.rank <= axis < self.rank and len(set(self.shape[axis])) == 1)
        return self.shape[axis][0]

    def least(self, axis):
        return min(self.shape[axis])

    def always(self, test):
        with np.errstate(all="ignore"):
            return all(np.all(test(x)) for x in self.arrays)


class Grower:
    """`g.Add(x, y)` records a node, or raises Undefined. An operand that is no Value becomes a constant."""

    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.runs = self.pick(1, 1, 3, 3, 3)
        self.has_specials, self.has_empties, self.has_ties = (self.chance(p) for p in (0.2, 0.15, 0.3))
        self.nodes, self.constants, self.declared, self.dtypes, self.known = [], {}, {}, {}, {}
        self.feeds = [{} for _ in range(self.runs)]
        self.evaluations = [Evaluation(self.dtypes, {}) for _ in range(self.runs)]
        # What later nodes may read.
        self.pool = []

    def pick(self, *choices):
        require(choices)
        return self.random.choice(choices)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def between(self, low, high):
        return self.pick(*range(low, high + 1))

    def axis(self, x):
        return self.between(-x.rank, x.rank - 1)

    def axes(self, x):
        return [
            a - x.rank * self.chance() for a in self.random.sample(range(x.rank), self.between(1, x.rank))
        ]

    def any_dtype(self):
        return self.pick(*FLOATS, *FLOATS, *FLOATS, *INTEGERS, BOOL)

    def size(self, most=130):
        def one():
            if self.has_empties and self.chance(0.12):
                return 0
            return self.pick(*(n for n in SIZES + LONG_SIZES if n <= max(most, 1)))

        return tuple(one() for _ in range(self.runs)) if self.chance() else (one(),) * self.runs

    def any_shape(self, rank):
        room, shape = self.pick(60, 600, 6000, 6000, 30000), []
        for _ in range(rank):
            shape.append(self.size(room if self.chance(0.15) else min(room, 130)))
            room //= max(*shape[-1], 1)
        return self.random.sample(shape, rank)

    def numbers(self, shape, dtype, scale=1.0):
        if dtype == BOOL:
            return np.asarray(self.rng.random(shape) < 0.6)
        if is_float(dtype):
            x = self.rng.standard_normal(shape)
            x = (np.round(x * 2) / 2 if self.has_ties else x) * scale
            specials = [np.nan, np.inf, -np.inf, 0.0, -0.0]
        else:
            info = np.iinfo(dtype)
            low, high = (info.min, info.max) if dtype.itemsize == 1 and not self.has_ties else (-9, 9)
            x = self.rng.integers(max(low, info.min), high + 1, shape)
            specials = [info.min, info.max, info.max // 2 + 1]
        x = np.array(x).astype(dtype)
        for _ in range(self.between(0, 3) if self.has_specials and x.size else 0):
            x.flat[self.rng.integers(x.size)] = self.pick(*specials)
        return x

    def name(self, prefix, dtype):
        name = f"{prefix}{len(self.dtypes)}"
        self.dtypes[name] = dtype
        return name

    def define(self, name, arrays):
        for evaluation, x in zip(self.evaluations, arrays, strict=True):
            evaluation.values[name] = widened(x)
        self.known[name] = Value(name, self.dtypes[name], [e.values[name] for e in self.evaluations])
        return self.known[name]

    def constant(self, x, dtype=None):
        x = np.asarray(x) if dtype is None else np.asarray(x).astype(dtype)
        name = self.name("c", x.dtype)
        self.constants[name] = x
        return self.define(name, [x] * self.runs)

    def fresh(self, shape, dtype, make=None, constant=0.5):
        """An input or a constant. `make(shape, run)` gives its numbers."""
        make = make or (lambda shape, run: self.numbers(shape, dtype))
        sizes = [size if isinstance(size, tuple) else (size,) * self.runs for size in shape]
        shapes = [tuple(size[run] for size in sizes) for run in range(self.runs)]
        require(max(map(math.prod, shapes)) <= 4 * MOST_ELEMENTS)
        if len(set(shapes)) == 1 and self.chance(constant):
            return self.constant(make(shapes[0], None), dtype)
        name = self.name("x", dtype)
        self.declared[name] = [
            size
            if not isinstance(size, tuple)
            else None
            if len(set(size)) > 1 or self.chance(0.03)
            else size[0]
            for size in shape
        ]
        for run, feeds in enumerate(self.feeds):
            feeds[name] = np.asarray(make(shapes[run], run)).astype(dtype)
        return self.define(name, [feeds[name] for feeds in self.feeds])

    def operand(self, shape, dtype):
        fitting = [x for x in self.pool if (x.shape, x.dtype) == (shape, dtype)]
        if fitting and self.chance(0.6):
            return self.pick(*fitting)
        if self.chance(0.1):
            number = self.pick(0, 1, 1, 2, -1)
            return self.fresh(shape, dtype, lambda shape, run: np.full(shape, number), 1)
        return self.fresh(shape, dtype)

    def beside(self, x, dtype=None, may_grow=True):
        """Something that broadcasts with `x`."""
        shape, one = x.shape, (1,) * self.runs
        if self.chance(0.6):
            shape = [
                self.size(9)
                if size == one and may_grow and self.chance(0.3)
                else self.pick(size, size, size, one, one, tuple(self.pick(n, 1) for n in size))
                for size in shape[self.between(0, x.rank) :]
            ]
        return self.operand(shape, dtype or x.dtype)

    def weights(self, shape, dtype, fan_in=1):
        def make(shape, run):
            return self.rng.standard_normal(shape) / max(fan_in, 1) ** 0.5

        shape = [int(size) if isinstance(size, np.integer) else size for size in shape]
        return self.fresh(shape, dtype, make if is_float(dtype) else None, 0.8)

    def indices(self, shape, bound, dtype=None):
        """Into an axis of the size `bound`, from either end."""
        require(min(bound) > 0)

        def make(shape, run):
            n = min(bound) if run is None else bound[run]
            return self.rng.integers(-n, n, shape)

        return self.fresh(shape, dtype or self.pick(INT64, INT64, np.dtype("int32")), make)

    def __getattr__(self, operator):
        def record(*inputs, outputs=1, **attributes):
            values = [x if x is None or isinstance(x, Value) else self.constant(x) for x in inputs]
            names = [x.name if x else "" for x in values]
            node = helper.make_node(operator, names, [f"y{i}" for i in range(outputs)], **attributes)
            return self.add(node, self.types_given_by(node))

        return record

    def types_given_by(self, node):
        def type_of(name):
            tensor = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(self.dtypes[name]), None)
            return helper.make_sequence_type_proto(tensor) if name.startswith("list") else tensor

        try:
            types = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.op_type, OPSET), node, {x: type_of(x) for x in node.input if x}
            )
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise Undefined from error
        return [
            (prefix, np.dtype(helper.tensor_dtype_to_np_dtype(tensor.tensor_type.elem_type)))
            for given in map(types.get, node.output)
            for prefix, tensor in [
                ("list", given.sequence_type.elem_type) if given.HasField("sequence_type") else ("v", given)
            ]
        ]

    def add(self, node, types):
        node.output[:] = [self.name(prefix, dtype) for prefix, dtype in types]
        try:
            for evaluation in self.evaluations:
                evaluation.run([node])
        except Exception as error:
            raise Undefined from error
        reads_exact = all(self.known[name].is_exact for name in names_read_by(node))
        involved = [self.dtypes[name] for name in [*names_read_by(node), *node.output]]
        results = []
        for name in node.output:
            y = self.define(name, [evaluation.values[name] for evaluation in self.evaluations])
            y.is_exact = reads_exact and (node.op_type in EXACT or not any(map(is_float, involved)))
            if not name.startswith("list"):
                require(y.always(lambda x: x.ndim == y.rank <= 6 and x.size <= MOST_ELEMENTS))  # noqa: B023
            results.append(y)
        self.nodes.append(node)
        return results[0] if len(results) == 1 else results

    def cast(self, x, dtype):
        if is_float(x.dtype) and dtype.kind in "iu":
            low = 0 if dtype.kind == "u" else -100
            require(x.always(lambda x: (x >= low) & (x <= 100)))
        return self.Cast(x, to=helper.np_dtype_to_tensor_dtype(dtype))

    def body(self, name, inputs, record):
        """A subgraph of the nodes that `record` adds on its way to the values that it returns."""
        outer, pool, self.nodes = self.nodes, list(self.pool), []
        try:
            results = [self.Identity(y).name for y in record()]
            infos = [[helper.make_empty_tensor_value_info(x) for x in names] for names in (inputs, results)]
            return helper.make_graph(needed(self.nodes, results)[0], name, *infos)
        finally:
            self.nodes, self.pool = outer, pool

    def case(self, outputs):
        return Case(self.nodes, self.constants, self.declared, self.feeds, outputs, self.dtypes).changed()
