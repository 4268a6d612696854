"""The mean shape of the training labels, and where to expect it in a new scan.

A *pose* is a 4x4 matrix from a grid's millimetres (index × spacing) to the prior's own, whose origin is its centre.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from levelcrf.core.errors import InputError
from levelcrf.core.stored import Stored, StoredArray
from levelcrf.core.volume import Array, Mask, as_3d, bounding_box
from levelcrf.shape.distance_map import DistanceMap
from levelcrf.shape.pose import fit_pose, front_points
from levelcrf.solvers.distance import front_of, signed_distance, spans

MOST_VOXELS = 150_000  # in a learned prior, which is coarsened to fit
ALIGNMENTS = 2


class ShapePrior(Stored):
    """A shape as a signed distance, and its usual place in the body.

    Attributes
    ----------
    distance
        In millimetres, positive inside, and constant beyond `reach`. It has three axes.
    spacing, corner
        The millimetres between its voxels, and where the first one lies.
    place_in_body
        Its centre, from the body's centre, in units of `body_size`.
    body_size
        The spread of a training body along each axis, in millimetres.
    follows_body
        From 0 to 1 for each axis: how far its size went with the body's in training.
    """

    distance: StoredArray
    spacing: tuple[float, float, float]
    corner: tuple[float, float, float]
    reach: float = Field(gt=0, lt=1e9)
    place_in_body: tuple[float, float, float] = (0, 0, 0)
    body_size: tuple[float, float, float] = (1, 1, 1)
    follows_body: tuple[float, float, float] = (0, 0, 0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.distance.ndim != 3 or self.distance.dtype not in (np.float16, np.float32):
            raise ValueError("the shape prior is not a volume of distances")
        if not np.isfinite(self.distance).all() or not (self.distance > 0).any():
            raise ValueError("the shape prior holds no shape")
        if not all(1e-9 < length < 1e9 for length in (*self.spacing, *self.body_size)):
            raise ValueError("the shape prior's lengths are out of range")
        if not all(0 <= share <= 1 for share in self.follows_body):
            raise ValueError("the shape prior's scaling is out of range")
        if not all(abs(offset) < 1e9 for offset in (*self.corner, *self.place_in_body)):
            raise ValueError("the shape prior's place is out of range")
        return self

    @property
    def distance_map(self) -> DistanceMap:
        return DistanceMap(self.distance.astype(np.float32, order="C"), self.spacing, self.corner, self.reach)

    def place(self, body: Mask, spacing: Sequence[float]) -> Array:
        """The starting pose on a new scan, from its outline alone."""
        centre, size = _moments(*as_3d(body, spacing))
        return _pose(centre + size * self.place_in_body, (size / self.body_size) ** self.follows_body)


def prior_from_mask(mask: Mask, spacing: Sequence[float]) -> tuple[ShapePrior, Array]:
    """A prior of this very shape, and the pose that leaves it where it lies."""
    mask, spacing = as_3d(np.asarray(mask, bool), spacing)
    if not mask.any():
        raise InputError("The layer is empty, so it cannot be a shape prior.")
    centre, size = _moments(mask, spacing)
    shape = _distance_map_of(mask, spacing, _reach(size, spans(mask.shape, spacing)))
    corner = np.subtract(shape.corner, centre).tolist()
    return ShapePrior(distance=shape.distance, spacing=spacing, corner=corner, reach=shape.reach), _pose(centre, 1.0)


def learn_prior(
    masks: Sequence[Mask], bodies: Sequence[Mask], spacings: Sequence[Sequence[float]]
) -> ShapePrior | None:
    """The mean of the aligned masks, or None if all are empty. Each has its scan's outline and spacing."""
    cases = [case for case in zip(masks, bodies, spacings, strict=True) if case[0].any()]
    if not cases:
        return None
    centres, sizes = np.stack([_moments(mask, spacing) for mask, _, spacing in cases], axis=1)
    body_centres, body_sizes = np.stack([_moments(body, spacing) for _, body, spacing in cases], axis=1)
    size, body_size = np.exp(np.log(sizes).mean(axis=0)), np.exp(np.log(body_sizes).mean(axis=0))
    shape = _mean_shape([(mask, spacing) for mask, _, spacing in cases], centres, sizes / size, size)
    # A regression through the origin, drawn towards no scaling when the bodies hardly differ.
    growth, body_growth = np.log(sizes / size), np.log(body_sizes / body_size)
    follows = (growth * body_growth).sum(axis=0) / ((body_growth**2).sum(axis=0) + 1e-3)
    return ShapePrior(
        distance=shape.distance.astype(np.float16 if 0.01 < shape.reach < 1e4 else np.float32),
        spacing=shape.spacing,
        corner=shape.corner,
        reach=shape.reach,
        place_in_body=((centres - body_centres) / body_sizes).mean(axis=0).tolist(),
        body_size=body_size.tolist(),
        follows_body=follows.clip(0, 1).tolist(),
    )


