"""SLIC superpixels, and the 196 features of Table 1 in Hutt, Everson and Meakin (2015)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse

from levelcrf.core.jit import compiled
from levelcrf.core.volume import Array, Box, Floats
from levelcrf.filters.planar import blur, gradient, laplacian, sift, tensor_eigenvalues
from levelcrf.models.vertebra.intensity import BRIGHTEST, DARKEST
from levelcrf.models.vertebra.localisation import Match, drawn

GROUPS = {
    "intensity histograms": 20,
    "SIFT descriptor": 128,
    "position": 6,
    "distance gradient": 6,
    "LoG": 12,
    "structure tensor": 24,
}
COLUMN_GROUPS = np.repeat(np.arange(len(GROUPS)), list(GROUPS.values()))
SIDE = 5.0  # mm, of a superpixel
COMPACTNESS = 0.35  # the change of tone that SLIC weighs like a distance of one side
DENOISE = 0.8  # mm
BINS = 10
CELL = 6.0  # mm, of a SIFT descriptor's cell
SCALES = (1.0, 2.0, 4.0, 8.0)  # mm
PERCENTILES = (10, 90)


@dataclass(frozen=True, eq=False)
class Superpixels:
    """The superpixels of one axial slice, within a box round its matched contour.

    Attributes
    ----------
    index
        Each of the box's pixels' superpixel, from 0.
    pairs, lengths
        The superpixels that touch, shape (n, 2), and the millimetres of boundary between them.
    rows
        The features, shape (superpixels, 196), in the order of `GROUPS`.
    """

    box: Box
    index: Array
    pairs: Array
    lengths: Array
    rows: Floats

    @classmethod
    def of(cls, tone: Floats, match: Match, number: int, window: Array, spacing: Sequence[float]) -> Superpixels:
        """Describe slice `number` of `tone`. `window` is the box's two corners, in mm from the match's centroid."""
        centroid = match.centroids()[number]
        size = np.array(tone.shape[1:])
        first = np.floor((centroid + window[0]) / spacing[1:]).clip(0, size - 1).astype(int)
        last = np.ceil((centroid + window[1]) / spacing[1:]).clip(first, size - 1).astype(int)
        box = tuple(slice(start, stop + 1) for start, stop in zip(first, last, strict=True))
        picture, corner = tone[number][box], first * spacing[1:]
        index = partition(picture, spacing)
        pairs, lengths = touching(index, spacing)
        rows = describe(picture, index, pairs, match.points(number) - corner, centroid - corner, spacing)
        return cls(box, index, pairs, lengths, rows)

    def counts(self, target: Array, classes: int) -> Array:
        """How many of each superpixel's pixels are unknown, and in each class, from the slice's target."""
        return tally(self.index, target[self.box] + 1, classes + 1)


def side(spacing: Sequence[float]) -> float:
    """A superpixel's side in mm. On a coarse grid it is still a few pixels."""
    return max(SIDE, 2.5 * float(np.sqrt(spacing[1] * spacing[2])))


def partition(picture: Floats, spacing: Sequence[float]) -> Array:
    """SLIC. The superpixels are numbered from 0, with no gaps."""
    from skimage.segmentation import slic  # slow to import

    calm = blur(picture, DENOISE, spacing)
    pixel = np.sqrt(spacing[1] * spacing[2])
    return slic(
        calm,
        max(round(picture.size * (pixel / side(spacing)) ** 2), 1),
        # It stretches the picture to run from 0 to 1, which would let the brightest pixel set the balance.
        COMPACTNESS / max(float(np.ptp(calm)), 1e-3),
        max_num_iter=5,
        spacing=np.array(spacing[1:]) / pixel,
        min_size_factor=0.25,
        start_label=0,
        channel_axis=None,
    ).astype(np.int32)


