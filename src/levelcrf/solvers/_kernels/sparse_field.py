"""The hot loop: gradient descent on the contour (Eq. 9), at the voxels of the front that are still moving.

Where the contour crosses between two voxels it moves by the force there, divided by how stiff the energy is there.
So each part goes as fast as is stable, it rests where Eq. 9 does, and the scale of the energy does not matter.
All moves of a sweep are found before any is made, so no direction is favoured.
"""

from typing import NamedTuple

import numpy as np

from levelcrf.core.jit import borrowed, inlined, kernel
from levelcrf.core.volume import Array, Floats
from levelcrf.solvers._kernels.curvature import BLOCK, DIVERGENCE, ROWS, SLOPE, STIFFNESS, measure
from levelcrf.solvers._kernels.lattice import Faces, Lattice, beside, drain, empty_set, include
from levelcrf.solvers._kernels.persistency import FIXED
from levelcrf.solvers.distance import NEAREST, beyond_front, crossings, redistanced, thick

TIME_STEP = 1.3  # in units of the explicit limit for diffusion; curvature has no stiffness along the normal
AT_REST = 1e-3  # of the top speed
MOST_FLIPS = 6  # a voxel that has changed sides this often stays where it is
# By how often a voxel has turned back, the share of its move that it makes. This ends any flicker.
_DAMPING = np.minimum(0.8 ** (np.arange(48) - 5), 1)


class Field(NamedTuple):
    """What drives the contour. See `decide` for `decided`."""

    node: Floats
    faces: Faces
    decided: Array


class Motion(NamedTuple):
    """The solver's memory.

    Attributes
    ----------
    phi, force, turns, flips
        By voxel. `turns` counts how often it has turned back, with the sign of its last move.
    waiting
        The set of voxels to look at in the next sweep.
    fast, curved
        Lists of the voxels that are awake. At a fast one and across the contour from it, the voxels are
        decided alike. No curvature would stop the contour there, so it goes at top speed.
    crossed, stiffness, slope, target
        By place in `curved`.
    """

    phi: Floats
    force: Floats
    turns: Array
    flips: Array
    waiting: Array
    fast: Array
    curved: Array
    crossed: Array
    stiffness: Floats
    slope: Floats
    target: Floats
    block: Array


def motion_of(phi: Floats) -> Motion:
    """Memory for moving a flat front in place. Only the pages that the contour reaches are ever touched."""
    force, stiffness, slope, target = (np.empty(phi.size, np.float32) for _ in range(4))
    fast, curved = (np.empty(phi.size, np.uint32) for _ in range(2))
    turns, flips, crossed = (np.zeros(phi.size, np.int8) for _ in range(3))
    waiting, block = empty_set(phi.size), np.empty((ROWS, BLOCK))
    return Motion(phi, force, turns, flips, waiting, fast, curved, crossed, stiffness, slope, target, block)


@kernel
def advance(
    grid: Lattice, field: Field, motion: Motion, fast: int, curved: int, speed: float, stride: float, sweeps: int
) -> tuple[int, int, int]:
    """Sweep until the contour has moved about `stride` mm, at up to `speed` mm a sweep, or for at most `sweeps`.

    Returns how many fast and curved voxels are still awake, and how many voxels changed sides.
    """
    grid, field, motion = borrowed((grid, field, motion))
    travelled, flipped = 0.0, 0
    for _ in range(sweeps):
        if not fast + curved or travelled >= stride:
            break
        if thick(grid):
            _straighten(grid, field, motion, fast)
        _find_forces(grid, field, motion, curved)
        _find_targets(grid, field, motion, curved, speed)
        distance, flips = _move(grid, field, motion, fast, curved, speed)
        travelled += distance
        flipped += flips
        fast, curved = renew_front(grid, field, motion)
    return fast, curved, flipped


@kernel
def _straighten(grid: Lattice, field: Field, motion: Motion, fast: int) -> None:
    """Across thick slices the front is many voxels wide. Keep Φ a distance there, or a fast contour would fray."""
    grid, field, motion = borrowed((grid, field, motion))
    phi = motion.phi
    for voxel in motion.fast[:fast]:
        ahead = phi[voxel] * field.decided[voxel] < 0
        motion.force[voxel] = redistanced(grid, phi, voxel) if ahead else phi[voxel]
    for voxel in motion.fast[:fast]:
        phi[voxel] = motion.force[voxel]


@kernel
def _find_forces(grid: Lattice, field: Field, motion: Motion, curved: int) -> None:
    grid, field, motion = borrowed((grid, field, motion))
    divergence, stiffness, slope = motion.block[DIVERGENCE], motion.block[STIFFNESS], motion.block[SLOPE]
    for first in range(0, curved, BLOCK):
        voxels = motion.curved[first : min(first + BLOCK, curved)]
        measure(grid, field.faces, motion.phi, voxels, motion.block)
        for column, voxel in enumerate(voxels):
            motion.force[voxel] = field.node[voxel] + divergence[column]
            motion.stiffness[first + column] = stiffness[column] / TIME_STEP
            motion.slope[first + column] = slope[column]


