"""Scans without their lesion, and with more of them.

Every training scan has one lesion, so a model would learn that the most suspicious place is always one, and that no
second place ever is.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from levelcrf.augmentation.intensity import random_lesion_contrast
from levelcrf.augmentation.settings import AugmentationSettings
from levelcrf.core.volume import bounding_box
from levelcrf.filters.gaussian import gaussian
from levelcrf.preprocessing.normalisation import standardised
from levelcrf.preprocessing.scan import Example

PASTED = 12  # tries at adding a lesion to a copy
OPPOSITE = 0.4  # the share of them that are made across from the real one
SMALLEST = 2.2  # the radius of one, in voxels
LARGEST = 0.45  # and against its own


def are_lesions(examples: Sequence[Example]) -> bool:
    """Whether the labels lie on one side of a symmetric body in some patients, and on the other side in others."""
    labelled = [example for example in examples if not example.sparse and example.target.max() > 0]
    if len(labelled) < 2 or any(example.scan.fills_view for example in labelled):
        return False
    sides, alone = [], []
    for example in labelled:
        inside, lateral = example.target > 0, example.scan.lateral
        other = example.scan.mirrored(inside)
        sides.append(np.nonzero(inside)[lateral].mean() > np.nonzero(other)[lateral].mean())
        alone.append((inside & other).sum() < 0.3 * inside.sum())
    # A pair of organs, or one near the middle, is off the midline by less than its own spread.
    off = [side for side, apart, example in zip(sides, alone, labelled, strict=True) if apart and _is_aside(example)]
    return 2 * len(off) > len(labelled) and 0.1 < np.mean(off) < 0.9


def random_lesions(example: Example, healthy: bool, ranges: AugmentationSettings, rng: np.random.Generator) -> Example:
    """A copy of one example: healthy, or else with its lesion faded and with small ones of the same patient added."""
    if healthy:
        return without_lesion(example)
    donor = example = example if example.scan.ct else random_lesion_contrast(example, ranges, rng)
    for _ in range(PASTED):
        example = with_pasted_lesion(example, donor, rng)
    return example


def without_lesion(example: Example) -> Example:
    """With the other side's tissue in its place. What of the lesion lies on both sides stays."""
    scan, inside, unit = example.scan, example.target > 0, min(example.scan.spacing[1:])
    around = (8 * gaussian(inside, 3 * unit, scan.spacing)).clip(0, 1)
    # The lesion's own side is filled, and the other is left as it is.
    share = around * (around >= scan.mirrored(around)) * (scan.body & scan.mirrored(scan.body))
    image = scan.image + share * (scan.mirrored(scan.image) - scan.image)
    if not scan.ct:
        image = np.stack(
            [standardised(channel, channel[scan.body & (channel > channel.min() + 0.1)]) for channel in image]
        )
    target = np.where(share > 0.5, scan.mirrored(example.target), example.target)
    return replace(example, scan=replace(scan, image=image), target=target)


def with_pasted_lesion(example: Example, donor: Example, rng: np.random.Generator) -> Example:
    """With a shrunken copy of the donor's lesion, at about its depth in the body and clear of any other."""
    scan, points = example.scan, np.argwhere(donor.target > 0)
    if not len(points):
        return example
    free = np.array(scan.grid.shape) > 1
    centre = points.mean(axis=0)
    size = len(points) / (np.pi if scan.grid.planar else 4 / 3 * np.pi)
    least = min(SMALLEST / size ** (1 / free.sum()), 1)
    shrink = np.exp(rng.uniform(np.log(least), np.log(max(least, LARGEST))))
    # Opposite another lesion, symmetry would hide it.
    opposite = scan.mirrored(donor.target > 0) if rng.random() < OPPOSITE else True
    deep = np.argwhere(opposite & (scan.depth >= max(np.percentile(scan.depth[*points.T], 25), 0.15)))
    if not len(deep):
        return example
    at = rng.choice(deep)
    box = bounding_box(donor.target > 0, round(1.2 / shrink))
    corner, ends = np.array([(part.start, part.stop) for part in box]).T
    reach = np.ceil(shrink * np.maximum(centre - corner, ends - centre)).astype(int) * free
    into = tuple(slice(max(a - r, 0), min(a + r + 1, n)) for a, r, n in zip(at, reach, scan.grid.shape, strict=True))
    sources = ((np.mgrid[into].T - at) * rng.choice([-1, 1], 3) / shrink + (centre - corner) * free).T

    # Blurred first, as a scanner would blur a lesion so small.
    inside = donor.target[box] > 0
    blurred = gaussian(np.concatenate([inside[None], donor.scan.image[:, *box] * inside]), 0.3 / shrink, (1, 1, 1))
    share, *values = (ndimage.map_coordinates(one, sources, order=1) * scan.body[into] for one in blurred)
    pasted = np.where(share > 0.5, ndimage.map_coordinates(donor.target[box], sources, order=0), 0).clip(0)
    if not pasted.any() or (example.target[into][ndimage.binary_dilation(pasted > 0, iterations=3)] > 0).any():
        return example
    image, target = scan.image.copy(), example.target.copy()
    image[:, *into] = (1 - share) * image[:, *into] + values
    target[into] = np.where(pasted > 0, pasted, target[into])
    near = np.argwhere(ndimage.binary_dilation(pasted > 0)) + np.array([part.start for part in into])
    emphasis = np.concatenate([example.emphasis, rng.choice(near, 200)])
    return replace(example, scan=replace(scan, image=image), target=target, emphasis=emphasis)


def _is_aside(example: Example) -> bool:
    places, body = (np.nonzero(mask)[example.scan.lateral] for mask in (example.target > 0, example.scan.body))
    return bool(abs(places.mean() - body.mean()) > places.std())
