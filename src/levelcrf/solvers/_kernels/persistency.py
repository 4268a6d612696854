"""Persistency: voxels whose side is known without solving. 1 is inside, -1 outside, and 0 undecided."""

import numpy as np

from levelcrf.core.jit import borrowed, inlined, kernel
from levelcrf.core.volume import Array, Floats
from levelcrf.filters.min_max import box_reduce
from levelcrf.solvers._kernels.lattice import Faces, Lattice, flat

FIXED = 2  # in place of 1, for a constraint
BOX_RADIUS = 4  # voxels along the finest axis
BOX_MARGIN = 1.5  # how many times over a box must pay for its boundary
_ALONE, _IN_BOX = 1, 4  # bits for inside; the next bit up from each is for outside


def decide(grid: Lattice, node: Floats, faces: Faces, fixed: Array | None, *, boxes: bool = False) -> Array:
    """A voxel is decided if it is constrained, or if its node outweighs all its edges. That much is exact.

    With `boxes`, so is one well inside a box of voxels whose evidence amply pays for the box's own boundary.
    `node` has the grid's shape, and the result is flat.
    """
    spacing = np.array(grid.spacing)
    finest = min((step for step, stride in zip(spacing, grid.strides[::2], strict=True) if stride), default=1.0)
    radii = (BOX_RADIUS * finest / spacing).round().clip(0, BOX_RADIUS).astype(int)
    marks = np.empty((1, *node.shape)[-3:], np.uint8)
    _mark(grid, flat(node), faces, tuple((BOX_MARGIN / (2 * radii + 1)).tolist()), marks.reshape(-1))
    if boxes:
        cores = box_reduce(marks >> 2, radii, np.bitwise_and)
        marks |= box_reduce(cores, radii - 1, np.bitwise_or)
    decided = ((marks & 1) - (marks >> 1 & 1)).view(np.int8).reshape(-1)
    if fixed is not None:
        np.copyto(decided, FIXED * np.sign(fixed.ravel()), where=fixed.ravel() != 0)
    return decided


@kernel
def _mark(grid: Lattice, node: Floats, faces: Faces, shares: tuple[float, ...], marks: Array) -> None:
    """Mark the strong voxels. This visits all of them, so it reads the faces at fixed offsets, several at a time."""
    grid, node, faces, marks = borrowed((grid, node, faces, marks))
    ends = (0, 1, max(grid.strides[3], 1), max(grid.strides[1], grid.strides[3], 1), node.size)
    for part in range(4):
        first = ends[part]
        # No voxel of this part has a face behind it along an axis whose stride would lead out of the array.
        z, y, x = grid.strides[1], grid.strides[3], grid.strides[5]
        z, y, x = z * (z <= first), y * (y <= first), x * (x <= first)
        for index in range(first, ends[part + 1]):
            voxel = np.uint64(index)
            ways, value = grid.ways[voxel], node[voxel]
            a = _both(faces[0], index, z, ways) / grid.spacing[0]
            b = _both(faces[1], index, y, ways >> 2) / grid.spacing[1]
            c = _both(faces[2], index, x, ways >> 4) / grid.spacing[2]
            alone, in_box = abs(value) > a + b + c, abs(value) > a * shares[0] + b * shares[1] + c * shares[2]
            marks[voxel] = (_ALONE * alone + _IN_BOX * in_box) << (value < 0)


@inlined
def _both(edge: Floats, voxel: int, stride: int, ways: int) -> float:
    """The weights of a voxel's two faces along an axis."""
    return np.float64(edge[np.uint64(voxel - stride)]) * (ways & 1) + edge[np.uint64(voxel)] * (ways >> 1 & 1)
