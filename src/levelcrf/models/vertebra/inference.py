"""One scan as the superpixel CRF reads it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from levelcrf.core.energy import Regions
from levelcrf.core.parallel import in_parallel
from levelcrf.core.volume import Array, Floats
from levelcrf.models.base import CERTAIN, bounded
from levelcrf.models.vertebra.intensity import compressed
from levelcrf.models.vertebra.localisation import drawn
from levelcrf.models.vertebra.refiner import Surroundings
from levelcrf.models.vertebra.superpixels import Superpixels, side
from levelcrf.preprocessing.scan import Scan

if TYPE_CHECKING:
    from levelcrf.models.vertebra.model import SuperpixelCRF


class Slices:
    """The paper's part of the work on one scan, a slice at a time.

    Attributes
    ----------
    numbers
        Each voxel's superpixel, from 1, or 0 beyond the window.
    logits
        The SVM's logits of each voxel's superpixel, for each structure.
    pairs, costs
        The touching superpixels by number, and for each structure the energy of parting them.
    """

    def __init__(self, model: SuperpixelCRF, image: Floats, spacing: Sequence[float]) -> None:
        self.model, self.spacing = model, spacing
        self.tones = compressed(model.tone.channels(image))
        self.match = model.templates.match(self.tones[0], spacing)
        self.numbers = np.zeros(image.shape[1:], np.int32)
        self.logits = np.empty((len(model.terms.machines), *image.shape[1:]), np.float32)
        pairs, costs = zip(*in_parallel(self._read, range(image.shape[1])), strict=True)
        counts = self.numbers.max(axis=(1, 2))
        before = np.cumsum(counts, dtype=np.int32) - counts
        np.add(self.numbers, before[:, None, None], out=self.numbers, where=self.numbers > 0)
        self.pairs = np.concatenate([some + start + 1 for some, start in zip(pairs, before, strict=True)])
        self.costs = np.concatenate(costs, axis=1) * spacing[0]

    def _read(self, number: int) -> tuple[Array, Array]:
        found = Superpixels.of(self.tones[0], self.match, number, self.model.window, self.spacing)
        self.numbers[number][found.box] = found.index + 1
        self.logits[:, number] = painted(found, self.model.terms.logits(found), self.numbers.shape[1:])
        return found.pairs, self.model.terms.costs(found)

    def refined(self) -> Floats:
        return Surroundings(self.tones, self.logits, self.match.centroids(), self.spacing).refined(self.model.refiner)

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
        offsets = np.bincount(index.ravel(), (bounded(self.logits[k], scan) - node).ravel()) * np.prod(self.spacing)
        return Regions(index, self.pairs, self.costs[k], offsets)

    def contours(self) -> Array:
        lines = [drawn(self.match.points(n), self.numbers.shape[1:], self.spacing) for n in range(len(self.numbers))]
        return np.array(lines, np.uint8)


def painted(superpixels: Superpixels, logits: Floats, shape: Sequence[int]) -> Floats:
    """Each structure's logits at each pixel of a slice."""
    pixels = np.full((len(logits), *shape), -CERTAIN, np.float32)
    pixels[:, *superpixels.box] = logits[:, superpixels.index]
    return pixels
