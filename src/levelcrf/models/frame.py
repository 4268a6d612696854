"""Bringing every case to the same form: the channels, outline, spacing and scale that a model was trained on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat

from levelcrf.case import Case
from levelcrf.errors import InputError
from levelcrf.features.align import align_channels
from levelcrf.features.brain import brain_mask, has_skull
from levelcrf.features.filters import extremes
from levelcrf.features.intensity import Levels
from levelcrf.features.outline import depth_inside, find_body
from levelcrf.features.scan import Example, Scan
from levelcrf.io.channels import match_channels
from levelcrf.io.values import is_hounsfield, may_be_ct
from levelcrf.settings import TrainSettings
from levelcrf.stored import Stored
from levelcrf.structure import Structure
from levelcrf.volume import Array, Grid, Mask, Volume, bounding_box

GLANCE_VOXELS = 600_000  # the outline is found on about this many
USUAL_VOXELS = 550_000  # a working grid that is quick to solve on
USUAL_PIXELS = 300_000
FINE_VOXELS = 4_000_000  # the most that a thin structure may ask for
MAX_VOXELS = 40_000_000
CUT = 0.1  # of the image's border; a body that covers more runs out of the view
RAGGED_MM = 20
HEAD_OVER_BRAIN = np.array([1.1, 1.2, 1.2])

Lengths = Annotated[tuple[PositiveFloat, ...], Field(min_length=3, max_length=3)]


class Frame(Stored):
    """What a model expects of a scan.

    Attributes
    ----------
    ct
        Whether each channel is in Hounsfield units.
    spacing, extent
        The working spacing and the usual size of the body's box, along the upright axes.
    measured
        Whether those are millimetres. Otherwise they are pixels.
    outlined
        Whether the training scans had an outline that held their labels. Otherwise the whole view is used.
    aligned
        Whether the channels show the same anatomy, so that one that has moved can be put back.
    stripped
        Whether they were brains with no skull.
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

    @classmethod
    def survey(
        cls, cases: Sequence[Case], structures: Sequence[Structure], settings: TrainSettings, total: int
    ) -> Frame:
        """Choose the frame from a few of the `total` training cases. The first names the channels."""
        names = tuple(cases[0].channels)
        cases = [match_channels(case, names).upright() for case in cases]
        ct = tuple(2 * sum(may_be_ct(case, name) for case in cases) >= len(cases) for name in names)
        cases = [case for case in cases if not other_modalities(case, ct, certain=True)] or cases
        glances = [_Glance.at(_thinned(case), ct) for case in cases]
        targets = [target_of(case, structures) for case in cases]
        outlined = all(
            glance.holds(Volume(t > 0, c.grid)) for glance, t, c in zip(glances, targets, cases, strict=True)
        )
        boxes = [glance.box(case.grid) if outlined else case.grid for glance, case in zip(glances, cases, strict=True)]
        extent = np.median([np.multiply(box.shape, box.spacing) for box in boxes], axis=0)
        native = np.median([case.grid.spacing for case in cases], axis=0)
        planar = all(case.grid.planar for case in cases)
        if settings.spacing:
            finest = settings.spacing
        else:
            thick = np.median([thickness(t, c.grid.spacing) for t, c in zip(targets, cases, strict=True)])
            # A few scans leave time for a finer grid.
            usual = (USUAL_PIXELS if planar else USUAL_VOXELS) * max(1, 3 / total)
            finest = min(_spacing_for(usual, extent, native), thick / 3)
            finest = max(finest, _spacing_for(FINE_VOXELS, extent, native))
        return cls(
            channels=names,
            ct=ct,
            spacing=tuple(np.maximum(native, finest).round(3).tolist()),
            extent=tuple(extent.tolist()),
            planar=planar,
            measured=all(case.grid.measured for case in cases),
            outlined=outlined,
            aligned=settings.brain or all(map(_in_line, cases)),
            stripped=settings.brain and not planar and not any(has_skull(case) for case in cases),
        )

    def scan(self, case: Case) -> Scan:
        """The case as the model sees it."""
        case = match_channels(replace(case, labels=None, known=None), self.channels).upright()
        given = case.grid
        case = replace(case, grid=_stretched(given, self._units(case)))
        if self.aligned:
            case = align_channels(case)
        if self.stripped and has_skull(case):
            scale = np.ones(3) if given.measured else HEAD_OVER_BRAIN  # the size was guessed from the skin
            brain = brain_mask(replace(case, grid=_stretched(case.grid, scale)))
            channels = {name: np.where(brain, data, np.float32("nan")) for name, data in case.channels.items()}
            case = replace(case, channels=channels, grid=given)
            case = replace(case, grid=_stretched(given, self._units(case)))

        def placed(part: Grid) -> Grid:
            return replace(part, affine=given.affine @ part.to(case.grid))

        glance = _Glance.at(_thinned(case), self.ct)
        outline = glance.body if self.outlined else None
        box = case.grid if outline is None else glance.box(case.grid)
        grid = box.respaced(self.spacing)
        if np.prod(grid.shape, dtype=float) > MAX_VOXELS:
            size = " x ".join(f"{length:.0f}" for length in np.multiply(box.shape, box.spacing))
            raise InputError(
                f"{case.name}: the scan spans {size}, which is over {MAX_VOXELS:,} voxels at this model's spacing. "
                "Check its spacing, or crop it."
            )
        body = np.ones(grid.shape, bool) if outline is None else outline.on(grid).data > 0.3
        image, native = [], []
        for levels, channel in zip(glance.levels, case.on(box).channels.values(), strict=True):
            cleaned = levels.cleaned(channel)
            image.append(levels.normalised(Volume(cleaned, box).on(grid).data, body))
            native.append(Volume(cleaned, placed(box)))
        return Scan(
            names=self.channels,
            image=np.stack(image),
            grid=placed(grid),
            spacing=grid.spacing,
            body=body,
            depth=depth_inside(body, grid.spacing),
            fills_view=outline is None,
            ct=all(self.ct),
            native=tuple(native),
        )

    def example(self, case: Case, structures: Sequence[Structure], stretch: bool) -> Example:
        """The case as a training example."""
        scan = replace(self.scan(case), native=())
        upright = case.grid.upright()
        box = upright.crop(upright.under(scan.grid))
        full = np.ascontiguousarray(target_of(case.on(box), structures, stretch))
        target = np.full(scan.grid.shape, -1, np.int8)
        most, known = np.zeros((2, *scan.grid.shape), np.float32)
        # Each working voxel takes the commonest known label in it, so that a thin stroke survives.
        for value in range(len(structures) + 1):
            share = Volume(full == value, box).on(scan.grid).data
            target[share > most] = value
            most = np.maximum(most, share)
            known += share
        # A labelled slice that only grazes a working slice says little about it.
        target[known < 0.6 * extremes(known, max(scan.spacing), scan.spacing)[1]] = -1
        return Example(scan, _trimmed(target, scan.spacing[0]) if stretch else target, case.patient)

    def _units(self, case: Case) -> Array:
        """What to multiply the case's lengths by, where only one of it and the model knows its millimetres."""
        if case.grid.measured == self.measured:
            return np.ones(3)
        box = _Glance.at(_thinned(case), self.ct).box(case.grid) if self.outlined else case.grid
        ratio = np.divide(self.extent, np.multiply(box.shape, box.spacing))
        in_plane = np.sqrt(ratio[1] * ratio[2])
        return np.array([1 if self.planar else ratio[0], in_plane, in_plane])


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


