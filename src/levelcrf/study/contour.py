"""The zero level of Φ as something to draw: a line in a slice, or a surface."""

from __future__ import annotations

import numpy as np

from levelcrf.volume import Array, Floats, Grid, Volume, bounding_box

LEAST_SLOPE = 0.02
FAR = 1e3  # millimetres outside
MESH_VOXELS = 150_000  # marching cubes holds the interpreter's lock, so a larger box is sampled more coarsely


def distance_in_plane(phi: Volume, plane: Grid) -> Floats:
    """Near the contour, the signed distance to it *within* one slice, which is a grid with one voxel along an axis.

    Φ itself would draw a line that swells into a blot where the slice grazes the surface.
    """
    values = np.asarray(phi.on(plane).data, np.float32)
    squares = [
        np.square(np.gradient(values, step, axis=axis))
        for axis, step in enumerate(plane.spacing)
        if values.shape[axis] > 1
    ]
    slope = np.sqrt(sum(squares, np.zeros_like(values)))
    return np.asarray(values / np.maximum(slope, LEAST_SLOPE), np.float32)


def surface(phi: Floats) -> tuple[Array, Array]:
    """The contour's vertices, as indices of Φ, and its triangles. It is closed where it meets the edge of the grid."""
    from skimage.measure import marching_cubes

    box = bounding_box(phi > 0, margin=2)
    step = int(np.ceil((phi[box].size / MESH_VOXELS) ** (1 / 3)))
    sampled = np.pad(phi[box][::step, ::step, ::step], 1, constant_values=-FAR)
    if sampled.max() <= 0:
        return np.zeros((3, 3)), np.array([[0, 1, 2]])
    vertices, faces, *_ = marching_cubes(sampled, 0)
    return (vertices - 1) * step + [part.start for part in box], faces
