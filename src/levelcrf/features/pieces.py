"""The separate pieces of a guess, each a candidate for the structure."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from levelcrf.volume import Array, Floats

KEPT = 5
LEVEL = 0.5  # log-odds


@dataclass(frozen=True)
class Pieces:
    """The few surest pieces.

    Attributes
    ----------
    largest
        The indices of the largest piece's voxels.
    centres, radii
        In millimetres from the first voxel.
    lead
        Each one's peak log-odds, less the surest one's. Size is left out, or a large blur would outvote a small find.
    """

    largest: tuple[Array, ...]
    centres: Array
    radii: Array
    lead: Array

    @classmethod
    def of(cls, odds: Floats, spacing: tuple[float, ...]) -> Pieces:
        """`odds` are smooth log-odds."""
        numbers, _ = ndimage.label(odds >= min(LEVEL, odds.max() - 1))
        at = np.nonzero(numbers)
        owner, places = numbers[at] - 1, np.transpose(at) * spacing
        sizes = np.bincount(owner)
        peaks = np.full(len(sizes), -np.inf)
        np.maximum.at(peaks, owner, odds[at])
        kept = np.argsort(-peaks, kind="stable")[:KEPT]
        centres = np.array([places[owner == piece].mean(axis=0) for piece in kept])
        radii = np.array([np.linalg.norm(places[owner == piece].std(axis=0)) for piece in kept])
        largest = tuple(index[owner == sizes.argmax()] for index in at)
        return cls(largest, centres, radii, peaks[kept] - peaks.max())

    def nearest(self, places: Array) -> tuple[Array, Array, Array]:
        """For places in millimetres: the nearest piece, and the direction and distance from its centre."""
        away = places[:, None] - self.centres
        distances = np.sqrt(np.einsum("npa,npa->np", away, away))
        piece = (distances - 1.5 * self.radii).argmin(axis=1)
        every = np.arange(len(places))
        return piece, away[every, piece] / np.maximum(distances[every, piece, None], 1e-6), distances[every, piece]
