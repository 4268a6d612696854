"""A very small U-Net for slices, and its training. Images have shape (count, height, width, channels)."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.special import softmax

from levelcrf.core.jit import compiled
from levelcrf.core.parallel import Progress
from levelcrf.core.stored import Stored, StoredArray
from levelcrf.core.volume import Array, Floats
from levelcrf.models.neural.convolution import convolve, convolve_back

WIDTHS = (8, 16, 24, 32, 48)  # of each level, from the finest
MULTIPLE = 2 ** (len(WIDTHS) - 1)  # of which an image's height and width must be
RATE = 0.02
BIAS_RATE = 8e-3
DECAY = 0.05
EASY = 0.97  # the Dice on recent batches, above which training hurries
HURRY = 5
ENTROPY = 5.0  # the weight of the cross-entropy, against 1 for Dice
SOFTENING = 20.0  # pixels added to both sides of Dice's ratio

Tape = list[Callable[[Floats], tuple[Floats, Floats]]]
"""For each layer: from the loss's slope along its results, the slopes along its weights and along its inputs."""


class UNet(Stored):
    """The layers are in the order of use. Each matrix's last row is its bias."""

    layers: tuple[StoredArray, ...]

    def scores(self, images: Floats, tape: Tape | None = None) -> Floats:
        """Each class's log-probability, up to a constant for each pixel."""
        layers = iter(self.layers)
        levels = [_convolved(images, next(layers), 1, tape)]
        for _ in WIDTHS[1:]:
            levels.append(_convolved(_convolved(levels[-1], next(layers), 2, tape), next(layers), 1, tape))
        values = levels.pop()
        while levels:
            coarse = _mixed(values, next(layers), tape).repeat(2, axis=2).repeat(2, axis=1)
            values = _convolved(levels.pop() + coarse, next(layers), 1, tape)
        return _mixed(values, next(layers), tape)

    def slopes(self, images: Floats, classes: Array) -> tuple[Floats, list[Floats]]:
        """The scores, and the slope of the loss along each layer's weights. A class of -1 is unknown."""
        tape: Tape = []
        slopes, skipped = [], []

        def back(errors: Floats) -> Floats:
            slope, errors = tape.pop()(errors)
            slopes.append(slope)
            return errors

        errors = back(_errors(scores := self.scores(images, tape), classes))
        for _ in WIDTHS[1:]:
            skipped.append(errors := back(errors))
            pairs = errors[:, ::2] + errors[:, 1::2]
            errors = back(pairs[:, :, ::2] + pairs[:, :, 1::2])
        while skipped:
            errors = back(back(errors)) + skipped.pop()
        back(errors)
        return scores, slopes[::-1]


def fit_unet(
    batch: Callable[[], tuple[Floats, Array]],
    channels: int,
    classes: int,
    steps: int,
    rng: np.random.Generator,
    progress: Progress,
) -> UNet:
    """Descend on a rate that rises and then falls to zero. An easy task hurries through that in fewer steps.

    Hidden weights take Muon's steps, of which they need about half as many as of Adam's.
    """
    unet = UNet(layers=_first_layers(channels, classes, rng))
    moments = [np.zeros((2, *layer.shape), np.float32) for layer in unet.layers]
    step, done, overlap = 0, 0.0, np.zeros(2)
    while (done := done + (HURRY if overlap[0] > EASY * overlap[1] else 1) / steps) < 1:
        if step % 20 == 0:
            progress(done, "Learning")
        step, share = step + 1, min(done / 0.1, (1 - done) / 0.9)
        images, truth = batch()
        scores, slopes = unet.slopes(images, truth)
        overlap = 0.95 * overlap + _overlap(scores, truth)
        length = max(sum(float(np.vdot(slope, slope)) for slope in slopes) ** 0.5, 1.0)
        for layer, slope, moment in zip(unet.layers, slopes, moments, strict=True):
            hidden = 0 if layer is unet.layers[-1] else len(layer) - 1
            _descend(layer, slope, moment, hidden, length, share, step)
    return unet


