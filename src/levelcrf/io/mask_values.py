"""From the pixels of a mask's file to label values."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array
from levelcrf.io.formats.common import COLOUR_NAMES, PICTURES, Image, nrrd_fields

FAINTEST = 32  # of 255; a fainter label is lost in a JPEG's ringing
THIRD_TONES = ((0.25, 4), (0.06, 8))
"""Patches that ringing does not make: how far from both tones, as a share of the contrast, and how many pixels wide."""


def label_values(path: Path, image: Image) -> Array:
    """The mask's whole numbers, in the smallest type that holds them."""
    planes = list(image.channels.values())
    if len(planes) == 1 or tuple(image.channels) == COLOUR_NAMES:
        if image.lossy and len(np.unique(planes)) > 2:
            return _two_tones(path, np.stack(planes, axis=-1))
        if image.format in PICTURES and not image.placed and (sharp := _sharpened(planes)) is not None:
            return sharp
    if tuple(image.channels) == COLOUR_NAMES:
        painted = np.any(planes, axis=0)
        if any(np.ptp(plane[painted]) for plane in planes):
            raise InputError(f"{path}: the mask is in several colours. Save it with one whole number for each label.")
        return painted.view(np.uint8)
    if len(planes) > 1 and image.format == "nrrd" and "Segment0_ID" in nrrd_fields(path):
        return _flattened(path, planes)
    if len(planes) > 1:
        raise InputError(f"{path}: the mask has {len(planes)} channels. Save it as one label map.")
    data = planes[0]
    if data.dtype.kind == "f":
        data = np.nan_to_num(data, posinf=0, neginf=0)
        whole = np.rint(data)
        # NIfTI's scale factors leave whole numbers a little off.
        if (error := np.abs(data - whole)).max() > 0.02:
            example = data.flat[error.argmax()]
            raise InputError(f"{path}: a mask holds whole numbers, but this has values such as {example:.3g}.")
        data = whole
    return smallest_type(data)


def smallest_type(labels: Array) -> Array:
    if labels.dtype == np.uint8:
        return labels
    kind = np.result_type(np.min_scalar_type(int(labels.min())), np.min_scalar_type(int(labels.max())))
    return labels.astype(kind, copy=False)


def _flattened(path: Path, layers: Sequence[Array]) -> Array:
    """3D Slicer's layers as one map, if their segments nest: the smaller has the voxel, so the larger can be told."""
    segments = [(value, layer == value) for layer in layers for value in np.unique(layer[layer != 0])]
    labels = np.zeros_like(layers[0])
    for value, inside in sorted(segments, key=lambda segment: -segment[1].sum()):
        if len(np.unique(labels[inside])) > 1 or (labels == value).any():
            raise InputError(
                f"{path}: its layers' segments overlap without nesting, or share a value. Save it as one label map."
            )
        labels[inside] = value
    return smallest_type(labels)


def _two_tones(path: Path, colours: Array) -> Array:
    """Cut a lossy mask halfway between black and its one other tone."""
    strength = colours.max(axis=-1)
    tone = np.median(colours[strength > strength.max() / 2], axis=0).astype(np.float32)
    off = np.minimum(strength, np.abs(colours - tone).max(axis=-1)) / tone.max()
    patches = (ndimage.minimum_filter(off, (1, width, width)).max() > share for share, width in THIRD_TONES)
    if tone.max() < FAINTEST or any(patches):
        raise InputError(
            f"{path}: JPEG compression has blurred the mask's values, and only one bright label on black can be "
            "recovered. Save the original mask as PNG."
        )
    inside = colours @ tone > tone @ tone / 2
    value = 1 if np.ptp(tone) > FAINTEST else 255 if 255 - FAINTEST < tone.max() < 256 else round(float(tone.max()))
    return smallest_type(inside * np.int32(value))


def _sharpened(planes: Sequence[Array]) -> Array | None:
    """One label whose edge was smoothed, cut halfway. None if the values between are labels in their own right."""
    data = max(planes, key=np.max)
    top = int(data.max()) if data.dtype.kind == "u" and data.dtype.itemsize <= 2 else 0
    if top < 2 * FAINTEST:
        return None
    counts = np.bincount(data.ravel())
    if np.count_nonzero(counts[1:top]) < 3 or not counts[top // 4 : 3 * top // 4].any():
        return None
    if len(planes) > 1 and any(np.abs(plane - data * np.float32(plane.max() / top)).max() > 2 for plane in planes):
        return None
    between = (data > 0) & (data < top)
    flat = ndimage.minimum_filter(data, (1, 3, 3)) == ndimage.maximum_filter(data, (1, 3, 3))
    near = ndimage.maximum_filter(data, (1, 7, 7)) > 0.9 * top
    if (flat & between).any() or near[between].mean() < 0.5:
        return None
    return smallest_type((data > top / 2) * np.int32(top if len(planes) == 1 else 1))
