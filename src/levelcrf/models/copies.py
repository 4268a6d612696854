"""Copies of training scans, changed to look like other patients.

A later stage of the cascade learns from the earlier one's mistakes, and a few scans hold only a few mistakes. Turning
and tinting single samples gives no new ones, but a changed copy of a whole scan does.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import ndimage

from levelcrf.features.filters import smooth
from levelcrf.features.probes import jolts
from levelcrf.features.scan import Example
from levelcrf.models.reading import Variety
from levelcrf.volume import Array, Floats

SWELL = (-3.3, 0.7)  # the range of the structure's change of size, in standard deviations of the examples' sizes
WANDER = 0.03  # of the scan's size
BEND = 0.15  # of the structure's radius
SHADING = 0.3
GAMMA = 0.25
FADE = (0.4, 1.2)  # the range of the share of its contrast that a lesion keeps


def changed_copy(example: Example, variety: Variety, rng: np.random.Generator) -> Example:
    """Moved, turned and bent, with the structure shrunk or swollen in its place, and an MRI shaded anew."""
    scan = example.scan
    if not len(points := np.argwhere(example.target > 0)):
        return example
    sources = _sources(points, scan.grid.shape, np.array(scan.spacing), variety, rng)
    flat = slice(int(scan.grid.planar), None)

    def moved(array: Array, order: int) -> Array:
        solid = array.reshape(array.shape[flat])
        return ndimage.map_coordinates(solid, sources[flat], order=order, mode="reflect")

    channels = [moved(channel, 1) for channel in scan.image]
    scan = replace(scan, image=np.stack(channels if scan.ct else [_shaded(c, scan.spacing, rng) for c in channels]))
    if not scan.fills_view:
        scan = replace(scan, body=moved(scan.body, 0), depth=moved(scan.depth, 1))
    return replace(example, scan=scan, target=moved(example.target, 0)) if scan.body.any() else example


def faded_copy(example: Example, rng: np.random.Generator) -> Example:
    """With a lesion that stands out less, or a little more, in each channel. Usual tissue is 0 in a `Scan`."""
    scan, unit = example.scan, min(example.scan.spacing[1:])
    lesion = (1.6 * smooth(example.target > 0, 1.2 * unit, scan.spacing)).clip(0, 1) * scan.body
    lost = 1 - rng.uniform(*FADE, (len(scan.image), 1, 1, 1)).astype(np.float32)
    return replace(
        example, scan=replace(scan, image=scan.image - lost * lesion * smooth(scan.image, unit, scan.spacing))
    )


def _sources(
    points: Array, shape: tuple[int, ...], spacing: Array, variety: Variety, rng: np.random.Generator
) -> Floats:
    """The index that each voxel of the copy is read from, shape (3, z, y, x). `points` are the structure's."""
    free = np.array(shape) > 1
    axes = int(free.sum())
    centre, radius = ball_of(points, spacing, axes)

    def by_axis(values: Array) -> Floats:
        return values.astype(np.float32)[:, None, None, None]

    away = np.indices(shape, np.float32) - by_axis(centre + rng.normal(0, WANDER, 3) * shape * free)
    # A single slice may have been cut at any angle, so it turns further.
    turn = jolts(rng, 1, not free[0], variety.degrees * (1 if free[0] else 2), variety.zoom, mirror=False)[0] * spacing
    away = np.tensordot(turn.astype(np.float32), away, 1)
    bend = np.stack([_waves(shape, max(radius, 8 * spacing.min()), spacing, rng) for _ in shape])
    away += bend * by_axis(BEND * radius * free)
    return swollen(away, radius, axes, variety, rng) / by_axis(spacing) + by_axis(centre)


def ball_of(points: Array, spacing: Array, axes: int) -> tuple[Array, float]:
    """The centre's index, and the radius in millimetres, of a ball that is spread like the points."""
    radius = float(np.linalg.norm(points.std(axis=0) * spacing)) * (1 + 2 / axes) ** 0.5
    return points.mean(axis=0), max(radius, float(spacing.min()))


def swollen(away: Floats, radius: float, axes: int, variety: Variety, rng: np.random.Generator) -> Floats:
    """Where to read, for places `away` from a structure's centre, so that it changes size at random.

    What lies round it keeps its volume, as a heart's wall does. Further out nothing moves.
    """
    new = radius * float(np.exp(variety.sizes * rng.uniform(*SWELL)))
    distance = np.sqrt((away * away).sum(axis=0)).clip(new)
    room = (distance**axes - new**axes + radius**axes) ** (1 / axes) / distance - 1
    return away * (1 + room * np.exp(-(((distance - new) / (2 * radius)) ** 2).clip(0, 20)))


def _shaded(channel: Floats, spacing: tuple[float, ...], rng: np.random.Generator) -> Floats:
    """Under other coils and another grey scale, with the same median and interquartile range."""
    waves = _waves(channel.shape, np.multiply(channel.shape, spacing).max() / 8, np.array(spacing), rng)
    shaded = ((channel - channel.min()) * np.exp(SHADING * waves)) ** float(np.exp(rng.normal(0, GAMMA)))
    some = np.flatnonzero(channel >= min(channel.min() + 1e-3, channel.max()))[::7]  # not the blank round a body
    low, middle, high = np.percentile([channel.ravel()[some], shaded.ravel()[some]], [25, 50, 75], axis=1).tolist()
    return (shaded - middle[1]) * ((high[0] - low[0]) / (high[1] - low[1] + 1e-6)) + middle[0]


def _waves(shape: tuple[int, ...], length: float, spacing: Array, rng: np.random.Generator) -> Floats:
    """Smooth noise with a standard deviation of 1."""
    noise = smooth(rng.standard_normal(shape, np.float32), length, spacing.tolist())
    return noise / max(float(np.sqrt(np.mean(noise**2))), 1e-9)