def _mean_shape(
    cases: Sequence[tuple[Mask, Sequence[float]]], centres: Array, scales: Array, size: Array
) -> DistanceMap:
    """Align by centre and spread, then by an affine fit of each outline to the mean so far."""
    solid_axes = np.max([mask.shape for mask, _ in cases], axis=0) > 1
    step = np.median([spacing for _, spacing in cases], axis=0)
    reach = _reach(size, step[solid_axes].tolist() or [1.0])
    labels = [_distance_map_of(mask, spacing, 2 * max(spacing)) for mask, spacing in cases]
    ends = np.array(
        [
            (label.corner + np.outer([0, 1], label.distance.shape) * label.spacing - centre) / scale
            for label, centre, scale in zip(labels, centres, scales, strict=True)
        ]
    )
    low, high = (ends[:, 0].min(axis=0) - reach) * solid_axes, (ends[:, 1].max(axis=0) + reach) * solid_axes
    while np.prod((high - low) / step + 1) > MOST_VOXELS:
        step = np.maximum(step, 1.1 * step[solid_axes].min())
    shape = tuple(np.ceil((high - low) / step + 1).astype(int).tolist())
    from_grid = _pose(-low, 1.0)
    outlines = [front_points(front_of(mask, spacing), spacing) for mask, spacing in cases]
    poses = anchors = [_pose(centre, scale) for centre, scale in zip(centres, scales, strict=True)]
    for alignment in range(ALIGNMENTS + 1):
        votes, volume = np.zeros(shape, np.float32), 0
        for label, pose in zip(labels, poses, strict=True):
            distance = label.on_grid(shape, step, np.linalg.solve(pose, from_grid))
            votes += np.clip(0.5 + distance / label.reach, 0, 1)
            volume += int(np.count_nonzero(distance > 0))
        # Cut at one half, a thin ring would vanish. Cut where the mean has the labels' mean volume.
        level = np.sort(votes, axis=None)[-max(volume // len(labels), 1)]
        distance = signed_distance(votes >= level, step.tolist(), reach)
        mean = DistanceMap(distance, tuple(step.tolist()), tuple(low.tolist()), reach)
        if alignment < ALIGNMENTS:
            poses = [fit_pose(mean, *fit) for fit in zip(outlines, poses, anchors, strict=True)]
    return mean


def _distance_map_of(mask: Mask, spacing: Sequence[float], reach: float) -> DistanceMap:
    """A mask's distance in its grid's millimetres. The shape ends at the image's border."""
    box = bounding_box(mask)
    margin = np.ceil(reach / np.array(spacing) + 1).astype(int) * (np.array(mask.shape) > 1)
    padded = np.pad(mask[box], np.c_[margin, margin])
    corner = ([part.start for part in box] - margin) * spacing
    return DistanceMap(signed_distance(padded, spacing, reach), tuple(spacing), tuple(corner.tolist()), reach)


def _reach(size: Array, steps: Sequence[float]) -> float:
    """How far from its outline a shape's pull keeps growing: half its radius of gyration, or a few voxels."""
    return max(float(np.linalg.norm(size)) / 2, 3 * min(steps), max(steps))


def _moments(mask: Mask, spacing: Sequence[float]) -> Array:
    """The centre of a mask and its standard deviation along each axis, in millimetres. No mask means the whole box."""
    moments = np.empty((2, 3))
    for axis, step in enumerate(spacing):
        weights = np.count_nonzero(mask, axis=tuple({0, 1, 2} - {axis})) + 1e-9
        places = np.arange(weights.size)
        centre = np.average(places, weights=weights)
        spread = np.sqrt(np.average((places - centre) ** 2, weights=weights) + 1 / 12)
        moments[:, axis] = (centre * step, spread * step) if weights.size > 1 else (0, 1)
    return moments


def _pose(centre: Array, scale: Array | float) -> Array:
    """The pose that puts the prior's centre at `centre`, stretched by `scale` along each axis."""
    pose = np.diag([*(np.ones(3) / scale), 1])
    pose[:3, 3] = -centre / scale
    return pose
