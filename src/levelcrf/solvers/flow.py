"""The hot loop: gradient descent on the contour (Eq. 9), at the voxels of the front that are still moving.

The force on a voxel is `node + div(edge × ∇Φ / |∇Φ|)`, with the divergence taken over its six faces. The contour
moves by that force where it crosses between two voxels, divided by how stiff the energy is there. So each part goes
as fast as is stable, it rests where Eq. 9 does, and the scale of the energy does not matter.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from levelcrf.solvers.distance import NEAREST, beyond_front, crossings
from levelcrf.solvers.lattice import FIXED, Faces, Lattice, beside, drain, face_cost, include, kernel
from levelcrf.volume import Array, Floats

SWEEPS = 16  # at most, from one state to the next
TIME_STEP = 1.3  # in units of the explicit limit for diffusion; curvature has no stiffness along the normal
AT_REST = 1e-3  # of the top speed
MOST_FLIPS = 6  # a voxel that has changed sides this often stays where it is
FLATTEST = 0.7  # |∇Φ| vanishes on the ridge of a thin part, where dividing by it would be unstable
# By how often a voxel has turned back, the share of its move that it makes. This ends any flicker.
_DAMPING = np.minimum(0.8 ** (np.arange(48) - 5), 1)


class Field(NamedTuple):
    """What drives the contour. See `lattice.decide` for `decided`."""

    node: Floats
    faces: Faces
    decided: Array


class Motion(NamedTuple):
    """The solver's memory. The first four are by voxel; `voxels` lists those awake, and the rest go with that list."""

    phi: Floats
    force: Floats
    turns: Array  # how often it has turned back, with the sign of its last move
    flips: Array
    waiting: Array
    voxels: Array
    crossed: Array
    stiffness: Floats
    target: Floats
    around: Array  # scratch: Φ at the six neighbours of one voxel


@kernel
def advance(grid: Lattice, field: Field, motion: Motion, awake: int, speed: float, stride: float) -> tuple[int, int]:
    """Sweep until the contour has moved about `stride` mm, at up to `speed` mm a sweep.

    Returns how many voxels are still awake, and how many changed sides.
    """
    travelled, flipped = 0.0, 0
    for _ in range(SWEEPS):
        if not awake or travelled >= stride:
            break
        _find_forces(grid, field, motion, awake, speed)
        _find_moves(grid, field, motion, awake, speed)
        distance, flips = _move(grid, motion, awake, speed)
        travelled += distance
        flipped += flips
        awake = _renew_front(grid, motion)
    return awake, flipped


@kernel
def wake_all(grid: Lattice, motion: Motion) -> int:
    for index in range(motion.phi.size):
        if abs(motion.phi[index]) < np.inf:
            include(motion.waiting, np.uint32(index))
            motion.turns[index] = 0
    return _renew_front(grid, motion)


@kernel
def _find_forces(grid: Lattice, field: Field, motion: Motion, awake: int, speed: float) -> None:
    phi, around = motion.phi, motion.around
    for place in range(awake):
        voxel, ways = motion.voxels[place], motion.crossed[place]
        verdict = field.decided[voxel]
        agreed = verdict != 0
        for way in range(6):
            agreed &= (field.decided[beside(grid, voxel, way)] * verdict > 0) | (ways >> way & 1 == 0)
        if agreed:
            # No curvature could stop the contour here, so it goes at top speed. Most of a run is spent so.
            motion.force[voxel] = field.node[voxel]
            motion.stiffness[place] = -1
            motion.target[place] = phi[voxel] + (speed if verdict > 0 else -speed)
            continue
        for way in range(6):
            other = np.uint32(beside(grid, voxel, way))
            around[way] = phi[other] if abs(phi[other]) < np.inf else beyond_front(grid, phi, other)
        force, stiffness, slopes, weights = np.float64(field.node[voxel]), 0.0, 0.0, 1e-30
        for way in range(6):
            if grid.ways[voxel] >> way & 1:
                rise = (around[way] - phi[voxel]) / grid.spacing[way >> 1]
                first = _slope_along_face(grid, phi, around, voxel, way, ((way >> 1) + 1) % 3)
                second = _slope_along_face(grid, phi, around, voxel, way, ((way >> 1) + 2) % 3)
                slope = np.sqrt(rise * rise + first * first + second * second)
                cost = face_cost(grid, field.faces, voxel, way)
                force += cost * rise / max(slope, FLATTEST)
                stiffness += cost / grid.spacing[way >> 1]
                weight = abs(rise) * (ways >> way & 1)
                slopes += weight * slope
                weights += weight
        motion.force[voxel] = force
        motion.stiffness[place] = stiffness / TIME_STEP
        # Both ends of a crossing divide by the slope on their shared face, which leaves the contour where it is.
        motion.target[place] = phi[voxel] * 0.5 * (1 + 1 / max(slopes / weights, 0.3))


