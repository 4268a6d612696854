"""Pseudo-labels: filling in what scribbles leave unknown, where there is little doubt of it."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from levelcrf.core.volume import Array, Floats, bounding_box
from levelcrf.filters.gaussian import gaussian, gradient_magnitude
from levelcrf.filters.geodesic import geodesic
from levelcrf.preprocessing.scan import Example

EDGE_COST = 8.0  # of a path across an edge, against 1 through flat image
UNLIKE_COST = 8.0  # and through intensities that the class's scribbles do not have
NEARER = 0.5  # a voxel takes a class whose scribbles are this much nearer than any other's
FAR = 1.5  # times the usual distance from the structures' scribbles to the background's


def is_scribbled(example: Example) -> bool:
    """Whether the structures have scribbles on most of their slices, with the background's round them, and little else.

    A few stray strokes say nothing of what they leave out.
    """
    inside, known = example.target > 0, example.target >= 0
    slices = np.asarray(inside.any(axis=(1, 2)))
    if not slices.any() or known[slices].mean() > 0.5 or slices[bounding_box(inside)[0]].mean() < 0.7:
        return False
    around = bounding_box(example.target[slices] == 0)[1:]
    return bool((example.target == 0).any() and inside[:, *around].sum() > 0.8 * inside.sum())


def propagated(example: Example) -> Example:
    """By geodesic distance within each scribbled slice. What lies far beyond the structures is background."""
    scan, target = example.scan, example.target
    present = np.unique(target[target >= 0])
    if len(present) < 2 or present[0]:
        return example
    distances = _distances(example, present)
    nearest, second = np.partition(distances, 1, axis=0)[:2]
    drawn = (target == 0).any(axis=(1, 2), keepdims=True)
    filled = np.where(drawn & (nearest < NEARER * second), present[distances.argmin(axis=0)], -1)
    away = ndimage.distance_transform_edt(target <= 0, scan.spacing)
    usual = np.percentile(away[target == 0], 25)
    filled[(filled > 0) & (away > usual)] = -1
    filled[drawn & (filled < 0) & (away > FAR * usual)] = 0
    return replace(example, target=np.where(target >= 0, target, filled).astype(np.int8))


def _distances(example: Example, classes: Array) -> Floats:
    """From each class's scribbles, by paths that stay in their slice and cross no other's."""
    scan, target, unit = example.scan, example.target, min(example.scan.spacing[1:])
    within = (1e6 * unit, *scan.spacing[1:])
    images = gaussian(np.arcsinh(scan.image), 0.7 * unit, within)
    edges = np.linalg.norm([gradient_magnitude(image, within) for image in images], axis=0)
    plain = 1 + EDGE_COST * (edges / max(np.percentile(edges[scan.body], 90), 1e-9)) ** 2
    distances = []
    for k in classes:
        cost = plain
        for image in images if k else ():  # the background has every intensity
            low, middle, high = np.percentile(image[target == k], [16, 50, 84])
            cost = cost + UNLIKE_COST / len(images) * ((image - middle) / (high - low + 0.05)).clip(-3, 3) ** 2
        distances.append(geodesic(target == k, np.where((target >= 0) & (target != k), np.inf, cost), within))
    return np.where(np.less(distances, 1e5 * unit), distances, np.inf).astype(np.float32)
