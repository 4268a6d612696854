"""One scan as the superpixel CRF reads it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from levelcrf.energy import Regions
from levelcrf.features.contour_match import drawn
from levelcrf.features.scan import Scan
from levelcrf.features.superpixels import Superpixels, side
from levelcrf.features.tone import compressed
from levelcrf.models.learner import CERTAIN, bounded
from levelcrf.models.superpixel_refiner import Surroundings
from levelcrf.volume import Array, Floats
from levelcrf.work import in_parallel

if TYPE_CHECKING:
    from levelcrf.models.superpixel_crf import SuperpixelCRF


class Slices:
    """The paper's part of the work on one scan, a slice at a time.

    Attributes
    ----------
    numbers
        Each voxel's superpixel, from 1, or 0 beyond the window.
    odds
        The SVM's log-odds of each voxel's superpixel, for each structure.
    pairs, costs
        The touching superpixels by number, and for each structure the energy of parting them.
    """

    def __init__(self, model: SuperpixelCRF, image: Floats, spacing: Sequence[float]) -> None:
        self.model, self.spacing = model, spacing
        self.tones = compressed(model.tone.channels(image))
        self.match = model.templates.match(self.tones[0], spacing)
        self.numbers = np.zeros(image.shape[1:], np.int32)
        self.odds = np.empty((len(model.potentials.machines), *image.shape[1:]), np.float32)
        pairs, costs = zip(*in_parallel(self._read, range(image.shape[1])), strict=True)
        counts = self.numbers.max(axis=(1, 2))
        before = np.cumsum(counts, dtype=np.int32) - counts
        np.add(self.numbers, before[:, None, None], out=self.numbers, where=self.numbers > 0)
        self.pairs = np.concatenate([some + start + 1 for some, start in zip(pairs, before, strict=True)])
        self.costs = np.concatenate(costs, axis=1) * spacing[0]

    def _read(self, number: int) -> tuple[Array, Array]:
        found = Superpixels.of(self.tones[0], self.match, number, self.model.window, self.spacing)
        self.numbers[number][found.box] = found.index + 1
        self.odds[:, number] = painted(found, self.model.potentials.odds(found), self.numbers.shape[1:])
        return found.pairs, self.model.potentials.costs(found)

    def refined(self) -> Floats:
        return Surroundings(self.tones, self.odds, self.match.centroids(), self.spacing).refined(self.model.refiner)

    def regions(self, k: int, node: Floats, scan: Scan) -> Regions:
        """The graph for the cut. Its offsets take each superpixel's node term from `node` back to the SVM's."""
        # Beyond the window the regions are squares, so that a stroke there takes no more than it would inside.
        rows, columns = (
            (np.arange(size) * step / side(self.spacing)).astype(np.int32)
            for size, step in zip(node.shape[1:], self.spacing[1:], strict=True)
        )
        square = rows[:, None] * (columns[-1] + 1) + columns
        squares = np.arange(len(node), dtype=np.int32)[:, None, None] * (square.max() + 1) + square
        index = np.where(self.numbers > 0, self.numbers, squares + self.numbers.max() + 1)
        offsets = np.bincount(index.ravel(), (bounded(self.odds[k], scan) - node).ravel()) * np.prod(self.spacing)
        return Regions(index, self.pairs, self.costs[k], offsets)

    def contours(self) -> Array:
        lines = [drawn(self.match.points(n), self.numbers.shape[1:], self.spacing) for n in range(len(self.numbers))]
        return np.array(lines, np.uint8)


def painted(superpixels: Superpixels, odds: Floats, shape: Sequence[int]) -> Floats:
    """Each structure's log-odds at each pixel of a slice."""
    pixels = np.full((len(odds), *shape), -CERTAIN, np.float32)
    pixels[:, *superpixels.box] = odds[:, superpixels.index]
    return pixels
