"""A case's labels as the classes that a model learns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from levelcrf.core.case import Case
from levelcrf.core.errors import InputError
from levelcrf.core.segment import Classes, Segment
from levelcrf.core.volume import Array, Volume, bounding_box
from levelcrf.filters.min_max import min_max_filter
from levelcrf.preprocessing.scan import Example, Scan

RAGGED_MM = 20


def target_of(case: Case, structures: Sequence[Segment], stretch: bool = False) -> Array:
    """On the case's grid: -1 where the label is unknown, and else the number of its class. See `Classes`.

    With `stretch`, the axial slices beyond the labelled ones are unknown.
    """
    if case.labels is None:
        raise InputError(f"{case.name}: the case has no labels.")
    target = np.zeros_like(case.labels, np.int8)
    for number, members in enumerate(Classes.of(structures).members[1:], 1):
        held = [{*structure.values} for structure, member in zip(structures, members, strict=True) if member]
        others = (structure.values for structure, member in zip(structures, members, strict=True) if not member)
        values = sorted(set.intersection(*held).difference(*others))
        target[np.isin(case.labels, values, kind="sort") if values else case.labels != 0] = number
    if case.known is not None:
        target[~case.known] = -1
    if stretch:
        slices = Volume(target, case.grid).upright().data
        labelled = bounding_box(slices > 0)[0]
        slices[: labelled.start] = slices[labelled.stop :] = -1
    return target


def make_example(scan: Scan, case: Case, structures: Sequence[Segment], stretch: bool) -> Example:
    """A preprocessed scan with its case's labels."""
    scan = replace(scan, native=())
    upright = case.grid.upright()
    box = upright.crop(upright.region_of(scan.grid))
    full = np.ascontiguousarray(target_of(case.resample_to(box), structures, stretch))
    target = np.full(scan.grid.shape, -1, np.int8)
    most, known = np.zeros((2, *scan.grid.shape), np.float32)
    # Each working voxel takes the commonest known label in it, so that a thin stroke survives.
    for value in range(len(Classes.of(structures))):
        share = Volume(full == value, box).resample_to(scan.grid).data
        target[share > most] = value
        most = np.maximum(most, share)
        known += share
    # A labelled slice that only grazes a working slice says little about it.
    target[known < 0.6 * min_max_filter(known, max(scan.spacing), scan.spacing)[1]] = -1
    return Example(scan, _trimmed(target, scan.spacing[0]) if stretch else target, case.patient)


def _trimmed(target: Array, step: float) -> Array:
    """Without the ends of the labelled stretch. Slices there also cut the next vertebra, which has no label."""
    stretch = bounding_box(target > 0)[0]
    ragged = min(int(RAGGED_MM / step), (stretch.stop - stretch.start) // 8)
    kept = target.copy()
    kept[: stretch.start + ragged] = kept[stretch.stop - ragged :] = -1
    return kept if set(np.unique(kept)) >= set(np.unique(target)) else target


def thickness(target: Array, spacing: Sequence[float]) -> float:
    """The labels' volume over their known surface, scaled to be about the thickness of a sheet."""
    target = target[bounding_box(target > 0, 1)]
    surface = 0.0
    for axis, step in enumerate(spacing):
        rows = np.moveaxis(target, axis, 0)
        surface += np.count_nonzero((rows[1:] != rows[:-1]) & (rows[1:] >= 0) & (rows[:-1] >= 0)) / step
    return 3 * np.count_nonzero(target > 0) / surface if surface else np.inf
