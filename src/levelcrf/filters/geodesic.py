"""Distance along the cheapest path."""

from collections.abc import Sequence

import numpy as np

from levelcrf.core.jit import compiled
from levelcrf.core.volume import Floats, Mask

SWEEPS = 4  # enough for a path that doubles back twice


def geodesic(seeds: Mask, cost: Floats, spacing: Sequence[float]) -> Floats:
    """The least sum of `cost` times length from a seed to each voxel. An infinite cost is a wall."""
    distance = np.pad(np.where(seeds, np.float32(0), np.float32(np.inf)), 1, constant_values=np.inf)
    earlier = np.argwhere(np.ones((3, 3, 3)))[:13] - 1
    lengths = np.linalg.norm(earlier * spacing, axis=1).astype(np.float32)
    offsets = earlier @ distance.strides // distance.itemsize
    walled = np.pad(cost.astype(np.float32), 1, constant_values=np.inf).ravel()
    _sweep(distance.reshape(-1), walled, offsets, lengths)
    return distance[1:-1, 1:-1, 1:-1]


@compiled
def _sweep(distance: Floats, cost: Floats, offsets: Floats, lengths: Floats) -> None:
    for sweep in range(SWEEPS):
        way = -1 if sweep % 2 else 1
        for voxel in range(cost.size) if way > 0 else range(cost.size - 1, -1, -1):
            if cost[voxel] < np.inf:
                best = distance[voxel]
                for n in range(len(offsets)):
                    best = min(best, distance[voxel + way * offsets[n]] + cost[voxel] * lengths[n])
                distance[voxel] = best
