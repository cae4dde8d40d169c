"""Trains a small convolutional network on scikit-learn's digits. An argument names the device."""

import sys
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import planish


def digits() -> tuple[Any, Any]:
    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))
    return (data.images[order, None] / 16).astype(np.float32), data.target[order]


def classify(weights: dict[str, Any], statistics: Any, images: Any, training: bool) -> tuple[Any, Any]:
    x = planish.conv(images, weights["first"], padding=1)
    if training:
        x, *statistics = planish.batch_norm_training(
            x, statistics[0], statistics[1], weights["scale"], weights["shift"]
        )
    else:
        x = planish.batch_norm(x, statistics[0], statistics[1], weights["scale"], weights["shift"])
    x = planish.conv(planish.relu(x), weights["second"], weights["second_bias"], padding=1)
    x = planish.max_pool(planish.relu(x), 2).reshape(images.shape[0], -1)
    return x @ weights["last"].T + weights["last_bias"], statistics


def loss(weights: dict[str, Any], statistics: Any, images: Any, labels: Any) -> tuple[Any, Any]:
    logits, statistics = classify(weights, statistics, images, training=True)
    return planish.cross_entropy(logits, labels), statistics


def make_trainer(device: str | None = None) -> planish.Trainer:
    generator = np.random.default_rng(0)

    def drawn(*shape: int) -> Any:
        return (generator.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    ones, zeros = np.ones(16, np.float32), np.zeros(16, np.float32)
    weights = {
        "first": drawn(16, 1, 3, 3),
        "scale": ones,
        "shift": zeros,
        "second": drawn(32, 16, 3, 3),
        "second_bias": np.zeros(32, np.float32),
        "last": drawn(10, 512),
        "last_bias": np.zeros(10, np.float32),
    }
    return planish.Trainer(loss, weights, planish.Adam(3e-3), device, buffers=[zeros, ones])


if __name__ == "__main__":
    images, labels = digits()
    trainer = make_trainer(*sys.argv[1:2])
    for epoch in range(10):
        losses = [trainer.step(images[i : i + 64], labels[i : i + 64]) for i in range(0, 1408, 64)]
        print(f"epoch {epoch + 1}: loss {np.mean(losses):.4f}")
    logits, _ = planish.jit(classify)(trainer.parameters, trainer.buffers, images[1408:], training=False)
    print(f"right on unseen digits: {np.mean(logits.argmax(1) == labels[1408:]):.1%}")
