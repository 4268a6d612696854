"""Out-of-distribution checks: noticing a scan that is unlike the training scans, and saying how."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations, permutations, product

import numpy as np

from levelcrf.core.stored import Stored, StoredArray
from levelcrf.core.volume import Array
from levelcrf.filters.gaussian import gaussian
from levelcrf.preprocessing.scan import Scan

QUANTILES = (2, 10, 25, 75, 90, 98)
SHELLS = 5
DETAIL = 3  # the last of the summary numbers, which thick slices change
UNLIKE = 3.0  # deviations from the training scans' usual values, as a root mean square
OTHER_SIZE = 1.5  # times the usual length
ALIKE = 0.999  # the correlation of two channels that are one image
AXES = ("head and feet", "front and back", "left and right")


class TrainingStatistics(Stored):
    """What is usual in the training scans.

    Attributes
    ----------
    usual, deviation
        Of a few summary numbers for each channel.
    sizes
        The least and the greatest length of the body's box along each axis.
    thumbnail
        The mean of the scans at `CELLS` voxels a side, which shows how the patient lies.
    turned
        For each way to reorder and reverse the axes: by how much that must improve a scan's fit to the thumbnail.
    agreement
        For each pair of channels, the least `edge_agreement` that is normal.

    A model of format 1 has only the first two.
    """

    usual: StoredArray
    deviation: StoredArray
    sizes: StoredArray | None = None
    thumbnail: StoredArray | None = None
    turned: StoredArray | None = None
    agreement: StoredArray | None = None

    @classmethod
    def of(cls, scans: Sequence[Scan], patients: Sequence[str]) -> TrainingStatistics:
        summaries = np.array([summary(scan) for scan in scans])
        low, usual, high = np.percentile(summaries, [16, 50, 84], axis=0)
        few = 1 + 4 / len(set(patients))  # a few patients understate how much scans vary
        thumbnails = np.array([_thumbnail(scan) for scan in scans])
        others = (thumbnails[np.not_equal(patients, patient)] for patient in patients)
        gains = np.array(
            [_gains(one, rest.sum(axis=0) if len(rest) else one) for one, rest in zip(thumbnails, others, strict=True)]
        )
        # The error that a reordering undoes gains about as much as it costs a sound scan.
        turned = np.maximum(gains.mean(axis=0) + 2.5 * few * gains.std(axis=0), 0.02 * few - 0.2 * gains.mean(axis=0))
        agreement = np.array([edge_agreement(scan) for scan in scans])
        return cls(
            usual=usual,
            deviation=np.hypot((high - low) / 2, (0.04 + 0.05 * np.abs(usual)) * few),
            sizes=np.percentile([_size(scan) for scan in scans], [5, 95], axis=0),
            thumbnail=thumbnails.mean(axis=0),
            turned=turned,
            agreement=np.minimum(0.4 * np.median(agreement, axis=0), 0.7 * np.percentile(agreement, 10, axis=0)),
        )

    def warnings(self, scan: Scan, extent: Sequence[float]) -> list[str]:
        """`extent` is the usual size of the body's box."""
        return [*(self._orientation(scan) or self._size(scan, extent)), *(self._pairs(scan) or self._intensities(scan))]

    def _size(self, scan: Scan, extent: Sequence[float]) -> list[str]:
        size, (least, most) = _size(scan), (extent, extent) if self.sizes is None else self.sizes
        ratios = size / extent
        odd = (np.abs(np.log(ratios)) > np.log(OTHER_SIZE)) & ((size * 1.2 < least) | (size > np.multiply(most, 1.2)))
        odd &= np.array(scan.grid.shape) > 1
        if not odd.any():
            return []
        found, usual = (" x ".join(f"{n:.0f}" for n in sides[int(scan.grid.planar) :]) for sides in (size, extent))
        return [
            f"it spans {found} where they span {usual}, so its spacing or axis order may be wrong, or its view another"
        ]

    def _orientation(self, scan: Scan) -> list[str]:
        if self.thumbnail is None or self.turned is None:
            return []
        own = _thumbnail(scan)
        if own.shape != self.thumbnail.shape:
            return []
        gains = _gains(own, self.thumbnail)
        if not (gains > self.turned).any():
            return []
        order, reversed_ = _reorderings(scan.grid.planar)[int(np.where(gains > self.turned, gains, -1).argmax())]
        if order != (0, 1, 2):
            return ["its axes look to be in another order than its header says"]
        sides = np.abs(scan.grid.affine[2::-1, :3]).argmax(axis=0)
        names = [AXES[sides[axis]] for axis in reversed_]
        return [f"{', and '.join([name for name in names if name != AXES[2]] or names)} look reversed"]

    def _pairs(self, scan: Scan) -> list[str]:
        found = []
        least = np.zeros(len(scan.names) ** 2) if self.agreement is None else self.agreement
        agreement = edge_agreement(scan) if least.any() else least
        values = scan.image[:, ::2, ::2, ::2][:, scan.body[::2, ::2, ::2]]
        for (i, j), here, normal in zip(combinations(range(len(values)), 2), agreement, least, strict=False):
            pair = f"the channels {scan.names[i]} and {scan.names[j]}"
            # Colours are always much alike.
            if normal < 0.3 and _correlation(values[i], values[j]) > ALIKE:
                found.append(f"{pair} are the same image")
            elif here < normal and normal > 0.02:
                found.append(f"{pair} do not show the same anatomy, so one may be of another patient")
        return found

    def _intensities(self, scan: Scan) -> list[str]:
        found = summary(scan)
        swapped = [
            f"the channels {scan.names[i]} and {scan.names[j]} look swapped"
            for i, j in combinations(range(len(found)), 2)
            if self._order(found, i, j) < -0.25
        ]
        squares = ((found - self.usual) / self.deviation) ** 2
        if scan.native and np.max(np.divide(scan.native[0].grid.spacing, scan.grid.spacing)) > 1.5:
            squares = squares[:, :-DETAIL]
        odd = [
            name for name, distance in zip(scan.names, np.sqrt(squares.mean(axis=1)), strict=True) if distance > UNLIKE
        ]
        return swapped or [f"{name} may be another kind of image, or cut off" for name in odd]

    def _order(self, found: Array, i: int, j: int) -> float:
        """1 where two channels differ as they did in training, -1 where the other way round; 0 if they were alike."""
        spread = np.hypot(self.deviation[i], self.deviation[j])
        usual, here = (self.usual[i] - self.usual[j]) / spread, (found[i] - found[j]) / spread
        return float(usual @ here / (usual @ usual)) if usual @ usual > 9 else 0.0


