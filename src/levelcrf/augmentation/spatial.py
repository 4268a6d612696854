"""Spatial augmentation: affine and elastic warps, and changing a structure's size."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from levelcrf.augmentation.intensity import random_bias_field, smooth_noise
from levelcrf.augmentation.settings import AugmentationSettings
from levelcrf.core.volume import Array, Floats
from levelcrf.preprocessing.scan import Example


def random_warp(example: Example, augmentation: AugmentationSettings, rng: np.random.Generator) -> Example:
    """Moved, turned and bent, with the structure shrunk or swollen in its place, and an MRI shaded anew."""
    scan = example.scan
    if not len(points := np.argwhere(example.target > 0)):
        return example
    sources = _sources(points, scan.grid.shape, np.array(scan.spacing), augmentation, rng)
    flat = slice(int(scan.grid.planar), None)

    def moved(array: Array, order: int) -> Array:
        solid = array.reshape(array.shape[flat])
        return ndimage.map_coordinates(solid, sources[flat], order=order, mode="reflect")

    channels = [moved(channel, 1) for channel in scan.image]
    scan = replace(
        scan,
        image=np.stack(
            channels if scan.ct else [random_bias_field(c, scan.spacing, augmentation, rng) for c in channels]
        ),
    )
    if not scan.fills_view:
        scan = replace(scan, body=moved(scan.body, 0), depth=moved(scan.depth, 1))
    return replace(example, scan=scan, target=moved(example.target, 0)) if scan.body.any() else example


def _sources(
    points: Array, shape: tuple[int, ...], spacing: Array, augmentation: AugmentationSettings, rng: np.random.Generator
) -> Floats:
    """The index that each voxel of the copy is read from, shape (3, z, y, x). `points` are the structure's."""
    free = np.array(shape) > 1
    axes = int(free.sum())
    centre, radius = ball_of(points, spacing, axes)

    def by_axis(values: Array) -> Floats:
        return values.astype(np.float32)[:, None, None, None]

    away = np.indices(shape, np.float32) - by_axis(
        centre + rng.normal(0, augmentation.warp_translation, 3) * shape * free
    )
    # A single slice may have been cut at any angle, so it turns further.
    turn = (
        random_affine(
            rng, 1, not free[0], augmentation.degrees * (1 if free[0] else 2), augmentation.zoom, mirror=False
        )[0]
        * spacing
    )
    away = np.tensordot(turn.astype(np.float32), away, 1)
    bend = np.stack([smooth_noise(shape, max(radius, 8 * spacing.min()), spacing, rng) for _ in shape])
    away += bend * by_axis(augmentation.elastic * radius * free)
    return scale_structure(away, radius, axes, augmentation, rng) / by_axis(spacing) + by_axis(centre)


def ball_of(points: Array, spacing: Array, axes: int) -> tuple[Array, float]:
    """The centre's index, and the radius in millimetres, of a ball that is spread like the points."""
    radius = float(np.linalg.norm(points.std(axis=0) * spacing)) * (1 + 2 / axes) ** 0.5
    return points.mean(axis=0), max(radius, float(spacing.min()))


def scale_structure(
    away: Floats, radius: float, axes: int, augmentation: AugmentationSettings, rng: np.random.Generator
) -> Floats:
    """Where to read, for places `away` from a structure's centre, so that it changes size at random.

    What lies round it keeps its volume, as a heart's wall does. Further out nothing moves.
    """
    new = radius * float(np.exp(augmentation.sizes * rng.uniform(*augmentation.size_range)))
    distance = np.sqrt((away * away).sum(axis=0)).clip(new)
    room = (distance**axes - new**axes + radius**axes) ** (1 / axes) / distance - 1
    return away * (1 + room * np.exp(-(((distance - new) / (2 * radius)) ** 2).clip(0, 20)))


def random_affine(
    rng: np.random.Generator, count: int, planar: bool, degrees: float, zoom: float, mirror: bool
) -> Array:
    """Random small turns and zooms, shape (count, 3, 3). Features read through one look like another patient's."""
    turns = rng.normal(0, np.radians(degrees), (count, 3)) * ([1, 0, 0] if planar else 1)
    matrices = Rotation.from_rotvec(turns).as_matrix() * np.exp(rng.normal(0, zoom, (count, 1, 1)))
    if mirror:
        matrices[::2, :, 2] *= -1
    return matrices
