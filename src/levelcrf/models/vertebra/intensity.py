"""One grey scale for a task, on which the background is 0 and the structures are 1."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from levelcrf.core.stored import Stored, StoredArray
from levelcrf.core.volume import Array, Floats, bounding_box
from levelcrf.preprocessing.scan import Example

DARKEST, BRIGHTEST = -0.7, 3.0  # in CT of the spine: a little below fat, and dense cortex
NEAR = 8.0  # mm; the background that a structure has to be told from


class FisherProjection(Stored):
    """The blend of the channels that best tells the structures from what lies round them (Fisher's discriminant)."""

    weights: StoredArray
    background: float

    @classmethod
    def of(cls, examples: Sequence[Example]) -> FisherProjection:
        inside, around = (np.concatenate(values, axis=1) for values in zip(*map(_samples, examples), strict=True))
        around = around if around.size else inside
        spread = sum(np.atleast_2d(np.cov(values, bias=True)) for values in (inside, around)) + 1e-3 * np.eye(
            len(inside)
        )
        gap = np.median(inside, axis=1) - np.median(around, axis=1)
        weights = np.linalg.solve(spread, gap + 1e-6)
        # Where the classes hardly differ in brightness, a scale set by their gap would saturate on noise.
        weights /= max(weights @ gap, np.sqrt(weights @ spread @ weights) / 2)
        return cls(weights=weights.astype(np.float32), background=float(weights @ np.median(around, axis=1)))

    def channels(self, image: Floats) -> Floats:
        """The blend and then, if there are several, the channels themselves."""
        blend = np.tensordot(self.weights, image, 1)[None] - np.float32(self.background)
        return blend if len(image) == 1 else np.concatenate([blend, image / 4])


def compressed(channels: Floats) -> Floats:
    """With the long tails drawn in, so that air and metal do not drown the edges of bone."""
    return np.arcsinh(channels.clip(DARKEST, BRIGHTEST))


def _samples(example: Example) -> tuple[Array, Array]:
    """The channels at some of the labelled voxels, and at some of the known background beside them."""
    reach = [0, *(max(round(NEAR / step), 1) for step in example.scan.spacing[1:])]
    box = bounding_box(example.target > 0, reach)
    target, image = example.target[box], example.scan.image[:, *box]
    around = ndimage.maximum_filter(target > 0, 2 * np.array(reach) + 1) & (target == 0)
    inside, outside = (image[:, where][:, :: where.sum() // 20_000 + 1] for where in (target > 0, around))
    return inside, outside
