"""Trainers against PyTorch's optimisers, and their saved state."""

import subprocess
import sys

import mock_cuda
import numpy as np
import pytest
import safetensors.numpy
import torch
from recorded import assert_same, random

import planish as pl


def loss_of(parameters, x, labels):
    return pl.cross_entropy(pl.tanh(x @ parameters["hidden"]) @ parameters["last"], labels)


START = {"hidden": random(4, 6), "last": random(6, 3)}
BATCH = random(10, 4), np.arange(10) % 3


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("Adam", {"weight_decay": 0.1}),
        ("AdamW", {}),
    ],
)
def test_updates_are_pytorchs(device, name, settings):
    trainer = pl.Trainer(loss_of, START, getattr(pl, name)(0.05, **settings), device)
    theirs = {key: torch.tensor(x, requires_grad=True) for key, x in START.items()}
    optimizer = getattr(torch.optim, name)(theirs.values(), 0.05, **settings)
    for step in range(12):
        x, labels = (part[: 10 - step % 3] for part in BATCH)
        trainer.learning_rate = optimizer.param_groups[0]["lr"] = 0.05 / (1 + step)
        optimizer.zero_grad()
        logits = (torch.tensor(x) @ theirs["hidden"]).tanh() @ theirs["last"]
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(labels))
        loss.backward()
        optimizer.step()
        assert trainer.step(x, labels) == pytest.approx(loss.item(), 1e-5)
    assert_same(trainer.parameters, {key: x.detach().numpy() for key, x in theirs.items()})


def test_a_saved_state_resumes_exactly(tmp_path):
    first, second = (pl.Trainer(loss_of, START, pl.AdamW(0.1), mixed_precision="float16") for _ in range(2))
    for _ in range(5):
        first.step(*BATCH)
    first.save(tmp_path / "state.safetensors")
    stored = safetensors.numpy.load_file(tmp_path / "state.safetensors")
    np.testing.assert_equal(stored, first.state())
    safetensors.numpy.save_file(stored, tmp_path / "state.safetensors", {"from": "elsewhere"})
    second.load(tmp_path / "state.safetensors")
    assert [first.step(*BATCH) for _ in range(3)] == [second.step(*BATCH) for _ in range(3)]
    np.testing.assert_equal(first.state(), second.state())


def test_a_failure_leaves_the_state(device, tmp_path):
    trainer, path = pl.Trainer(loss_of, START, pl.Adam(), device), tmp_path / "state.safetensors"
    trainer.save(path)
    whole = path.read_bytes()
    trainer.step(*BATCH)
    before = trainer.state()
    with pytest.raises(pl.Error, match="cross_entropy: an index is out of range"):
        trainer.step(BATCH[0], BATCH[1] + 1)
    wider = pl.Trainer(loss_of, START | {"last": random(6, 4)}, pl.Adam())
    for write, message in [
        (wider.save, r"'last' is F32 \[6, 4\], but must be F32 \[6, 3\]"),
        (pl.Trainer(loss_of, START, pl.SGD()).save, "it has no tensor 'optimizer/moment1/hidden'"),
        (lambda path: path.write_bytes(whole[:-1]), "it lacks the bytes of 'optimizer/steps'"),
        (lambda path: path.write_bytes(whole[:30]), "it is cut short"),
        (lambda path: path.write_bytes(b"\2\0\0\0\0\0\0\0{{"), "parse error"),
    ]:
        write(path)
        with pytest.raises(pl.Error, match=message):
            trainer.load(path)
    np.testing.assert_equal(trainer.state(), before)


def test_mixed_precision_skips_overflows_and_keeps_small_updates(device):
    seen = []

    def loss(w, x):
        seen.append(w.dtype)
        return (w * x).astype(np.float32).sum()

    trainer = pl.Trainer(loss, np.ones(2, np.float32), pl.SGD(1e-6), device, mixed_precision="float16")
    for _ in range(5):
        trainer.step(np.array([4, 1], np.float32))
    state = trainer.state()
    steps = state["optimizer/steps"]
    assert 0 < steps < 5
    assert (seen[0], state["optimizer/loss_scale"]) == (np.float16, 65536 / 2 ** (5 - steps))
    np.testing.assert_allclose(trainer.parameters, [1 - 4e-6 * steps, 1 - 1e-6 * steps], rtol=2e-7)


