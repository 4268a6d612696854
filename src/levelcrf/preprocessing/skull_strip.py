"""Telling a whole head from a stripped brain on MRI, and finding the brain in a head.

Both rest on one fact that holds in every common sequence: bone is dark, and lies between the scalp and the brain.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from levelcrf.core.case import Case
from levelcrf.core.energy import Energy, next_along
from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array, Floats, Mask, Volume, bounding_box
from levelcrf.preprocessing.body_mask import IN_PLANE, find_body
from levelcrf.preprocessing.normalisation import IntensityLevels
from levelcrf.solvers.graph_cut import graph_cut

SKULL_MM = 28  # scalp and bone together are thinner than this
SCALP_MM = 6  # no brain is nearer the skin than this
FACE_MM = (60, 85)  # the eyes begin between these depths below the crown
SHEET_MM = 4  # half the thickness of marrow, dura and nerves
NOTCH_MM = 8  # the radius of the ball that the finished outline lets in
THIN_MM = 3  # the roof of the orbits hides between thicker slices
WORKING_MM = 2.0
TISSUE = 0.5  # of the brain's usual brightness
FAT = 1.35
BRAIN_ML = (250, 2300)  # from an infant's to the largest


def has_skull(case: Case) -> bool:
    """Whether, in a few slices through the head, many ways in from the skin cross a dark band."""
    case = case.upright()
    if case.grid.planar:
        return False
    channels = list(case.channels.values())
    thumbnails = [channel[:, ::6, ::6].astype(np.float32) for channel in channels]
    levels = [IntensityLevels.of(thumbnail, ct=False) for thumbnail in thumbnails]
    tissue = np.any([level.tissue(thumbnail) for level, thumbnail in zip(levels, thumbnails, strict=True)], axis=0)
    areas = tissue.sum(axis=(1, 2))
    wide = np.flatnonzero(areas > 0.6 * areas.max())
    if not wide.size:
        return False
    # The lower slices hold the face and the neck, so look just below the top of the wide part.
    heights = np.unique((wide[-1] - np.linspace(15, 60, 4) / case.grid.spacing[0]).round().clip(wide[0]).astype(int))
    angles = np.linspace(0, 2 * np.pi, 96, endpoint=False)
    reach = np.arange(0, 130.0)  # mm
    rays = np.stack([np.cos(angles), np.sin(angles)])[:, :, None] * reach / np.reshape(case.grid.spacing[1:], (2, 1, 1))
    shares = []
    for channel, level in zip(channels, levels, strict=True):
        found = []
        for height in heights[areas[heights] > 0]:
            centre = 6 * np.reshape(ndimage.center_of_mass(tissue[height]), (2, 1, 1))
            profiles = ndimage.map_coordinates(level.cleaned(channel[height]) - level.air, centre + rays, order=1)
            found.append(_cross_dark_band(profiles))
        shares.append(np.mean(found))
    return bool(max(shares) > 1 / 3)


def _cross_dark_band(profiles: Floats) -> Mask:
    """For rays that run outwards a millimetre a step: is there a dark trough just before the last tissue?"""
    usual = np.median(profiles[:, :45])
    skin = profiles.shape[1] - 1 - np.argmax(profiles[:, ::-1] > 0.4 * usual, axis=1)
    rim = np.take_along_axis(profiles, (skin[:, None] - np.arange(SKULL_MM)).clip(0), axis=1)
    rim = ndimage.uniform_filter1d(rim, 7, axis=0, mode="wrap")  # bone runs round the head, and a sulcus does not
    outer, inner = np.maximum.accumulate(rim, axis=1), np.maximum.accumulate(rim[:, ::-1], axis=1)[:, ::-1]
    return (rim < 0.6 * np.minimum(np.minimum(outer, inner), usual)).any(axis=1)


def brain_mask(case: Case) -> Mask:
    """The brain with its ventricles and lesions, on the case's grid.

    A minimum cut parts the middle of the head from the scalp. It is cheap only through dark voxels, so it follows the
    bone, and passes outside a tumour that reaches the surface.
    """
    upright = case.grid.upright()
    grid = upright.with_spacing(np.maximum(upright.spacing, WORKING_MM).tolist())
    images, levels = [], []
    for channel in case.upright().channels.values():
        level = IntensityLevels.of(channel[:, ::3, ::3].astype(np.float32), ct=False)
        images.append(Volume(level.cleaned(channel) - level.air, upright).resample_to(grid).data)
        levels.append(IntensityLevels(False, 0, level.skin - level.air))
    head = find_body(images, levels, grid.spacing)
    if head is not None:
        box = bounding_box(head, margin=2)
        grid, head = grid.crop(box), head[box]
        depth = _depth(head, grid.spacing)
        brain = _brain([image[box] for image in images], depth, grid.spacing)
        # A brain has a brain's size, and the skull keeps nearly all of it well clear of the skin.
        sized = BRAIN_ML[0] < brain.sum() * grid.voxel_volume / 1000 < BRAIN_ML[1]
        if sized and (depth[brain] < SCALP_MM + WORKING_MM).mean() < 0.05:
            smooth = ndimage.gaussian_filter(brain.astype(np.float32), np.divide(1.5, grid.spacing))
            return (
                Volume(Volume(smooth, grid).resample_to(upright, fill=0).data > 0.5, upright)
                .resample_to(case.grid)
                .data
            )
    raise InputError(
        f"{case.name}: the brain could not be told from the skull and scalp, and this model needs it alone. "
        "Check that the scan is an MRI of the whole head with the right spacing, or strip the skull first."
    )


def _brain(images: Sequence[Floats], depth: Array, spacing: Sequence[float]) -> Mask:
    crown = bounding_box(depth > 0)[0].stop - 1
    below_crown = (crown - np.arange(len(depth)))[:, None, None] * spacing[0]
    front = np.interp(np.linspace(0, 1, depth.shape[1]), (0.3, 0.5), (1, 0))[:, None]
    face = np.interp(below_crown, FACE_MM, (0, 1)) * front
    middle = (depth > 0.45 * depth.max()) & (below_crown < FACE_MM[1])
    brightness = _brightness(images, middle, spacing)
    fixed = np.where(depth < SCALP_MM, -1, middle)
    energy = Energy(_brain_like(brightness, face, spacing), _cut_costs(brightness, face, spacing), spacing, fixed=fixed)
    brain = _tidied(middle | (graph_cut(energy).mask & (brightness > TISSUE)), spacing)
    if spacing[0] <= THIN_MM:
        return brain
    brow = (below_crown > FACE_MM[0] / 2) * front**2
    # One channel at a time, because a sequence that suppresses fat would hide it in the mean.
    fat = [_fat(_brightness([image], middle, spacing), brain, depth, brow, spacing) for image in images]
    return _largest(ndimage.binary_opening(brain & ~np.any(fat, axis=0), IN_PLANE, iterations=2))


def _fat(brightness: Floats, brain: Mask, depth: Array, brow: Array, spacing: Sequence[float]) -> Mask:
    """The marrow of the brow and the fat of the orbits, which thick slices blur into the brain.

    They are bright, shallow and thin, with dark bone or muscle beside them. A tumour has mostly brain beside it.
    """
    patches, count = ndimage.label(ndimage.binary_dilation(brain, IN_PLANE) & (brightness > FAT), IN_PLANE)
    if not count:
        return patches > 0
    every = np.arange(1, count + 1)
    window = (1, *(2 * round(SHEET_MM / step) + 1 for step in spacing[1:]))
    by_bone = ndimage.minimum_filter(brightness, window) < 0.8
    fat = (ndimage.mean(by_bone * brow, patches, every) > 0.4) & (ndimage.mean(depth, patches, every) < 35)
    fat &= np.isin(every, patches[~ndimage.binary_erosion(brain, IN_PLANE, iterations=2)])  # it reaches the outline
    return ndimage.binary_dilation(np.append(False, fat)[patches], IN_PLANE, iterations=2)


def _depth(head: Mask, spacing: Sequence[float]) -> Array:
    """Millimetres under the skin. A thick slice at the crown is all skin, even if the scan ends with it."""
    areas = head.sum(axis=(1, 2))
    above = head[-1] & (areas[-1] > 0.5 * areas.max())
    padded = np.concatenate([head, above[None]])
    nearest_air = ndimage.distance_transform_edt(padded, spacing, return_distances=False, return_indices=True)
    offsets = np.maximum(np.abs(nearest_air - np.indices(padded.shape)) - 0.5, 0)
    return np.linalg.norm(offsets * np.reshape(spacing, (3, 1, 1, 1)), axis=0)[:-1]


def _brightness(images: Sequence[Floats], middle: Mask, spacing: Sequence[float]) -> Floats:
    """The channels' mean, with the brain near 1. A channel has no say where its series did not reach."""
    total, count = np.zeros(middle.shape, np.float32), np.zeros(middle.shape, np.float32)
    for image in images:
        inside = image[middle & (image > 0)]
        if inside.size:
            scaled = (image / np.median(inside)).clip(0, 3)
            reached = ndimage.maximum_filter(scaled, (1, *(round(SKULL_MM / step) + 1 for step in spacing[1:]))) > 0.2
            total += scaled * reached
            count += reached
    return (total / np.maximum(count, 1)).astype(np.float32)


