"""How well a found mask agrees with the true one."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from levelcrf.core.volume import Array, Mask, bounding_box


def dice(found: Mask, truth: Mask, known: Mask | None = None) -> float:
    """Twice the overlap over the two sizes, among the `known` voxels. Two empty masks agree, and score 1."""
    found, truth = _among(found, known), _among(truth, known)
    both = _size(found) + _size(truth)
    return 2 * _size(np.logical_and(found, truth)) / both if both else 1.0


def jaccard(found: Mask, truth: Mask, known: Mask | None = None) -> float:
    """The overlap over the union."""
    score = dice(found, truth, known)
    return score / (2 - score)


def volume_error(found: Mask, truth: Mask, known: Mask | None = None) -> float | None:
    """How much larger the found mask is, in per cent of the true one. None if the true one is empty."""
    size = _size(_among(truth, known))
    return 100 * (_size(_among(found, known)) - size) / size if size else None


def hd95(found: Mask, truth: Mask, spacing: Sequence[float], known: Mask | None = None) -> float | None:
    """The 95th percentile of the distance from one surface to the other, in the worse direction.

    Only `known` voxels count, and where they end is no surface. The result is in the unit of `spacing`, and None if
    just one mask has a surface.
    """
    known = np.ones(found.shape, bool) if known is None else known
    box = bounding_box((found | truth) & known, margin=1)
    ours, theirs = (_surface(mask[box], known[box]) * spacing for mask in (found, truth))
    if not len(ours) or not len(theirs):
        return 0.0 if len(ours) == len(theirs) else None
    return float(max(np.percentile(KDTree(to).query(start)[0], 95) for start, to in [(ours, theirs), (theirs, ours)]))


def _among(mask: Mask, known: Mask | None) -> Mask:
    return mask if known is None else np.logical_and(mask, known)


def _size(mask: Mask) -> int:
    return int(np.count_nonzero(mask))


def _surface(mask: Mask, known: Mask) -> Array:
    """The indices of the voxels that touch the background or the image's edge. A picture has no top or bottom."""
    thick = [axis for axis, size in enumerate(mask.shape) if size > 1]
    return np.argwhere(mask & known & ~ndimage.binary_erosion(mask | ~known, axes=thick))
