"""Finding the head or body in an upright scan."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from levelcrf.core.volume import Array, Floats, Mask
from levelcrf.preprocessing.normalisation import IntensityLevels

FILLED = 0.92  # a body that takes more of the view than this has no outline to speak of
TABLE_MM = 7  # a CT table's shell and the blankets are thinner than this
GAP_MM = 9  # dark gaps narrower than this, such as the skull on MRI, are bridged
IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


def find_body(channels: Sequence[Array], levels: Sequence[IntensityLevels], spacing: Sequence[float]) -> Mask | None:
    """Everything within the skin, or within a stripped brain. None where the body fills the view."""
    tissue = np.any([level.tissue(channel) for channel, level in zip(channels, levels, strict=True)], axis=0)

    def window(length: float) -> tuple[int, ...]:
        return (1, *(2 * max(round((length / step - 1) / 2), 1) + 1 for step in spacing[1:]))

    if any(level.ct for level in levels):
        tissue = ndimage.maximum_filter(ndimage.minimum_filter(tissue, window(TABLE_MM)), window(TABLE_MM))
    parts, count = ndimage.label(tissue)
    if not count:
        return None
    sizes = np.bincount(parts.ravel())
    sizes[0] = 0
    body = (sizes >= 0.25 * sizes.max())[parts]  # both legs, but no table
    body = ndimage.minimum_filter(ndimage.maximum_filter(body, window(GAP_MM)), window(GAP_MM))
    air, count = ndimage.label(~body, IN_PLANE)
    outside = np.zeros(count + 1, bool)
    outside[air[:, [0, -1]]] = outside[air[:, :, [0, -1]]] = True
    body |= ~outside[air]
    return body if body.mean() < FILLED else None


def depth_inside(body: Mask, spacing: Sequence[float]) -> Floats:
    """Distance from the outline, or from the border where there is no outline, as a share of the greatest."""
    if not body.all():
        distance = ndimage.distance_transform_edt(body, spacing)
    else:
        distance = np.full(body.shape, np.inf if body.size > 1 else 1)
        for axis, (size, step) in enumerate(zip(body.shape, spacing, strict=True)):
            if size > 1:
                index: Array = np.indices(body.shape, sparse=True)[axis]
                distance = np.minimum(distance, np.minimum(index + 1, size - index) * step)
    return (distance / distance.max()).astype(np.float32)
