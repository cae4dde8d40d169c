"""Custom drivers, and the choice among devices. test_custom_devices.py runs this."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from mock_devices import DISCRETE, MOCKS, register

import planish
from small_models import assert_lookup, lookup_feeds, write_lookup, write_model, write_unknown_operator

CARD, BUILTIN = MOCKS["card"], MOCKS["builtin"]


@pytest.fixture(autouse=True)
def nothing_is_left():
    yield
    gc.collect()
    for name, mock in MOCKS.items():
        mock.delay_microseconds = mock.refuses_code = mock.is_lost = mock.runs = 0
        planish.set_memory_limit(name, None)
        assert (mock.loaded, mock.allocations, planish.memory_use(name).used_bytes) == (0, 0, 0)


@pytest.fixture(scope="module")
def lookup(tmp_path_factory):
    return write_lookup(tmp_path_factory.mktemp("models") / "lookup.onnx")


@pytest.fixture(scope="module")
def square(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "square.onnx"
    return write_model(path, "square (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }")


def chosen_for(program, n):
    y = program.run({"x": np.ones((n, n), np.float32)})["y"]
    assert (y == n).all()
    return program.selection().device


def why_not(program):
    return {record.device: record.why_not for record in program.selection().devices}


def test_a_custom_device_is_like_any_other(lookup):
    assert "card:0" in planish.devices()
    assert planish.capabilities("card").summary().startswith("card:0: Mock (discrete, 1)")
    program = planish.compile(lookup, "card")
    for n in (3, 0, 700):
        assert_lookup(program.run(lookup_feeds(n)), lookup_feeds(n))
    resident = {name: planish.tensor(x, "builtin").to("card") for name, x in lookup_feeds(5).items()}
    outputs = program.run(resident)
    assert outputs["y"].device == "card:0"
    assert_lookup({name: y.numpy() for name, y in outputs.items()}, lookup_feeds(5))
    assert program.time(resident, 3) > 0
    assert len(program.profile(resident, 3)) == 2
    with pytest.raises(planish.Error, match="'/rows'"):
        program.run(lookup_feeds(3) | {"ids": np.array([0, 1, 9])})
    with pytest.raises(planish.Error, match="card:0 cannot be passed by DLPack"):
        np.from_dlpack(outputs["y"])


def test_a_drivers_failures_are_errors(lookup):
    program = planish.compile(lookup, "card")
    CARD.is_lost = CARD.refuses_code = 1
    with pytest.raises(planish.Error, match="the driver of card:0 failed: the device is lost"):
        program.run(lookup_feeds(3))
    with pytest.raises(planish.Error, match="the code is refused"):
        planish.compile(lookup, "card")
    with pytest.raises(planish.Error, match="it lacks int64, the type of 'ids'"):
        planish.compile(lookup, "floats")
    with pytest.raises(planish.Error, match="its driver reports 1 device"):
        planish.compile(lookup, "card:1")
    CARD.is_lost = 0
    assert_lookup(program.run(lookup_feeds(3)), lookup_feeds(3))


@pytest.mark.parametrize("name", ["card", "cuda", "mps", "auto", "", "a:b", "Card"])
def test_a_driver_needs_a_name_of_its_own(name):
    with pytest.raises(ValueError, match=f"named '{name}'"):
        register(name, DISCRETE)


def test_capabilities_follow_the_driver(lookup, square):
    floats = planish.capabilities("floats")
    assert floats.supports("Add") and not floats.supports("Add", np.int64)
    assert floats.supports("sum") and not floats.supports("argmax")
    assert not planish.capabilities("exotic").jit
    assert planish.can_execute_on(square, "floats")
    assert "int64" in planish.why_cannot_execute_on(lookup, "floats")


def test_small_jobs_stay_on_the_cpu_and_large_ones_leave(square):
    program = planish.compile(square, "auto", order=["cpu", "card"])
    assert program.device == "auto"
    assert (chosen_for(program, 4), CARD.loaded) == ("cpu", 0)
    assert chosen_for(program, 2048) == "card:0"
    cpu, card = program.selection().devices
    assert card.estimated_seconds < cpu.estimated_seconds
    assert (cpu.runs, card.runs) == (1, 1) and card.total_seconds > 0
    assert program.selection().reason.startswith("it takes the least time: cpu ")
    assert chosen_for(program, 4) == "cpu"


def test_transfers_count(tmp_path):
    """A GPU's memory is faster, but not so much as to pay for the way there."""
    model = write_model(tmp_path / "m.onnx", "negate (float[n] x) => (float[n] y) { y = Neg(x) }")
    program = planish.compile(model, "auto", order=["card", "cpu"])
    x = np.ones(4_000_000, np.float32)
    program.run({"x": x})
    assert program.selection().device == "cpu"
    assert program.run({"x": planish.tensor(x, "card")})["y"].device == "card:0"
    assert program.selection().reason == "the tensors are on it"


