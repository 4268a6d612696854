"""The exact minimum of the discrete CRF (Eq. 7), by a minimum cut."""

import maxflow
import numpy as np

from levelcrf.core.child_process import call_off_gil
from levelcrf.core.energy import Energy, Regions
from levelcrf.core.jit import borrowed, inlined, kernel
from levelcrf.core.volume import Array, Floats, Mask
from levelcrf.solvers._kernels.lattice import Faces, Index, Lattice, beside, face_cost, faces_of, flat, lattice, listed
from levelcrf.solvers._kernels.persistency import decide
from levelcrf.solvers.distance import front_of
from levelcrf.solvers.state import State


def graph_cut(energy: Energy) -> State:
    """The mask of least energy that meets the constraints, on the energy's regions if it has any.

    The cut joins face neighbours, and ignores the shape prior.
    """
    mask = _cut_voxels(energy) if energy.regions is None else _cut_regions(energy, energy.regions)
    return State(energy, front_of(mask, energy.spacing), energy.spacing, converged=True)


def _cut_voxels(energy: Energy) -> Mask:
    """A voxel whose node outweighs its edges is decided. It then only adds to its neighbours' nodes, and may decide
    them in turn. The graph holds what is left, which for a good model is a thin shell round the boundary.
    """
    grid, node, faces = lattice(energy.node.shape, energy.spacing), flat(energy.node), faces_of(energy)
    decided = decide(grid, energy.node, faces, energy.fixed)
    voxels = listed(decided == 0)
    _fold(grid, node, faces, decided, voxels, np.empty_like(voxels))
    voxels = voxels[decided[voxels] == 0]
    number = np.empty(node.size, np.uint32)
    number[voxels] = np.arange(voxels.size)
    gains, pairs, costs = np.empty(voxels.size), np.empty((3 * voxels.size, 2), np.uint32), np.empty(3 * voxels.size)
    links = _link(grid, node, faces, decided, voxels, number, gains, pairs, costs)
    mask = decided > 0
    mask[voxels] = call_off_gil(_minimum_cut, gains, pairs[:links], costs[:links])
    return mask.reshape(energy.node.shape)


def _cut_regions(energy: Energy, regions: Regions) -> Mask:
    """A region follows the constraints in it if they agree. Either way, each holds at its own voxel."""
    index = regions.index.ravel()
    fixed = np.zeros(index.size, np.int8) if energy.fixed is None else energy.fixed.ravel()
    gains = np.bincount(index, np.where(fixed, 0, energy.node.ravel())) * energy.voxel_volume + regions.offsets
    inside, outside = (np.bincount(index[where], minlength=gains.size) > 0 for where in (fixed > 0, fixed < 0))
    certain = 2 * (np.abs(gains).max() + regions.costs.sum(dtype=float)) + 1
    gains += certain * (inside.astype(float) - outside)
    mask = _minimum_cut(gains, regions.pairs, regions.costs)[index]
    return np.where(fixed, fixed > 0, mask).reshape(energy.node.shape)


def _minimum_cut(gains: Array, pairs: Array, costs: Array) -> Mask:
    """Which nodes are inside. The inside is the sink's side, so a node with no preference stays out."""
    if not gains.size:
        return np.zeros(0, bool)
    graph = maxflow.GraphFloat(gains.size, costs.size)
    nodes = graph.add_nodes(gains.size)
    if costs.size:
        graph.add_edges(pairs[:, 0], pairs[:, 1], costs, costs)
    graph.add_grid_tedges(nodes, np.maximum(-gains, 0), np.maximum(gains, 0))
    graph.maxflow()
    return graph.get_grid_segments(nodes)


@inlined
def _balance(grid: Lattice, node: Floats, faces: Faces, decided: Array, voxel: Index) -> tuple[float, float]:
    """A voxel's node with its decided neighbours folded in, and the weight of its edges to the others."""
    gain, hold = np.float64(node[voxel]), 0.0
    for way in range(6):
        verdict, cost = decided[beside(grid, voxel, way)], face_cost(grid, faces, voxel, way)
        gain += cost * np.sign(verdict)
        hold += cost * (verdict == 0)
    return gain, hold


@kernel
def _fold(grid: Lattice, node: Floats, faces: Faces, decided: Array, voxels: Array, stack: Array) -> None:
    """Decide all that can be. Each voxel is looked at once, and again when a neighbour has been decided."""
    grid, node, faces, decided, voxels, stack = borrowed((grid, node, faces, decided, voxels, stack))
    for first in voxels:
        height = _settle(grid, node, faces, decided, first, stack, 0)
        while height:
            height -= 1
            voxel = stack[height]
            for way in range(6):
                other = np.uint32(beside(grid, voxel, way))
                if other < first:
                    height = _settle(grid, node, faces, decided, other, stack, height)


@inlined
def _settle(grid: Lattice, node: Floats, faces: Faces, decided: Array, voxel: Index, stack: Array, height: int) -> int:
    if decided[voxel]:
        return height
    gain, hold = _balance(grid, node, faces, decided, voxel)
    if -hold < gain <= hold:
        return height
    decided[voxel] = 1 if gain > 0 else -1
    stack[height] = voxel
    return height + 1


@kernel
def _link(
    grid: Lattice,
    node: Floats,
    faces: Faces,
    decided: Array,
    voxels: Array,
    number: Array,
    gains: Array,
    pairs: Array,
    costs: Array,
) -> int:
    """Fill in the graph of the undecided voxels, and return how many edges it has."""
    grid, node, faces, decided, voxels, number, gains, pairs, costs = borrowed(
        (grid, node, faces, decided, voxels, number, gains, pairs, costs)
    )
    links = 0
    for place, voxel in enumerate(voxels):
        gains[place] = _balance(grid, node, faces, decided, voxel)[0]
        for way in range(1, 6, 2):
            other, cost = beside(grid, voxel, way), face_cost(grid, faces, voxel, way)
            if cost > 0 and not decided[other]:
                pairs[links, 0], pairs[links, 1], costs[links] = place, number[other], cost
                links += 1
    return links
