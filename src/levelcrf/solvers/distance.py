"""Φ as a signed distance.

The solver keeps Φ only on the *front*: the voxels that have a face neighbour on the other side of the contour.
Elsewhere it holds infinity with the right sign, and a distance is worked out when something asks for one.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from levelcrf.solvers.lattice import Lattice, beside, drain, empty_set, include, kernel, lattice
from levelcrf.volume import Array, Floats, Mask

NEAREST = 1e-4  # of a voxel: Φ is never nearer to zero, so that each voxel has a side


def band(spacing: Sequence[float]) -> float:
    """The millimetres from the contour within which Φ is a distance. Beyond them it is constant."""
    return max(4 * min(spacing), 2 * max(spacing))


def front_of(mask: Mask, spacing: Sequence[float]) -> Floats:
    """Φ on the front of a mask, whose contour runs half way between voxels."""
    sides = np.where(mask, np.float32(np.inf), np.float32(-np.inf)).astype(np.float32, order="C", copy=False)
    mend_front(lattice(mask.shape, spacing), sides.reshape(-1))
    return sides


def spread(front: Floats, spacing: Sequence[float], reach: float) -> Floats:
    """The signed distance up to `reach` millimetres from a front, which keeps its own values."""
    phi = np.clip(front, -reach, reach)
    waiting, voxels = empty_set(front.size), np.empty(front.size, np.uint32)
    _spread(lattice(front.shape, spacing), front.reshape(-1), phi.reshape(-1), waiting, voxels)
    return phi


def signed_distance(mask: Mask, spacing: Sequence[float], reach: float) -> Floats:
    """The distance to a mask's boundary, positive inside, up to `reach` millimetres."""
    return spread(front_of(mask, spacing), spacing, reach)


@kernel
def crossings(grid: Lattice, phi: Floats, voxel: int) -> int:
    """A bit for each way from a voxel that crosses the contour."""
    inside, ways = phi[voxel] > 0, 0
    for way in range(6):
        ways |= ((phi[beside(grid, voxel, way)] > 0) != inside) << way
    return ways


@kernel
def mend_front(grid: Lattice, phi: Floats) -> None:
    """After voxels have been given a side by hand, put the contour half way between those that have no distance."""
    for index in range(phi.size):
        voxel = np.uint32(index)
        ways = crossings(grid, phi, voxel)
        if not ways:
            phi[voxel] = np.copysign(np.inf, phi[voxel])
        elif np.isinf(phi[voxel]):
            steepness = 0.0
            for axis in range(3):
                if ways >> 2 * axis & 3:
                    steepness += 1 / grid.spacing[axis] ** 2
            phi[voxel] = np.copysign(0.5 / np.sqrt(steepness), phi[voxel])


@kernel
def beyond_front(grid: Lattice, phi: Floats, voxel: int) -> float:
    """Φ at a voxel next to the front, from the front alone. It is exact for a flat contour at any angle."""
    side = 1.0 if phi[voxel] > 0 else -1.0
    near = (_nearer(grid, phi, voxel, 0, side), _nearer(grid, phi, voxel, 1, side), _nearer(grid, phi, voxel, 2, side))
    source, least = np.uint32(voxel), np.inf
    for axis in range(3):
        if near[axis][0] < least:
            least, source = near[axis]
    # Along an axis with no neighbour on the front, the slope is that at the nearest voxel that is.
    slope = 1.0
    for axis in range(3):
        if near[axis][0] == np.inf:
            back, forth = phi[beside(grid, source, 2 * axis)], phi[beside(grid, source, 2 * axis + 1)]
            behind, ahead = abs(back) < np.inf, abs(forth) < np.inf
            rise = (forth if ahead else phi[source]) - (back if behind else phi[source])
            slope -= (rise * (0.5 if behind and ahead else 1.0) / grid.spacing[axis]) ** 2
    distance = _eikonal(near[0][0], near[1][0], near[2][0], grid.spacing, max(slope, 0.1))
    return side * max(distance, NEAREST * grid.spacing[2])


@kernel
def _nearer(grid: Lattice, phi: Floats, voxel: int, axis: int, side: float) -> tuple[float, np.uint32]:
    """Of a voxel's two neighbours along an axis, the one on the front that is farthest towards the other side."""
    back, forth = beside(grid, voxel, 2 * axis), beside(grid, voxel, 2 * axis + 1)
    behind = side * phi[back] if abs(phi[back]) < np.inf else np.inf
    ahead = side * phi[forth] if abs(phi[forth]) < np.inf else np.inf
    return min(behind, ahead), np.uint32(back if behind < ahead else forth)


@kernel
def _eikonal(a: float, b: float, c: float, spacing: tuple[float, ...], slope: float) -> float:
    """The value whose upwind gradient has the squared length `slope`, given the lower neighbour along each axis."""
    p, q, r = 1 / spacing[0] ** 2, 1 / spacing[1] ** 2, 1 / spacing[2] ** 2
    a, p, b, q = (b, q, a, p) if b < a else (a, p, b, q)
    b, q, c, r = (c, r, b, q) if c < b else (b, q, c, r)
    a, p, b, q = (b, q, a, p) if b < a else (a, p, b, q)
    b, c = b - a, c - a
    if p * b * b >= slope:
        return a + np.sqrt(slope / p)
    if p * c * c + q * (c - b) ** 2 >= slope:
        r = c = 0.0
    total, mean = p + q + r, q * b + r * c
    return a + (mean + np.sqrt(mean * mean - total * (q * b * b + r * c * c - slope))) / total


@kernel
def _spread(grid: Lattice, front: Floats, phi: Floats, waiting: Array, voxels: Array) -> None:
    for index in range(front.size):
        if abs(front[index]) < np.inf:
            for way in range(6):
                include(waiting, beside(grid, np.uint32(index), way))
    count = drain(waiting, voxels)
    while count:
        for voxel in voxels[:count]:
            if abs(front[voxel]) < np.inf:
                continue
            a = min(abs(phi[beside(grid, voxel, 0)]), abs(phi[beside(grid, voxel, 1)]))
            b = min(abs(phi[beside(grid, voxel, 2)]), abs(phi[beside(grid, voxel, 3)]))
            c = min(abs(phi[beside(grid, voxel, 4)]), abs(phi[beside(grid, voxel, 5)]))
            distance = _eikonal(np.float64(a), np.float64(b), np.float64(c), grid.spacing, 1.0)
            if distance < abs(phi[voxel]) - 0.005 * grid.spacing[2]:
                phi[voxel] = np.copysign(distance, phi[voxel])
                for way in range(6):
                    if abs(phi[beside(grid, voxel, way)]) > distance:
                        include(waiting, beside(grid, voxel, way))
        count = drain(waiting, voxels)
