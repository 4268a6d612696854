"""Φ as a signed distance.

The solver keeps Φ only on the *front*: the voxels that have a face neighbour on the other side of the contour.
Elsewhere it holds infinity with the right sign, and a distance is worked out when something asks for one.
"""

from collections.abc import Sequence

import numpy as np

from levelcrf.core.jit import borrowed, inlined, kernel
from levelcrf.core.volume import Array, Floats, Mask
from levelcrf.solvers._kernels.lattice import (
    Index,
    Lattice,
    beside,
    drain,
    empty_set,
    include,
    include_around,
    lattice,
    listed,
)

NEAREST = 1e-4  # of a voxel: Φ is never nearer to zero, so that each voxel has a side


def band(spacing: Sequence[float]) -> float:
    """The millimetres from the contour within which Φ is a distance. Beyond them it is constant."""
    return max(4 * min(spacing), 2 * max(spacing))


def front_of(mask: Mask, spacing: Sequence[float]) -> Floats:
    """Φ on the front of a mask, whose contour runs half way between voxels."""
    front = np.subtract(mask, 0.5, dtype=np.float32, order="C")
    front *= np.inf
    _mend(lattice(mask.shape, spacing), front.reshape(-1), listed(_touching(mask)))
    return front


def change_sides(grid: Lattice, phi: Floats, voxels: Array) -> Array:
    """Put some voxels of a flat front on the other side. Returns them with their neighbours."""
    phi[voxels] *= -np.inf
    members, around = empty_set(phi.size), np.empty(min(7 * voxels.size, phi.size), np.uint32)
    include_around(grid, members, voxels)
    around = around[: drain(members, around)]
    _mend(grid, phi, around)
    return around


def _touching(mask: Mask) -> Mask:
    """The voxels with a face neighbour on the other side."""
    touching = np.zeros(mask.shape, bool)
    for axis in range(mask.ndim):
        values, marks = np.moveaxis(mask, axis, 0), np.moveaxis(touching, axis, 0)
        differs = values[1:] != values[:-1]
        marks[1:] |= differs
        marks[:-1] |= differs
    return touching


def spread(front: Floats, spacing: Sequence[float], reach: float) -> Floats:
    """The signed distance up to `reach` millimetres from a front, which keeps its own values."""
    phi = np.clip(front, -reach, reach)
    waiting, voxels = empty_set(front.size), np.empty(front.size, np.uint32)
    _spread(
        lattice(front.shape, spacing), front.reshape(-1), listed(np.isfinite(front)), phi.reshape(-1), waiting, voxels
    )
    return phi


def signed_distance(mask: Mask, spacing: Sequence[float], reach: float) -> Floats:
    """The distance to a mask's boundary, positive inside, up to `reach` millimetres."""
    return spread(front_of(mask, spacing), spacing, reach)


@inlined
def crossings(grid: Lattice, phi: Floats, voxel: Index) -> int:
    """A bit for each way from a voxel that crosses the contour."""
    inside, ways = phi[voxel] > 0, 0
    for way in range(6):
        if grid.strides[way]:
            ways |= ((phi[beside(grid, voxel, way)] > 0) != inside) << way
    return ways


@kernel
def _mend(grid: Lattice, phi: Floats, voxels: Array) -> None:
    """Where sides were set by hand, put the contour half way between those of `voxels` that have no distance."""
    grid, phi, voxels = borrowed((grid, phi, voxels))
    for voxel in voxels:
        ways = crossings(grid, phi, voxel)
        if not ways:
            phi[voxel] = np.copysign(np.inf, phi[voxel])
        elif np.isinf(phi[voxel]):
            steepness = 0.0
            for axis in range(3):
                if ways >> 2 * axis & 3:
                    steepness += 1 / grid.spacing[axis] ** 2
            phi[voxel] = np.copysign(0.5 / np.sqrt(steepness), phi[voxel])


@inlined
def beyond_front(grid: Lattice, phi: Floats, voxel: Index) -> float:
    """Φ at a voxel that has just joined the front, from those that were on it. It is exact for a flat contour."""
    side = 1.0 if phi[voxel] > 0 else -1.0
    source, least = np.uint64(voxel), np.inf
    for way in range(6):
        if grid.strides[way]:
            other = beside(grid, voxel, way)
            value = lower(phi[other], np.inf, side)
            source, least = (other if value < least else source), min(value, least)
    a, first = _upwind(grid, phi, voxel, source, 0, side) if grid.strides[0] else (np.inf, 0.0)
    b, second = _upwind(grid, phi, voxel, source, 1, side)
    c, third = _upwind(grid, phi, voxel, source, 2, side)
    return side * max(
        eikonal(a, b, c, grid.spacing, 0.0 if thick(grid) else first + second + third), NEAREST * grid.spacing[2]
    )


