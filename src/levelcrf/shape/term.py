"""A shape prior as a term of the energy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from levelcrf.errors import InputError
from levelcrf.settings import ShapeForm
from levelcrf.shape.prior import ShapePrior
from levelcrf.solvers.distance import signed_distance
from levelcrf.volume import Array, Floats, Mask


@dataclass(frozen=True, eq=False)
class ShapeTerm:
    """A prior, where it lies, and how hard it pulls. Φs is its signed distance, which levels off at its `reach`.

    Attributes
    ----------
    pose
        A 4x4 matrix from the grid's millimetres (index × spacing) to the prior's.
    form
        "signed" charges `beta × |Φs|` wherever the contour and the prior disagree, which adds `beta × Φs` to the node
        potential. "squared" is Eq. 10: `beta × (Φ − Φs)²` over the inside.
    fit_pose
        Whether the level set moves the prior to fit the contour.
    """

    prior: ShapePrior
    pose: Array
    form: ShapeForm = "signed"
    beta: float = 0.0
    fit_pose: bool = True

    def __post_init__(self) -> None:
        if np.shape(self.pose) != (4, 4) or not np.isfinite(self.pose).all() or not np.linalg.det(self.pose):
            raise InputError("The shape prior's pose must be a 4x4 matrix that can be inverted.")

    def distance(self, shape: Sequence[int], spacing: Sequence[float], pose: Array | None = None) -> Floats:
        """The aligned prior's signed distance on a grid, in millimetres, positive inside."""
        pose = self.pose if pose is None else pose
        template = self.prior.template
        distance = template.on_grid(shape, spacing, pose)
        distance /= np.float32(template.scale(pose))
        return distance

    def cost(self, mask: Mask, spacing: Sequence[float], pose: Array | None = None) -> float:
        """This term's energy for a mask."""
        if not self.beta:
            return 0.0
        prior = self.distance(mask.shape, spacing, pose)
        if self.form == "signed":
            total = disagreement(mask, prior)
        else:
            total = np.square(signed_distance(mask, spacing, self.prior.reach)[mask] - prior[mask]).sum(dtype=float)
        return float(self.beta * total * np.prod(spacing))

    def moved(self, shift: Sequence[float] = (0, 0, 0), turn: float = 0.0, scale: float = 1.0) -> ShapeTerm:
        """Shifted by millimetres along each axis, turned by degrees in the axial plane, and scaled about its centre."""
        if not scale > 0:
            raise InputError(f"The shape prior's scale must be positive, but is {scale}.")
        centre = np.linalg.inv(self.pose)[:3, 3]
        cos, sin = np.cos(np.radians(turn)), np.sin(np.radians(turn))
        motion = np.eye(4)
        motion[:3, :3] = scale * np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
        motion[:3, 3] = centre + (0, *shift)[-3:] - motion[:3, :3] @ centre
        return replace(self, pose=self.pose @ np.linalg.inv(motion))


def disagreement(mask: Mask, distance: Floats) -> float:
    """The sum of a shape's distance over the voxels that it and a mask put on different sides."""
    return float(np.abs(distance[mask != (distance > 0)]).sum(dtype=float))
