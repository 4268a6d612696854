"""Nucleation: islands and holes that lower the energy, but that no small move of the contour leads to.

From each voxel that would gain by changing sides, a region grows greedily, uphill if it must. If at some size it
lowers the energy, it changes sides. So a wide region of weak evidence is found, though none of its voxels would
pay for its own boundary. A large one opens only in part, and the contour takes it on from there.
"""

from typing import NamedTuple

import numpy as np

from levelcrf.core.jit import borrowed, inlined, kernel
from levelcrf.core.volume import Array, Floats
from levelcrf.solvers._kernels.lattice import Index, Lattice, beside, face_cost
from levelcrf.solvers._kernels.sparse_field import Field

# Counting faces overstates a slanted boundary by up to this much. Boundary that a change removes is credited at its
# least, or the contour would be squared off here only to be rounded again by the flow.
CREDIT = 0.7
TRIES = 2  # regions that may grow over one voxel in a search, which keeps the search linear
SPENT = 255
_TAKEN = np.float32(np.inf)


class _Search(NamedTuple):
    tries: Array  # by voxel
    gain: Floats  # by voxel: what the growing region would gain by taking it
    slot: Array  # by voxel: its place in the heap, from 1
    heap: Array
    region: Array


def nucleate(grid: Lattice, field: Field, phi: Floats, spent: Array) -> Array:
    """The voxels of the regions that would gain by changing sides.

    `spent` marks the voxels that have changed so. None does twice, so the search and the flow cannot take turns.
    """
    seeds = np.empty(phi.size, np.uint32)
    gain = np.zeros(phi.size, np.float32)
    seeds = seeds[: _find_seeds(grid, field, phi, spent, seeds, gain)]
    seeds = seeds[np.argsort(-gain[: seeds.size], kind="stable")]
    slot, heap, region = (np.zeros(phi.size + 1, np.uint32) for _ in range(3))
    search = _Search(np.zeros(phi.size, np.uint8), gain, slot, heap, region)
    found = np.empty(phi.size, np.uint32)
    return found[: _open(grid, field, phi, spent, seeds, search, max(phi.size // 2000, 16), found)]


@inlined
def _free(field: Field, phi: Floats, spent: Array, voxel: Index) -> bool:
    return field.decided[voxel] * (1 if phi[voxel] > 0 else -1) <= 0 and not spent[voxel]


@inlined
def _gains(grid: Lattice, field: Field, phi: Floats, voxel: Index) -> tuple[float, float]:
    """What a voxel gains by changing sides, and the cost of the boundary that this would make."""
    inside = phi[voxel] > 0
    gain, cost = np.float64(-field.node[voxel] if inside else field.node[voxel]), 0.0
    for way in range(6):
        face = face_cost(grid, field.faces, voxel, way)
        if (phi[beside(grid, voxel, way)] > 0) == inside:
            cost += face
        else:
            gain += CREDIT * face
    return gain, cost


@kernel
def _find_seeds(grid: Lattice, field: Field, phi: Floats, spent: Array, seeds: Array, gains: Floats) -> int:
    grid, field, phi, spent, seeds, gains = borrowed((grid, field, phi, spent, seeds, gains))
    count = 0
    for index in range(phi.size):
        voxel = np.uint32(index)
        if _free(field, phi, spent, voxel) and (abs(phi[voxel]) < np.inf or field.node[voxel] * phi[voxel] < 0):
            gain, _ = _gains(grid, field, phi, voxel)
            if gain > 0:
                seeds[count], gains[count] = voxel, gain
                count += 1
    return count


@kernel
def _open(
    grid: Lattice, field: Field, phi: Floats, spent: Array, seeds: Array, search: _Search, enough: int, found: Array
) -> int:
    grid, field, phi, spent, seeds, search, found = borrowed((grid, field, phi, spent, seeds, search, found))
    count = 0
    for seed in seeds:
        if search.tries[seed]:
            continue
        size, unfinished = _grow(grid, field, phi, spent, seed, search, enough)
        side = np.sign(phi[seed])
        for voxel in search.region[:size]:
            phi[voxel] *= -1  # for the regions that grow after this one
            spent[voxel], found[count] = True, voxel
            count += 1
        done = 0
        while unfinished and done < size:
            # The contour will run through the rest of this region, which therefore needs no seeds of its own.
            for way in range(6):
                other = beside(grid, search.region[done], way)
                if search.tries[other] != SPENT and phi[other] * side > 0 > field.node[other] * side:
                    search.tries[other] = SPENT
                    search.region[size] = other
                    size += 1
            done += 1
    for voxel in found[:count]:
        phi[voxel] *= -1
    return count


@inlined
def _grow(
    grid: Lattice, field: Field, phi: Floats, spent: Array, seed: int, search: _Search, enough: int
) -> tuple[int, bool]:
    """Grow a region into `search.region`. Returns the size at which it gained most, and whether it was cut short."""
    gain, slot, heap = search.gain, search.slot, search.heap
    inside = phi[seed] > 0
    worth, cost = _gains(grid, field, phi, seed)
    gain[seed], heap[1], slot[seed] = worth - cost, seed, 1
    queued, size, best_size, first_paid = 1, 0, 0, phi.size
    total = best = hope = turnover = 0.0
    unfinished = False
    # `hope` leaves out the new boundary. Once even that is negative, the region has run out of evidence.
    while queued and hope >= 0 and not unfinished:
        voxel = heap[1]
        queued -= 1
        _sink(search, heap[queued + 1], queued)
        total += gain[voxel]
        turnover += abs(gain[voxel])
        hope += _gains(grid, field, phi, voxel)[0]
        gain[voxel], slot[voxel] = _TAKEN, 1
        search.tries[voxel] += 1
        search.region[size] = voxel
        size += 1
        if total > best + 1e-5 * turnover:  # by more than rounding
            best, best_size, first_paid = total, size, min(first_paid, size)
            unfinished = size >= max(enough, 2 * first_paid)
        for way in range(6):
            other = np.uint32(beside(grid, voxel, way))
            if not slot[other]:
                if (phi[other] > 0) != inside or search.tries[other] >= TRIES or not _free(field, phi, spent, other):
                    continue
                worth, cost = _gains(grid, field, phi, other)
                queued += 1
                gain[other], slot[other] = worth - cost, queued
            if gain[other] != _TAKEN:
                gain[other] += 2 * face_cost(grid, field.faces, voxel, way)
                _rise(search, other)
    for voxel in heap[1 : queued + 1]:
        slot[voxel] = 0
    for voxel in search.region[:size]:
        slot[voxel] = 0
    return best_size, unfinished


@inlined
def _rise(search: _Search, voxel: Index) -> None:
    place = np.int64(search.slot[voxel])
    while place > 1 and search.gain[search.heap[place >> 1]] < search.gain[voxel]:
        search.heap[place] = search.heap[place >> 1]
        search.slot[search.heap[place]] = place
        place >>= 1
    search.heap[place], search.slot[voxel] = voxel, place


@inlined
def _sink(search: _Search, voxel: Index, queued: int) -> None:
    """Put a voxel at the top of the heap, in place of the best, and let it fall to where it belongs."""
    place = 1
    while 2 * place <= queued:
        child = 2 * place
        child += child < queued and search.gain[search.heap[child + 1]] > search.gain[search.heap[child]]
        if search.gain[search.heap[child]] <= search.gain[voxel]:
            break
        search.heap[place] = search.heap[child]
        search.slot[search.heap[place]] = place
        place = child
    search.heap[place], search.slot[voxel] = voxel, place