def touching(index: Array, spacing: Sequence[float]) -> tuple[Array, Array]:
    """Each pair of superpixels that share a face, the lower number first, and the length of their boundary."""
    one = np.r_[index[:-1].ravel(), index[:, :-1].ravel()]
    other = np.r_[index[1:].ravel(), index[:, 1:].ravel()]
    faces = np.repeat([spacing[2], spacing[1]], [index[1:].size, index[:, 1:].size])
    count, apart = np.int64(index.max() + 1), one != other
    keys, which = np.unique((np.minimum(one, other) * count + np.maximum(one, other))[apart], return_inverse=True)
    return np.stack(np.divmod(keys, count), axis=1), np.bincount(which, faces[apart])


def tally(index: Array, values: Array, bins: int) -> Array:
    """How often each superpixel holds each whole number below `bins`."""
    return np.bincount((index * bins + values).ravel(), minlength=(index.max() + 1) * bins).reshape(-1, bins)


def describe(
    picture: Floats, index: Array, pairs: Array, contour: Array, centroid: Array, spacing: Sequence[float]
) -> Floats:
    """Table 1. The `contour`'s points and its region's `centroid` are in mm from the picture's first pixel."""
    calm = blur(picture, DENOISE, spacing)
    gradients = gradient(calm, spacing)
    position = (np.indices(picture.shape).T * spacing[1:] - centroid).T
    distance = ndimage.distance_transform_edt(~drawn(contour, picture.shape, spacing), spacing[1:])
    maps = [
        *position,
        *gradient(distance, spacing),
        *(laplacian(picture, scale, spacing) for scale in SCALES),
        # Square roots, or the few sharpest edges would take up the whole range.
        *(np.sqrt(value) for scale in SCALES for value in tensor_eigenvalues(gradients, scale, spacing)),
    ]
    summaries = summarise(np.array(maps, np.float32), index)
    middles = (summaries[:, :2, 0] + centroid) / spacing[1:]
    columns = [
        _histograms(calm, index, pairs),
        sift(gradients, middles, CELL, spacing),
        summaries.reshape(len(middles), -1),
    ]
    return np.concatenate(columns, axis=1, dtype=np.float32)


def summarise(maps: Floats, index: Array) -> Floats:
    """The mean and the two percentiles of each map in each superpixel, shape (superpixels, maps, 3)."""
    order = np.argsort(index, axis=None, kind="stable")
    grouped = np.take(maps.reshape(len(maps), -1), order, axis=1)
    return _summarise(grouped, np.bincount(index.ravel()), np.array(PERCENTILES) / 100)


def _histograms(picture: Floats, index: Array, pairs: Array) -> Array:
    """Each superpixel's own, and the mean of its neighbours'."""
    low, high = np.arcsinh([DARKEST, BRIGHTEST])
    counts = tally(index, ((picture - low) / (high - low) * BINS).clip(0, BINS - 1).astype(int), BINS)
    own = counts / counts.sum(axis=1, keepdims=True)
    ends = np.r_[pairs, pairs[:, ::-1]]
    around = sparse.coo_array((np.ones(len(ends)), tuple(ends.T)), (len(own), len(own))) @ own
    return np.c_[own, around / np.maximum(around.sum(axis=1, keepdims=True), 1)]


@compiled
def _summarise(grouped: Floats, sizes: Array, shares: Array) -> Floats:
    summaries = np.empty((len(sizes), len(grouped), 1 + len(shares)), np.float32)
    ranked = np.empty(sizes.max(), np.float32)
    for which in range(len(grouped)):
        start = 0
        for region, size in enumerate(sizes):
            total = 0.0
            for count in range(size):  # an insertion sort: these runs are a few pixels long
                value, place = grouped[which, start + count], count
                total += value
                while place and ranked[place - 1] > value:
                    ranked[place] = ranked[place - 1]
                    place -= 1
                ranked[place] = value
            summaries[region, which, 0] = total / size
            for column, share in enumerate(shares):
                below = int(share * (size - 1))
                rise = ranked[min(below + 1, size - 1)] - ranked[below]
                summaries[region, which, 1 + column] = ranked[below] + rise * (share * (size - 1) - below)
            start += size
    return summaries
