"""The number of pieces of a mask, and holding a result to it."""

import numpy as np
from scipy import ndimage

from levelcrf.core.energy import Energy
from levelcrf.core.volume import Array, Mask, bounding_box

SPECK = 0.02  # of a label; a smaller piece is a slip of the brush
RIVAL = 0.5  # a piece with this share of a kept one's node potential may as well be the structure, or half of it


def count_pieces(mask: Mask) -> int:
    sizes = np.bincount(_numbered(mask[bounding_box(mask)]).ravel())[1:]
    return int(np.count_nonzero(sizes > SPECK * sizes.sum()))


def surplus(energy: Energy, mask: Mask) -> Mask:
    """The voxels of the pieces beyond `energy.pieces`: those with much less node potential, and no constraint."""
    box, extra = bounding_box(mask), np.zeros(mask.shape, bool)
    numbers = _numbered(mask[box])
    worth = np.bincount(numbers.ravel(), energy.node[box].ravel())[1:]
    least = np.sort(worth)[-(energy.pieces or 0) :].min(initial=np.inf)
    extra[box] = np.isin(numbers, 1 + np.flatnonzero((worth < RIVAL * least) & (worth < least)))
    if energy.fixed is not None:
        extra[box] &= ~np.isin(numbers, numbers[energy.fixed[box] > 0])
    return extra


def _numbered(mask: Mask) -> Array:
    return ndimage.label(mask, np.ones((3,) * mask.ndim))[0]
