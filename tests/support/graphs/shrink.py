"""Makes a failing case smaller, for as long as it fails in the same way."""

import time

import numpy as np
import onnx

from .reference import evaluate


def without(case, node, values):
    """The node's results become inputs."""
    declared, runs = dict(case.declared), [dict(feeds) for feeds in case.runs]
    for name in node.output:
        for feeds, known in zip(runs, values, strict=True):
            feeds[name] = np.array(known[name]).astype(case.dtypes[name], order="C")
        sizes = zip(*(feeds[name].shape for feeds in runs), strict=True)
        declared[name] = [size[0] if len(set(size)) == 1 else None for size in sizes]
    return case.changed(
        nodes=[other for other in case.nodes if other is not node], declared=declared, runs=runs
    )


def smaller(case):
    """Each candidate computes the same values as before, so it is as valid."""
    for name in case.tensors():
        if [name] != case.outputs:
            yield case.changed(outputs=[name])
    for name in case.outputs * (len(case.outputs) > 2):
        yield case.changed(outputs=[other for other in case.outputs if other != name])
    values = [evaluate(case, feeds) for feeds in case.runs]
    for node in reversed(case.nodes):
        if set(node.output) <= set(case.tensors()) - set(case.outputs):
            yield without(case, node, values)
    for feeds in case.runs * (len(case.runs) > 1):
        yield case.changed(runs=[feeds])
    for name, shape in case.declared.items():
        if None in shape and len(case.runs) == 1:
            yield case.changed(declared=case.declared | {name: list(case.runs[0][name].shape)})


def shrink(case, problem, judge, deadline=float("inf")):
    """`judge(case)` gives a problem or None. Problems are alike if they start with the same word."""
    candidates = smaller(case)
    while time.time() < deadline and (candidate := next(candidates, None)):
        found = judge(candidate)
        if found and found.split()[0] == problem.split()[0]:
            case, problem, candidates = candidate, found, smaller(candidate)
    return case, problem


def save(case, folder):
    """As one of ONNX's own tests: the model, and the inputs and expected outputs of each run."""
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(case.model(), folder / "model.onnx")
    for number, feeds in enumerate(case.runs):
        data, values = folder / f"test_data_set_{number}", evaluate(case, feeds)
        data.mkdir(exist_ok=True)
        for role, names in {"input": case.declared, "output": case.outputs}.items():
            for i, name in enumerate(names):
                tensor = onnx.numpy_helper.from_array(values[name].astype(case.dtypes[name]), name)
                onnx.save_tensor(tensor, data / f"{role}_{i}.pb")
