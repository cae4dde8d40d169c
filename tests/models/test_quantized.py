"""MiniLM in each narrow form, against its float32 file and beside ONNX Runtime."""

import pytest

import planish
from bench.accuracy import TOLERANCES, relative_error
from bench.engines import onnxruntime_session
from bench.model_files import MINILM, provide
from bench.quantized import FORMS, MOST_ERROR, artifact_megabytes, form_of
from bench.workloads import Workload


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return provide([MINILM], tmp_path_factory.mktemp("download"))[MINILM]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_stays_small_and_accurate(source, form):
    path, feeds = form_of(source, MINILM.model, form), Workload("minilm", 3, 37).feeds(padded=True)
    exact, peer = (onnxruntime_session(file, threads=2).run(None, feeds) for file in (source, path))
    ours = list(planish.compile(path).run(feeds).values())
    assert relative_error(ours, exact) <= MOST_ERROR * relative_error(peer, exact)
    # Elsewhere an activation that rounds the other way sends two engines apart.
    if form in ("q4", "bnb4"):
        assert relative_error(ours, peer) < TOLERANCES["f32"]
    assert artifact_megabytes(path) < 1.05 * path.stat().st_size / 1e6
