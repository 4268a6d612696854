"""Filters in millimetres that treat each axial slice by itself. `spacing` always has all three axes."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from levelcrf.core.volume import Array, Floats
from levelcrf.filters.gaussian import gaussian

ORIENTATIONS = 8
CELLS = np.arange(4) - 1.5  # the middles of a SIFT descriptor's cells, in cell widths
FLAT = 0.05  # per mm; a descriptor weaker than this is mostly noise, and is not stretched to full length


def blur(slices: Array, sigma: float, spacing: Sequence[float]) -> Floats:
    """A Gaussian blur of the last two axes."""
    return gaussian(slices[..., None, :, :], sigma, spacing)[..., 0, :, :]


def gradient(slices: Array, spacing: Sequence[float]) -> Floats:
    """The slope down the rows and along the columns, on a new first axis."""
    return np.stack(
        [
            ndimage.correlate1d(slices, np.array([-0.5, 0, 0.5]) / spacing[axis], axis, "f4", "nearest")
            for axis in (-2, -1)
        ]
    )


def laplacian(slices: Array, sigma: float, spacing: Sequence[float]) -> Floats:
    """The Laplacian of Gaussian (LoG), times σ² so that scales compare. It is negative on what is bright."""
    blurred = blur(slices, sigma, spacing)
    down, across = (
        ndimage.correlate1d(blurred, np.array([1, -2, 1]) * (sigma / spacing[axis]) ** 2, axis, mode="nearest")
        for axis in (-2, -1)
    )
    return down + across


def tensor_eigenvalues(gradients: Floats, sigma: float, spacing: Sequence[float]) -> Floats:
    """The structure tensor's larger and smaller eigenvalue, from a `gradient` averaged over `sigma`."""
    down, across = gradients
    a, b, c = blur(np.stack([down * down, down * across, across * across]), sigma, spacing)
    middle, gap = (a + c) / 2, np.sqrt(((a - c) / 2) ** 2 + b * b)
    return np.stack([middle + gap, np.maximum(middle - gap, 0)])


def sift(gradients: Floats, points: Array, cell: float, spacing: Sequence[float]) -> Floats:
    """Upright SIFT descriptors of one slice's `gradient`, at points given in pixels, with cells `cell` mm wide.

    The result has shape (points, 128): rows of cells, columns of cells, then orientations from rightwards to
    downwards. Beyond the picture there is no gradient.
    """
    down, across = gradients
    turn = np.arctan2(down, across) * np.float32(ORIENTATIONS / (2 * np.pi))
    apart = np.abs(turn - np.arange(ORIENTATIONS, dtype=np.float32)[:, None, None])
    maps = np.maximum(1 - np.minimum(apart, np.abs(ORIENTATIONS - apart)), 0) * np.sqrt(down * down + across * across)
    # Each pixel is shared between the cells beside it in proportion to nearness, which is a triangular blur.
    rows, columns = (_shares(size, cell / step) for size, step in zip(down.shape, spacing[1:], strict=True))
    pooled = rows @ maps @ columns.T
    at = [
        (np.rint(place[:, None] + CELLS * cell / step) + (len(shares) - size) // 2).clip(0, len(shares) - 1).astype(int)
        for place, step, shares, size in zip(points.T, spacing[1:], (rows, columns), down.shape, strict=True)
    ]
    window = np.exp(-(CELLS[:, None] ** 2 + CELLS**2) / 8).astype(np.float32)
    cells = pooled[:, at[0][:, :, None], at[1][:, None, :]] * window
    descriptors = np.moveaxis(cells, 0, -1).reshape(len(points), len(CELLS) ** 2 * ORIENTATIONS)
    length = np.linalg.norm(descriptors, axis=1, keepdims=True)
    capped = np.minimum(descriptors, 0.2 * length)
    return capped / np.maximum(np.linalg.norm(capped, axis=1, keepdims=True), 1e-12) * length / np.hypot(length, FLAT)


def _shares(size: int, width: float) -> Floats:
    """Each pixel's share in a cell centred on each pixel, and on those beyond the ends that a cell can reach."""
    beyond = int(width) + 1
    distance = np.abs(np.arange(-beyond, size + beyond)[:, None] - np.arange(size))
    return (np.maximum(1 - distance / width, 0) / width).astype(np.float32)
