"""What a U-Net is shown of a slice, and random pieces of it to learn from."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from levelcrf.augmentation.settings import AugmentationSettings
from levelcrf.augmentation.spatial import ball_of, random_affine, scale_structure
from levelcrf.core.volume import Array, Floats
from levelcrf.features.multiscale import against_surroundings
from levelcrf.filters.gaussian import gaussian
from levelcrf.preprocessing.normalisation import compressed_intensities
from levelcrf.preprocessing.scan import Example, Scan

# Lengths are in the U-Net's pixels.
SURROUNDINGS = 8
CROP = 64
OFF_CENTRE = 0.3 * CROP
STRAY = 0.25  # the share of crops that are taken anywhere in the slice, and not at the structure
SWOLLEN = 0.7  # the share in which the structure changes size
ZOOM = (-0.7, 0.3)  # the range of the logarithm of the magnification
TURN = 2.4  # a slice may have been cut at any angle, so it turns this many times as far as a volume
STRETCH = 0.07
TRANSLATION = 0.15  # of half the slice's size
TINT = 0.25

_WINDOW = np.indices((CROP, CROP), np.float32) - np.float32((CROP - 1) / 2)
# Each takes a few values to a smooth curve across a crop.
_BENDS, _SHADES = (ndimage.zoom(np.eye(n, dtype=np.float32), (CROP / n, 1), order=2, mode="nearest") for n in (6, 3))


def input_channels(scan: Scan, pixel: float) -> Floats:
    """The maps that `input_names` names, blurred enough to be read a `pixel` apart."""
    images = compressed_intensities(scan)
    contrasts = against_surroundings(images, SURROUNDINGS * pixel, scan.spacing)[1]
    places = scan.place(np.moveaxis(np.indices(scan.grid.shape), 0, -1))
    blurred = gaussian(np.concatenate([images, contrasts]), 0.35 * pixel, scan.spacing)
    return np.stack([*blurred, places[..., 1], places[..., 2]], dtype=np.float32)


def input_names(scan: Scan) -> list[str]:
    return [*scan.names, *(f"{name}, against its surroundings" for name in scan.names), "place, down", "place, across"]


@dataclass(frozen=True)
class CropSource:
    """A training slice. `rows` has the looks of each pixel, and `points` some of the structure's."""

    example: Example
    pixel: float
    rows: Floats
    points: Array
    centre: Array
    radius: float

    @classmethod
    def of(cls, example: Example, pixel: float) -> Self:
        scan, inside = example.scan, example.target[0] > 0
        rows = input_channels(scan, pixel).reshape(-1, inside.size).T.copy()
        points = np.argwhere(inside if inside.any() else scan.body[0])
        some = points[:: len(points) // 1000 + 1].copy()
        return cls(example, pixel, rows, some, *ball_of(points, np.array(scan.spacing[1:]), 2))

    def crop(self, augmentation: AugmentationSettings, rng: np.random.Generator) -> tuple[Floats, Array]:
        """A piece of the slice as it might be in another patient: the looks, and the classes."""
        scan = self.example.scan
        shape, spacing, centre = (_by_axis(values[-2:]) for values in (scan.grid.shape, scan.spacing, self.centre))
        at = rng.integers(scan.grid.shape[1:]) if rng.random() < STRAY else rng.choice(self.points)
        turn = rng.choice(random_affine(rng, 2, True, TURN * augmentation.degrees, 0, augmentation.mirror))[1:, 1:]
        turn = self.pixel * (turn / np.exp(rng.uniform(*ZOOM)) + rng.normal(0, STRETCH, (2, 2)))
        away = np.tensordot(turn.astype(np.float32), _WINDOW + _by_axis(rng.uniform(-OFF_CENTRE, OFF_CENTRE, 2)), 1)
        away += (_by_axis(at) - centre) * spacing + self.pixel * _crop_noise(_BENDS, 2, rng)
        if rng.random() < SWOLLEN:
            away = scale_structure(away, self.radius, 2, augmentation, rng)
        y, x = np.rint(away / spacing + centre).clip(0, shape - 1).astype(np.intp)
        read = y * scan.grid.shape[2] + x
        image = self.rows.take(read, axis=0)
        maps = np.moveaxis(image, 2, 0)
        maps[-2:] += _by_axis(rng.normal(0, TRANSLATION, 2))
        tint = TINT / (4 if scan.ct else 1)  # Hounsfield units differ little between scanners
        maps[:-2] *= _by_axis(np.exp(rng.normal(0, tint, len(maps) - 2)))
        maps[:-2] += tint * _crop_noise(_SHADES, len(maps) - 2, rng)
        return image, self.example.target.take(read)


def _by_axis(values: Array | tuple[float, ...]) -> Floats:
    return np.array(values, np.float32)[:, None, None]


def _crop_noise(curves: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Smooth noise over a crop."""
    knots = curves.shape[1]
    return curves @ rng.standard_normal((count, knots, knots), np.float32) @ curves.T
