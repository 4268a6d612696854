"""A small neural network. Its last hidden layer is the f of the paper's node potential w · f."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from levelcrf.models.descent import descend, layer_of
from levelcrf.stored import Stored, StoredArray
from levelcrf.volume import Array, Floats

BATCH = 256
RULED_OUT = -8.0  # log-odds where no network has looked


class Network(Stored):
    """Rectified linear layers. Each matrix's last row is its bias."""

    layers: tuple[StoredArray, ...]

    def scores(self, rows: Floats) -> Floats:
        """Each class's log-probability, up to a constant for each row."""
        for depth, layer in enumerate(self.layers):
            rows = (np.maximum(rows, 0, out=rows) if depth else rows) @ layer[:-1]
            rows += layer[-1]
        return rows


def against_rivals(scores: Array) -> Floats:
    """From scores of shape (rows, classes): each structure's log-odds against the likeliest other class, by row."""
    by_class = np.ascontiguousarray(scores.T)
    return np.array([by_class[k] - np.delete(by_class, k, axis=0).max(axis=0) for k in range(1, len(by_class))])


def fit_network(
    rows: Floats, labels: Array, chosen: Array, widths: Sequence[int], steps: int, seed: Sequence[int]
) -> Network:
    """Minimise the cross-entropy on the `chosen` rows. `widths` are the hidden layers', and then the classes' count."""
    rng = np.random.default_rng(seed)
    some = rows[rng.choice(chosen, 4096)]
    mean, deviation = some.mean(axis=0), some.std(axis=0)
    scale = np.where(deviation > 1e-4, 1 / np.maximum(deviation, 0.05), 0).astype(np.float32)
    sizes = np.array([rows.shape[1], *widths])
    weights = np.zeros((sizes[:-1] + 1) @ sizes[1:], np.float32)
    layers = [layer_of(weights, sizes, depth) for depth in range(len(widths))]
    for layer in layers:
        layer[:-1] = rng.normal(0, (len(layer) - 1) ** -0.5, layer[:-1].shape)
    batches = rng.choice(chosen, (steps, BATCH))
    descend(weights, sizes, rows, labels.astype(np.int8), batches, mean, scale)
    layers[0][:-1] *= scale[:, None]
    layers[0][-1] -= mean @ layers[0][:-1]
    return Network(layers=tuple(layer.copy() for layer in layers))
