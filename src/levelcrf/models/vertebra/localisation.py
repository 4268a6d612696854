"""Finding the front of the vertebral body in each axial slice, by matching the training contours (Hutt et al. 2015).

A contour is the upper half of a body's outline, kept as its distance from the body's centroid along fixed rays.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from levelcrf.core.jit import compiled
from levelcrf.core.stored import Stored, StoredArray
from levelcrf.core.volume import Array, Floats, Mask, bounding_box
from levelcrf.filters.planar import blur, laplacian

ANGLES = np.linspace(0, np.pi, 32)
RAYS = np.c_[-np.sin(ANGLES), np.cos(ANGLES)]  # rows run from front to back, so these point up the picture
AROUND = np.arange(-80.0, 81, 2)  # mm
KEPT = 8  # contours, spread over the range of sizes
LIKENESS = 2.0  # the weight of the whole vertebra's pattern beside the contour's response
SIGMA = 1.5  # mm, of the LoG. It answers most strongly about this far inside an edge.
STRONG = 0.1  # a response beyond this counts for little more, so that a short bright arc cannot beat a whole faint one
DRIFT = 0.7  # the cost of a millimetre's move between slices, in response times millimetres along the spine
STEADY = 3.0  # mm along the spine over which the match is averaged


@dataclass(frozen=True, eq=False)
class Match:
    """A contour in each slice: its `centres` (slices, 2) and `radii` (slices, rays), in mm from the first pixel."""

    centres: Array
    radii: Array

    def points(self, index: int) -> Array:
        return self.centres[index] + self.radii[index, :, None] * RAYS

    def centroids(self) -> Array:
        """Of the region between each contour and its chord, which is a fan of thin sectors."""
        return self.centres + 2 / 3 * self.radii**3 @ RAYS / (self.radii**2).sum(axis=1, keepdims=True)


def drawn(points: Array, shape: Sequence[int], spacing: Sequence[float]) -> Mask:
    """A contour as the pixels of one slice. Where it leaves the picture it runs along the border."""
    corners = points / spacing[1:]
    steps = int(np.abs(np.diff(corners, axis=0)).max()) + 2
    pixels = np.rint(np.linspace(corners[:-1], corners[1:], steps)).reshape(-1, 2).astype(int)
    line = np.zeros(shape, bool)
    line[*pixels.clip(0, np.subtract(shape, 1)).T] = True
    return line


class Templates(Stored):
    """What to look for.

    Attributes
    ----------
    contours
        Shape (contours, rays).
    surround
        How often each of the places `AROUND` a body's centroid is labelled.
    """

    contours: StoredArray
    surround: StoredArray

    @classmethod
    def of(cls, masks: Sequence[Mask], spacings: Sequence[Sequence[float]]) -> Templates:
        """Learn from labelled slices, none of them empty. Those with little body, as at a disc, are left out."""
        centres, radii = map(np.array, zip(*map(upper_contour, masks, spacings), strict=True))
        least = radii.min(axis=1)
        bodies = np.flatnonzero(least >= 0.75 * np.percentile(least, 75))
        by_size = radii[bodies][radii[bodies].mean(axis=1).argsort()]
        kept = by_size[np.linspace(0, len(by_size) - 1, KEPT).round().astype(int)]
        places = np.stack(np.meshgrid(AROUND, AROUND, indexing="ij"), axis=-1)
        seen = [
            ndimage.map_coordinates(masks[i].astype(np.float32), ((centres[i] + places) / spacings[i][1:]).T, order=1).T
            for i in map(int, bodies)
        ]
        # Other patients are larger, smaller, or lean the other way.
        contours = np.concatenate([0.85 * kept, kept[:, ::-1], 1.15 * kept])
        return cls(contours=contours.astype(np.float32), surround=np.mean(seen, axis=0))

    def match(self, tone: Floats, spacing: Sequence[float]) -> Match:
        return match_contours(tone, self.contours, spacing, LIKENESS * self._likeness(tone, spacing))

    def _likeness(self, tone: Floats, spacing: Sequence[float]) -> Floats:
        """About 1 where the picture is bright in the pattern of a whole vertebra, and 0 where it is plain."""
        from scipy.signal import fftconvolve  # slow to import

        rows, columns = (np.arange(-(n := int(AROUND[-1] / step)), n + 1) * step for step in spacing[1:])
        at = np.array(np.meshgrid(rows, columns, indexing="ij")) - AROUND[0]
        usual = ndimage.map_coordinates(self.surround, at / (AROUND[1] - AROUND[0]), order=1)
        pattern = blur(usual, 2, spacing) - blur(usual, 12, spacing)
        pattern -= pattern.mean()
        pattern /= max(float((pattern * usual).sum()), 1e-6)
        return fftconvolve(tone.clip(0, 1), pattern[None, ::-1, ::-1], "same", axes=(1, 2))


def upper_contour(mask: Mask, spacing: Sequence[float]) -> tuple[Array, Array]:
    """The centroid and radii of a slice's thickest part. Opening the mask takes off the arch and the processes."""
    box = bounding_box(mask)
    mask = np.pad(mask[box], 1)
    depth = ndimage.distance_transform_edt(mask, spacing[1:])
    cores, _ = ndimage.label(depth > depth.max() / 2)
    core = cores == cores.flat[depth.argmax()]
    body = mask & (ndimage.distance_transform_edt(~core, spacing[1:]) <= depth.max() * 0.7)
    step = min(spacing[1:]) / 4
    reach = np.arange(step / 2, np.multiply(mask.shape, spacing[1:]).max(), step)
    centre = np.argwhere(body).mean(axis=0)
    places = centre + reach[:, None, None] * RAYS / spacing[1:]
    inside = ndimage.map_coordinates(body.astype(np.float32), places.T, order=1) > 0.5
    return (centre + [part.start - 1 for part in box]) * spacing[1:], step * np.maximum(inside.sum(axis=1), 1)


