"""How far training data is augmented."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from levelcrf.core.volume import Array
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


@dataclass(frozen=True)
class CropAugmentation:
    """Standard deviations for a network's crops. `elastic` is in pixels, and `translation` is of its positions."""

    degrees: float = 15
    mirror: tuple[bool, bool] = (False, False)  # along rows and columns
    zoom: float = 0.18
    shear: float = 0.05
    elastic: float = 2.5
    translation: float = 0.1
    gain: float = 0.28

    @classmethod
    def of(cls, examples: Sequence[Example], axis: int, lesions: bool, oriented: bool) -> CropAugmentation:
        """For slices across `axis`. They are mirrored wherever the patients look the same that way round."""
        if not oriented:
            return cls(degrees=25, mirror=(True, True))
        lateral = examples[0].scan.lateral
        down, across = (_is_symmetric(examples, one) or (lesions and one == lateral) for one in range(3) if one != axis)
        return cls(mirror=(down, across))


def _is_symmetric(examples: Sequence[Example], axis: int) -> bool:
    """Whether mirroring one patient's image and labels makes them no less like the other patients'."""
    if len({example.patient for example in examples}) < 4:
        return False
    classes = range(1, max(int(example.target.max()) for example in examples) + 1)

    def thumbnail(example: Example) -> Array:
        maps = [*np.arcsinh(example.scan.image), *(example.target == k for k in classes)]
        return example.scan.thumbnail(maps)

    thumbnails = np.array([thumbnail(example) for example in examples[:40]])
    others = thumbnails.sum(axis=0) - thumbnails
    plain, mirrored = ((one * others).sum(axis=(0, 2, 3, 4)) for one in (thumbnails, np.flip(thumbnails, axis + 2)))
    return bool((mirrored > 0.85 * plain).all())