def target_of(case: Case, structures: Sequence[Structure], stretch: bool = False) -> Array:
    """On the case's grid: -1 where the label is unknown, 0 for background, and k for the k-th structure, from 1.

    With `stretch`, the axial slices beyond the labelled ones are unknown.
    """
    if case.labels is None:
        raise InputError(f"{case.name}: the case has no labels.")
    target = np.zeros_like(case.labels, np.int8)
    for number, structure in enumerate(structures, 1):
        target[np.isin(case.labels, structure.values, kind="sort") if structure.values else case.labels != 0] = number
    if case.known is not None:
        target[~case.known] = -1
    if stretch:
        slices = Volume(target, case.grid).upright().data
        labelled = bounding_box(slices > 0)[0]
        slices[: labelled.start] = slices[labelled.stop :] = -1
    return target


@dataclass(frozen=True)
class _Glance:
    """What a thinned-out copy of a case shows: each channel's levels, and the body."""

    levels: list[Levels]
    body: Volume | None

    @classmethod
    def at(cls, thin: Case, ct: Sequence[bool]) -> _Glance:
        channels = list(thin.channels.values())
        levels = [Levels.of(channel, hounsfield) for channel, hounsfield in zip(channels, ct, strict=True)]
        body = find_body(channels, levels, thin.grid.spacing)
        return cls(levels, None if body is None else Volume(body, thin.grid))

    def box(self, grid: Grid) -> Grid:
        """The part of the case's grid that holds the body."""
        return (
            grid if self.body is None else grid.crop(grid.under(self.body.grid.crop(bounding_box(self.body.data, 1))))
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
        inside: Mask = labelled.on(self.body.grid, labels=True).data
        return bool((inside & ~self.body.data).sum() <= 0.01 * inside.sum())


def _trimmed(target: Array, step: float) -> Array:
    """Without the ends of the labelled stretch. Slices there also cut the next vertebra, which has no label."""
    stretch = bounding_box(target > 0)[0]
    ragged = min(int(RAGGED_MM / step), (stretch.stop - stretch.start) // 8)
    kept = target.copy()
    kept[: stretch.start + ragged] = kept[stretch.stop - ragged :] = -1
    return kept if set(np.unique(kept)) >= set(np.unique(target)) else target


def _in_line(case: Case) -> bool:
    """Whether registration agrees that a training case's channels are in line."""
    try:
        aligned = align_channels(case)
    except InputError:
        return False
    return all(aligned.channels[name] is data for name, data in case.channels.items())


def _thinned(case: Case) -> Case:
    """Every n-th voxel, with no averaging, so that a blank background keeps its exact value."""
    native = np.array(case.grid.spacing)
    finest = _spacing_for(GLANCE_VOXELS, native * case.grid.shape, native)
    steps = np.maximum(np.round(finest / native), 1).astype(int)
    every = tuple(slice(None, None, step) for step in steps)
    channels = {name: np.ascontiguousarray(channel[every]) for name, channel in case.channels.items()}
    shape = next(iter(channels.values())).shape
    return Case(case.name, channels, replace(_stretched(case.grid, steps), shape=shape))


def _stretched(grid: Grid, factors: Array) -> Grid:
    return replace(grid, affine=grid.affine * [*factors, 1])


def _spacing_for(voxels: float, extent: Array, native: Array) -> float:
    """The finest spacing that keeps a box within so many voxels, when no axis gets finer than it was."""
    finest = float(native.min())
    while np.prod(np.maximum(extent / np.maximum(native, finest), 1)) > voxels:
        finest *= 1.02
    return finest


def thickness(target: Array, spacing: Sequence[float]) -> float:
    """The labels' volume over their known surface, scaled to be about the thickness of a sheet."""
    target = target[bounding_box(target > 0, 1)]
    surface = 0.0
    for axis, step in enumerate(spacing):
        rows = np.moveaxis(target, axis, 0)
        surface += np.count_nonzero((rows[1:] != rows[:-1]) & (rows[1:] >= 0) & (rows[:-1] >= 0)) / step
    return 3 * np.count_nonzero(target > 0) / surface if surface else np.inf
