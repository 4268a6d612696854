"""The preprocessing plan: the channels, body mask, spacing and scale that are decided from the training set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat

from levelcrf.core.case import Case
from levelcrf.core.errors import InputError
from levelcrf.core.segment import Segment
from levelcrf.core.stored import Stored
from levelcrf.core.volume import Array, Grid, Mask, Volume, bounding_box
from levelcrf.io.channels import match_channels
from levelcrf.io.values import is_hounsfield, may_be_ct
from levelcrf.preprocessing.body_mask import find_body
from levelcrf.preprocessing.labels import target_of, thickness
from levelcrf.preprocessing.normalisation import IntensityLevels
from levelcrf.preprocessing.registration import register_channels
from levelcrf.preprocessing.skull_strip import has_skull
from levelcrf.settings import TrainSettings

THUMBNAIL_VOXELS = 600_000  # the outline is found on about this many
CUT = 0.1  # of the image's border; a body that covers more runs out of the view
USUAL_VOXELS = 550_000  # a working grid that is quick to solve on
USUAL_PIXELS = 300_000
FEWEST_PIXELS, WIDE = 60_000, 24  # a picture is shrunk towards the one while the other lie across its structure
FINE_VOXELS = 4_000_000  # the most that a thin structure may ask for

Vector = tuple[float, float, float]
Lengths = Annotated[tuple[PositiveFloat, ...], Field(min_length=3, max_length=3)]


@dataclass(frozen=True)
class Thumbnail:
    """What a thinned-out copy of a case shows: each channel's levels, and the body."""

    levels: list[IntensityLevels]
    body: Volume | None

    @classmethod
    def of(cls, case: Case, ct: Sequence[bool]) -> Thumbnail:
        thin = _thinned(case)
        channels = list(thin.channels.values())
        levels = [IntensityLevels.of(channel, hounsfield) for channel, hounsfield in zip(channels, ct, strict=True)]
        body = find_body(channels, levels, thin.grid.spacing)
        return cls(levels, None if body is None else Volume(body, thin.grid))

    def box(self, grid: Grid) -> Grid:
        """The part of the case's grid that holds the body."""
        return (
            grid
            if self.body is None
            else grid.crop(grid.region_of(self.body.grid.crop(bounding_box(self.body.data, 1))))
        )

    def holds(self, labelled: Volume) -> bool:
        """Whether the outline can be trusted, and has the labels within it.

        Only CT tells lung from air clearly enough to outline a body that the view cuts through.
        """
        if self.body is None:
            return False
        rim = np.append(self.body.data[:, [0, -1]], self.body.data[:, :, [0, -1]])
        if rim.mean() > CUT and not any(levels.ct for levels in self.levels):
            return False
        inside: Mask = labelled.resample_to(self.body.grid, labels=True).data
        return bool((inside & ~self.body.data).sum() <= 0.01 * inside.sum())


def _thinned(case: Case) -> Case:
    """Every n-th voxel, with no averaging, so that a blank background keeps its exact value."""
    native = np.array(case.grid.spacing)
    finest = spacing_for(THUMBNAIL_VOXELS, native * case.grid.shape, native)
    steps = np.maximum(np.round(finest / native), 1).astype(int)
    every = tuple(slice(None, None, step) for step in steps)
    channels = {name: np.ascontiguousarray(channel[every]) for name, channel in case.channels.items()}
    shape = next(iter(channels.values())).shape
    return Case(case.name, channels, replace(stretched(case.grid, steps), shape=shape))


def stretched(grid: Grid, factors: Array) -> Grid:
    return replace(grid, affine=grid.affine * [*factors, 1])


def spacing_for(voxels: float, extent: Array, native: Array) -> float:
    """The finest spacing that keeps a box within so many voxels, when no axis gets finer than it was."""
    finest = float(native.min())
    while np.prod(np.maximum(extent / np.maximum(native, finest), 1)) > voxels:
        finest *= 1.02
    return finest