@inlined
def thick(grid: Lattice) -> bool:
    """Whether the slices are thick. A slope borrowed across one would be too rough to use."""
    return grid.strides[0] != 0 and max(grid.spacing) > 1.5 * min(grid.spacing)


@inlined
def redistanced(grid: Lattice, phi: Floats, voxel: Index) -> float:
    """Φ at a voxel of the front, brought nearer if its neighbours there say that it is too deep."""
    side = 1.0 if phi[voxel] > 0 else -1.0
    a = lower(phi[beside(grid, voxel, 0)], phi[beside(grid, voxel, 1)], side)
    b = lower(phi[beside(grid, voxel, 2)], phi[beside(grid, voxel, 3)], side)
    c = lower(phi[beside(grid, voxel, 4)], phi[beside(grid, voxel, 5)], side)
    return side * max(min(abs(phi[voxel]), eikonal(a, b, c, grid.spacing, 0.0)), NEAREST * grid.spacing[2])


@inlined
def _upwind(grid: Lattice, phi: Floats, voxel: Index, source: Index, axis: int, side: float) -> tuple[float, float]:
    """The lower neighbour along an axis. If neither is on the front, the slope at `source` stands in, squared."""
    value = lower(phi[beside(grid, voxel, 2 * axis)], phi[beside(grid, voxel, 2 * axis + 1)], side)
    rise = rise_on_front(phi[beside(grid, source, 2 * axis)], phi[source], phi[beside(grid, source, 2 * axis + 1)])
    return value, (rise / grid.spacing[axis]) ** 2 if value == np.inf else 0.0


@inlined
def lower(back: float, forth: float, side: float) -> float:
    """Of two values of Φ on the front, the least deep into a side. It is infinite if neither is on the front."""
    return min(side * back if abs(back) < np.inf else np.inf, side * forth if abs(forth) < np.inf else np.inf)


@inlined
def rise_on_front(back: float, here: float, forth: float) -> float:
    """The change from one voxel to the next, by whichever neighbours are on the front."""
    behind, ahead = abs(back) < np.inf, abs(forth) < np.inf
    return ((forth if ahead else here) - (back if behind else here)) * (0.5 if behind & ahead else 1.0)


@inlined
def eikonal(a: float, b: float, c: float, spacing: tuple[float, ...], known: float) -> float:
    """The value that gives a gradient of length one, from the lower neighbour along each axis.

    `known` is the squared slope along the axes that have none. There are no branches, which would be mispredicted.
    """
    p, q, r, rest = 1 / spacing[0] ** 2, 1 / spacing[1] ** 2, 1 / spacing[2] ** 2, max(1 - known, 0.1)
    least = min(a, min(b, c))
    a, b, c = min(a - least, 1e30), min(b - least, 1e30), min(c - least, 1e30)
    # A neighbour counts if the answer lies above it: if the gradient there would still be too short.
    use_a = p if q * max(a - b, 0.0) ** 2 + r * max(a - c, 0.0) ** 2 < rest else 0.0
    use_b = q if p * max(b - a, 0.0) ** 2 + r * max(b - c, 0.0) ** 2 < rest else 0.0
    use_c = r if p * max(c - a, 0.0) ** 2 + q * max(c - b, 0.0) ** 2 < rest else 0.0
    total, mean = use_a + use_b + use_c, use_a * a + use_b * b + use_c * c
    squares = use_a * a * a + use_b * b * b + use_c * c * c
    return least + (mean + np.sqrt(mean * mean - total * (squares - rest))) / total


@kernel
def _spread(grid: Lattice, front: Floats, sources: Array, phi: Floats, waiting: Array, voxels: Array) -> None:
    grid, front, sources, phi, waiting, voxels = borrowed((grid, front, sources, phi, waiting, voxels))
    include_around(grid, waiting, sources)
    count = drain(waiting, voxels)
    while count:
        for voxel in voxels[:count]:
            if abs(front[voxel]) < np.inf:
                continue
            a = min(abs(phi[beside(grid, voxel, 0)]), abs(phi[beside(grid, voxel, 1)]))
            b = min(abs(phi[beside(grid, voxel, 2)]), abs(phi[beside(grid, voxel, 3)]))
            c = min(abs(phi[beside(grid, voxel, 4)]), abs(phi[beside(grid, voxel, 5)]))
            distance = eikonal(np.float64(a), np.float64(b), np.float64(c), grid.spacing, 0.0)
            if distance < abs(phi[voxel]) - 0.005 * grid.spacing[2]:
                phi[voxel] = np.copysign(distance, phi[voxel])
                for way in range(6):
                    other = beside(grid, voxel, way)
                    include(waiting, other, abs(phi[other]) > distance)
        count = drain(waiting, voxels)


def spans(shape: Sequence[int], spacing: Sequence[float]) -> list[float]:
    """The spacing of the axes that a contour can move along."""
    return [step for size, step in zip(shape, spacing, strict=True) if size > 1] or [min(spacing)]
