"""Files that an earlier build wrote. To change a format on purpose, run this file as a script."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import planish
from small_models import write_model

ARTIFACT, TRAINING = (Path(__file__).with_name(name) for name in ("decoder.pln", "training.safetensors"))
WEIGHTS = np.arange(16, dtype="f").reshape(4, 4)


def make_trainer():
    def loss(parameters, x):
        return planish.square(x @ parameters["w"] - 1).mean()

    return planish.Trainer(loss, {"w": np.zeros(4, "f")}, planish.Adam(lr=0.01), device="cpu")


def trained(trainer, steps):
    for _ in range(steps):
        trainer.step(WEIGHTS)
    return trainer


def test_a_stored_artifact_runs():
    program = planish.load(ARTIFACT, "cpu")
    state, seen = program.state(8), np.zeros((1, 0, 4), "f")
    for length, negate in [(3, False), (2, True)]:
        x = np.full((1, length, 4), length, "f")
        seen = np.concatenate([seen, x], 1)
        y = program.run({"x": x, "negate": np.array(negate)}, state)["y"]
        np.testing.assert_array_equal(y, seen @ WEIGHTS * (-1 if negate else 1))


def test_a_stored_training_goes_on():
    resumed = make_trainer()
    resumed.load(TRAINING)
    expected = trained(make_trainer(), 5).parameters["w"]
    np.testing.assert_allclose(trained(resumed, 2).parameters["w"], expected, rtol=1e-5)


if __name__ == "__main__":
    graph = """g (float[1, new, 4] x, bool negate, float[1, old, 4] past) => (y, present) {
        present = Concat<axis = 1>(past, x)
        p = MatMul(present, w)
        y = If(negate) <then_branch = t () => (a) { a = Neg(p) }, else_branch = e () => (b) { b = Abs(p) }>
    }"""
    with TemporaryDirectory() as folder:
        model = write_model(Path(folder, "m.onnx"), graph, w=WEIGHTS)
        planish.compile_to_file(model, ARTIFACT, targets="cpu:sse2", state={"past": "present"})
    trained(make_trainer(), 3).save(TRAINING)