def _first_layers(channels: int, classes: int, rng: np.random.Generator) -> tuple[Floats, ...]:
    shapes: list[Sequence[int]] = [(9 * channels, WIDTHS[0])]
    for fine, coarse in pairwise(WIDTHS):
        shapes += [(9 * fine, coarse), (9 * coarse, coarse)]
    for coarse, fine in pairwise(WIDTHS[::-1]):
        shapes += [(coarse, fine), (9 * fine, fine)]
    layers = [np.pad(rng.normal(0, (1.6 / rows) ** 0.5, (rows, units)), ((0, 1), (0, 0))) for rows, units in shapes]
    last = rng.normal(0, 0.15, (WIDTHS[0] + 1, classes))
    last[-1] = [3, *[0] * (classes - 1)]  # most pixels are background
    return tuple(layer.astype(np.float32) for layer in (*layers, last))


def _convolved(images: Floats, layer: Floats, stride: int, tape: Tape | None) -> Floats:
    if len(layer) != 9 * images.shape[3] + 1:  # the compiled loops do not check
        raise ValueError("a layer does not fit its inputs")
    results = convolve(images, layer, stride)
    if tape is not None:
        tape.append(partial(convolve_back, images, layer, stride, results, further=bool(tape)))
    return results


def _mixed(images: Floats, layer: Floats, tape: Tape | None) -> Floats:
    """Each pixel's channels, mixed linearly."""
    rows = images.reshape(-1, images.shape[3])

    def back(errors: Floats) -> tuple[Floats, Floats]:
        errors = errors.reshape(len(rows), -1)
        slope = np.vstack([rows.T @ errors, np.ones(len(rows), np.float32) @ errors])
        return slope, (errors @ layer[:-1].T).reshape(images.shape)

    if tape is not None:
        tape.append(back)
    return (rows @ layer[:-1] + layer[-1]).reshape(*images.shape[:3], -1)


def _errors(scores: Floats, classes: Array) -> Floats:
    """The slope of the cross-entropy less each image's soft Dice, which makes a small structure count like a large."""
    by_class = np.ascontiguousarray(np.moveaxis(scores, 3, 0))
    probabilities = softmax(np.maximum(by_class - by_class.max(axis=0), -25), axis=0) * (classes >= 0)
    truth = classes == np.arange(len(probabilities))[:, None, None, None]
    sizes = (probabilities + truth).sum(axis=(2, 3), keepdims=True) + SOFTENING
    dice = (2 * (probabilities * truth).sum(axis=(2, 3), keepdims=True) + SOFTENING) / sizes
    pull = (dice - np.float32(2) * truth) / (sizes * len(classes) * (len(probabilities) - 1))
    pull[0] = 0
    errors = probabilities * (pull - (probabilities * pull).sum(axis=0)) + ENTROPY / classes.size * (
        probabilities - truth
    )
    return np.stack(list(errors), axis=3)


def _overlap(scores: Floats, classes: Array) -> Array:
    """The two sides of Dice's ratio, over all the structures and images."""
    found = scores.argmax(axis=3) * (classes >= 0)
    return np.array([2 * np.sum((found == classes) & (found > 0)), np.sum(found > 0) + np.sum(classes > 0)])


@compiled
def _descend(layer: Floats, slope: Floats, moment: Floats, hidden: int, length: float, share: float, step: int) -> None:
    """The first `hidden` rows take Muon's step, and the rest Adam's. `share` is of the full rate."""
    momentum, energy, ahead = moment[0], moment[1], np.empty((hidden, layer.shape[1]), np.float32)
    stride, total = share * BIAS_RATE * (1 - 0.99 ** float(step)) ** 0.5 / (1 - 0.9 ** float(step)), 0.0
    for i in range(len(layer)):
        for j in range(layer.shape[1]):
            pull = slope[i, j] / length + 1e-9  # the small term keeps denormal numbers away, which are slow
            momentum[i, j] += 0.1 * (pull - momentum[i, j])
            if i < hidden:
                ahead[i, j] = pull + 9 * momentum[i, j]
                total += ahead[i, j] ** 2
            else:
                energy[i, j] += 0.01 * (pull * pull - energy[i, j])
                layer[i, j] -= stride * momentum[i, j] / (np.sqrt(energy[i, j]) + 1e-8)
    if hidden:
        ahead *= np.float32(total**-0.5)
        for _ in range(4):  # Newton-Schulz steps, which bring every singular value near 1
            square = np.dot(ahead.T, ahead)
            factor = np.float32(2.0315) * np.dot(square, square) - np.float32(4.775) * square
            for j in range(len(factor)):
                factor[j, j] += 3.4445
            ahead = np.dot(ahead, factor)
        for i in range(hidden):
            for j in range(layer.shape[1]):
                layer[i, j] -= share * RATE * (DECAY * layer[i, j] + ahead[i, j])
