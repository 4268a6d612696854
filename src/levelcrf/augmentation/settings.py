"""How far training data is augmented."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from levelcrf.preprocessing.scan import Example


@dataclass(frozen=True)
class AugmentationSettings:
    """Ranges are pairs, and the rest standard deviations.

    Attributes
    ----------
    translation, warp_translation
        Of a sample's position features, from -1 to 1, and of a warped scan, as a share of its size.
    sizes, size_range
        Of the logarithm of the structure's radius over the examples, and the changes to it in units of that.
    elastic
        As a share of the structure's radius.
    lesion_contrast
        The share of its contrast that a lesion keeps.
    """

    degrees: float
    mirror: bool
    zoom: float
    translation: float
    gain: float
    shift: float
    sizes: float
    size_range: tuple[float, float] = (-3.3, 0.7)
    warp_translation: float = 0.03
    elastic: float = 0.15
    bias_field: float = 0.3
    gamma: float = 0.25
    lesion_contrast: tuple[float, float] = (0.4, 1.2)

    @classmethod
    def of(cls, examples: Sequence[Example], oriented: bool) -> AugmentationSettings:
        """Size and position are disturbed as much as the examples differ, and tone more when patients are few."""
        sizes, places = [], []
        for example in examples:
            if len(points := np.argwhere(example.target > 0)):
                sizes.append(np.log(np.linalg.norm(points.std(axis=0) * example.scan.spacing) + 1))
                places.append(example.scan.place(points.mean(axis=0)))
        zoom, translation = float(np.std(sizes)), float(np.std(places, axis=0).max())
        few = 1 / len({example.patient for example in examples})
        return cls(
            degrees=12 if oriented else 60,
            mirror=not oriented,
            zoom=min(max(zoom, 0.1), 0.2),
            translation=max(1.5 * translation, 0.05),
            gain=0.2 + 0.12 * few,
            shift=0.12 + 0.16 * few,
            sizes=min(max(zoom, 0.07), 0.4),
        )
