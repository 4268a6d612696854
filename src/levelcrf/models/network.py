"""A small neural network. Its last hidden layer is the f of the paper's node potential w · f."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from levelcrf.stored import Stored, StoredArray
from levelcrf.volume import Array, Floats

BATCH = 256
RATE = 6e-3
DECAY = 0.05


class Network(Stored):
    """Rectified linear layers. Each matrix's last row is its bias."""

    layers: tuple[StoredArray, ...]

    def scores(self, rows: Floats) -> Floats:
        """Each class's log-probability, up to a constant for each row."""
        return _forward(self.layers, rows)[-1]


def fit_network(
    rows: Floats, labels: Array, chosen: Array, classes: int, hidden: Sequence[int], steps: int, seed: Sequence[int]
) -> Network:
    """Minimise the cross-entropy on the `chosen` rows with AdamW, on a rate that rises and then falls to zero."""
    rng = np.random.default_rng(seed)
    some = rows[rng.choice(chosen, 4096)]
    mean, deviation = some.mean(axis=0), some.std(axis=0)
    scale = np.where(deviation > 1e-4, 1 / np.maximum(deviation, 0.05), 0).astype(np.float32)
    shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise([rows.shape[1], *hidden, classes])]
    # All the weights lie in one vector, so that a step of Adam is a few array operations.
    weights, gradient, momentum, energy = np.zeros((4, sum(a * b for a, b in shapes)), np.float32)
    layers, gradients = _split(weights, shapes), _split(gradient, shapes)
    for layer in layers:
        layer[:-1] = rng.normal(0, (len(layer) - 1) ** -0.5, layer[:-1].shape)
    for step, batch in enumerate(rng.choice(chosen, (steps, BATCH)), 1):
        back_propagate(layers, (rows[batch] - mean) * scale, labels[batch], gradients)
        rate = RATE * min(step / (0.1 * steps), (steps + 1 - step) / (0.9 * steps))
        momentum += 0.1 * (gradient - momentum)
        energy += 0.01 * (gradient * gradient + 1e-16 - energy)
        weights *= 1 - rate * DECAY
        weights -= rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step) * momentum / np.sqrt(energy)
        if step % 64 == 0:  # a dead unit's momentum would decay into denormal numbers, which are slow
            momentum[np.abs(momentum) < 1e-20] = 0
    layers[0][:-1] *= scale[:, None]
    layers[0][-1] -= mean @ layers[0][:-1]
    return Network(layers=tuple(layer.copy() for layer in layers))


def back_propagate(layers: Sequence[Array], rows: Array, labels: Array, gradients: Sequence[Array]) -> None:
    """Fill `gradients` with the slope of the mean cross-entropy."""
    *inputs, scores = _forward(layers, rows)
    by_class = np.ascontiguousarray(scores.T)  # NumPy is slow to reduce along a short last axis
    odds = np.exp(np.maximum(by_class - by_class.max(axis=0), -25))
    error = (odds / odds.sum(axis=0)).T
    error[np.arange(len(rows)), labels] -= 1
    error /= len(rows)
    for depth in reversed(range(len(layers))):
        np.matmul(inputs[depth].T, error, out=gradients[depth][:-1])
        error.sum(axis=0, out=gradients[depth][-1])
        if depth:
            error = (error @ layers[depth][:-1].T) * (inputs[depth] > 0)


def _forward(layers: Sequence[Array], rows: Array) -> list[Array]:
    values = [rows]
    for layer in layers:
        if len(values) > 1:
            np.maximum(values[-1], 0, out=values[-1])
        values.append(values[-1] @ layer[:-1])
        values[-1] += layer[-1]
    return values


def _split(vector: Array, shapes: Sequence[tuple[int, int]]) -> list[Array]:
    parts = np.split(vector, np.cumsum([a * b for a, b in shapes])[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
