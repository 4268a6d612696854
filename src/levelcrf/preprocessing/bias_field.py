"""Bias field correction: removing the slow shading that an MRI's coils put on a brain."""

from dataclasses import replace
from itertools import product

import numpy as np

from levelcrf.core.volume import Array, Mask
from levelcrf.preprocessing.normalisation import standardised
from levelcrf.preprocessing.scan import Scan

POINTS = 8000
RIM = 0.06  # of the greatest depth


def correct_bias_field(scan: Scan, lesion: Mask | None) -> Scan:
    """Divide each channel by the quadratic field that makes its commonest tissue even, leaving the lesion aside.

    While the lesion is unknown the field is only a slope, since a curve would take a large lesion for shading.
    """
    degree, tissue = (1, scan.depth > RIM) if lesion is None else (2, (scan.depth > RIM) & ~lesion)
    powers = np.array([powers for powers in product(range(3), repeat=3) if sum(powers) <= degree])
    points = np.argwhere(tissue)
    points = points[:: len(points) // POINTS + 1]
    axes = [np.linspace(-1, 1, size)[:, None] ** powers[:, axis] for axis, size in enumerate(scan.grid.shape)]
    terms = axes[0][points[:, 0]] * axes[1][points[:, 1]] * axes[2][points[:, 2]]
    channels = []
    for channel in scan.image:
        signal = channel - channel.min()
        values = signal[*points.T]
        imaged = values > 0.3
        if imaged.sum() < 100:
            return scan
        weights = _fit_to_mode(terms[imaged], np.log(values[imaged]))
        field = ((axes[0][:, None] * axes[1] * weights) @ axes[2].T).astype(np.float32)
        even = signal * np.exp(-field)
        channels.append(standardised(even, even[*points.T][imaged]))
    return replace(scan, image=np.stack(channels))


def _fit_to_mode(terms: Array, values: Array) -> Array:
    """Least squares, reweighted until it follows only the values near the fit. The first term is the constant."""
    low, fitted, high = np.percentile(values, [25, 50, 75])
    damping = 1e-3 * np.diag((np.arange(terms.shape[1]) > 0) + 1e-6)
    for _ in range(8):
        trust = np.exp(-(((values - fitted) / (0.6 * (high - low) + 1e-3)) ** 2) / 2)
        weights = np.linalg.solve((terms.T * trust) @ terms + trust.sum() * damping, (terms.T * trust) @ values)
        fitted = terms @ weights
    return weights
