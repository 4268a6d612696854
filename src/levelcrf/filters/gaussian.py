"""The Gaussian blur and the gradient, in millimetres."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from levelcrf.core.volume import Array, Floats

TILE = 32


def gaussian(array: Array, sigma: float, spacing: Sequence[float]) -> Floats:
    """A Gaussian blur of the last three axes. As matrix products, it is several times faster than SciPy's."""
    values = np.asarray(array, np.float32)
    *lead, depth, height, width = values.shape
    if sigma == 0:
        return values
    rows = values.reshape(-1, width)
    values = np.empty(rows.shape, np.float32)
    for written, read, weights in _tiles(width, sigma / spacing[2]):
        np.matmul(rows[:, read], weights.T, out=values[:, written])
    values = _down_columns(values.reshape(-1, height, width), sigma / spacing[1])
    if depth > 1:
        values = _down_columns(values.reshape(-1, depth, height * width), sigma / spacing[0])
    return values.reshape(*lead, depth, height, width)


def _down_columns(values: Floats, sigma: float) -> Floats:
    blurred = np.empty_like(values)
    for written, read, weights in _tiles(values.shape[1], sigma):
        np.matmul(weights, values[:, read], out=blurred[:, written])
    return blurred


@lru_cache(maxsize=256)
def _tiles(size: int, sigma: float) -> list[tuple[slice, slice, Floats]]:
    """The blur's matrix along one axis, as the blocks of its band: the rows, the columns and the weights of each."""
    reach = min(int(np.ceil(3.5 * sigma)) - 1, size)
    bell = np.append(np.exp(-((np.arange(reach + 1) / sigma) ** 2) / 2), 0).astype(np.float32)
    length = TILE if size > 2 * (TILE + reach) else size
    tiles = []
    for first in range(0, size, length):
        written, read = slice(first, first + length), slice(max(first - reach, 0), first + length + reach)
        weights = bell.take(np.abs(np.arange(size)[written, None] - np.arange(size)[read]), mode="clip")
        tiles.append((written, read, weights / weights.sum(axis=1, keepdims=True)))
    return tiles


def gradient_magnitude(array: Array, spacing: Sequence[float]) -> Floats:
    """The gradient's length, per millimetre."""
    squares = np.zeros(array.shape, np.float32)
    for axis, step in enumerate(spacing):
        if array.shape[axis] > 1:
            squares += np.gradient(array, step, axis=axis) ** 2
    return np.sqrt(squares)