def summary(scan: Scan) -> Array:
    """For each channel: its quantiles, its tone by depth, and whether its fine detail is bright or dark.

    The scan is blurred first, so that noise and thick slices change these little.
    """
    unit = min(scan.spacing[1:])
    soft = gaussian(scan.image, 0.7 * unit, scan.spacing)
    detail = soft - gaussian(scan.image, 2 * unit, scan.spacing)
    some = np.flatnonzero(scan.body)[:: scan.body.sum() // 30_000 + 1]
    depth = scan.depth.ravel()[some]
    shells = np.array_split(np.argsort(depth, kind="stable"), SHELLS)
    rows = []
    for tones, details in zip(
        soft.reshape(len(soft), -1)[:, some], detail.reshape(len(soft), -1)[:, some], strict=True
    ):
        by_depth = [np.percentile(tones[shell] if len(shell) else tones, [50, 85]) for shell in shells]
        dark, bright = np.percentile(details[depth >= np.percentile(depth, 30)], [[0.2, 1, 5], [99.8, 99, 95]])
        skew = (bright + dark) / (bright - dark + 1e-3)
        rows.append(np.concatenate([np.arcsinh(np.percentile(tones, QUANTILES)), *np.arcsinh(by_depth), 2 * skew]))
    return np.array(rows)


def edge_agreement(scan: Scan) -> Array:
    """For each pair of channels: 1 where their edges inside the body run the same way, and 0 by chance."""
    unit, inner = min(scan.spacing[1:]), scan.depth > 0.15
    if len(scan.names) < 2 or min(inner.shape[1:]) < 2 or not inner.any():
        return np.zeros(len(scan.names) * (len(scan.names) - 1) // 2)
    doubled = []  # each gradient within the slice, at twice its angle, so that its sign does not count
    for image in gaussian(scan.image, 0.7 * unit, scan.spacing):
        down, across = (values[inner] for values in np.gradient(image, *scan.spacing[1:], axis=(1, 2)))
        square = (down + 1j * across) ** 2
        square /= np.abs(square) + np.median(np.abs(square)) + 1e-9
        doubled.append(np.concatenate([square.real - square.real.mean(), square.imag - square.imag.mean()]))
    return np.array([_correlation(one, other) for one, other in combinations(doubled, 2)])


def _size(scan: Scan) -> Array:
    return np.multiply(scan.grid.shape, scan.spacing)


def _thumbnail(scan: Scan) -> Array:
    return scan.thumbnail([*np.arcsinh(scan.image), scan.body])


def _reorderings(planar: bool) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Each order of the axes, with each set of them to reverse. The first changes nothing."""
    orders = [order for order in permutations(range(3)) if not planar or order[0] == 0]
    flips = [tuple(np.flatnonzero(flip).tolist()) for flip in product((0, 1), repeat=3) if not (planar and flip[0])]
    return list(product(orders, flips))


def _gains(thumbnail: Array, usual: Array) -> Array:
    """How much better each reordering of a thumbnail correlates with the usual one than it does as it is."""
    fits = [
        _correlation(np.flip(thumbnail.transpose(0, *np.add(order, 1)), tuple(axis + 1 for axis in flip)), usual)
        for order, flip in _reorderings(thumbnail.shape[1] == 1)
    ]
    return np.subtract(fits, fits[0])


def _correlation(one: Array, other: Array) -> float:
    one, other = one - one.sum() / max(one.size, 1), other - other.sum() / max(other.size, 1)
    return float((one * other).sum() / max(np.sqrt(np.square(one).sum() * np.square(other).sum()), 1e-9))