def test_the_choice_follows_the_tracked_times(square):
    program = planish.compile(square, "auto", order=["builtin", "card"])
    CARD.delay_microseconds = 50_000
    assert [chosen_for(program, 4) for _ in range(6)] == ["card:0"] * 3 + ["builtin:0"] * 3
    assert program.selection().devices[1].predicted_seconds >= 0.05

    CARD.delay_microseconds, BUILTIN.delay_microseconds = 0, 100_000
    assert [chosen_for(program, 4) for _ in range(7)][-3:] == ["card:0"] * 3


def test_a_device_that_lost_is_tried_again(square):
    program = planish.compile(square, "auto", order=["builtin", "card"])
    CARD.delay_microseconds, BUILTIN.delay_microseconds = 2_000, 1_000
    assert any(chosen_for(program, 4) and "being timed" in program.selection().reason for _ in range(5_000))


def test_discrete_comes_before_integrated_and_emulated_never(square):
    records = planish.compile(square, "auto").selection().devices
    names = [record.device for record in records]
    assert names[0] == "cpu" and names.index("card:0") < names.index("builtin:0")
    assert records[names.index("emulated:0")].why_not == "it is emulated on the CPU"


@pytest.mark.parametrize(
    ("preset", "order", "expected"),
    [
        ("prefer_gpu", ["cpu", "rocm", "card"], "card:0"),
        ("in_order", ["rocm", "emulated", "cpu"], "emulated:0"),
        ("low_power", ["card", "cpu"], "cpu"),
    ],
)
def test_presets(square, preset, order, expected):
    program = planish.compile(square, "auto", preset=preset, order=order)
    assert program.device == chosen_for(program, 4) == expected


def test_auto_skips_devices_that_cannot_run_the_program(lookup, square, tmp_path):
    program = planish.compile(lookup, "auto", order=["floats", "exotic", "tpu", "cpu"])
    assert (program.device, program.selection().reason) == ("cpu", "no other device can run the program")
    reasons = why_not(program)
    assert "lacks int64" in reasons["floats:0"] and "abacus" in reasons["exotic:0"]
    assert "no TPU driver" in reasons["tpu:0"]

    planish.compile(square).save(tmp_path / "m.pln")
    program = planish.load(tmp_path / "m.pln", "auto", order=["cpu", "card"])
    CARD.refuses_code = 1
    assert chosen_for(program, 1024) == "cpu"
    assert "the code is refused" in why_not(program)["card:0"]

    with pytest.raises(planish.Error, match="no device can run the program:\n  floats:0: it lacks int64"):
        planish.compile(lookup, "auto", order=["floats", "tpu"])
    with pytest.raises(planish.Error, match="Frobnicate"):
        planish.compile(write_unknown_operator(tmp_path / "odd.onnx"), "auto")


@pytest.mark.parametrize("wanted", ["rocm", "floats", "exotic", "card"])
def test_a_fallback_needs_permission(lookup, wanted):
    CARD.refuses_code = 1
    with pytest.raises(planish.Error):
        planish.compile(lookup, wanted, order=["builtin"])
    program = planish.compile(lookup, wanted, order=["builtin"], allow_fallback=True)
    assert program.device == "builtin:0"
    assert program.selection().reason.startswith(f"it is the fallback for {wanted}:0: ")
    assert_lookup(program.run(lookup_feeds(3)), lookup_feeds(3))
    assert planish.compile(lookup, "emulated", allow_fallback=True).device == "emulated:0"


def test_a_state_stays_on_one_device(tmp_path):
    graph = """count (float[2] total, float[2] x) => (float[2] y, float[2] next) {
        next = Add(total, x)
        y = Neg(next)
    }"""
    model = write_model(tmp_path / "m.onnx", graph)
    program = planish.compile(model, "auto", order=["card", "cpu"], state={"total": "next"})
    assert program.device == "cpu" and "a state stays" in program.selection().reason
    state = program.state(0)
    assert [program.run({"x": np.ones(2, np.float32)}, state)["y"][0] for _ in range(2)] == [-1, -2]


def test_threads_share_a_choosing_program(square):
    program = planish.compile(square, "auto", order=["cpu", "card", "builtin"], threads=1)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda n: chosen_for(program, n), [1, 16, 200] * 100))
    assert sum(record.runs for record in program.selection().devices) == 300


def test_each_device_has_its_own_memory_limit(square):
    program = planish.compile(square, "card")
    planish.set_memory_limit("card", 1 << 20)
    with pytest.raises(planish.Error, match="out of memory on card:0"):
        chosen_for(program, 512)
    assert chosen_for(program, 16) == "card:0"
    assert chosen_for(planish.compile(square), 512) == "cpu"


def test_a_recorded_function_chooses_too():
    square = planish.jit(lambda x: x @ x, "auto", order=["cpu", "card"])
    for n, expected in [(4, "cpu"), (2048, "card:0"), (5, "cpu")]:
        x = np.ones((n, n), np.float32)
        assert (square(x) == n).all()
        assert square.program(x).selection().device == expected
