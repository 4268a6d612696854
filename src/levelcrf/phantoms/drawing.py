"""Drawing with fields: arrays that are positive inside a shape, and about a distance in millimetres near its edge."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from levelcrf.core.volume import Array

Points = Sequence[Array]
"""One array of millimetres for each axis. They broadcast together."""


def centred_points(shape: Sequence[int], spacing: Sequence[float]) -> list[Array]:
    """The voxel centres of a grid, from its middle."""
    axes = [(np.arange(size, dtype="f4") - (size - 1) / 2) * step for size, step in zip(shape, spacing, strict=True)]
    return list(np.meshgrid(*axes, indexing="ij", sparse=True))


def ripples(rng: Generator, points: Points, wavelength: float, count: int = 8) -> Array:
    """Smooth noise of unit variance: plane waves of one length in random directions. Its zeros form a maze."""
    total = np.float32(0)
    for direction in rng.normal(size=(count, len(points))):
        wave = (2 * np.pi / wavelength * direction / np.linalg.norm(direction)).tolist()
        total = total + np.cos(sum((k * axis for k, axis in zip(wave, points, strict=True)), rng.uniform(0, 2 * np.pi)))
    return np.asarray(total * (2 / count) ** 0.5)


def blob(points: Points, centre: Sequence[float], radii: Sequence[float], power: float = 2) -> Array:
    """An ellipse or ellipsoid. A higher power makes it squarer."""
    parts = zip(points, map(float, centre), map(float, radii), strict=True)
    reach = sum(np.abs((axis - middle) / radius) ** power for axis, middle, radius in parts)
    return np.asarray((1 - reach ** (1 / power)) * float(min(radii)))


def paint(image: Array, field: Array, value: Array | float, softness: float = 1.5) -> None:
    """Lay `value` inside a field, blending over `softness` millimetres as a scanner's voxels do."""
    image += (value - image) * np.clip(0.5 + field / softness, 0, 1)
