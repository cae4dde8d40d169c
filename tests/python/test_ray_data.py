"""Batch inference on a Ray of the test's own. It runs as a script, since Ray changes its process."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import planish

ROWS = 4000


def processes_of(session):
    """Ray's workers rename themselves, but keep their logs open."""
    for process in Path("/proc").glob("[0-9]*"):
        try:
            files = [str(link.readlink()) for link in (process / "fd").iterdir()]
            if any(name.startswith(session) for name in files):
                yield int(process.name), (process / "cmdline").read_text(), files
        except OSError:
            continue


def assert_only_loopback(session):
    ours = {name for _, _, files in processes_of(session) for name in files}
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6")]
    rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:]]
    addresses = {row[1].partition(":")[0] for row in rows if f"socket:[{row[9]}]" in ours}
    assert addresses and all(
        address.endswith(("0100007F", "0" * 24 + "01000000")) for address in addresses
    ), addresses
    assert not any("dashboard.py" in command for _, command, _ in processes_of(session))


def main(folder):
    import ray

    from planish import ray_data

    x = np.random.default_rng(0).standard_normal((ROWS, 3), np.float32)
    planish.jit(lambda x: {"y": x * 2, "total": x.sum(1)}).record(x).save(folder / "model.pln")
    ray_data.start(num_cpus=2, object_store_memory=80 << 20, _temp_dir=str(folder))
    results = ray_data.predict(
        folder / "model.pln", {"x": x, "id": np.arange(ROWS)}, workers=2, batch_size=50
    )

    batches = []
    for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
        if not batches:
            victims = [pid for pid, command, _ in processes_of(str(folder)) if "MapWorker" in command]
            assert victims
            for pid in victims:
                os.kill(pid, signal.SIGKILL)
        batches.append(batch)
    found = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    order = np.argsort(found["id"])
    assert set(found) == {"id", "y", "total"}
    np.testing.assert_array_equal(found["id"][order], np.arange(ROWS))
    np.testing.assert_array_equal(found["y"][order], x * 2)
    np.testing.assert_allclose(found["total"][order], x.sum(1), atol=1e-6)
    started = [log for log in folder.glob("session_2*/logs/worker-*.out") if "MapWorker" in log.read_text()]
    assert len(started) > 2, "the workers were killed too late to matter"
    assert_only_loopback(str(folder))

    page = (Path(__file__).resolve().parents[2] / "docs/ray.md").read_text()
    os.chdir(folder)
    exec(page.split("```python")[1].split("```")[0], {})

    # As a client of that cluster, with a Dataset that lacks an input.
    script = f"""
import sys, ray
from planish import ray_data
ray_data.start(sys.argv[1])
ray_data.predict("{folder}/model.pln", ray.data.range(4)).take_all()
"""
    address = ray.get_runtime_context().gcs_address
    failed = subprocess.run([sys.executable, "-c", script, address], capture_output=True, text=True)
    assert "input 'x' is missing" in failed.stderr, failed.stderr


def test_a_killed_worker_loses_no_row():
    pytest.importorskip("ray")
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray") as folder:
        subprocess.check_call([sys.executable, __file__, folder], timeout=400)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
