"""A seeded batch of the graphs that `tools/dev graphs` makes, and the parts that judge and shrink them."""

import contextlib
import functools

import numpy as np
import pytest
from graphs.check import check, judge
from graphs.generate import generate
from graphs.grower import Grower
from graphs.reference import evaluate, mismatch
from graphs.shrink import shrink
from graphs.subject import Subject


@pytest.fixture(scope="module")
def subject_on():
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda name, target: stack.enter_context(Subject(name, targets=target)))


@pytest.mark.parametrize("seed", range(150))
def test_random_graph(device, subject_on, seed):
    if report := check(subject_on(device.name, device.target), seed):
        pytest.fail(report, pytrace=False)


def test_the_judge_sees_one_element_that_is_slightly_wrong():
    caught = []
    for case in map(generate, range(120)):
        name, feeds = case.outputs[0], case.runs[0]
        y = np.array(evaluate(case, feeds)[name]).astype(case.dtypes[name])
        if y.dtype == "float32" and np.isfinite(y).all() and y.any():
            y.flat[np.abs(y).argmax()] *= 1.001
            caught.append(mismatch(case, feeds, {name: y}) is not None)
    assert len(caught) > 20
    assert np.mean(caught) > 0.8


class Faulty(Subject):
    def run(self, case, environment):
        nodes = [
            type(node).FromString(node.SerializeToString().replace(b"Sin", b"Cos")) for node in case.nodes
        ]
        return super().run(case.changed(nodes=nodes), environment)


def test_a_failure_shrinks_to_its_node():
    g = Grower(0)
    x = g.fresh([(3,) * g.runs], np.dtype("float32"), constant=0)
    case = g.case([g.Neg(g.Add(g.Sin(g.Exp(x)), x)).name, g.Abs(x).name])
    with Faulty("cpu") as subject:
        small, problem = shrink(case, judge(subject, case), functools.partial(judge, subject))
    assert problem.startswith("wrong")
    assert ([node.op_type for node in small.nodes], len(small.runs)) == (["Sin"], 1)
