"""Where other programs find a scan. That may not be where we read it to be, and its masks must lie there too."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from levelcrf.core.case import Source
from levelcrf.core.errors import InputError
from levelcrf.core.volume import Grid
from levelcrf.io.formats.common import reading

VOLUMES = ("nifti", "nrrd", "metaimage")
ROUNDING = 0.2  # mm; what positions that are rounded to a tenth can add up to


def as_filed(source: Source) -> Grid:
    """The grid in the source's header. It differs from the source's where the user gave the spacing."""
    if source.format not in VOLUMES or not source.files:
        return source.grid
    if source.format == "nifti":
        from levelcrf.io.formats.nifti import header_grid
    else:
        from levelcrf.io.formats.itk import header_grid

    with suppress(InputError), reading(source.files[0]):
        filed = header_grid(source.files[0])[0]
        zoom = np.divide(source.grid.spacing, filed.spacing)
        if Grid(filed.shape, filed.affine * [*zoom, 1]).matches(source.grid):
            return filed
    return source.grid


def in_itk(source: Source) -> Grid | None:
    """The source's grid as ITK reads it, if that is not `as_filed`.

    ITK has its own origin for Analyze and for a NIfTI with no forms, often prefers the qform, and ignores NRRD's units.
    """
    if source.format not in VOLUMES or not source.files:
        return None
    from levelcrf.io.formats.itk import itk_grid

    grid = itk_grid(source.files[0])
    if grid is not None and source.format == "nifti":
        grid = Grid(grid.shape[::-1], grid.affine[:, [2, 1, 0, 3]])
    return None if grid is None or grid.shape != source.grid.shape or grid.matches(as_filed(source)) else grid


def squared(grid: Grid) -> Grid | None:
    """The grid with its axes at right angles, or None if they are further off than rounding explains."""
    extents = np.subtract(grid.shape, 1)
    options = []
    for order in ([0, 1, 2], [2, 1, 0]):  # the step between slices gives way, and is the last axis or the first
        turn, steps = np.linalg.qr(grid.affine[:3, order])
        affine = grid.affine.copy()
        affine[:3, order] = turn * np.diag(steps)
        options.append(((np.abs(affine - grid.affine)[:3, :3] @ extents).max(), replace(grid, affine=affine)))
    millimetres, square = min(options, key=lambda option: option[0])
    voxels = (np.abs(square.to(grid) - np.eye(4))[:3, :3] @ extents).max()
    return square if voxels < 0.5 or (voxels < 2 and millimetres < ROUNDING) else None
