"""MiniLM as it is published, against ONNX Runtime. One saved artifact serves every size."""

import re
import subprocess
import sys

import pytest

import planish
from bench.accuracy import TOLERANCES, relative_error
from bench.engines import onnxruntime_session
from bench.model_files import MINILM, provide
from bench.workloads import Workload


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return provide([MINILM], tmp_path_factory.mktemp("download"))[MINILM]


@pytest.fixture(scope="module")
def program(model):
    artifact = model.with_suffix(".pln")
    planish.compile(model).save(artifact)
    return planish.load(artifact, "cpu")


@pytest.fixture(scope="module")
def session(model):
    return onnxruntime_session(model, threads=2)


@pytest.mark.parametrize(
    ("batch", "length"), [(1, 1), (1, 16), (1, 128), (2, 7), (3, 37), (17, 12), (2, 512)]
)
def test_padded_batches_agree(program, session, batch, length):
    feeds = Workload("minilm", batch, length).feeds(padded=True)
    outputs = program.run(feeds)
    assert list(outputs) == ["last_hidden_state"]
    assert relative_error(list(outputs.values()), session.run(None, feeds)) < TOLERANCES["f32"]


def test_a_sentence_is_unchanged_by_padding_and_neighbours(program):
    feeds = Workload("minilm", 3, 40).feeds(padded=True)
    length = feeds["attention_mask"][-1].sum()
    assert length < 40
    together = program.run(feeds)["last_hidden_state"][-1:, :length]
    alone = program.run({name: array[-1:, :length].copy() for name, array in feeds.items()})
    assert relative_error([together], [alone["last_hidden_state"]]) < TOLERANCES["f32"]


def test_the_demo_pairs_sentences_by_meaning(pytestconfig):
    output = subprocess.check_output([sys.executable, pytestconfig.rootpath / "examples/demo.py"], text=True)
    rows = [
        list(map(float, row.split())) for row in re.findall(r"^(?: *-?\d\.\d\d){4}", output, re.MULTILINE)
    ]
    nearest = [sorted(range(4), key=row.__getitem__)[-2] for row in rows]
    assert nearest == [1, 0, 3, 2]
