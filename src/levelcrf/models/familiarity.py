"""Noticing a scan that is unlike the training scans."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from levelcrf.features.filters import smooth
from levelcrf.features.scan import Scan
from levelcrf.stored import Stored, StoredArray
from levelcrf.volume import Array

QUANTILES = (2, 10, 25, 75, 90, 98)
SHELLS = 5
UNLIKE = 3.0  # deviations from the training scans' usual values, as a root mean square


class Familiar(Stored):
    """The usual value and the deviation, over the training scans, of a few summary numbers for each channel."""

    usual: StoredArray
    deviation: StoredArray

    @classmethod
    def of(cls, scans: Sequence[Scan]) -> Familiar:
        summaries = np.array([summary(scan) for scan in scans])
        low, usual, high = np.percentile(summaries, [16, 50, 84], axis=0)
        # A few scans understate how much scans vary.
        least = (0.04 + 0.05 * np.abs(usual)) * (1 + 4 / len(scans))
        return cls(usual=usual, deviation=np.hypot((high - low) / 2, least))

    def complaints(self, scan: Scan) -> list[str]:
        found = summary(scan)
        swapped = [
            f"the channels {scan.names[i]} and {scan.names[j]} look swapped"
            for i, j in combinations(range(len(found)), 2)
            if self._order(found, i, j) < -0.25
        ]
        misfit = np.sqrt((((found - self.usual) / self.deviation) ** 2).mean(axis=1))
        odd = [name for name, distance in zip(scan.names, misfit, strict=True) if distance > UNLIKE]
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
    soft = smooth(scan.image, 0.7 * unit, scan.spacing)
    detail = soft - smooth(scan.image, 2 * unit, scan.spacing)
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
