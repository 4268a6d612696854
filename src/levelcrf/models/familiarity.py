"""Noticing a scan that is unlike the training scans."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from levelcrf.features.filters import smooth
from levelcrf.features.scan import Scan
from levelcrf.stored import Stored, StoredArray
from levelcrf.volume import Array

QUANTILES = (2, 10, 25, 50, 75, 90, 98)
UNLIKE = 4.0  # typical deviations from the training scans' mean
SWAPPED = 0.5  # another order of the channels that fits this much better is likelier the right one


class Familiar(Stored):
    """The mean and deviation, over the training scans, of a few summary numbers for each channel."""

    mean: StoredArray
    deviation: StoredArray

    @classmethod
    def of(cls, scans: Sequence[Scan]) -> Familiar:
        summaries = np.array([summary(scan) for scan in scans])
        mean = summaries.mean(axis=0)
        # A few scans understate how much scans vary.
        least = (0.05 + 0.1 * np.abs(mean)) * (1 + 3 / len(scans))
        return cls(mean=mean, deviation=np.hypot(summaries.std(axis=0), least))

    def complaints(self, scan: Scan) -> list[str]:
        found = summary(scan)
        # misfit[i, j]: how badly the scan's channel j passes for the model's channel i
        misfit = np.sqrt((((found[None] - self.mean[:, None]) / self.deviation[:, None]) ** 2).mean(axis=2))
        swapped = [
            f"the channels {scan.names[i]} and {scan.names[j]} look swapped"
            for i, j in combinations(range(len(found)), 2)
            if misfit[i, j] + misfit[j, i] < SWAPPED * (misfit[i, i] + misfit[j, j])
        ]
        return swapped or [
            f"{name} may be another kind of image" for k, name in enumerate(scan.names) if misfit[k, k] > UNLIKE
        ]


def summary(scan: Scan) -> Array:
    """For each channel: its quantiles, and its mean in shells of depth. Thick slices change these little."""
    values = np.arcsinh(smooth(scan.image, min(scan.spacing[1:]), scan.spacing)[:, scan.body])
    shells = np.minimum(np.sqrt(scan.depth[scan.body]) * 6, 5).astype(int)
    sizes = np.maximum(np.bincount(shells, minlength=6), 1)
    return np.array([[*np.percentile(v, QUANTILES), *(np.bincount(shells, v, 6) / sizes)] for v in values])
