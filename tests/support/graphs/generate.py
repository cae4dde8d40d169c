"""From a seed to a graph."""

import contextlib
import warnings

import numpy as np
from onnx import helper

from . import layer_steps, plain_steps
from .case import names_read_by, needed
from .grower import BOOL, INT64, Grower, require
from .reference import Undefined

MOST_ATTEMPTS = 200


def step(g, x, steps):
    (make,) = g.random.choices(list(steps), steps.values())
    return make(g, x)


def similar(g, x):
    """A few steps that end in the same type and rank."""
    y = x
    for _ in range(g.between(1, 3)):
        with contextlib.suppress(Undefined):
            further = step(g, y, STEPS)
            y = further if (further.dtype, further.rank) == (x.dtype, x.rank) else y
    return y


def branch(g, x):
    condition = g.fresh([], BOOL, constant=0.1) if g.chance() else g.Less(plain_steps.size_formula(g, x), 4)
    bodies = {name: g.body(name, [], lambda: [similar(g, x)]) for name in ("then_branch", "else_branch")}
    return g.add(helper.make_node("If", [condition.name], [], **bodies), [("v", x.dtype)])


def loop(g, x):
    # Later turns meet values that the steps have not seen, so only steps that take any value will do.
    require(x.dtype != BOOL)
    counter, going, carried = (
        g.define(g.name("v", dtype), arrays)
        for dtype, arrays in [(INT64, [np.array(0)] * g.runs), (BOOL, [True] * g.runs), (x.dtype, x.arrays)]
    )
    carried.is_exact, grows = False, x.rank and g.chance(0.3)

    def turn():
        if grows:
            return [going, g.Concat(g.Add(carried, g.cast(counter, x.dtype)), x, axis=g.axis(x))]
        y = carried
        for _ in range(g.between(1, 3)):
            y = step(g, y, {plain_steps.arithmetic: 3, plain_steps.transpose: 1, plain_steps.running_sum: 1})
        require(y.shape == x.shape)
        return [g.Less(counter, g.between(0, 4)), y, g.Add(carried, g.cast(counter, x.dtype))]

    body = g.body("body", [counter.name, going.name, carried.name], turn)
    count = g.fresh([], INT64, lambda shape, run: g.rng.integers(0 if grows else 1, 5))
    node = helper.make_node("Loop", [count.name, g.constant(True).name, x.name], [], body=body)
    results = g.add(node, [("v", x.dtype)] * (len(body.output) - 1))
    return results if grows else g.pick(*results)


STEPS = plain_steps.STEPS | layer_steps.STEPS | {branch: 2, loop: 2}


def generate(seed):
    g = Grower(seed)
    g.pool.append(
        g.fresh(g.any_shape(g.pick(0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5)), g.any_dtype(), constant=0.1)
    )
    # With only some kinds of step in each graph, those meet each other far more often.
    share = g.pick(0.15, 0.4, 1)
    steps = {make: weight * (1 if g.chance(share) else 0.01) for make, weight in STEPS.items()}
    wanted = g.between(2, 10)
    for _ in range(MOST_ATTEMPTS):
        with contextlib.suppress(Undefined), warnings.catch_warnings(action="ignore"):
            y = step(g, g.pool[-1] if g.chance(0.8) else g.pick(*g.pool), steps)
            # What is mostly NaN hides every fault after it.
            require(y.always(lambda y: y.size < 4 or np.mean(y == y) > 0.4))
            g.pool.append(y)
            if (wanted := wanted - 1) == 0:
                break
    made = [x.name for x in g.pool[1:]] or [g.Identity(g.pool[0]).name]
    read = set().union(*map(names_read_by, needed(g.nodes, made)[0]))
    ends = [name for name in made if name not in read][-4:]
    return g.case(list(dict.fromkeys(ends + [g.pick(*made)] * g.chance(0.3))))
