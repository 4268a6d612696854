"""A multilayer perceptron. Its last hidden layer is the f of the paper's node potential w · f.

It trains in one compiled loop, since its matrices are so small that calling a library would take half the time. There
the weights lie in one vector, layer after layer, and `sizes` counts the inputs and then each layer's units.
"""

from collections.abc import Sequence

import numpy as np
from numba.extending import register_jitable

from levelcrf.core.jit import compiled
from levelcrf.core.stored import Stored, StoredArray
from levelcrf.core.volume import Array, Floats, Mask

RATE = 6e-3
DECAY = 0.05
BATCH = 256
RULED_OUT = -8.0  # logits where no network has looked


@register_jitable
def layer_of(weights: Floats, sizes: Array, depth: int) -> Floats:
    """One layer's matrix, as a view."""
    start = 0
    for earlier in range(depth):
        start += (sizes[earlier] + 1) * sizes[earlier + 1]
    return weights[start : start + (sizes[depth] + 1) * sizes[depth + 1]].reshape(sizes[depth] + 1, sizes[depth + 1])


@compiled
def adamw(
    weights: Floats, sizes: Array, rows: Floats, labels: Array, batches: Array, mean: Floats, scale: Floats
) -> None:
    """AdamW, on a rate that rises and then falls to zero. `mean` and `scale` standardise the rows."""
    steps, count = batches.shape
    gradient, momentum, second_moment = weights * np.float32(0), weights * np.float32(0), weights * np.float32(0)
    inputs, classes = np.empty((count, sizes[0] + 1), np.float32), np.empty(count, np.int8)
    for step in range(1, steps + 1):
        for i in range(count):
            row, into = rows[batches[step - 1, i]], inputs[i]
            for f in range(len(row)):
                into[f] = (row[f] - mean[f]) * scale[f]
            into[-1], classes[i] = 1, labels[batches[step - 1, i]]
        back_propagate(weights, sizes, inputs, classes, gradient)
        rate = RATE * min(step / (0.1 * steps), (steps + 1 - step) / (0.9 * steps))
        kept = np.float32(1 - rate * DECAY)
        step_size = np.float32(rate * (1 - 0.99 ** float(step)) ** 0.5 / (1 - 0.9 ** float(step)))
        for w in range(len(weights)):
            # The small terms keep a dead unit's moments from decaying into denormal numbers, which are slow.
            momentum[w] += np.float32(0.1) * (gradient[w] + np.float32(1e-20) - momentum[w])
            second_moment[w] += np.float32(0.01) * (gradient[w] * gradient[w] + np.float32(1e-16) - second_moment[w])
            weights[w] = kept * weights[w] - step_size * momentum[w] / np.sqrt(second_moment[w])


@compiled
def back_propagate(weights: Floats, sizes: Array, inputs: Floats, classes: Array, gradient: Floats) -> None:
    """Fill `gradient` with the gradient of the mean cross-entropy. The last column of `inputs` is 1, for the bias."""
    count, zero = len(inputs), np.float32(0)
    seen = [inputs]
    values = np.dot(inputs, layer_of(weights, sizes, 0))
    for depth in range(1, len(sizes) - 1):
        active = np.empty((count, sizes[depth] + 1), np.float32)
        for i in range(count):
            for unit in range(values.shape[1]):
                active[i, unit] = max(values[i, unit], zero)
            active[i, -1] = 1
        seen.append(active)
        values = np.dot(active, layer_of(weights, sizes, depth))
    _loss_gradient(values, classes)
    for depth in range(len(sizes) - 2, -1, -1):
        active = seen[depth]
        np.dot(active.T, values, layer_of(gradient, sizes, depth))
        if depth:
            values = np.dot(values, layer_of(weights, sizes, depth)[:-1].T)
            for i in range(count):
                for unit in range(values.shape[1]):
                    values[i, unit] *= np.float32(active[i, unit] > 0)


@compiled
def _loss_gradient(scores: Floats, classes: Array) -> None:
    """Turn scores into the loss's slope along each: the probability less the truth, over the number of rows."""
    for i in range(len(scores)):
        top, total = -np.inf, 0.0
        for k in range(scores.shape[1]):
            top = max(top, scores[i, k])
        for k in range(scores.shape[1]):
            scores[i, k] = np.exp(max(scores[i, k] - top, -25))
            total += scores[i, k]
        for k in range(scores.shape[1]):
            scores[i, k] = (scores[i, k] / total - (k == classes[i])) / len(scores)


class MLP(Stored):
    """Rectified linear layers. Each matrix's last row is its bias."""

    layers: tuple[StoredArray, ...]

    def scores(self, rows: Floats) -> Floats:
        """Each class's log-probability, up to a constant for each row."""
        for depth, layer in enumerate(self.layers):
            rows = (np.maximum(rows, 0, out=rows) if depth else rows) @ layer[:-1]
            rows += layer[-1]
        return rows


def one_vs_best_logits(scores: Array, members: Mask | None = None) -> Floats:
    """From scores with the classes first: each structure's likeliest class, less the likeliest of the others.

    `members` is that of `Classes`. By default each class but the background is a structure.
    """
    scores = np.ascontiguousarray(scores)
    groups = np.eye(len(scores), dtype=bool)[1:] if members is None else members.T
    return np.array([scores[inside].max(axis=0) - scores[~inside].max(axis=0) for inside in groups])


def fit_mlp(rows: Floats, labels: Array, chosen: Array, widths: Sequence[int], steps: int, seed: Sequence[int]) -> MLP:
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
    adamw(weights, sizes, rows, labels.astype(np.int8), batches, mean, scale)
    layers[0][:-1] *= scale[:, None]
    layers[0][-1] -= mean @ layers[0][:-1]
    return MLP(layers=tuple(layer.copy() for layer in layers))
