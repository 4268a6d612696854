"""A case as a model sees it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from levelcrf.core.volume import Array, Box, Floats, Grid, Mask, Volume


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

    @cached_property
    def roi(self) -> Mask:
        """Where a structure may lie: the body, and a voxel beyond in case the outline is tight."""
        return self.body if self.fills_view else ndimage.binary_dilation(self.body)

    def crop(self, box: Box) -> Scan:
        image = np.ascontiguousarray(self.image[:, *box])
        return replace(self, image=image, grid=self.grid.crop(box), body=self.body[box], depth=self.depth[box])

    def place(self, points: Array) -> Array:
        """Where points lie in the body's box, from -1 to 1."""
        return (2 * points + 1) / self.grid.shape - 1


@dataclass(frozen=True, eq=False)
class Example:
    """A training scan. `target` is int8: -1 unknown, 0 background, and k for the k-th structure, from 1."""

    scan: Scan
    target: Array
    patient: str

    @property
    def sparse(self) -> bool:
        """Whether most of the body's labels are unknown."""
        return bool((self.target[self.scan.body] < 0).mean() > 0.5)