class PreprocessingPlan(Stored):
    """What a model expects of a scan.

    Attributes
    ----------
    ct
        Whether each channel is in Hounsfield units.
    spacing, extent
        The working spacing and the usual size of the body's box, along the axes of a `Scan`.
    measured
        Whether those are millimetres. Otherwise they are pixels.
    outlined
        Whether the training scans had an outline that held their labels. Otherwise the whole view is used.
    aligned
        Whether the channels show the same anatomy, so that one that has moved can be put back.
    stripped
        Whether they were brains with no skull.
    axes
        Where they were acquired in thick slices that are not axial: the usual directions of their axes, as rows, with
        the one across the slices first. Otherwise scans are upright.
    """

    channels: tuple[str, ...] = Field(min_length=1)
    ct: tuple[bool, ...]
    spacing: Lengths
    extent: Lengths
    planar: bool
    measured: bool
    outlined: bool
    aligned: bool
    stripped: bool
    axes: tuple[Vector, Vector, Vector] | None = None

    def reoriented(self, case: Case) -> Case:
        return _reoriented(case, self.axes)

    @classmethod
    def from_cases(
        cls, cases: Sequence[Case], structures: Sequence[Segment], settings: TrainSettings, total: int
    ) -> PreprocessingPlan:
        """Plan from a few of the `total` training cases. The first names the channels."""
        names = tuple(cases[0].channels)
        cases = [match_channels(case, names).upright() for case in cases]
        ct = tuple(2 * sum(may_be_ct(case, name) for case in cases) >= len(cases) for name in names)
        cases = [case for case in cases if not other_modalities(case, ct, certain=True)] or cases
        stripped = settings.brain and not any(case.grid.planar or has_skull(case) for case in cases)
        # A labelled stretch and superpixels are of axial slices.
        axes = None if settings.stretch or settings.kind == "superpixels" else _acquired_axes([c.grid for c in cases])
        cases = [_reoriented(case, axes) for case in cases]
        thumbnails = [Thumbnail.of(case, ct) for case in cases]
        targets = [target_of(case, structures) for case in cases]
        outlined = all(
            thumbnail.holds(Volume(t > 0, c.grid)) for thumbnail, t, c in zip(thumbnails, targets, cases, strict=True)
        )
        boxes = [
            thumbnail.box(case.grid) if outlined else case.grid
            for thumbnail, case in zip(thumbnails, cases, strict=True)
        ]
        extent = np.median([np.multiply(box.shape, box.spacing) for box in boxes], axis=0)
        native = np.median([case.grid.spacing for case in cases], axis=0)
        planar = all(case.grid.planar for case in cases)
        if settings.spacing:
            finest = settings.spacing
        else:
            thick = np.median([thickness(t, c.grid.spacing) for t, c in zip(targets, cases, strict=True)])
            # A few scans leave time for a finer grid.
            usual = (USUAL_PIXELS if planar else USUAL_VOXELS) * max(1, 3 / total)
            finest = min(spacing_for(usual, extent, native), thick / 3)
            if planar and settings.kind == "crf" and not settings.paper:  # a coarser grid lets the features see further
                finest = max(finest, min(thick / WIDE, spacing_for(FEWEST_PIXELS, extent, native)))
            finest = max(finest, spacing_for(FINE_VOXELS, extent, native))
        return cls(
            channels=names,
            ct=ct,
            spacing=tuple(np.maximum(native, finest).round(3).tolist()),
            extent=tuple(extent.tolist()),
            planar=planar,
            measured=all(case.grid.measured for case in cases),
            outlined=outlined,
            aligned=settings.brain or all(map(_is_registered, cases)),
            stripped=stripped,
            axes=axes,
        )


def _reoriented(case: Case, axes: Sequence[Vector] | None) -> Case:
    """The slices stay first until they are about 60° from the training scans'."""
    return case.upright() if axes is None else case.resample_to(case.grid.oriented(np.transpose(axes), 0.75))


def _acquired_axes(grids: Sequence[Grid]) -> Any:
    """The mean directions of upright grids, unless most have no thick slices or axial ones."""
    thick = [grid for grid in grids if grid.thick_axis is not None]
    if 2 * len(thick) <= len(grids) or all(grid.thick_axis == 0 and grid.directions[2, 0] > 0.85 for grid in thick):
        return None
    across = thick[len(thick) // 2].thick_axis
    mean = thick[len(thick) // 2].directions[:, sorted(range(3), key=lambda axis: axis != across)]
    for _ in range(3):
        left, _, right = np.linalg.svd(np.mean([grid.oriented(mean, 0.75).directions for grid in thick], axis=0))
        mean = left @ right
    return mean.T.round(4).tolist()


def other_modalities(case: Case, ct: Sequence[bool], certain: bool = False) -> list[str]:
    """What is wrong with each channel that is CT and should not be, or the reverse.

    A tight crop of a CT may show nothing to know it by. With `certain`, such a one passes.
    """
    found = []
    for (name, data), wanted in zip(case.channels.items(), ct, strict=True):
        if wanted and not may_be_ct(case, name):
            cropped = name not in case.modalities and abs(np.nanmedian(data[::4, ::4, ::4])) < 200 and data.min() != 0
            found += [] if certain and cropped else [f"{name} is not CT in Hounsfield units"]
        elif not wanted and is_hounsfield(case, name):
            found.append(f"{name} looks like CT")
    return found


def _is_registered(case: Case) -> bool:
    """Whether registration agrees that a training case's channels are in line."""
    try:
        aligned = register_channels(case)
    except InputError:
        return False
    return all(aligned.channels[name] is data for name, data in case.channels.items())
