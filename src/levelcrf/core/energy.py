"""What every model produces and every solver minimises."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array, Floats, Mask


class ShapeTracker(Protocol):
    """A shape term during one run of the level set."""

    pose: Array | None

    def node(self, front: Floats) -> Floats:
        """The node potential with the term's force added."""

    def follow(self, front: Floats) -> bool:
        """Fit the shape to the contour, and say whether the force has changed."""


class ShapeTerm(Protocol):
    """What a solver knows of a shape prior."""

    @property
    def pose(self) -> Array: ...

    def cost(self, mask: Mask, spacing: Sequence[float], pose: Array | None = None) -> float: ...

    def tracker(self, energy: Energy, placed: ShapeTerm | None, pose: Array | None) -> ShapeTracker: ...


@dataclass(frozen=True, eq=False)
class Regions:
    """A graph of superpixels for the cut to run on. A region's node term is the sum over its voxels.

    Attributes
    ----------
    index
        Each voxel's region, from 0.
    pairs
        Neighbouring regions, shape (n, 2).
    costs
        The energy of parting each pair.
    offsets
        Added to each region's node term, where the cut's evidence is not the voxels' own.
    """

    index: Array
    pairs: Array
    costs: Array
    offsets: Array | float = 0.0


class Energy:
    """`-sum(node × voxel volume, inside) + sum(edge × area, along the boundary)`, in two or three dimensions.

    Parameters
    ----------
    node
        Positive where inside is likelier.
    edge
        Not negative: a number, an array of one value a voxel, or one array an axis. An axis's array holds the weight
        between each voxel and the next along it, and may leave out the last voxel, which has no next.
    spacing
        Millimetres along each axis.
    shape
        A shape prior. The level set honours it, and the graph cut ignores it.
    fixed
        Hard constraints: 1 where a voxel must be inside, -1 where it must be outside, and 0 elsewhere.
    regions
        The graph that the cut runs on in place of the voxels.
    pieces
        The most separate pieces that the inside may have. The level set honours it, and the graph cut ignores it.

    Attributes
    ----------
    edge
        Always one float32 array an axis, each shaped like `node`. They may be read-only views.
    """

    def __init__(
        self,
        node: ArrayLike,
        edge: ArrayLike | Sequence[ArrayLike],
        spacing: Sequence[float] | None = None,
        *,
        shape: ShapeTerm | None = None,
        fixed: ArrayLike | None = None,
        regions: Regions | None = None,
        pieces: int | None = None,
    ) -> None:
        self.node: Floats = np.ascontiguousarray(node, np.float32)
        if self.node.ndim not in (2, 3) or not self.node.size:
            raise InputError(f"The node potential needs two or three axes, but its shape is {self.node.shape}.")
        if not np.isfinite(self.node).all():
            raise InputError("The node potential holds NaN or infinity.")
        self.spacing = (1.0,) * self.node.ndim if spacing is None else tuple(map(float, spacing))
        if len(self.spacing) != self.node.ndim or not all(0 < step < np.inf for step in self.spacing):
            raise InputError(f"The spacing needs {self.node.ndim} positive numbers, but is {self.spacing}.")
        self.edge = _edges_by_axis(edge, self.node.shape)
        self.fixed: Array | None = None if fixed is None else np.ascontiguousarray(fixed, np.int8)
        if self.fixed is not None and self.fixed.shape != self.node.shape:
            raise InputError(f"The constraints have shape {self.fixed.shape}, but the nodes have {self.node.shape}.")
        self.shape = shape
        self.regions = regions
        self.pieces = pieces

    @property
    def voxel_volume(self) -> float:
        return float(np.prod(self.spacing))


def _edges_by_axis(edge: Any, shape: tuple[int, ...]) -> tuple[Floats, ...]:
    ndim = len(shape)
    by_axis = isinstance(edge, list | tuple) or np.ndim(edge) == ndim + 1
    given: list[Array] = [np.asarray(part, np.float32) for part in (edge if by_axis else [edge])]
    if not all(np.isfinite(part).all() and (part >= 0).all() for part in given):
        raise InputError("Edge weights must be finite and not negative.")
    if by_axis and len(given) != ndim:
        raise InputError(f"Edge weights need one array for each of {ndim} axes, but there are {len(given)}.")
    faces = []
    for axis, part in enumerate(given if by_axis else given * ndim):
        between = tuple(size - (other == axis) for other, size in enumerate(shape))
        if part.ndim == 0:
            part = np.broadcast_to(part, shape)
        elif by_axis and part.shape == between:
            last = [(0, int(other == axis)) for other in range(ndim)]
            part = np.pad(part, last, mode="edge" if part.size else "constant")
        elif part.shape != shape:
            raise InputError(f"Edge weights have shape {part.shape}, but the nodes have {shape}.")
        elif not by_axis:
            part = (part + next_along(part, axis)) / 2
        faces.append(part)
    return tuple(faces)


def next_along(array: Array, axis: int) -> Array:
    """Each voxel's next neighbour along an axis. The last voxel is its own."""
    size = array.shape[axis]
    return array.take(np.minimum(np.arange(1, size + 1), size - 1), axis)
