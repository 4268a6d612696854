"""Putting intensities on a scale that is the same from scan to scan."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from levelcrf.core.volume import Array, Floats, Mask
from levelcrf.preprocessing.scan import Scan

AIR_HU, SKIN_HU, METAL_HU = -1000, -400, 2000
HU_PER_UNIT = 100
CEILING = 8.0  # that compressed intensities approach


@dataclass(frozen=True)
class IntensityLevels:
    """Where one channel's air ends and its tissue begins.

    `blank` is the constant that fills the part with no image, such as all round a stripped brain. After z-scoring
    it can lie anywhere in the range of the tissue.
    """

    ct: bool
    air: float
    skin: float
    blank: float = np.nan

    @classmethod
    def of(cls, channel: Array, ct: bool) -> IntensityLevels:
        if ct:
            return cls(True, AIR_HU, SKIN_HU)
        values, counts = np.unique(np.append(channel[:, [0, -1]], channel[:, :, [0, -1]]), return_counts=True)
        blank = values[counts.argmax()] if counts.max() > 0.3 * counts.sum() else np.nan
        imaged = channel[np.isfinite(channel) & (channel != blank)]
        if not imaged.size or imaged.min() == imaged.max():  # a drawing in two tones: the blank is its dark one
            imaged = channel[np.isfinite(channel)]
            blank = np.nan
        air, bright = np.percentile(imaged, [0.1, 98]).tolist() if imaged.size else (0.0, 0.0)
        return cls(False, air, air + 0.07 * (bright - air), blank)

    def imaged(self, channel: Array) -> Mask:
        return np.isfinite(channel) & (channel != self.blank)

    def tissue(self, channel: Array) -> Mask:
        return self.imaged(channel) & (channel > self.skin)

    def cleaned(self, channel: Array) -> Floats:
        """The channel with air wherever it has no image."""
        values = channel.astype(np.float32, order="C")
        np.copyto(values, self.air, where=~self.imaged(channel))
        return values.clip(AIR_HU, METAL_HU, out=values) if self.ct else values

    def scale(self, channel: Array, body: Mask) -> tuple[float, float]:
        """What becomes 0, and the new unit: hundreds of Hounsfield units, or else that of its own tissue."""
        if self.ct:
            return 0.0, HU_PER_UNIT
        tissue = channel[body & (channel > self.skin)]
        return robust_scale(channel, tissue if tissue.size else channel)


def robust_scale(channel: Array, tissue: Array) -> tuple[float, float]:
    """The tissue's median and interquartile range. Where the tissue is flat, the channel's range stands in."""
    low, middle, high = np.percentile(tissue, [25, 50, 75]).tolist()
    return middle, max(high - low, 0.01 * float(np.ptp(channel))) or 1.0


def standardised(channel: Array, tissue: Array) -> Array:
    zero, unit = robust_scale(channel, tissue)
    return (channel - zero) / unit


def compressed_intensities(scan: Scan) -> Array:
    """The channels with their long tails, such as bone and contrast agent, drawn in."""
    return scan.image / (1 + np.abs(scan.image) / CEILING)
