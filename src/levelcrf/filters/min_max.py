"""The least and the greatest value in a box round each voxel."""

from collections.abc import Iterable, Sequence

import numpy as np

from levelcrf.core.volume import Array


def min_max_filter(array: Array, reach: float, spacing: Sequence[float]) -> tuple[Array, Array]:
    """The least and the greatest value within `reach` along each axis."""
    radii = [round(reach / step) for step in spacing]
    return box_reduce(array.copy(), radii, np.minimum), box_reduce(array.copy(), radii, np.maximum)


def box_reduce(values: Array, radii: Iterable[int], combine: np.ufunc) -> Array:
    """Combine each voxel with the box round it, in place. Each pass doubles the box, which beats SciPy's filter."""
    for axis, radius in enumerate(radii):
        rows, done = np.moveaxis(values, axis, 0), 0
        while done < min(radius, len(rows) - 1):
            shift, before = min(done + 1, radius - done), rows.copy("K")
            combine(rows[shift:], before[:-shift], out=rows[shift:])
            combine(rows[:-shift], before[shift:], out=rows[:-shift])
            done += shift
    return values