def _brain_like(brightness: Floats, face: Array, spacing: Sequence[float]) -> Array:
    """A slight pull in for the brain's grey, and a push out for mottled tissue.

    The push is firm only where the face may be, because a tumour is mottled too.
    """
    sigma = np.divide([0, 3, 3], spacing)
    mottle = ndimage.gaussian_filter(np.abs(brightness - ndimage.gaussian_filter(brightness, sigma)), sigma)
    return 0.004 * np.exp(-(((brightness - 1) / 0.25) ** 2)) - (0.01 + 0.04 * face) * np.minimum(mottle / 0.2, 1.5) ** 2


def _cut_costs(brightness: Floats, face: Array, spacing: Sequence[float]) -> list[Array]:
    """Parting two voxels is dear when both are bright and alike."""
    costs = []
    for axis in range(3):
        beside = next_along(brightness, axis)
        darker = np.minimum(brightness, beside)
        alike = darker / np.maximum(np.maximum(brightness, beside), 1e-3)
        trust = 1 - face * max(0, 1 - THIN_MM / spacing[axis])
        costs.append(trust * np.minimum(darker, 1) ** 4 * (0.2 + 0.8 * alike**4) + 0.003)
    return costs


def _tidied(tissue: Mask, spacing: Sequence[float]) -> Mask:
    """Without thin sheets of marrow or dura, and with the sulci and ventricles."""

    def grown(mask: Mask, radius: float) -> Mask:
        return ndimage.distance_transform_edt(~mask, spacing) <= radius if mask.any() else mask

    body = grown(_largest(~grown(~tissue, SHEET_MM)), SHEET_MM)
    return _filled(~grown(~grown(body, NOTCH_MM), NOTCH_MM))


def _largest(mask: Mask) -> Mask:
    parts, count = ndimage.label(mask)
    return parts == 1 + np.bincount(parts.ravel())[1:].argmax() if count else mask


def _filled(mask: Mask) -> Mask:
    return np.stack([ndimage.binary_fill_holes(plane) for plane in mask])
