"""What the superpixel CRF trains on: slabs of slices, dealt into folds and varied to look like other patients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from levelcrf.augmentation.intensity import random_blur_or_noise, random_enhancement
from levelcrf.core.volume import Array, Floats, bounding_box
from levelcrf.models.base import TrainingSet
from levelcrf.models.vertebra.intensity import FisherProjection, compressed
from levelcrf.preprocessing.scan import Example

THICKNESS = 18.0  # mm
BLOCKS = 3  # the folds of a lone patient


@dataclass(frozen=True, eq=False)
class Slab:
    """Neighbouring slices of one fold. `tones` is `FisherProjection.channels`, compressed."""

    tones: Floats
    target: Array
    spacing: tuple[float, ...]
    fold: int


def slice_folds(training_set: TrainingSet) -> list[Array]:
    """The fold of each slice of each example. A lone patient's are cut into blocks with equal shares of the labels."""
    examples = training_set.examples
    if len(training_set.folds) > 1:
        return [np.full(len(example.target), training_set.fold_of[index]) for index, example in enumerate(examples)]
    labelled = [(example.target > 0).any(axis=(1, 2)) for example in examples]
    passed = np.cumsum(np.concatenate(labelled))
    blocks = np.maximum(passed - 1, 0) * min(BLOCKS, passed[-1]) // passed[-1]
    return np.split(blocks, np.cumsum([len(example.target) for example in examples])[:-1])


def draw_slabs(
    examples: Sequence[Example], folds_of: Sequence[Array], tone: FisherProjection, total: int, rng: np.random.Generator
) -> list[Slab]:
    """Slabs of about `total` slices, spread evenly over the folds. Some are one slice thick, as a scan may be."""
    count = max(fold_of.max() for fold_of in folds_of) + 1
    thick = max(min(round(THICKNESS / examples[0].scan.spacing[0]), max(len(fold_of) for fold_of in folds_of)), 1)
    slabs = []
    for fold in range(count):
        middles = _middles(examples, [fold_of == fold for fold_of in folds_of])
        each = min(max(total // (count * thick), 2), 8 * len(middles))
        for depth, number in [(thick, each), (1, each if thick > 1 else 0)]:
            for place in (np.arange(number) + rng.random()) * len(middles) / max(number, 1):
                index, middle = middles[int(place)]
                own = np.flatnonzero(folds_of[index] == fold)
                first = max(min(middle - depth // 2, own[-1] + 1 - depth), own[0])
                slabs.append(
                    _augmented(examples[index], slice(first, min(first + depth, own[-1] + 1)), tone, fold, rng)
                )
    return slabs


def _middles(examples: Sequence[Example], allowed: Sequence[Array]) -> list[tuple[int, int]]:
    """The slices that hold a structure, and a few of those known to hold none."""
    most = [
        (index, int(number), example.target[number].max())
        for index, example in enumerate(examples)
        for number in np.flatnonzero(allowed[index])
    ]
    full, empty = [(i, n) for i, n, label in most if label > 0], [(i, n) for i, n, label in most if label == 0]
    return sorted(full + empty[:: 3 * len(empty) // max(len(full), 3) + 1])


def _augmented(example: Example, slices: slice, tone: FisherProjection, fold: int, rng: np.random.Generator) -> Slab:
    """Another size, side, bone density, sharpness and noise; now and then a tight crop, or contrast agent."""
    channels, target = tone.channels(example.scan.image[:, slices]), example.target[slices]
    spacing = tuple(np.multiply(example.scan.spacing, np.exp(rng.normal(0, 0.07) + rng.normal(0, 0.04, 3))).tolist())
    if rng.random() < 0.5:
        channels, target = channels[..., ::-1], target[..., ::-1]
    if rng.random() < 0.25:
        box = (slice(None), *bounding_box(target > 0, rng.integers(1, 8, 3).tolist())[1:])
        channels, target = channels[:, *box], target[box]
    channels = np.where(channels > 0, channels * np.float32(np.exp(rng.normal(0, 0.2))), channels)
    if rng.random() < 0.5:
        channels[0] += random_enhancement(channels[0], target, spacing, rng)
    channels = random_blur_or_noise(channels, spacing, rng)
    return Slab(compressed(channels + np.float32(rng.normal(0, 0.04))), target, spacing, fold)
