"""The zero level of Φ as something to draw: a line in a slice, or a surface."""

from collections.abc import Sequence

import numpy as np

from levelcrf.core.volume import Array, Floats, Grid, Volume, bounding_box

LEAST_SLOPE = 0.02
REACH = 4  # voxels from the contour that a line is drawn from
FAR = 1e3  # millimetres outside
MESH_VOXELS = 150_000  # marching cubes holds the interpreter's lock, so a larger box is sampled more coarsely


class Contour:
    """A contour to draw. Only the slice in view is worked out, and the last one is kept.

    `phi` may be a solver's front, which is infinite away from the contour, if `spacing` is the solver's.
    """

    def __init__(self, phi: Volume, spacing: Sequence[float] | None = None) -> None:
        self.phi, self._spacing = phi, spacing
        self._kept: tuple[Grid, Floats] | None = None

    def resample_to(self, plane: Grid) -> Floats:
        """See `distance_in_plane`."""
        if self._kept is None or not self._kept[0].matches(plane):
            self._kept = plane, distance_in_plane(self._near(plane), plane)
        return self._kept[1]

    def _near(self, plane: Grid) -> Volume:
        if self._spacing is None:
            return self.phi
        from levelcrf.solvers.distance import (
            spans,
            spread,  # it loads numba, which a window should not wait for
        )

        slab = tuple(slice(max(part.start - 1, 0), part.stop + 1) for part in self.phi.grid.region_of(plane))
        steps = spans(self.phi.grid.shape, self._spacing)
        reach = max(REACH * min(steps), max(steps))
        return Volume(spread(np.ascontiguousarray(self.phi.data[slab]), self._spacing, reach), self.phi.grid.crop(slab))


def distance_in_plane(phi: Volume, plane: Grid) -> Floats:
    """Near the contour, the signed distance to it *within* one slice, which is a grid with one voxel along an axis.

    Φ itself would draw a line that swells into a blot where the slice grazes the surface.
    """
    values = np.asarray(phi.resample_to(plane).data, np.float32)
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
