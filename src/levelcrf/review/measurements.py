"""The numbers that a clinician reads off an outline. A scan with no spacing is measured in pixels."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull, distance

from levelcrf.core.case import Case
from levelcrf.core.segment import innermost
from levelcrf.core.volume import Array, Grid, Mask, bounding_box

if TYPE_CHECKING:
    from levelcrf.models.structure import Structure

MUSCLE_HU = (-29, 150)
INDEX = "Skeletal muscle index"
TOGETHER = "all together"
DECIMALS = {"mL": 2, "voxels": 0, "pixels²": 0}

_EDGE_MIDDLES = np.array([[-0.5, 0], [0.5, 0], [0, -0.5], [0, 0.5]])


@dataclass(frozen=True)
class Quantity:
    """One number. It is None where there is nothing to take a mean of."""

    name: str
    value: float | None
    unit: str = ""

    @property
    def heading(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def number(self) -> str:
        if self.value is None:
            return "–"
        if isinstance(self.value, int):
            return str(self.value)
        small = 0 < abs(self.value) < (10 if not self.unit else 0.1)  # an MRI's scale may be anything
        return (f"{self.value:.3g}" if small else f"{self.value:.{DECIMALS.get(self.unit, 1)}f}").replace("-", "−")

    @property
    def text(self) -> str:
        return self.number if self.value is None else f"{self.number} {self.unit}".strip()


@dataclass(frozen=True)
class Diameter:
    """A line within one axial slice. `ends` holds two (row, column) positions."""

    length: float
    level: int
    ends: Array


@dataclass(frozen=True)
class Measured:
    """The quantities of one structure, or of several together."""

    name: str
    quantities: tuple[Quantity, ...]
    diameter: Diameter | None

    def __getitem__(self, name: str) -> float | None:
        return {quantity.name: quantity.value for quantity in self.quantities}[name]


def measure(
    case: Case,
    labels: Array,
    structures: Sequence[Structure],
    *,
    ct: Collection[str] = (),
    muscles: Collection[int] = (),
    level: int | None = None,
    height: float | None = None,
) -> list[Measured]:
    """Measure each structure, and then all of them together if there are several.

    Parameters
    ----------
    case, labels
        Upright, on one grid.
    ct
        The channels that are in Hounsfield units.
    muscles
        The labels of the structures that are skeletal muscle. They get the muscle figures if a channel is CT.
    level
        The axial slice of a volume that the muscle figures are for. Without it they are for the slice with the most
        muscle, and there is no index, which means something only at an agreed level.
    height
        The patient's, in centimetres.
    """
    box = bounding_box(labels > 0)
    corner = [part.start for part in box]
    labels, channels = labels[box], {name: data[box] for name, data in case.channels.items()}
    groups = [(structure.name, list(structure.labels)) for structure in structures]
    every = innermost(structures)
    if all(len(values) < len(every) for _, values in groups):
        groups.append((TOGETHER, list(every)))
    if level is None:
        height = height if case.grid.planar else None
        level = corner[0] + int(np.isin(labels, list(muscles)).sum(axis=(1, 2)).argmax())

    found = []
    for name, values in groups:
        inside = np.isin(labels, values)
        diameter = longest_axial_diameter(inside, case.grid, corner)
        quantities = [*_size(inside, case.grid, diameter), *_means(inside, channels, ct)]
        if ct and set(values) <= set(muscles):
            on_level = inside & (np.arange(len(inside)) == level - corner[0])[:, None, None]
            hounsfield = next(data for channel, data in channels.items() if channel in ct)
            quantities += _muscle(hounsfield[on_level], case.grid, level, height)
        found.append(Measured(name, tuple(quantities), diameter))
    return found


def longest_axial_diameter(inside: Mask, grid: Grid, corner: Sequence[int] = (0, 0, 0)) -> Diameter | None:
    """The longest line across one connected piece in one slice, between the middles of its pixels' outer edges.

    `inside` may be a crop of the upright `grid` that begins at `corner`.
    """
    steps = _steps_in_plane(grid)
    pieces = []
    for level in np.flatnonzero(inside.any(axis=(1, 2))).tolist():
        numbered, _ = ndimage.label(inside[level], np.ones((3, 3)))
        for number, box in enumerate(ndimage.find_objects(numbered), 1):
            rows, columns = (part.stop - part.start for part in box)
            at_most = np.linalg.norm([[rows, columns], [rows, -columns]] @ steps, axis=1).max()
            pieces.append((at_most, level, box, numbered[box] == number))
    best = None
    for at_most, level, box, piece in sorted(pieces, key=lambda piece: -piece[0]):
        if best is not None and at_most <= best.length:
            break
        points = _hull(piece)
        gaps = distance.squareform(distance.pdist(points @ steps))
        if best is None or gaps.max() > best.length:
            ends = points[list(np.unravel_index(gaps.argmax(), gaps.shape))] + [part.start for part in box]
            best = Diameter(float(gaps.max()), level + corner[0], ends + corner[1:])
    return best


def _hull(piece: Mask) -> Array:
    rows = np.arange(len(piece))
    firsts, lasts = piece.argmax(axis=1), piece.shape[1] - 1 - piece[:, ::-1].argmax(axis=1)
    outermost = np.column_stack([np.tile(rows, 2), np.concatenate([firsts, lasts])])
    points = (outermost[:, None] + _EDGE_MIDDLES).reshape(-1, 2)
    return points[ConvexHull(points).vertices]


def _steps_in_plane(grid: Grid) -> Array:
    """One row down and one column across, as vectors. They need not be at right angles."""
    return grid.affine[:3, 1:3].T if grid.measured else np.eye(3)[1:]


def _area(name: str, pixels: int, grid: Grid) -> Quantity:
    area = pixels * float(np.linalg.norm(np.cross(*_steps_in_plane(grid))))
    return Quantity(name, area / 100, "cm²") if grid.measured else Quantity(name, area, "pixels²")


def _mean(values: Array) -> float | None:
    values = values[np.isfinite(values)]
    return float(values.mean(dtype=np.float64)) if values.size else None


def _size(inside: Mask, grid: Grid, diameter: Diameter | None) -> list[Quantity]:
    count = int(np.count_nonzero(inside))
    length, unit = diameter.length if diameter else 0.0, "mm" if grid.measured else "pixels"
    if grid.planar:  # a lone slice's thickness is often a guess, so it gets no volume
        return [_area("Area", count, grid), Quantity("Longest diameter", length, unit)]
    volume = (count * grid.voxel_volume / 1000, "mL") if grid.measured else (count, "voxels")
    return [
        Quantity("Volume", *volume),
        Quantity("Longest axial diameter", length, unit),
        Quantity("Slice of that diameter", diameter.level if diameter else None),
    ]


def _means(inside: Mask, channels: Mapping[str, Array], ct: Collection[str]) -> list[Quantity]:
    def name(channel: str) -> str:
        return ("Mean attenuation" if channel in ct else "Mean intensity") + f", {channel}" * (len(channels) > 1)

    return [Quantity(name(key), _mean(data[inside]), "HU" if key in ct else "") for key, data in channels.items()]


def _muscle(hounsfield: Array, grid: Grid, level: int, height: float | None) -> list[Quantity]:
    """The figures of the pixels on one slice. Of a lone slice, the plain area and mean have been given already."""
    low, high = MUSCLE_HU
    lean = hounsfield[(hounsfield >= low) & (hounsfield <= high)]
    within = f"within {low} to {high} HU".replace("-", "−")
    area = _area(f"Area {within}", lean.size, grid)
    quantities = [area, Quantity(f"Mean {within}", _mean(lean), "HU")]
    if not grid.planar:
        whole = [_area("Area on that slice", hounsfield.size, grid), Quantity("Mean there", _mean(hounsfield), "HU")]
        quantities = [Quantity("Slice of the muscle figures", level), *whole, *quantities]
    if height and grid.measured:
        quantities.append(Quantity(INDEX, (area.value or 0) / (height / 100) ** 2, "cm²/m²"))
    return quantities
