import shutil

from bench.scores import Score
from bench.summary import rewrite


def test_the_chart_is_that_of_the_table_and_a_group_replaces_its_own_rows(tmp_path, pytestconfig):
    docs, page = pytestconfig.rootpath / "docs", tmp_path / "benchmarks.md"
    shutil.copy(docs / page.name, page)
    rewrite(page, [])
    for name in (page.name, "cpu.svg"):
        assert (tmp_path / name).read_text() == (docs / name).read_text()

    score = Score("new", {"planish": 2e-3, "onnxruntime": 0.15, "openvino": 1e-3})
    rewrite(page, [["Decoding", score.label, *score.cells()]])
    before, after = (set(file.read_text().splitlines()) for file in (docs / page.name, page))
    assert after - before == {"| Decoding | new | 2.00 ms | 150 ms | 1.00 ms | 0.50x |"}
    assert {line.split(" | ")[0] for line in before - after} == {"| Decoding"}
    assert len(before - after) == 2
