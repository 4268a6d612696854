"""A report's key slices: each a grey picture, with the outline and marks as geometry for the page to draw."""

import base64
import io
from dataclasses import dataclass

import numpy as np
import PIL.Image
from skimage.measure import approximate_polygon, find_contours

from levelcrf.core.contrast import contrast_limits
from levelcrf.core.volume import Array, Box, Volume, bounding_box
from levelcrf.review.open_case import OpenCase
from levelcrf.review.viewing import PLANES, WINDOWS, sides, usual_window

SIZE = 300  # a picture is drawn in a square of this many units
MOST_PICTURES = 6
MOST_PIXELS = 768
SURROUNDINGS = 55  # millimetres, or pixels, shown round the outline


@dataclass(frozen=True)
class Picture:
    """Positions are (x, y) within the square.

    Attributes
    ----------
    place
        The grey picture's left, top, width and height.
    outlines
        An SVG path for each colour.
    marks
        The patient's sides at the left, right, top and bottom.
    """

    caption: str
    png: str
    place: list[float]
    outlines: list[tuple[str, str]]
    diameters: list[list[float]]
    marks: tuple[str, ...]
    bar: float
    bar_text: str


def key_slices(open_case: OpenCase) -> list[Picture]:
    """Three planes through the finding, its other channels, and more axial slices. A lone slice is also shown bare."""
    first, *others = open_case.case.channels
    grid, focus = open_case.case.grid, open_case.focus.tolist()
    box = bounding_box(open_case.labels.data > 0, np.ceil(SURROUNDINGS / np.array(grid.spacing)).astype(int).tolist())
    if open_case.covered(open_case.case).grid.planar:
        pictures = [_picture(open_case, channel, "Axial", focus[0], box) for channel in (first, *others)]
        return [*pictures, _picture(open_case, first, "Axial", focus[0], box, bare=True)][:MOST_PICTURES]
    views = [(first, plane, focus[axes[0]]) for plane, axes in PLANES.items()]
    views += [(channel, "Axial", focus[0]) for channel in others]
    levels = np.flatnonzero(open_case.labels.data.any(axis=(1, 2)))
    levels = levels if levels.size else np.arange(grid.shape[0])
    spare = max(MOST_PICTURES - len(views), 0)
    views += [(first, "Axial", int(levels[len(levels) * (2 * k + 1) // (2 * spare)])) for k in range(spare)]
    return [_picture(open_case, *view, box) for view in list(dict.fromkeys(views))[:MOST_PICTURES]]


def _picture(open_case: OpenCase, channel: str, plane: str, index: int, box: Box, bare: bool = False) -> Picture:
    case = open_case.case
    through, down, across = PLANES[plane]
    way = -1 if down == 0 else 1  # the head is at the top
    cut = case.grid.crop(tuple(slice(index, index + 1) if axis == through else box[axis] for axis in range(3)))
    image, labels = (
        volume.resample_to(cut, labels=True).data.squeeze(through)[::way]
        for volume in (Volume(case.channels[channel], case.grid), open_case.labels)
    )
    steps = np.array([cut.spacing[across], cut.spacing[down]])
    zoom = SIZE / (steps * image.shape[::-1]).max()
    extent = zoom * steps * image.shape[::-1]
    corner = (SIZE - extent) / 2

    def placed(points: Array) -> Array:
        """From (row, column) of the slice."""
        return (corner + (points[:, ::-1] + 0.5) * steps * zoom).round(1)

    def path(inside: Array) -> str:
        loops = (approximate_polygon(loop - 1, 0.2) for loop in find_contours(np.pad(inside, 1), 0.5))
        return "".join("M" + " ".join(f"{x:g},{y:g}" for x, y in placed(loop)) + "Z" for loop in loops)

    structures = () if bare else open_case.model.structures
    lone = open_case.covered(case).grid.planar
    diameters = [
        placed(found.diameter.ends - [box[1].start, box[2].start]).ravel().tolist()
        for structure, found in zip(structures, open_case.measurements, strict=False)
        if found.diameter and through == 0 and (lone or found.diameter.level == index)
        if structure.label not in open_case.muscles
    ]
    window = usual_window(open_case, channel)
    caption = [
        "" if case.grid.planar else f"{plane} slice {index}",
        channel if len(case.channels) > 1 else "",
        f"{window.lower()} window" if window else "",
        "without the outline" if bare else "",
    ]
    bar = _round_length(SIZE / zoom / 4)
    return Picture(
        caption=", ".join(filter(None, caption)),
        png=_png(image, WINDOWS[window] if window else contrast_limits(case.channels[channel][box])),
        place=[*corner.round(2).tolist(), *extent.round(2).tolist()],
        outlines=[(structure.colour, path(structure.inside(labels))) for structure in structures],
        diameters=diameters,
        marks=(*sides(case, across), *sides(case, down)[::way]),
        bar=round(bar * zoom, 2),
        bar_text=f"{bar:g} {'mm' if case.grid.measured else 'pixels'}",
    )


def _png(image: Array, limits: tuple[float, float]) -> str:
    picture = PIL.Image.fromarray(np.interp(np.nan_to_num(image, nan=limits[0]), limits, (0, 255)).astype(np.uint8))
    picture.thumbnail((MOST_PIXELS, MOST_PIXELS))
    picture.save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def _round_length(at_most: float) -> float:
    power = 10 ** np.floor(np.log10(at_most))
    return float(max(step * power for step in (1, 2, 5) if step * power <= at_most * 1.000001))