def test_memory_is_estimated_beforehand():
    x, start = random(512, 256), random(256, 256)
    before = pl.memory_use("cpu").used_bytes
    trainer = pl.Trainer(lambda w, x: pl.tanh(x @ w).sum(), start, pl.Adam())
    estimate = trainer.estimate_memory(x)
    trainer.step(x)
    assert pl.memory_use("cpu").used_bytes - before == pytest.approx(estimate, 0.01)


@pytest.mark.parametrize("mixed_precision", [None, "float16"])
def test_one_kernel_updates_a_parameter_and_its_moments_in_place(device, mixed_precision):
    start, x = random(300, 300), random(300, 300)
    before = pl.memory_use(device).used_bytes
    optimizer = pl.Adam(weight_decay=0.1)
    trainer = pl.Trainer(
        lambda w, x: pl.sin(w * x).mean(), start, optimizer, device, mixed_precision=mixed_precision
    )
    resident = pl.tensor(x, device)
    trainer.step(resident)
    # The parameter, two moments, its gradient, the batch, and room for what the loss stores.
    assert pl.memory_use(device).used_bytes - before < 6.5 * start.nbytes
    program = trainer.program(resident)
    feeds = zip(
        (spec.name for spec in program.inputs), [*trainer.state().values(), np.float32(0), x], strict=True
    )
    assert sum(step["bytes"] >= 4 * start.nbytes for step in program.profile(dict(feeds), 1)) == 1


def test_updates_that_read_other_parts_of_the_state(device):
    """Each gradient here is a view of the other parameter, and the buffers trade places."""

    def loss(w, buffers):
        return (w[0] * w[1].T).sum(), [buffers[1][::-1], buffers[0] + w[0], buffers[2].T]

    a, b, *buffers = (random(70, 70) for _ in range(5))
    trainer = pl.Trainer(loss, [a, b], pl.SGD(0.5), device, buffers=buffers)
    for _ in range(3):
        trainer.step()
        a, b, buffers = a - b.T / 2, b - a.T / 2, loss([a, b], buffers)[1]
    assert_same([trainer.parameters, trainer.buffers], [[a, b], buffers])


@pytest.mark.parametrize(
    ("parameters", "optimizer", "message"),
    [
        ({}, pl.SGD(), "no parameters"),
        ({"w": np.arange(3)}, pl.SGD(), "parameter 'w' is int64"),
        (START, pl.Adam(beta1=1), "a beta must be"),
        (START, pl.SGD(float("nan")), "the learning rate cannot be"),
    ],
)
def test_refusals(parameters, optimizer, message):
    with pytest.raises(pl.Error, match=message):
        pl.Trainer(loss_of, parameters, optimizer)


def test_the_digits_example_learns_as_pytorch_does(pytestconfig, monkeypatch):
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "examples")
    import train_digits

    images, labels = (part[:64] for part in train_digits.digits())
    trainer, nn = train_digits.make_trainer(), torch.nn
    layers = [
        nn.Conv2d(1, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
    ]
    theirs = nn.Sequential(*layers, nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(512, 10))
    for parameter, ours in zip(theirs.parameters(), trainer.parameters.values(), strict=True):
        parameter.data = torch.tensor(ours)
    optimizer = torch.optim.Adam(theirs.parameters(), trainer.learning_rate)
    for _ in range(15):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(theirs(torch.tensor(images)), torch.tensor(labels))
        loss.backward()
        optimizer.step()
        assert trainer.step(images, labels) == pytest.approx(loss.item(), 2e-3)
    np.testing.assert_allclose(
        trainer.buffers, [layers[1].running_mean, layers[1].running_var], rtol=1e-3, atol=1e-4
    )

    printed = subprocess.check_output([sys.executable, train_digits.__file__], text=True)
    assert float(printed.split()[-1].removesuffix("%")) >= 97


@pytest.mark.parametrize("is_on", [True, False])
def test_tensor_cores_can_be_switched_off(tmp_path, is_on):
    script = f"""
import numpy as np, planish as pl
start = {{"w": np.ones((64, 64), "float32")}}
trainer = pl.Trainer(
    lambda p, x: pl.tanh(x @ p["w"]).sum(), start, pl.SGD(0.1), "cuda",
    mixed_precision="bfloat16", tensor_cores={is_on}, cache="kept",
)
trainer.step(np.ones((32, 64), "float32"))
"""
    mock_cuda.run(script, tmp_path)
    code = b"".join(file.read_bytes() for file in (tmp_path / "kept").rglob("*.pln"))
    assert b".entry" in code
    assert (b"mma.sync" in code) == is_on
