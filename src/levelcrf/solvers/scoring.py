"""One measure of energy for any mask, whichever solver made it."""

import numpy as np

from levelcrf.core.energy import Energy
from levelcrf.core.errors import InputError
from levelcrf.core.jit import borrowed, kernel
from levelcrf.core.volume import Array, Floats, Mask
from levelcrf.solvers._kernels.lattice import Faces, Lattice, beside, face_cost, faces_of, flat, lattice


def score(energy: Energy, mask: Array, pose: Array | None = None) -> dict[str, float]:
    """The "node", "edge" and "shape" terms of a mask. Their sum is its energy.

    Boundary is counted face by face, as the cut counts it. The shape prior lies at `pose`, or where the energy has it.
    """
    mask = checked_mask(energy, mask)
    grid = lattice(mask.shape, energy.spacing)
    node, edge = _sums(grid, flat(energy.node), faces_of(energy), flat(mask))
    shape = energy.shape.cost(mask, energy.spacing, pose) if energy.shape is not None else 0.0
    return {"node": node * energy.voxel_volume, "edge": edge * energy.voxel_volume, "shape": shape}


def checked_mask(energy: Energy, mask: Array) -> Mask:
    if np.shape(mask) != energy.node.shape:
        raise InputError(f"The mask has shape {np.shape(mask)}, but the energy has {energy.node.shape}.")
    return np.asarray(mask, bool)


@kernel
def _sums(grid: Lattice, node: Floats, faces: Faces, mask: Mask) -> tuple[float, float]:
    grid, node, faces, mask = borrowed((grid, node, faces, mask))
    inside = boundary = 0.0
    for index in range(mask.size):
        if mask[index]:
            voxel = np.uint32(index)
            inside -= node[voxel]
            for way in range(6):
                if not mask[beside(grid, voxel, way)]:
                    boundary += face_cost(grid, faces, voxel, way)
    return inside, boundary
