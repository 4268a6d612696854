"""The force of Eq. 9 on voxels of the front: `node + div(edge × ∇Φ / |∇Φ|)`.

The divergence is a sum over a voxel's six faces of the face's own weight times the normal's component across it.
So a face never pulls harder than it would in the cut, and a part one voxel thick pays just what the CRF asks.

Voxels are taken a block at a time. Their surroundings are copied into rows, and the processor does the arithmetic
on several columns at once, which is twice as fast as one voxel at a time.
"""

import numpy as np

from levelcrf.core.jit import borrowed, inlined, kernel
from levelcrf.core.volume import Array, Floats
from levelcrf.solvers._kernels.lattice import Faces, Lattice, beside, face_cost
from levelcrf.solvers.distance import eikonal, lower, rise_on_front

BLOCK = 64
FLATTEST = 0.7  # |∇Φ| vanishes on the ridge of a thin part, where dividing by it would be unstable

# The rows of a block. Results come first; then six rows each, by way; then Φ two ways off, for each pair of ways.
DIVERGENCE, STIFFNESS, SLOPE, _WEIGHT, _CENTRE = range(5)
_NEXT, _FILLED, _COST, _SECOND = range(5, 29, 6)
ROWS = _SECOND + 36


@kernel
def measure(grid: Lattice, faces: Faces, phi: Floats, voxels: Array, block: Array) -> None:
    """Fill three rows of `block`, with a column for each of up to `BLOCK` voxels.

    `DIVERGENCE` is the divergence, `STIFFNESS` bounds its change as Φ changes, and `SLOPE` is |∇Φ| across the contour.
    """
    grid, faces, phi, voxels, block = borrowed((grid, faces, phi, voxels, block))
    count = voxels.size
    for k in range(count):
        voxel = np.uint64(voxels[k])
        block[DIVERGENCE, k] = block[STIFFNESS, k] = block[SLOPE, k] = block[_WEIGHT, k] = 0
        block[_CENTRE, k] = phi[voxel]
        for way in range(6):
            other = beside(grid, voxel, way)
            block[_NEXT + way, k] = block[_FILLED + way, k] = phi[other]
            block[_COST + way, k] = face_cost(grid, faces, voxel, way)
            block[_second(way, way), k] = phi[beside(grid, other, way)]
            for turn in range(way & 6):
                block[_second(way, turn), k] = phi[other + beside(grid, voxel, turn) - voxel]
    first = 0 if grid.strides[0] else 2  # a single slice has no faces above or below
    for way in range(first, 6):
        _fill(grid, block, count, way)
    for way in range(first, 6):
        _cross(grid, block, count, way)
    for k in range(count):
        block[SLOPE, k] /= block[_WEIGHT, k]


@inlined
def _second(way: int, turn: int) -> int:
    return _SECOND + 6 * max(way, turn) + min(way, turn)


@inlined
def _fill(grid: Lattice, block: Array, count: int, way: int) -> None:
    """Give the neighbour a distance if it is not on the front, as `distance.beyond_front` would."""
    u, v = (way + 2) % 6 & 6, (way + 4) % 6 & 6  # the ways back along the other two axes
    spacing = (grid.spacing[way >> 1], grid.spacing[u >> 1], grid.spacing[v >> 1])
    centre, other, far = block[_CENTRE], block[_NEXT + way], block[_second(way, way)]
    u0, u1, v0, v1 = block[_NEXT + u], block[_NEXT + u + 1], block[_NEXT + v], block[_NEXT + v + 1]
    far_u0, far_u1 = block[_second(way, u)], block[_second(way, u + 1)]
    far_v0, far_v1 = block[_second(way, v)], block[_second(way, v + 1)]
    filled = block[_FILLED + way]
    for k in range(count):
        side = 1.0 if centre[k] > 0 else -1.0
        a, b, c = lower(centre[k], far[k], side), lower(far_u0[k], far_u1[k], side), lower(far_v0[k], far_v1[k], side)
        along_u = (rise_on_front(u0[k], centre[k], u1[k]) / spacing[1]) ** 2
        along_v = (rise_on_front(v0[k], centre[k], v1[k]) / spacing[2]) ** 2
        distance = eikonal(a, b, c, spacing, along_u * (b == np.inf) + along_v * (c == np.inf))
        filled[k] = other[k] if abs(other[k]) < np.inf else side * distance


@inlined
def _cross(grid: Lattice, block: Array, count: int, way: int) -> None:
    """Add one face to the sums."""
    u, v = (way + 2) % 6 & 6, (way + 4) % 6 & 6
    step, step_u, step_v = grid.spacing[way >> 1], grid.spacing[u >> 1], grid.spacing[v >> 1]
    centre, other, cost = block[_CENTRE], block[_FILLED + way], block[_COST + way]
    u0, u1 = block[_FILLED + u], block[_FILLED + u + 1]
    v0, v1 = block[_FILLED + v], block[_FILLED + v + 1]
    far_u0, far_u1 = block[_second(way, u)], block[_second(way, u + 1)]
    far_v0, far_v1 = block[_second(way, v)], block[_second(way, v + 1)]
    for k in range(count):
        rise = other[k] - centre[k]
        # On the face, the slope along it is the voxel's own plus half of how that changes towards the neighbour.
        along_u = (u1[k] - u0[k] + rise_on_front(far_u0[k] - u0[k], rise, far_u1[k] - u1[k])) / (2 * step_u)
        along_v = (v1[k] - v0[k] + rise_on_front(far_v0[k] - v0[k], rise, far_v1[k] - v1[k])) / (2 * step_v)
        slope = np.sqrt((rise / step) ** 2 + along_u**2 + along_v**2)
        weight = abs(rise) / step * ((other[k] > 0) != (centre[k] > 0))
        block[DIVERGENCE, k] += cost[k] * rise / step / max(slope, FLATTEST)
        block[STIFFNESS, k] += cost[k] / step
        block[SLOPE, k] += weight * slope
        block[_WEIGHT, k] += weight
