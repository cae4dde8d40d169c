"""The disk cache of compiled programs."""

import os
import stat
import subprocess
import sys

import numpy as np
import onnx
import pytest

import planish
from small_models import write_model

X = {"x": np.ones(300, np.float32)}


def write_scale(path, factor):
    graph = "scale (float[n] x) => (float[300] y, float[n] z) { y = Mul(x, w) z = Neg(x) }"
    return write_model(path, graph, w=np.full(300, factor, np.float32))


@pytest.fixture
def model(tmp_path):
    return write_scale(tmp_path / "m.onnx", 2)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANISH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/programs"


@pytest.fixture
def build(monkeypatch, capfd, folder):
    """Gives the model's factor, and whether it had to be compiled."""
    monkeypatch.setenv("PLANISH_LOG", "info")

    def build(model, **options):
        capfd.readouterr()
        factor = planish.compile(model, **options).run(X)["y"][0]
        return factor, "import took" in capfd.readouterr().err

    return build


def test_the_second_time_nothing_is_compiled(build, model, folder):
    assert [build(model), build(model), build(model.rename(model.with_name("moved.onnx")))] == [
        (2, True),
        (2, False),
        (2, False),
    ]
    (entry,) = folder.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, entry)] == [0o700, 0o600]


def test_each_option_has_its_own_entry(build, model):
    for options in [
        {},
        {"shapes": {"x": [300]}},
        {"outputs": ["y"]},
        {"precision": "f16"},
        {"targets": "cpu:avx2"},
        {"max_instruction_set": "avx2"},
        {"subgroups": False},
        {"tensor_cores": False},
    ]:
        assert [build(model, **options), build(model, **options)] == [(2, True), (2, False)], options


@pytest.mark.parametrize("external", [False, True])
def test_a_changed_weight_is_seen_though_size_and_time_are_the_same(build, model, external):
    holder = model.with_name("weights.bin") if external else model
    if external:
        onnx.save(onnx.load(model), model, save_as_external_data=True, location=holder.name)
    assert [build(model), build(model)] == [(2, True), (2, False)]
    before = holder.stat()
    holder.write_bytes(holder.read_bytes().replace(np.float32(2).tobytes(), np.float32(3).tobytes(), 1))
    os.utime(holder, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert build(model) == (3, True)
    holder.unlink()
    with pytest.raises(planish.Error, match=holder.name):
        build(model)


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:200] + bytes([b[200] ^ 1]) + b[201:]]
)
def test_a_damaged_entry_is_replaced(build, model, folder, damage):
    build(model)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [build(model), build(model)] == [(2, True), (2, False)]


def test_what_others_can_reach_is_not_used(build, model, folder):
    build(model)
    (entry,) = folder.iterdir()
    entry.chmod(0o666)
    assert [build(model), build(model)] == [(2, True), (2, False)]
    folder.chmod(0o777)
    entry.unlink()
    assert build(model) == (2, True) and not entry.exists()


def test_it_can_be_turned_off_or_moved(build, model, folder, tmp_path, monkeypatch):
    assert build(model, cache=False) == build(model, cache=model / "impossible") == (2, True)
    assert build(model, cache=tmp_path / "other") == (2, True)
    assert build(model, cache=str(tmp_path / "other")) == (2, False)
    assert build(model, cache=tmp_path / "other", dump=tmp_path / "dump") == (2, True)
    monkeypatch.setenv("PLANISH_CACHE", "0")
    assert build(model) == (2, True) and not folder.exists()


def test_the_least_recently_used_go_and_other_files_stay(build, folder, tmp_path):
    a, b, c = (write_scale(tmp_path / f"{factor}.onnx", factor) for factor in (2, 3, 4))
    build(a)
    room = next(folder.iterdir()).stat().st_size * 5 // 2
    (folder / "mine.pln").write_bytes(bytes(2 * room))
    (folder / ".planish-1.tmp").write_bytes(bytes(room))
    in_use = planish.compile(b)
    for path in folder.iterdir():
        os.utime(path, (1, 1))
    assert [build(a), build(c, cache_bytes=room)] == [(2, False), (4, True)]
    assert len(list(folder.iterdir())) == 3 and (folder / "mine.pln").exists()
    assert in_use.run(X)["y"][0] == 3
    assert [build(a), build(b, cache_bytes=10), build(b)] == [(2, False), (3, True), (3, True)]


def test_processes_share_it_while_they_evict_each_other(folder, tmp_path):
    for factor in (2, 3, 4):
        write_scale(tmp_path / f"{factor}.onnx", factor)
    planish.compile(tmp_path / "2.onnx")
    room = next(folder.iterdir()).stat().st_size * 5 // 2
    script = f"""
import numpy, planish
for factor in (2, 3, 4) * 6:
    program = planish.compile(f"{{factor}}.onnx", cache_bytes={room})
    assert (program.run({{"x": numpy.ones(300, "float32")}})["y"] == factor).all()
"""
    processes = [subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert sum(path.stat().st_size for path in folder.iterdir()) <= room


def test_a_recorded_function_is_known_by_its_operations_and_constants(folder, monkeypatch, capfd):
    monkeypatch.setenv("PLANISH_LOG", "info")

    def call(operation, factor):
        weight = np.full(300, factor, np.float32)
        result = planish.jit(lambda x: planish.op(operation, x, weight))(X["x"])[0]
        return result, "import took" in capfd.readouterr().err

    calls = [("add", 2), ("add", 2), ("add", 3), ("multiply", 3)]
    assert [call(*one) for one in calls] == [(3, True), (3, False), (4, True), (3, True)]
