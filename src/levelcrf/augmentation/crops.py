"""Random crops of slices for a network: an affine and elastic warp, then gain, bias field, gamma and noise."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from levelcrf.augmentation.settings import CropAugmentation
from levelcrf.core.volume import Array


def random_grid(centre: Array, shape: Array, side: int, ranges: CropAugmentation, rng: np.random.Generator) -> Tensor:
    """Where each pixel of a crop round `centre` is read in a slice of `shape`, as `grid_sample` takes it."""
    margin = np.minimum(0.4 * side, 0.45 * shape)
    centre = np.clip(centre + rng.uniform(-0.25, 0.25, 2) * side, margin, shape - margin)
    angle = np.radians(rng.normal(0, ranges.degrees))
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = matrix * np.exp(rng.normal(0, ranges.zoom)) + rng.normal(0, ranges.shear, (2, 2))
    matrix *= np.where(ranges.mirror, rng.choice([-1, 1], 2), 1)
    line = torch.arange(side) - (side - 1) / 2
    points = (
        torch.stack(torch.meshgrid(line, line, indexing="ij")) + ranges.elastic * _smooth_noise(1, 2, 4, side, rng)[0]
    )
    points = points.permute(1, 2, 0) @ _tensor(matrix.T) + _tensor(centre)
    return (points / _tensor(shape / 2) - 1).flip(-1)


def random_intensities(images: Tensor, channels: int, gain: float, rng: np.random.Generator) -> Tensor:
    """A batch as other scanners might give it. A channel's neighbouring slices change alike."""
    count, side = len(images), images.shape[-1]

    def draw() -> Tensor:
        values = rng.normal(0, 1, (count, 1, 1, 1)) + rng.normal(0, 0.4, (count, channels, 1, 1))
        return _tensor(values).repeat(1, images.shape[1] // channels, 1, 1)

    noise = _tensor(rng.random((count, 1, 1, 1)) ** 2 * rng.standard_normal((count, 1, side, side), np.float32))
    bias_field, gamma = draw() + _smooth_noise(count, 1, 3, side, rng), draw() * images.tanh() ** 2
    return images * (gain * draw()).exp() + gain * (0.7 * bias_field + 0.5 * gamma + 0.5 * noise)


def _smooth_noise(count: int, channels: int, knots: int, side: int, rng: np.random.Generator) -> Tensor:
    return F.interpolate(
        _tensor(rng.normal(0, 1, (count, channels, knots, knots))), side, mode="bicubic", align_corners=True
    )


def _tensor(values: Array) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float32)
