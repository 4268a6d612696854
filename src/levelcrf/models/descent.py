"""Training a network as one compiled loop. Its matrices are so small that calling NumPy would take half the time.

All the weights lie in one vector, layer after layer. `sizes` counts the inputs, and then each layer's units.
"""

import numpy as np
from numba.extending import register_jitable

from levelcrf.compiled import compiled
from levelcrf.volume import Array, Floats

RATE = 6e-3
DECAY = 0.05


@register_jitable
def layer_of(weights: Floats, sizes: Array, depth: int) -> Floats:
    """One layer's matrix, as a view."""
    start = 0
    for earlier in range(depth):
        start += (sizes[earlier] + 1) * sizes[earlier + 1]
    return weights[start : start + (sizes[depth] + 1) * sizes[depth + 1]].reshape(sizes[depth] + 1, sizes[depth + 1])


@compiled
def descend(
    weights: Floats, sizes: Array, rows: Floats, labels: Array, batches: Array, mean: Floats, scale: Floats
) -> None:
    """AdamW, on a rate that rises and then falls to zero. `mean` and `scale` standardise the rows."""
    steps, count = batches.shape
    gradient, momentum, energy = weights * np.float32(0), weights * np.float32(0), weights * np.float32(0)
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
        stride = np.float32(rate * (1 - 0.99 ** float(step)) ** 0.5 / (1 - 0.9 ** float(step)))
        for w in range(len(weights)):
            # The small terms keep a dead unit's moments from decaying into denormal numbers, which are slow.
            momentum[w] += np.float32(0.1) * (gradient[w] + np.float32(1e-20) - momentum[w])
            energy[w] += np.float32(0.01) * (gradient[w] * gradient[w] + np.float32(1e-16) - energy[w])
            weights[w] = kept * weights[w] - stride * momentum[w] / np.sqrt(energy[w])


@compiled
def back_propagate(weights: Floats, sizes: Array, inputs: Floats, classes: Array, gradient: Floats) -> None:
    """Fill `gradient` with the slope of the mean cross-entropy. The last column of `inputs` is 1, for the bias."""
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
    _to_errors(values, classes)
    for depth in range(len(sizes) - 2, -1, -1):
        active = seen[depth]
        np.dot(active.T, values, layer_of(gradient, sizes, depth))
        if depth:
            values = np.dot(values, layer_of(weights, sizes, depth)[:-1].T)
            for i in range(count):
                for unit in range(values.shape[1]):
                    values[i, unit] *= np.float32(active[i, unit] > 0)


@compiled
def _to_errors(scores: Floats, classes: Array) -> None:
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
