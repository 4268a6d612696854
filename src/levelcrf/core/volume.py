"""An array and where it lies: the one geometry convention.

Arrays have three axes, and a picture is one slice. An affine takes an index to RAS+ millimetres, as in NIfTI.
A grid is *upright* when its axes run, as nearly as they can, foot to head, front to back, and the patient's right to
left. Shown as it is stored, an upright array is a stack of axial slices in radiological orientation.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse

Array = NDArray[Any]
Mask = NDArray[np.bool_]
Floats = NDArray[np.float32]
Box = tuple[slice, ...]

UPRIGHT = np.array([[0.0, 0, -1], [0, -1, 0], [1, 0, 0]])  # a column for each axis: its direction in RAS+
THICK = 1.9  # times the pixel
SAME_PLACE = 0.02  # voxels; headers round positions, so nearer than this is the same


@dataclass(frozen=True, eq=False)
class Grid:
    """The voxel centres of an array. Where `measured` is false the file gave no spacing, and lengths are pixels."""

    shape: tuple[int, ...]
    affine: Array
    measured: bool = True

    @classmethod
    def regular(cls, shape: Sequence[int], spacing: Sequence[float] | None = None) -> Grid:
        """An upright grid at the origin, for two or three axes."""
        affine = np.eye(4)
        affine[:3, :3] = UPRIGHT * (1.0 if spacing is None else np.array([1.0, *spacing][-3:]))
        return cls((1, *shape)[-3:], affine, measured=spacing is not None)

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())

    @property
    def voxel_volume(self) -> float:
        return float(abs(np.linalg.det(self.affine[:3, :3])))

    @property
    def planar(self) -> bool:
        return 1 in self.shape

    @property
    def directions(self) -> Array:
        """A column for each axis: the way that it runs."""
        return self.affine[:3, :3] / self.spacing

    @property
    def thick_axis(self) -> int | None:
        """The axis across the acquired slices, if they are much thicker than their pixels are wide."""
        thick = not self.planar and max(self.spacing) > THICK * sorted(self.spacing)[1]
        return int(np.argmax(self.spacing)) if thick else None

    def upright(self) -> Grid:
        """The same voxels in upright order. A single slice has its one-voxel axis first, whatever its plane."""
        return self.oriented(UPRIGHT)

    def oriented(self, directions: Array, thick_first: float = 0) -> Grid:
        """The same voxels, with axes that run as nearly as they can along three directions.

        Putting thick slices first is worth `thick_first`, against the sum of the three cosines.
        """
        cosines, thick = directions.T @ self.directions, self.thick_axis
        axes = max(
            permutations(range(3)),
            key=lambda axes: np.abs(cosines[range(3), axes]).sum() + thick_first * (axes[0] == thick),
        )
        runs = [(axis, cosines[role, axis] < 0) for role, axis in enumerate(axes)]
        runs.sort(key=lambda run: self.shape[run[0]] > 1)
        reorder = np.diag([0.0, 0, 0, 1])
        for new, (old, backwards) in enumerate(runs):
            reorder[old, new] = -1 if backwards else 1
            reorder[old, 3] = self.shape[old] - 1 if backwards else 0
        return replace(self, shape=tuple(self.shape[old] for old, _ in runs), affine=self.affine @ reorder)

    def crop(self, box: Box) -> Grid:
        """The grid of `array[box]`, for three slices with no step."""
        spans = [range(size)[part] for part, size in zip(box, self.shape, strict=True)]
        shift = np.eye(4)
        shift[:3, 3] = [span.start for span in spans]
        return replace(self, shape=tuple(len(span) for span in spans), affine=self.affine @ shift)

    def with_spacing(self, spacing: Sequence[float]) -> Grid:
        """A grid over the same box with another spacing. An axis of one voxel, or within 2 % already, is kept."""
        size = np.array(self.shape)
        step = np.array(spacing) / self.spacing
        step[(size == 1) | (np.abs(step - 1) < 0.02)] = 1
        shape = np.maximum(np.ceil(size / step - 1e-3), np.minimum(size, 2)).astype(int)
        zoom = np.diag([*step, 1.0])
        zoom[:3, 3] = (step - 1) / 2
        return replace(self, shape=tuple(shape.tolist()), affine=self.affine @ zoom)

    def to(self, other: Grid) -> Array:
        """The 4x4 matrix that takes an index here to an index in `other`."""
        return np.linalg.solve(other.affine, self.affine)

    def region_of(self, part: Grid) -> Box:
        """The voxels here that a parallel grid touches."""
        ends = part.to(self)[:3] @ np.array([[-0.5, -0.5, -0.5, 1], [*(size - 0.5 for size in part.shape), 1]]).T
        return tuple(slice(max(int(np.floor(first)), 0), int(np.ceil(last)) + 1) for first, last in np.sort(ends))

    def matches(self, other: Grid) -> bool:
        """Whether both have the same voxels in the same order."""
        drift = np.abs(self.to(other) - np.eye(4))[:3] @ [*(size - 1 for size in self.shape), 1]
        return self.shape == other.shape and bool(drift.max() < SAME_PLACE)


@dataclass(frozen=True, eq=False)
class Volume:
    """Values on a grid."""

    data: Array
    grid: Grid

    def upright(self) -> Volume:
        """The same voxels in upright order, as a view."""
        return self.resample_to(self.grid.upright())

    def resample_to(self, grid: Grid, *, labels: bool = False, fill: float | None = None) -> Volume:
        """These values on another grid in the same space.

        Reordering and cropping give a view. Otherwise `labels` takes the nearest voxel, and other values become
        float32, interpolated linearly and averaged where the new voxels are larger. Beyond this volume the result
        is `fill`, or else the nearest value.
        """
        matrix = grid.to(self.grid)[:3]
        axes = min(permutations(range(3)), key=lambda axes: -np.abs(matrix[axes, range(3)]).sum())
        skew = np.abs(matrix[:, :3])
        skew[axes, range(3)] = 0
        if (skew @ (np.array(grid.shape) - 1)).max() > SAME_PLACE:
            return Volume(_resample_turned(self.data, matrix, grid.shape, labels, fill), grid)
        data = self.data.transpose(axes)
        # Shrinking axes go first, so that no intermediate array is larger than it need be.
        for axis in np.argsort(np.divide(grid.shape, data.shape), kind="stable").tolist():
            step, first = matrix[axes[axis], [axis, 3]]
            data = _resample_axis(data, axis, first + step * np.arange(grid.shape[axis]), labels, fill)
        return Volume(data, grid)


def bounding_box(mask: Mask, margin: int | Sequence[int] = 0) -> Box:
    """The smallest box round the true voxels, grown by `margin` voxels. An empty mask gives the whole array."""
    box = []
    for axis, extra in enumerate(np.broadcast_to(margin, mask.ndim).tolist()):
        hit = np.flatnonzero(mask.any(axis=tuple(other for other in range(mask.ndim) if other != axis)))
        first, last = (int(hit[0]), int(hit[-1])) if hit.size else (0, mask.shape[axis] - 1)
        box.append(slice(max(first - extra, 0), min(last + 1 + extra, mask.shape[axis])))
    return tuple(box)


def _resample_turned(data: Array, matrix: Array, shape: tuple[int, ...], labels: bool, fill: float | None) -> Array:
    values = ndimage.affine_transform(
        data, matrix, output_shape=shape, order=0 if labels else 1, mode="nearest", output=None if labels else "f4"
    )
    if fill is not None:
        everywhere = np.ones(data.shape, np.uint8)
        inside = ndimage.affine_transform(everywhere, matrix, output_shape=shape, order=0, mode="grid-constant")
        values[inside == 0] = fill
    return values


def _resample_axis(data: Array, axis: int, places: Array, labels: bool, fill: float | None) -> Array:
    """Sample one axis at evenly spaced fractional indices."""
    size = data.shape[axis]
    before = (slice(None),) * axis
    nearest = np.floor(places + 0.5 + 1e-6).astype(int)
    beyond = (nearest < 0) | (nearest >= size)
    on_voxels = np.abs(places - nearest).max() < SAME_PLACE and (np.abs(np.diff(nearest)) == 1).all()
    if on_voxels and not beyond.any():
        run = data[(*before, slice(nearest.min(), nearest.max() + 1))]
        return np.flip(run, axis) if nearest[-1] < nearest[0] else run
    if labels or on_voxels:
        values = data.take(nearest.clip(0, size - 1), axis)
    else:
        # Each new voxel averages the old ones that it covers; one no larger than them interpolates linearly.
        width = max(abs(places[-1] - places[0]) / max(len(places) - 1, 1), 1)
        distance = np.abs(places.clip(0, size - 1)[:, None] - np.arange(size))
        weights = np.clip((width + 1) / 2 - distance, 0, 1).astype(np.float32)
        weights /= weights.sum(axis=1, keepdims=True)
        rows = np.moveaxis(data, axis, 0)
        mixed = sparse.csr_array(weights) @ np.ascontiguousarray(rows, np.float32).reshape(size, -1)
        values = np.moveaxis(mixed.reshape(len(places), *rows.shape[1:]), 0, axis)
    if fill is not None:
        values[(*before, beyond)] = fill
    return values


def as_3d(array: Array, spacing: Sequence[float]) -> tuple[Array, tuple[float, ...]]:
    """An array and its spacing with three axes."""
    return array.reshape((1, *array.shape)[-3:]), tuple(float(step) for step in (1, *spacing)[-3:])
