"""Filters in millimetres."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from levelcrf.volume import Array, Floats


def smooth(array: Array, sigma: float, spacing: Sequence[float]) -> Floats:
    """A Gaussian blur of the last three axes. As matrix products, a wide blur costs no more than a narrow one."""
    values = np.asarray(array, np.float32)
    *lead, depth, height, width = values.shape
    if sigma == 0:
        return values
    values = (values.reshape(-1, width) @ _blur(width, sigma / spacing[2]).T).reshape(-1, height, width)
    values = _blur(height, sigma / spacing[1]) @ values
    if depth > 1:
        values = _blur(depth, sigma / spacing[0]) @ values.reshape(-1, depth, height * width)
    return values.reshape(*lead, depth, height, width)


@lru_cache(maxsize=64)
def _blur(size: int, sigma: float) -> Floats:
    distance = np.abs(np.arange(size)[:, None] - np.arange(size)) / sigma
    weights = np.where(distance < 3.5, np.exp(-(np.minimum(distance, 4) ** 2) / 2), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def slope(array: Array, spacing: Sequence[float]) -> Floats:
    """The gradient's length, per millimetre."""
    squares = np.zeros(array.shape, np.float32)
    for axis, step in enumerate(spacing):
        if array.shape[axis] > 1:
            squares += np.gradient(array, step, axis=axis) ** 2
    return np.sqrt(squares)


def extremes(array: Array, reach: float, spacing: Sequence[float]) -> tuple[Array, Array]:
    """The least and the greatest value within `reach` along each axis."""
    found = []
    for pick in (np.minimum, np.maximum):
        values = array.copy()
        for axis, step in enumerate(spacing):
            rows, done, todo = np.moveaxis(values, axis, 0), 0, round(reach / step)
            while done < todo:  # each pass doubles the window, several times faster than SciPy's filter
                shift = min(done + 1, todo - done)
                before = rows.copy("K")
                pick(rows[shift:], before[:-shift], out=rows[shift:])
                pick(rows[:-shift], before[shift:], out=rows[:-shift])
                done += shift
        found.append(values)
    return found[0], found[1]
