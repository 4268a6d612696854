"""A grid as the compiled loops see it: flat arrays, and six ways out of each voxel.

Way `2 * axis` leads back along an axis and way `2 * axis + 1` forward. A picture is a volume of one slice. At the
border a way leads to the voxel itself, which mirrors every field there and makes the border cost nothing.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from levelcrf.core.energy import Energy
from levelcrf.core.jit import borrowed, inlined, kernel
from levelcrf.core.volume import Array, Floats

Index = int | np.integer[Any]
Faces = tuple[Floats, Floats, Floats]
"""For each axis, the edge weight between each voxel and the next."""


class Lattice(NamedTuple):
    """`ways` has a bit for each way that stays in the grid. `spacing` is by axis, and `strides` by way."""

    ways: Array
    strides: tuple[int, ...]
    spacing: tuple[float, ...]


def lattice(shape: Sequence[int], spacing: Sequence[float]) -> Lattice:
    shape = (1, *shape)[-3:]
    bits = [np.full(size, 3 << 2 * axis, np.uint8) for axis, size in enumerate(shape)]
    for axis, line in enumerate(bits):
        line[0] -= 1 << 2 * axis
        line[-1] -= 2 << 2 * axis
    ways = bits[0][:, None, None] | (bits[1][:, None] | bits[2])
    strides = tuple(
        int(sign * stride * (size > 1)) for size, stride in zip(shape, ways.strides, strict=True) for sign in (-1, 1)
    )
    return Lattice(ways.ravel(), strides, tuple(float(step) for step in (1, *spacing)[-3:]))


def flat(array: Array) -> Array:
    """A read-only view with one axis. Were some inputs writable and some not, each loop would be compiled twice."""
    view = np.ascontiguousarray(array).reshape(-1)
    view.flags.writeable = False
    return view


def listed(mask: Array) -> Array:
    """The flat indices of the true voxels."""
    return np.flatnonzero(mask).astype(np.uint32)


def faces_of(energy: Energy) -> Faces:
    first, second, third = (flat(edge) for edge in (energy.edge[0], *energy.edge)[-3:])
    return first, second, third


@inlined
def beside(grid: Lattice, voxel: Index, way: int) -> Any:
    """The neighbour. It is unsigned, which spares each look-up the test for a negative index."""
    return np.uint64(np.int64(voxel) + (grid.strides[way] if grid.ways[np.uint64(voxel)] >> way & 1 else 0))


@inlined
def face_cost(grid: Lattice, faces: Faces, voxel: Index, way: int) -> float:
    """The energy of boundary on one face of a voxel, in the node's units: per voxel volume."""
    other, here = beside(grid, voxel, way), np.uint64(voxel)
    return faces[way >> 1][here if way & 1 else other] * (other != here) * (1 / grid.spacing[way >> 1])


def empty_set(size: int) -> Array:
    """A set of voxels as bits. It holds no repeats and comes out in memory order, which the processor's cache likes."""
    return np.zeros(size // 64 + 1, np.int64)


@inlined
def include(members: Array, voxel: Index, wanted: bool) -> None:
    members[np.uint64(voxel) >> np.uint64(6)] |= np.int64(wanted) << (np.int64(voxel) & 63)


@kernel
def include_around(grid: Lattice, members: Array, voxels: Array) -> None:
    """Add some voxels and their neighbours to a set."""
    grid, members, voxels = borrowed((grid, members, voxels))
    for voxel in voxels:
        include(members, voxel, True)
        for way in range(6):
            include(members, beside(grid, voxel, way), True)


_DE_BRUIJN = 0x03F79D71B4CB0A89  # times a power of two, its top six bits differ for each power
_BIT_PLACE = np.argsort([_DE_BRUIJN << place >> 58 & 63 for place in range(64)])


@kernel
def drain(members: Array, voxels: Array) -> int:
    """Empty a set into the start of `voxels`, and return how many there were."""
    members, voxels = borrowed((members, voxels))
    count = 0
    for word in range(members.size):
        bits = members[np.uint64(word)]
        if bits:
            members[word] = 0
            while bits:
                voxels[np.uint64(count)] = 64 * word + _BIT_PLACE[(bits & -bits) * _DE_BRUIJN >> 58 & 63]
                count += 1
                bits &= bits - 1
    return count