@kernel
def _find_targets(grid: Lattice, field: Field, motion: Motion, curved: int, speed: float) -> None:
    grid, field, motion = borrowed((grid, field, motion))
    phi = motion.phi
    for place in range(curved):
        voxel = motion.curved[place]
        side, depth = (1.0 if phi[voxel] > 0 else -1.0), abs(phi[voxel])
        moves, weights, widest, ways = 0.0, 0.0, 0.0, np.int64(motion.crossed[place])
        while ways:
            way = _FIRST_WAY[ways]
            ways &= ways - 1
            other, step = beside(grid, voxel, way), grid.spacing[way >> 1]
            gap = np.float64(depth + abs(phi[other]))
            here, there = _forces_across(field, motion, voxel, other, side)
            force = here if (here < 0) & (there > 0) else here + (there - here) * depth / gap
            # Where the two forces meet, their gradient holds the contour too, as in Newton's method.
            resistance = (
                motion.stiffness[place] + abs(force) / speed + (here - there) / gap * ((there <= 0) & (here >= 0))
            )
            weight = (gap / step) ** 2
            moves += weight * force / (resistance + 1e-300)
            weights += weight
            widest = max(widest, step)
        # Φ relaxes towards a distance. Both ends of a crossing divide by the same slope, which leaves it in place.
        relaxed = depth * (1 / max(motion.slope[place], 0.3) - 1) * min(0.5, speed / widest)
        move = min(moves / weights + relaxed, widest - depth)
        turns, heading = abs(motion.turns[voxel]), side * move
        turns += (heading * motion.turns[voxel] <= 0) & (turns < _DAMPING.size - 1)
        motion.turns[voxel] = turns if heading > 0 else -turns
        moved = depth + move * _DAMPING[turns]
        if moved <= 0 and not _may_flip(field, motion, voxel, side):
            moved = 0.25 * depth
        motion.target[place] = side * moved


_FIRST_WAY = np.array([(ways & -ways).bit_length() - 1 for ways in range(64)])


@inlined
def _forces_across(field: Field, motion: Motion, voxel: int, other: int, side: float) -> tuple[float, float]:
    """The force at each end of a crossing, positive where it would deepen the first voxel's side."""
    mine, theirs = field.decided[voxel], field.decided[other]
    here = side * motion.force[voxel]
    # The other voxel may be fast, and then it has no force of its own.
    there = side * (field.node[other] if mine * theirs > 0 else motion.force[other])
    # A constraint pushes back as hard as it is pushed, which holds the contour half way.
    if abs(mine) == FIXED:
        here = 1.0 if abs(theirs) == FIXED else abs(there)
    if abs(theirs) == FIXED:
        there = -abs(here)
    return here, there


@inlined
def _may_flip(field: Field, motion: Motion, voxel: int, side: float) -> bool:
    return side * motion.force[voxel] < 0 and side * field.decided[voxel] <= 0 and motion.flips[voxel] < MOST_FLIPS


@kernel
def _move(grid: Lattice, field: Field, motion: Motion, fast: int, curved: int, speed: float) -> tuple[float, int]:
    """Make the moves and wake their neighbours. Returns their root mean square, and how many crossed the contour."""
    grid, field, motion = borrowed((grid, field, motion))
    phi = motion.phi
    squares, flipped, deepest = fast * speed * speed, 0, max(grid.spacing)
    for voxel in motion.fast[:fast]:
        flips = _set(phi, voxel, phi[voxel] + (speed if field.decided[voxel] > 0 else -speed), speed)
        flipped += flips
        include(motion.waiting, voxel, flips | (abs(phi[voxel]) < deepest) | (phi[voxel] * field.decided[voxel] < 0))
        if flips:
            for way in range(6):
                if grid.strides[way]:
                    include(motion.waiting, beside(grid, voxel, way), True)
    for place, voxel in enumerate(motion.curved[:curved]):
        change = abs(motion.target[place] - phi[voxel])
        flips = _set(phi, voxel, motion.target[place], speed)
        squares += change * change
        flipped += flips
        motion.flips[voxel] += flips
        if flips | (change > AT_REST * speed):
            include(motion.waiting, voxel, True)
            for way in range(6):
                other = beside(grid, voxel, way)
                include(motion.waiting, other, flips | (abs(phi[other]) < np.inf))
    return np.sqrt(squares / (fast + curved)), flipped


@inlined
def _set(phi: Floats, voxel: int, value: float, speed: float) -> bool:
    """Set Φ, never quite to zero, and say whether the voxel changed sides."""
    flips = (value > 0) != (phi[voxel] > 0)
    phi[voxel] = np.copysign(max(abs(value), NEAREST * speed), 1.0 if value > 0 else -1.0)
    return flips


@kernel
def renew_front(grid: Lattice, field: Field, motion: Motion) -> tuple[int, int]:
    """List the waiting voxels that are on the front. Those that join it get a distance, and the rest lose theirs.

    Returns how many are fast and how many curved.
    """
    grid, field, motion = borrowed((grid, field, motion))
    phi, woken = motion.phi, motion.curved
    count = drain(motion.waiting, woken)
    for place in range(count):
        voxel = woken[place]
        ways = motion.crossed[place] = crossings(grid, phi, voxel)
        motion.target[place] = phi[voxel] if ways else phi[voxel] * np.inf
        if (ways != 0) & (abs(phi[voxel]) == np.inf):
            motion.target[place] = beyond_front(grid, phi, voxel)
    fast = curved = 0
    for place in range(count):
        voxel, ways = woken[place], motion.crossed[place]
        phi[voxel] = motion.target[place]
        verdict, doubts = field.decided[voxel], 63
        if verdict and ways:
            for way in range(6):
                if grid.strides[way]:
                    doubts ^= (field.decided[beside(grid, voxel, way)] * verdict > 0) << way
        motion.fast[fast] = motion.curved[curved] = voxel
        motion.crossed[curved] = ways
        fast += (ways != 0) & (ways & doubts == 0)
        curved += ways & doubts != 0
    return fast, curved