def match_contours(tone: Floats, contours: Array, spacing: Sequence[float], bonus: Array) -> Match:
    """The contour and the place with the highest mean LoG response, for each slice of `tone`.

    A slice through a disc has no body to match, so the places form one path through the slices that pays for moving.
    `bonus` is added to each place's response.
    """
    # The edges of fat and air are as sharp as those of bone, so all that is darker than the background is levelled.
    response = np.tanh(-laplacian(np.maximum(tone, 0), SIGMA, spacing) / STRONG)
    offsets = np.rint(np.maximum(contours - SIGMA, 0)[..., None] * RAYS / spacing[1:]).astype(np.int64)
    margin = int(np.abs(offsets).max())
    padded = np.pad(response, ((0, 0), (margin, margin), (margin, margin)))
    gains = (_best_response(padded, offsets + margin, *tone.shape[1:]) + bonus) * np.float32(spacing[0])
    path = best_path(gains, DRIFT * spacing[1], DRIFT * spacing[2])
    rows, columns = np.moveaxis(path[:, None, None] + offsets + margin, -1, 0)
    fits = padded[np.arange(len(tone))[:, None, None], rows, columns].mean(axis=-1)

    def steadied(values: Array) -> Array:
        return ndimage.gaussian_filter1d(values, STEADY / spacing[0], axis=0, mode="nearest")

    return Match(steadied(path * np.array(spacing[1:])), contours[steadied(fits).argmax(axis=1)])


def best_path(gains: Floats, row_cost: float, column_cost: float) -> Array:
    """One pixel a slice, with the greatest sum of gains less the city-block cost of the moves. Overwrites `gains`."""
    ramps = [
        np.arange(size, dtype=np.float32) * cost
        for size, cost in [(gains.shape[1], row_cost), (gains.shape[2], column_cost)]
    ]
    for index in range(1, len(gains)):
        reached = gains[index - 1] - gains[index - 1].max()
        for ramp in ramps[::-1]:
            forth = np.maximum.accumulate(reached + ramp, axis=1) - ramp
            back = np.maximum.accumulate((reached - ramp)[:, ::-1], axis=1)[:, ::-1] + ramp
            reached = np.maximum(forth, back).T
        gains[index] += reached
    path = np.zeros((len(gains), 2), int)
    moves: Array | float = 0.0
    for index in reversed(range(len(gains))):
        row, column = path[index] = np.unravel_index((gains[index] - moves).argmax(), gains.shape[1:])
        moves = np.abs(ramps[0] - ramps[0][row])[:, None] + np.abs(ramps[1] - ramps[1][column])
    return path


@compiled
def _best_response(padded: Floats, offsets: Array, height: int, width: int) -> Floats:
    """At each pixel, the mean response along whichever contour has the highest."""
    best = np.full((len(padded), height, width), -np.inf, np.float32)
    # As one long row, a contour's point shifts the whole slice in a single run of additions.
    stride = padded.shape[2]
    total = np.empty((height - 1) * stride + width, np.float32)
    for index in range(len(padded)):
        flat = padded[index].ravel()
        for contour in offsets:
            total[:] = 0
            for point in contour:
                shifted = flat[point[0] * stride + point[1] :]
                for place in range(len(total)):
                    total[place] += shifted[place]
            for row in range(height):
                for column in range(width):
                    best[index, row, column] = max(best[index, row, column], total[row * stride + column])
    return best / np.float32(offsets.shape[1])
