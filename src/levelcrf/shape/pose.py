"""Fitting the affine pose of a shape to a contour."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from levelcrf.core.volume import Array, Floats, as_3d
from levelcrf.shape.distance_map import DistanceMap

MOST_POINTS = 1500
ITERATIONS = 5
# What it costs to leave the anchor, against a mean squared misfit, for each squared millimetre that the outline moves.
SHIFT_COST = 0.003
WARP_COST = 0.03
MOST_STRETCH = 1.6  # from the anchor, in any direction


class FrontPoints(NamedTuple):
    """Points beside a contour in its grid's millimetres, shape (n, 4) with a last column of ones, and Φ at each."""

    points: Array
    phi: Array


def front_points(front: Floats, spacing: Sequence[float]) -> FrontPoints:
    front, spacing = as_3d(front, spacing)
    voxels = np.flatnonzero(np.isfinite(front))
    if voxels.size > MOST_POINTS:
        voxels = voxels[np.linspace(0, voxels.size - 1, MOST_POINTS).astype(int)]
    places = np.column_stack(np.unravel_index(voxels, front.shape)) * spacing
    return FrontPoints(np.c_[places, np.ones(voxels.size)], front.ravel()[voxels])


def fit_pose(shape: DistanceMap, outline: FrontPoints, pose: Array, anchor: Array) -> Array:
    """The pose near `pose` at which the shape's distance best matches the outline's, by Gauss and Newton's method.

    Points far from the shape, such as those of a stray island, count for little. The result is held near `anchor`.
    """
    axes = shape.axes
    if not axes.size or len(outline.points) < 4 * axes.size**2:
        return pose
    # The unknown is a small affine map of the shape's space, applied after the anchor.
    anchored = (outline.points @ anchor.T)[:, np.append(axes, 3)]
    free = np.ix_(axes, np.append(axes, 3))
    warp = (pose @ np.linalg.inv(anchor) - np.eye(4))[free]
    spread = np.full(axes.size, np.mean(anchored[:, :-1] ** 2))
    stiffness = np.tile([*(WARP_COST * spread), SHIFT_COST], axes.size)
    nudges = (np.eye(3) * shape.spacing / 2)[axes]
    for _ in range(ITERATIONS):
        points = (outline.points @ pose.T)[:, :3]
        misfit = shape.at(points) - shape.scale(pose) * outline.phi
        gradients = np.column_stack([(shape.at(points + d) - shape.at(points - d)) / (2 * d.sum()) for d in nudges])
        jacobian = (gradients[:, :, None] * anchored[:, None, :]).reshape(len(points), -1)
        typical = max(2 * np.median(np.abs(misfit)), min(shape.spacing[axis] for axis in axes))
        weighted = jacobian.T / (1 + (misfit / typical) ** 2) / len(points)
        step = np.linalg.solve(weighted @ jacobian + np.diag(stiffness), weighted @ misfit + stiffness * warp.ravel())
        warp -= step.reshape(warp.shape)
        left, stretches, right = np.linalg.svd(np.eye(axes.size) + warp[:, :-1])
        warp[:, :-1] = left * stretches.clip(1 / MOST_STRETCH, MOST_STRETCH) @ right - np.eye(axes.size)
        change = np.eye(4)
        change[free] += warp
        pose = change @ anchor
    return pose
