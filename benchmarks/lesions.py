"""Brains with no tumour, and with a second small one, made from the test brains."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from levelcrf import Case, Model


def _swap(case: Case):
    """The mirror image about the brain's midline, and which columns are the tumour's side."""
    brain = next(iter(case.channels.values())) > 0
    middle, columns = np.nonzero(brain)[2].mean(), np.arange(brain.shape[2])
    side = (columns > middle) == (np.nonzero(case.labels)[2].mean() > middle)
    return (round(2 * middle) - columns).clip(0, len(columns) - 1), side


def healthy_volume(model: Model, case: Case) -> float | None:
    """The millilitres found in the healthy half and its mirror image. None if the tumour reaches that half."""
    case = case.upright()
    mirror, side = _swap(case)
    if np.count_nonzero(case.labels[..., ~side]) * case.grid.voxel_volume > 100:
        return None
    channels = {name: np.where(side, data[..., mirror], data) for name, data in case.channels.items()}
    return model.segment(replace(case, channels=channels)).mask.sum() * case.grid.voxel_volume / 1000


def finds_second_lesion(model: Model, case: Case, diameter: float = 15) -> bool:
    """Whether half of a small copy of the tumour is found, in the place deepest inside the other half."""
    case = case.upright()
    tumour, (_, side) = case.labels > 0, _swap(case)
    shrink = diameter / (6 * tumour.sum() * case.grid.voxel_volume / np.pi) ** (1 / 3)
    free = (next(iter(case.channels.values())) > 0) & ~side & ~tumour
    at = 2 * np.array(
        np.unravel_index(ndimage.distance_transform_edt(free[::2, ::2, ::2]).argmax(), free[::2, ::2, ::2].shape)
    )
    offset = ndimage.center_of_mass(tumour) - at / shrink
    pasted = ndimage.affine_transform(tumour, [1 / shrink] * 3, offset, order=0)
    channels = {
        name: np.where(pasted, ndimage.affine_transform(data, [1 / shrink] * 3, offset, order=1), data)
        for name, data in case.channels.items()
    }
    return model.segment(replace(case, channels=channels)).mask[pasted].mean() > 0.5
