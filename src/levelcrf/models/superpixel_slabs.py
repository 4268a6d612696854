"""What the superpixel CRF trains on: slabs of slices, dealt into folds and varied to look like other patients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from levelcrf.features.filters import smooth
from levelcrf.features.scan import Example
from levelcrf.features.tone import Tone, compressed
from levelcrf.models.learner import Syllabus
from levelcrf.volume import Array, Floats, bounding_box

THICKNESS = 18.0  # mm
SLICES = 400  # in all the slabs together, which bounds the work however many scans there are
BLOCKS = 3  # the folds of a lone patient


@dataclass(frozen=True, eq=False)
class Slab:
    """Neighbouring slices of one fold. `tones` is `Tone.channels`, compressed."""

    tones: Floats
    target: Array
    spacing: tuple[float, ...]
    fold: int


def slice_folds(syllabus: Syllabus) -> list[Array]:
    """The fold of each slice of each example. A lone patient's are cut into blocks with equal shares of the labels."""
    examples = syllabus.examples
    if len(syllabus.folds) > 1:
        return [np.full(len(example.target), syllabus.home[index]) for index, example in enumerate(examples)]
    labelled = [(example.target > 0).any(axis=(1, 2)) for example in examples]
    passed = np.cumsum(np.concatenate(labelled))
    blocks = np.maximum(passed - 1, 0) * min(BLOCKS, passed[-1]) // passed[-1]
    return np.split(blocks, np.cumsum([len(example.target) for example in examples])[:-1])


def draw_slabs(examples: Sequence[Example], homes: Sequence[Array], tone: Tone, rng: np.random.Generator) -> list[Slab]:
    """Slabs spread evenly over each fold's slices. Some are one slice thick, as a scan may be."""
    count = max(home.max() for home in homes) + 1
    thick = max(min(round(THICKNESS / examples[0].scan.spacing[0]), max(len(home) for home in homes)), 1)
    slabs = []
    for fold in range(count):
        middles = _middles(examples, [home == fold for home in homes])
        each = min(max(SLICES // (count * thick), 2), 8 * len(middles))
        for depth, number in [(thick, each), (1, each if thick > 1 else 0)]:
            for place in (np.arange(number) + rng.random()) * len(middles) / max(number, 1):
                index, middle = middles[int(place)]
                own = np.flatnonzero(homes[index] == fold)
                first = max(min(middle - depth // 2, own[-1] + 1 - depth), own[0])
                slabs.append(_varied(examples[index], slice(first, min(first + depth, own[-1] + 1)), tone, fold, rng))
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


def _varied(example: Example, slices: slice, tone: Tone, fold: int, rng: np.random.Generator) -> Slab:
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
        channels[0] += _enhancement(channels[0], target, spacing, rng)
    if rng.random() < 0.35:
        channels = smooth(channels, rng.uniform(0.5, 1.1), spacing)
    else:
        grain = smooth(rng.standard_normal(channels.shape, np.float32), 0.5, spacing)
        channels += rng.uniform(0, 0.3) * grain / max(float(grain.std()), 0.1)
    return Slab(compressed(channels + np.float32(rng.normal(0, 0.04))), target, spacing, fold)


def _enhancement(blend: Floats, target: Array, spacing: Sequence[float], rng: np.random.Generator) -> Floats:
    """Bright columns in the soft tissue, as the aorta and the kidneys are with contrast agent."""
    places = np.indices(blend.shape[1:]).T * spacing[1:]
    columns = np.zeros(blend.shape[1:], np.float32)
    for _ in range(4):
        middle, radii = rng.random(2) * places[-1, -1], rng.uniform(8, 20) * rng.uniform(0.8, 1.25, 2)
        columns[(((places - middle) / radii) ** 2).sum(axis=-1).T < 1] = rng.uniform(0.2, 0.9)
    clear = ~ndimage.maximum_filter((target > 0).any(axis=0), 3)
    return smooth(columns * (clear & (np.abs(smooth(blend, 1.5, spacing)) < 0.4)), 0.7, spacing)