@kernel
def _slope_along_face(grid: Lattice, phi: Floats, around: Array, voxel: int, way: int, axis: int) -> float:
    """The slope of Φ along an axis, on one face of a voxel. Only diagonal neighbours on the front are used."""
    other = np.uint32(beside(grid, voxel, way))
    back, forth = phi[beside(grid, other, 2 * axis)], phi[beside(grid, other, 2 * axis + 1)]
    behind, ahead = abs(back) < np.inf, abs(forth) < np.inf
    rise = around[way] - phi[voxel]
    twist = (forth - around[2 * axis + 1] - rise if ahead else 0.0) - (
        back - around[2 * axis] - rise if behind else 0.0
    )
    return (around[2 * axis + 1] - around[2 * axis] + twist * (0.5 if behind and ahead else 1.0)) * (
        0.5 / grid.spacing[axis]
    )


@kernel
def _find_moves(grid: Lattice, field: Field, motion: Motion, awake: int, speed: float) -> None:
    phi = motion.phi
    for place in range(awake):
        if motion.stiffness[place] < 0:
            continue
        voxel = motion.voxels[place]
        side, depth = np.sign(phi[voxel]), abs(phi[voxel])
        fixed = abs(field.decided[voxel]) == FIXED
        moves, weights, widest = 0.0, 0.0, 0.0
        for way in range(6):
            if motion.crossed[place] >> way & 1:
                other, step = beside(grid, voxel, way), grid.spacing[way >> 1]
                gap = np.float64(depth + abs(phi[other]))
                # Positive deepens this voxel's side. A constraint pushes back as hard as it is pushed.
                here, there = np.float64(side * motion.force[voxel]), np.float64(side * motion.force[other])
                if abs(field.decided[other]) == FIXED:
                    here = 1.0 if fixed else here
                    there = -abs(here)
                elif fixed:
                    here = abs(there)
                force = here if here < 0 < there else here + (there - here) * depth / gap
                resistance = motion.stiffness[place] + abs(force) / speed
                if there <= 0 <= here:
                    resistance += (here - there) / gap
                weight = (gap / step) ** 2
                moves += weight * force / (resistance + 1e-300)
                weights += weight
                widest = max(widest, step)
        move = min(abs(motion.target[place]) + moves / weights, widest) - depth
        turns, heading = abs(motion.turns[voxel]), side * move
        if heading * motion.turns[voxel] <= 0 and turns < _DAMPING.size - 1:
            turns += 1
        motion.turns[voxel] = turns if heading > 0 else -turns
        moved = depth + move * _DAMPING[turns]
        if moved <= 0 and (fixed or side * motion.force[voxel] >= 0 or motion.flips[voxel] >= MOST_FLIPS):
            moved = 0.25 * depth
        motion.target[place] = side * moved


@kernel
def _move(grid: Lattice, motion: Motion, awake: int, speed: float) -> tuple[float, int]:
    """Make the moves and wake their neighbours. Returns their root mean square, and how many crossed the contour."""
    phi = motion.phi
    squares, flipped = 0.0, 0
    for place in range(awake):
        voxel, target = motion.voxels[place], motion.target[place]
        change, flips = abs(target - phi[voxel]), (target > 0) != (phi[voxel] > 0)
        phi[voxel] = max(target, NEAREST * speed) if target > 0 else min(target, -NEAREST * speed)
        squares += change * change
        if flips:
            flipped += 1
            motion.flips[voxel] += 1
        if flips or change > AT_REST * speed:
            include(motion.waiting, voxel)
            if flips or motion.stiffness[place] >= 0:
                for way in range(6):
                    other = beside(grid, voxel, way)
                    if flips or abs(phi[other]) < np.inf:
                        include(motion.waiting, other)
    return np.sqrt(squares / awake), flipped


@kernel
def _renew_front(grid: Lattice, motion: Motion) -> int:
    """List the woken voxels that are on the front, giving a distance to those that join it and none to the rest."""
    phi = motion.phi
    woken = drain(motion.waiting, motion.voxels)
    for place in range(woken):
        voxel = motion.voxels[place]
        motion.crossed[place] = crossings(grid, phi, voxel)
        if not motion.crossed[place]:
            motion.target[place] = np.copysign(np.inf, phi[voxel])
        else:
            motion.target[place] = phi[voxel] if abs(phi[voxel]) < np.inf else beyond_front(grid, phi, voxel)
    awake = 0
    for place in range(woken):
        voxel, ways = motion.voxels[place], motion.crossed[place]
        phi[voxel] = motion.target[place]
        motion.voxels[awake], motion.crossed[awake] = voxel, ways
        awake += ways != 0
    return awake
