"""A signed distance that can be read at any point, and laid on any grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from levelcrf.core.jit import borrowed, kernel
from levelcrf.core.volume import Array, Floats, as_3d


@dataclass(frozen=True, eq=False)
class DistanceMap:
    """`distance` is `-reach` beyond its array, whose first voxel lies at `corner`. One slice extends to all depths."""

    distance: Floats
    spacing: tuple[float, ...]
    corner: tuple[float, ...]
    reach: float

    @property
    def axes(self) -> Array:
        """Those along which the shape has an extent."""
        return np.flatnonzero(np.array(self.distance.shape) > 1)

    def scale(self, pose: Array) -> float:
        """The s of Eq. 10: the template's millimetres to one of the grid's."""
        return float(abs(np.linalg.det(pose[np.ix_(self.axes, self.axes)])) ** (1 / max(self.axes.size, 1)))

    def at(self, points: Array) -> Array:
        """The distance at points of shape (n, 3), in the template's millimetres."""
        values = np.empty(len(points))
        _read_points(self.distance, np.ascontiguousarray((points - self.corner) / self.spacing), -self.reach, values)
        return values

    def on_grid(self, shape: Sequence[int], spacing: Sequence[float] | Array, pose: Array) -> Floats:
        """The distance at each voxel of a grid, in the template's millimetres."""
        values = np.full(shape, -self.reach, np.float32)
        volume, steps = as_3d(values, list(spacing))
        matrix = pose @ np.diag([*steps, 1])
        matrix[:3, 3] -= self.corner
        matrix[:3] /= np.array(self.spacing)[:, None]
        box = np.array([[0, 0, 0], volume.shape])
        if self.axes.size == 3 or volume.shape[0] == 1:
            corners = np.array(list(product(*((-1, size) for size in self.distance.shape), [1])))
            covered = np.linalg.solve(matrix, corners.T)[self.axes]
            box[:, self.axes] = np.clip([covered.min(axis=1), covered.max(axis=1) + 1], 0, box[1, self.axes])
        _read_grid(self.distance, matrix, box, -self.reach, volume)
        return values


@kernel
def _read_points(distance: Floats, points: Array, beyond: float, values: Array) -> None:
    distance, points, values = borrowed((distance, points, values))
    for place in range(values.size):
        values[place] = _read(distance, points[place, 0], points[place, 1], points[place, 2], beyond)


@kernel
def _read_grid(distance: Floats, matrix: Array, box: Array, beyond: float, values: Floats) -> None:
    distance, matrix, box, values = borrowed((distance, matrix, box, values))
    for k in range(box[0, 0], box[1, 0]):
        for j in range(box[0, 1], box[1, 1]):
            z = matrix[0, 0] * k + matrix[0, 1] * j + matrix[0, 3]
            y = matrix[1, 0] * k + matrix[1, 1] * j + matrix[1, 3]
            x = matrix[2, 0] * k + matrix[2, 1] * j + matrix[2, 3]
            for i in range(box[0, 2], box[1, 2]):
                values[k, j, i] = _read(
                    distance, z + matrix[0, 2] * i, y + matrix[1, 2] * i, x + matrix[2, 2] * i, beyond
                )


@kernel
def _read(distance: Floats, z: float, y: float, x: float, beyond: float) -> float:
    """Linear interpolation, several times quicker than SciPy's general one."""
    distance = borrowed(distance)
    depth, height, width = distance.shape
    z, y, x = z * (depth > 1), y * (height > 1), x * (width > 1)
    if not (0 <= z <= depth - 1 and 0 <= y <= height - 1 and 0 <= x <= width - 1):
        return beyond
    k, j, i = int(z), int(y), int(x)
    below, right = min(j + 1, height - 1), min(i + 1, width - 1)
    value = 0.0
    for layer in range(1 + (z > k)):
        plane = distance[k + layer]
        upper = plane[j, i] + (x - i) * (plane[j, right] - plane[j, i])
        lower = plane[below, i] + (x - i) * (plane[below, right] - plane[below, i])
        value += (z - k if layer else 1 - (z - k)) * (upper + (y - j) * (lower - upper))
    return value
