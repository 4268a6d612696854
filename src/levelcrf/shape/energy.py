"""A shape prior as a term of the energy: Eq. 10, the signed form, their forces, and tracking the pose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from levelcrf.core.energy import Energy, ShapeTerm, ShapeTracker
from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array, Floats, Mask, bounding_box
from levelcrf.settings import ShapeForm
from levelcrf.shape.pose import fit_pose, front_points
from levelcrf.shape.prior import ShapePrior
from levelcrf.solvers.distance import signed_distance, spans

MOST_ROUNDS = 12
UNLIKE = 4.0  # a contour this many times larger or smaller than the prior says nothing about its pose
WORTHWHILE = 0.02  # the share of the disagreement that a new pose must remove


class PoseTracker:
    """Turns a shape term into an addition to the node potential."""

    def __init__(self, energy: Energy, term: ShapeEnergy, pose: Array | None) -> None:
        self.energy, self.term, self.pose = energy, term if term.beta else None, pose
        self.rounds = 0
        self.distance: Floats | None = None
        self.followed: Mask | None = None

    def node(self, front: Floats) -> Floats:
        """The node potential with the prior's pull added."""
        if self.term is None:
            return self.energy.node
        if self.distance is None:
            self.distance = self.term.distance(front.shape, self.energy.spacing, self.pose)
        force = self.distance
        if self.term.form == "squared":
            force = squared_force(self.followed, self.distance, self.energy.spacing, self.term.prior.reach)
        return self.energy.node + np.float32(self.term.beta) * force

    def follow(self, front: Floats) -> bool:
        """Fit the pose to the contour, and say whether the pull has changed."""
        if self.term is None or self.distance is None or self.pose is None or self.rounds >= MOST_ROUNDS:
            return False
        mask = front > 0
        size = int(mask.sum())
        if not 1 / UNLIKE < size / max(int((self.distance > 0).sum()), 1) < UNLIKE:
            return False
        changed = False
        if self.term.fit_pose:
            outline = front_points(front, self.energy.spacing)
            pose = fit_pose(self.term.prior.distance_map, outline, self.pose, self.term.pose)
            distance = self.term.distance(front.shape, self.energy.spacing, pose)
            nearer = signed_energy(mask, distance) < (1 - WORTHWHILE) * signed_energy(mask, self.distance)
            if nearer and self._node_inside(distance) >= self._node_inside(self.distance):
                self.pose, self.distance, changed = pose, distance, True
        if self.term.form == "squared":
            changed |= self.followed is None or int((mask != self.followed).sum()) > WORTHWHILE * size
            self.followed = mask
        self.rounds += changed
        return changed

    def _node_inside(self, distance: Floats) -> float:
        """The node potential inside a placed prior.

        Smoothness draws a contour inside its prior. Were the prior to follow with no evidence, both would dwindle.
        """
        return float(self.energy.node[distance > 0].sum(dtype=float))


@dataclass(frozen=True, eq=False)
class ShapeEnergy:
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
        distance_map = self.prior.distance_map
        distance = distance_map.on_grid(shape, spacing, pose)
        distance /= np.float32(distance_map.scale(pose))
        return distance

    def cost(self, mask: Mask, spacing: Sequence[float], pose: Array | None = None) -> float:
        """This term's energy for a mask."""
        if not self.beta:
            return 0.0
        prior = self.distance(mask.shape, spacing, pose)
        signed = self.form == "signed"
        total = signed_energy(mask, prior) if signed else squared_energy(mask, prior, spacing, self.prior.reach)
        return float(self.beta * total * np.prod(spacing))

    def tracker(self, energy: Energy, placed: ShapeTerm | None, pose: Array | None) -> ShapeTracker:
        """`pose` was fitted in an earlier run from the term `placed`. It is kept if the prior has not moved since."""
        same = isinstance(placed, ShapeEnergy) and placed.prior is self.prior and np.array_equal(placed.pose, self.pose)
        return PoseTracker(energy, self, pose if same else self.pose)

    def moved(self, shift: Sequence[float] = (0, 0, 0), turn: float = 0.0, scale: float = 1.0) -> ShapeEnergy:
        """Shifted by millimetres along each axis, turned by degrees in the axial plane, and scaled about its centre."""
        if not scale > 0:
            raise InputError(f"The shape prior's scale must be positive, but is {scale}.")
        centre = np.linalg.inv(self.pose)[:3, 3]
        cos, sin = np.cos(np.radians(turn)), np.sin(np.radians(turn))
        motion = np.eye(4)
        motion[:3, :3] = scale * np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
        motion[:3, 3] = centre + (0, *shift)[-3:] - motion[:3, :3] @ centre
        return replace(self, pose=self.pose @ np.linalg.inv(motion))


def signed_energy(mask: Mask, distance: Floats) -> float:
    """The sum of a shape's distance over the voxels that it and a mask put on different sides. Its force is Φs."""
    return float(np.abs(distance[mask != (distance > 0)]).sum(dtype=float))


def squared_energy(mask: Mask, prior: Floats, spacing: Sequence[float], reach: float) -> float:
    """Eq. 10: the sum over the inside of (Φ − Φs)²."""
    return float(np.square(signed_distance(mask, spacing, reach)[mask] - prior[mask]).sum(dtype=float))


def squared_force(mask: Mask | None, prior: Floats, spacing: Sequence[float], reach: float) -> Floats:
    """How fast Eq. 10 falls, for each unit of β, as a contour near that of `mask` moves out through each voxel.

    Taking in a voxel costs Φs², since Φ is zero there. It also deepens Φ all along the ray that runs inward from
    it, which gains 2 (Φs − Φ) at each voxel of the ray. This restoring part needs Φ through the whole inside.
    Where there is no contour yet, the rays are taken to be as long as the prior's own.
    """
    # Across a sheet, the mean depth is half of a ray's length.
    usual_ray = 2 * prior[prior > 0].mean() if (prior > 0).any() else np.float32(0)
    force = 2 * usual_ray * prior - np.square(np.minimum(prior, 0))
    if mask is None or mask.all():
        return force
    box = bounding_box(mask, margin=2)
    inside, target = mask[box], prior[box]
    depth, foot = ndimage.distance_transform_edt(inside, spacing, return_indices=True)
    rays = inside & (depth < reach)
    ends = np.ravel_multi_index(tuple(foot[:, rays]), inside.shape)
    step, layer = min(spans(mask.shape, spacing)), max(spans(mask.shape, spacing))

    def along_contour(places: Array, weights: Array | None = None) -> Floats:
        sums = np.bincount(places, weights, inside.size).reshape(inside.shape).astype(np.float32)
        return ndimage.gaussian_filter(sums, 1.5 * step / np.array(spacing), truncate=2.5)

    # The rays' voxels are pooled at the contour. Those of the outermost layer measure how much contour shares them.
    area = along_contour(ends[depth[rays] < 1.01 * layer]) / layer
    near = area > 0.1 * area.max()
    # The misfit along a ray is counted from that at its end, so that the pull stays right as the contour moves.
    drift = along_contour(ends, target[rays] - depth[rays] - target.ravel()[ends])[near]
    restoring = 2 * (drift + along_contour(ends)[near] * target[near]) / area[near]
    force[box][near] = restoring - np.square(target[near])
    return force
