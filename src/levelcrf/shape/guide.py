"""The shape term during a run: the prior pulls on the contour, and its pose follows the contour in turn."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from levelcrf.energy import Energy
from levelcrf.shape.pose import fit_pose, outline_points
from levelcrf.shape.term import ShapeTerm, disagreement
from levelcrf.solvers.lattice import spans
from levelcrf.volume import Array, Floats, Mask, bounding_box

MOST_ROUNDS = 12
UNLIKE = 4.0  # a contour this many times larger or smaller than the prior says nothing about its pose
WORTHWHILE = 0.02  # the share of the disagreement that a new pose must remove


class Guide:
    """Turns an energy's shape term into an addition to its node potential.

    `pose` was fitted in an earlier run from the term `placed`. It is kept if the prior has not been moved since.
    """

    def __init__(self, energy: Energy, placed: ShapeTerm | None = None, pose: Array | None = None) -> None:
        self.energy = energy
        term = energy.shape
        self.pose = None if term is None else term.pose
        if term and placed and placed.prior is term.prior and np.array_equal(placed.pose, term.pose):
            self.pose = pose
        self.term = term if term and term.beta else None
        self.rounds = 0
        self.distance: Floats | None = None
        self.followed: Mask | None = None

    def node(self, front: Floats) -> Floats:
        """The node potential with the prior's pull added."""
        if self.term is None:
            return self.energy.node
        if self.distance is None:
            self.distance = self.term.distance(front.shape, self.energy.spacing, self.pose)
        pull = self.distance
        if self.term.form == "squared":
            pull = squared_pull(self.followed, self.distance, self.energy.spacing, self.term.prior.reach)
        return self.energy.node + np.float32(self.term.beta) * pull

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
            outline = outline_points(front, self.energy.spacing)
            pose = fit_pose(self.term.prior.template, outline, self.pose, self.term.pose)
            distance = self.term.distance(front.shape, self.energy.spacing, pose)
            nearer = disagreement(mask, distance) < (1 - WORTHWHILE) * disagreement(mask, self.distance)
            if nearer and self._evidence(distance) >= self._evidence(self.distance):
                self.pose, self.distance, changed = pose, distance, True
        if self.term.form == "squared":
            changed |= self.followed is None or int((mask != self.followed).sum()) > WORTHWHILE * size
            self.followed = mask
        self.rounds += changed
        return changed

    def _evidence(self, distance: Floats) -> float:
        """The node potential inside a placed prior.

        Smoothness draws a contour inside its prior. Were the prior to follow with no evidence, both would dwindle.
        """
        return float(self.energy.node[distance > 0].sum(dtype=float))


def squared_pull(mask: Mask | None, prior: Floats, spacing: Sequence[float], reach: float) -> Floats:
    """How fast Eq. 10 falls, for each unit of β, as a contour near that of `mask` moves out through each voxel.

    Taking in a voxel costs Φs², since Φ is zero there. It also deepens Φ all along the ray that runs inward from
    it, which gains 2 (Φs − Φ) at each voxel of the ray. This restoring part needs Φ through the whole inside.
    Where there is no contour yet, the rays are taken to be as long as the prior's own.
    """
    # Across a sheet, the mean depth is half of a ray's length.
    usual_ray = 2 * prior[prior > 0].mean() if (prior > 0).any() else np.float32(0)
    pull = 2 * usual_ray * prior - np.square(np.minimum(prior, 0))
    if mask is None or mask.all():
        return pull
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
    pull[box][near] = restoring - np.square(target[near])
    return pull
