"""Features of an earlier guess: its shape round each voxel, and what it says of this scan's own intensities."""

from __future__ import annotations

import numpy as np
from scipy import ndimage
from scipy.special import expit

from levelcrf.features.bank import Bank, tones
from levelcrf.features.filters import extremes
from levelcrf.features.pieces import Pieces
from levelcrf.features.probes import probe
from levelcrf.features.scan import Scan
from levelcrf.volume import Array, Floats

BINS = 48
ALONG = np.array([-9, -6, -4, -3, -2, -1, 1, 2, 3, 4, 6, 9])  # voxels, outwards from the centre of the nearest piece


class Context(Bank):
    """`odds` holds each structure's log-odds, shape (structures, z, y, x)."""

    def __init__(self, scan: Scan, unit: float, odds: Floats) -> None:
        super().__init__(scan, unit, 5 + 2 * len(odds) + 8 * len(scan.names))
        chances = expit(odds)
        chance = chances.sum(axis=0)
        blurred = {radius: self.blur(chance, radius / 2) for radius in (2, 4, 8, 16)}
        for radius, values in {1: chance, **blurred}.items():
            self.add("earlier guess", values, radius if radius < 16 else 0, scan.grid.planar)
        for part in chances if len(chances) > 1 else ():
            self.add("earlier guess", part)
            self.add("earlier guess", self.blur(part, 2))

        self._pieces = Pieces.of(self.blur(odds.max(axis=0), 1.5), scan.spacing)
        main = self._pieces.largest
        near, rest = blurred[8] + 1e-3, scan.body * (1 - chance)
        far = self.blur(rest, 4) + 1e-3
        around = scan.body & (near > 0.01)
        images = tones(scan)
        for name, raw, image in zip(scan.names, scan.image, images, strict=True):
            mean = float(image[main].mean())
            self.add(f"{name}, against the guess", image - (self.blur(chance * image, 4) + 1e-3 * mean) / near)
            self.add(f"{name}, against the rest", image - self.blur(rest * image, 4) / far)
            self.add(f"{name}, likeness to the guess", _likeness(image, chance, around))
            self._add_contrast(f"{name}, for this scan's contrast", raw, main)
        self._profiled = np.concatenate([images, chance[None]])

    def rows(self, points: Array, views: Array) -> Floats:
        pieces = self._pieces
        piece, outward, distance = pieces.nearest(points * self.scan.spacing)
        which = np.repeat(np.arange(len(self._profiled)), len(ALONG))
        offsets = np.tile(ALONG * self.unit, len(self._profiled))[:, None]
        profiles = probe(self._profiled, points, which, offsets, outward[..., None], self.scan.spacing)
        reach = np.tanh(distance / (pieces.radii[piece] + self.unit) / 2), np.log1p(distance / self.unit)
        return np.concatenate(
            [super().rows(points, views), profiles, np.transpose([*reach, np.tanh(pieces.lead[piece] / 4)])],
            axis=1,
            dtype=np.float32,
        )

    def _add_contrast(self, name: str, image: Floats, main: tuple[Array, ...]) -> None:
        """People draw an edge part of the way between a structure's own brightness and that of its surroundings."""
        soft = self.blur(image, 1)
        low, high = np.percentile(soft[main], [15, 85]).tolist()
        level = high if high > -low else low
        gain = level / (level**2 + 0.3)
        for values in (image, soft, self.blur(image, 2)):
            self.add(name, 2 * np.tanh(values * gain))
        for voxels in (2, 5):
            bottom, top = extremes(soft, voxels * self.unit, self.scan.spacing)
            bottom = np.maximum(bottom, -0.5)
            self.add(name, ((image - bottom) / (np.abs(top - bottom) + 0.3)).clip(-1, 2))


def _likeness(image: Floats, chance: Floats, around: Array) -> Floats:
    """Of the voxels near the guess that are as bright as this one, the share that the guess holds."""
    bins = ((image + 4) * (BINS / 8)).clip(0, BINS - 1).astype(np.uint8)
    held, every = (np.bincount(bins[around], weight, BINS).astype(float) for weight in (chance[around], None))
    share = ndimage.gaussian_filter1d(held, 0.8) / (ndimage.gaussian_filter1d(every, 0.8) + 1)
    return share.astype(np.float32).take(bins)
