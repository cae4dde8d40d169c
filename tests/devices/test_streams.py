"""Runs that are queued on the caller's stream. A device without streams runs them at once."""

import numpy as np
import pytest

import planish
from small_models import assert_lookup, lookup_feeds, write_lookup


@pytest.mark.parametrize("device", planish.devices())
def test_queued_runs_keep_apart_and_report_their_faults(device, tmp_path):
    program = planish.compile(write_lookup(tmp_path / "m.onnx"), device)

    def start(feeds):
        return program.run_async({name: planish.tensor(x, device) for name, x in feeds.items()})

    runs = {n: start(lookup_feeds(n)) for n in (5, 0, 900, 6)}
    for n, run in runs.items():
        assert_lookup(
            {name: planish.tensor(y).numpy() for name, y in run.synchronize().items()}, lookup_feeds(n)
        )
    assert_lookup(program.run_async(lookup_feeds(2)).synchronize(), lookup_feeds(2))
    with pytest.raises(planish.Error, match="'/rows'"):
        start(lookup_feeds(1) | {"ids": np.array([9])}).synchronize()


def test_the_cpu_takes_no_stream(tmp_path):
    with pytest.raises(planish.Error, match="has none"):
        planish.compile(write_lookup(tmp_path / "m.onnx")).run_async(lookup_feeds(2), stream=8)
