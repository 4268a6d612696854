"""A case as a model sees it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from levelcrf.core.volume import Array, Box, Floats, Grid, Mask, Volume

CELLS = 12  # along each axis of a thumbnail


@dataclass(frozen=True, eq=False)
class Scan:
    """A case cropped to the body, upright, at the working spacing, with its intensities normalised.

    Attributes
    ----------
    image
        Shape (channels, z, y, x). CT is in hundreds of Hounsfield units. In anything else the tissue has median 0
        and an interquartile range of 1.
    grid
        Where the voxels lie in the case's space.
    spacing
        What the maths uses. It is the grid's, unless only one of the case and the model knows its millimetres.
    body
        Inside the outline. Where the body fills the view, this is everything.
    ct
        Whether every channel is CT.
    native
        The channels at the case's own resolution. Training does not keep them.
    scales
        For each channel: the case's own value at 0 in `image`, and in one unit of it.
    lateral
        The axis that runs from the patient's one side to the other.
    depth
        Distance inside the outline, from 0 to 1.
    """

    names: tuple[str, ...]
    image: Floats
    grid: Grid
    spacing: tuple[float, ...]
    body: Mask
    depth: Floats
    fills_view: bool
    ct: bool = False
    native: tuple[Volume, ...] = ()
    scales: tuple[tuple[float, float], ...] = ()
    lateral: int = 2

    @cached_property
    def roi(self) -> Mask:
        """Where a structure may lie: the body, and a voxel beyond in case the outline is tight."""
        return self.body if self.fills_view else ndimage.binary_dilation(self.body)

    def crop(self, box: Box) -> Scan:
        image = np.ascontiguousarray(self.image[:, *box])
        return replace(self, image=image, grid=self.grid.crop(box), body=self.body[box], depth=self.depth[box])

    def upright(self) -> Scan:
        """The same voxels in upright order."""
        grid = self.grid.upright()
        *image, body, depth = (
            Volume(one, self.grid).resample_to(grid).data for one in (*self.image, self.body, self.depth)
        )
        spacing = tuple((np.abs(np.rint(self.grid.to(grid)[:3, :3])) @ self.spacing).tolist())
        return replace(self, image=np.stack(image), grid=grid, spacing=spacing, body=body, depth=depth, lateral=2)

    @cached_property
    def _mirror(self) -> Array:
        places = np.arange(self.grid.shape[self.lateral])
        midline = np.average(places, weights=self.body.sum(axis=tuple({0, 1, 2} - {self.lateral})))
        return (round(2 * midline) - places).clip(0, len(places) - 1)

    def mirrored(self, array: Array) -> Array:
        """Maps on this grid, with left and right swapped about the body's midline."""
        return array.take(self._mirror, axis=self.lateral - 3)

    def thumbnail(self, maps: Iterable[Array]) -> Floats:
        """Maps on this grid at a few voxels a side, whatever its size. Each has mean 0 and length 1."""
        shape = (1 if self.grid.planar else CELLS, CELLS, CELLS)
        zoom = np.diag([*np.divide(self.grid.shape, shape), 1])
        zoom[:3, 3] = (zoom.diagonal()[:3] - 1) / 2
        grid = replace(self.grid, shape=shape, affine=self.grid.affine @ zoom)
        small = np.array([Volume(values, self.grid).resample_to(grid).data for values in maps], np.float32)
        small -= small.mean(axis=(1, 2, 3), keepdims=True)
        return small / np.sqrt(np.square(small).sum(axis=(1, 2, 3), keepdims=True) + 1e-6)

    def place(self, points: Array) -> Array:
        """Where points lie in the body's box, from -1 to 1."""
        return (2 * points + 1) / self.grid.shape - 1


@dataclass(frozen=True, eq=False)
class Example:
    """A training scan. `target` is int8: -1 unknown, 0 background, and the other `Classes` from 1.

    `emphasis` lists voxels that are to be sampled more often than their number would have it, as a small lesion's are.
    """

    scan: Scan
    target: Array
    patient: str
    emphasis: Array = field(default_factory=lambda: np.zeros((0, 3), int))

    @property
    def sparse(self) -> bool:
        """Whether most of the body's labels are unknown."""
        return bool((self.target[self.scan.body] < 0).mean() > 0.5)
