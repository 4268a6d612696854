"""Auto-context: the shape of an earlier prediction round each voxel, and what it says of the scan's intensities."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import expit

from levelcrf.core.volume import Array, Floats
from levelcrf.features.multiscale import FeatureBank, sample_offsets
from levelcrf.filters.min_max import min_max_filter
from levelcrf.preprocessing.normalisation import compressed_intensities
from levelcrf.preprocessing.scan import Scan

KEPT = 5
LEVEL = 0.5  # logits
BINS = 48
ALONG = np.array([-9, -6, -4, -3, -2, -1, 1, 2, 3, 4, 6, 9])  # voxels, outwards from the centre of the nearest piece


@dataclass(frozen=True)
class Components:
    """The few surest pieces.

    Attributes
    ----------
    largest
        The indices of the largest piece's voxels.
    centres, radii
        In millimetres from the first voxel.
    lead
        Each one's peak logits, less the surest one's. Size is left out, or a large blur would outvote a small find.
    """

    largest: tuple[Array, ...]
    centres: Array
    radii: Array
    lead: Array

    @classmethod
    def of(cls, logits: Floats, spacing: tuple[float, ...]) -> Components:
        """`logits` are smooth logits."""
        numbers, _ = ndimage.label(logits >= min(LEVEL, logits.max() - 1))
        at = np.nonzero(numbers)
        owner, places = numbers[at] - 1, np.transpose(at) * spacing
        sizes = np.bincount(owner)
        peaks = np.full(len(sizes), -np.inf)
        np.maximum.at(peaks, owner, logits[at])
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


class AutoContext(FeatureBank):
    """`logits` holds each structure's logits, shape (structures, z, y, x)."""

    def __init__(self, scan: Scan, unit: float, logits: Floats) -> None:
        super().__init__(scan, unit, 5 + 2 * len(logits) + 8 * len(scan.names))
        probabilities = expit(logits)
        probability = probabilities.sum(axis=0)
        blurred = {radius: self.blur(probability, radius / 2) for radius in (2, 4, 8, 16)}
        for radius, values in {1: probability, **blurred}.items():
            self.add("earlier guess", values, radius if radius < 16 else 0, scan.grid.planar)
        for part in probabilities if len(probabilities) > 1 else ():
            self.add("earlier guess", part)
            self.add("earlier guess", self.blur(part, 2))

        self._pieces = Components.of(self.blur(logits.max(axis=0), 1.5), scan.spacing)
        main = self._pieces.largest
        near, rest = blurred[8] + 1e-3, scan.body * (1 - probability)
        far = self.blur(rest, 4) + 1e-3
        around = scan.body & (near > 0.01)
        images = compressed_intensities(scan)
        for name, raw, image in zip(scan.names, scan.image, images, strict=True):
            mean = float(image[main].mean())
            self.add(f"{name}, against the guess", image - (self.blur(probability * image, 4) + 1e-3 * mean) / near)
            self.add(f"{name}, against the rest", image - self.blur(rest * image, 4) / far)
            self.add(f"{name}, likeness to the guess", _likeness(image, probability, around))
            self._add_contrast(f"{name}, for this scan's contrast", raw, main)
        self._profiled = np.concatenate([images, probability[None]])

    def rows(self, points: Array, transforms: Array) -> Floats:
        pieces = self._pieces
        piece, outward, distance = pieces.nearest(points * self.scan.spacing)
        which = np.repeat(np.arange(len(self._profiled)), len(ALONG))
        offsets = np.tile(ALONG * self.unit, len(self._profiled))[:, None]
        profiles = sample_offsets(self._profiled, points, which, offsets, outward[..., None], self.scan.spacing)
        reach = np.tanh(distance / (pieces.radii[piece] + self.unit) / 2), np.log1p(distance / self.unit)
        return np.concatenate(
            [super().rows(points, transforms), profiles, np.transpose([*reach, np.tanh(pieces.lead[piece] / 4)])],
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
            bottom, top = min_max_filter(soft, voxels * self.unit, self.scan.spacing)
            bottom = np.maximum(bottom, -0.5)
            self.add(name, ((image - bottom) / (np.abs(top - bottom) + 0.3)).clip(-1, 2))


def _likeness(image: Floats, probability: Floats, around: Array) -> Floats:
    """Of the voxels near the prediction that are as bright as this one, the share that the prediction holds."""
    bins = ((image + 4) * (BINS / 8)).clip(0, BINS - 1).astype(np.uint8)
    held, every = (np.bincount(bins[around], weight, BINS).astype(float) for weight in (probability[around], None))
    share = ndimage.gaussian_filter1d(held, 0.8) / (ndimage.gaussian_filter1d(every, 0.8) + 1)
    return share.astype(np.float32).take(bins)
