"""Single pictures, and folders of slices."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import PIL.ExifTags
import PIL.Image
import tifffile

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array, Grid
from levelcrf.io.formats.common import Image, check_size, format_of, name_channels, opaque, reading, stem
from levelcrf.io.formats.orientation import ORIENTATION, as_shown
from levelcrf.io.formats.tiff import read_tiff
from levelcrf.io.layouts.names import slice_numbers

PNG_16_BIT_COLOUR = (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # bit depth and colour type


def read_picture(path: Path, *, labels: bool = False) -> Image:
    """Read one file. With `labels`, a palette picture gives its indices and not its colours."""
    if format_of(path) == "tiff":
        return read_tiff(path, labels=labels)
    with PIL.Image.open(path) as picture:
        check_size(path, picture.size)
        lossy = picture.format in ("JPEG", "MPO")
        if not lossy and getattr(picture, "n_frames", 1) > 1:
            raise InputError(f"{path}: the picture is an animation. Save its frames as a TIFF stack.")
        samples = np.moveaxis(_samples(path, picture, labels)[None], 3, 0)
        planes = list(as_shown(samples, picture.getexif().get(ORIENTATION)))
    if len(planes) in (2, 4):
        planes = opaque(planes, labels=labels)
    channels = name_channels(stem(path), planes, colour=True)
    return Image(channels, Grid.regular(planes[0].shape), "png", (path,), placed=False, lossy=lossy)


def read_slices(folder: Path, files: Sequence[Path], *, labels: bool = False) -> Image:
    """Stack numbered pictures, the lowest number first."""
    _check_numbers(folder, files)
    slices: list[Image] = []
    for file in files:
        with reading(file):
            slices.append(read_picture(file, labels=labels))
        first, shape = slices[0], slices[-1].grid.shape
        check_size(folder, (len(files), *first.grid.shape[1:]))
        if shape != (1, *first.grid.shape[1:]):
            raise InputError(f"{file}: its shape {shape} does not stack with the other slices in {folder.name}.")
    # A slice that happens to be grey has one channel, which stands for each of its colours.
    names = max((list(image.channels) for image in slices), key=len)
    planes = [
        np.concatenate([image.channels.get(name, next(iter(image.channels.values()))) for image in slices])
        for name in names
    ]
    channels = dict(zip(names, planes, strict=True)) if len(names) > 1 else name_channels(folder.name, planes)
    grid = first.grid if len(files) == 1 else Grid.regular(planes[0].shape)
    lossy = any(image.lossy for image in slices)
    return replace(first, channels=channels, grid=grid, files=tuple(files), placed=False, lossy=lossy)


def is_stack(path: Path) -> bool:
    """Whether a picture file holds several slices. One that cannot be read is left to fail when it is loaded."""
    try:
        with reading(path), tifffile.TiffFile(path) as tiff:
            return len(tiff.pages) > 1
    except InputError:
        return False


def write_png(path: Path, labels: Array, about: str = "") -> None:
    """The orientation is stated, since that of the scan may be another."""
    exif = PIL.Image.Exif()
    exif[ORIENTATION] = 1
    if about:
        exif[PIL.ExifTags.Base.ImageDescription] = about
    PIL.Image.fromarray(labels).save(path, "PNG", exif=exif)


def _samples(path: Path, picture: Any, labels: bool) -> Array:
    """Grey or RGB on the last axis, and then the alpha if there is any transparency."""
    with path.open("rb") as file:
        if picture.format == "PNG" and file.read(26)[24:] in PNG_16_BIT_COLOUR:
            return np.asarray(imagecodecs.png_decode(path.read_bytes()))  # Pillow would keep only eight bits
    if picture.mode == "P" and labels:
        return _palette_labels(picture)[..., None]
    if picture.mode in ("P", "PA", "CMYK", "YCbCr"):
        return np.array(picture.convert("RGBA"))
    data = np.atleast_3d(np.array(picture))
    if (clear := picture.info.get("transparency")) is not None and picture.mode != "1":
        return np.dstack([data, (data != clear).any(axis=2)])
    return data


def _palette_labels(picture: Any) -> Array:
    """The indices. If the background, which is transparent or else black, has another index, it swaps with 0."""
    indices, colours = np.array(picture), np.array(picture.convert("RGBA"))
    background = colours[..., 3] == 0
    if not background.any():
        background = ~colours[..., :3].any(axis=2)
        if background.all() or np.count_nonzero(background) <= np.count_nonzero(indices == 0):
            return indices
    return np.where(background, 0, np.where(indices == 0, indices[background].min(), indices))


def _check_numbers(folder: Path, files: Sequence[Path]) -> None:
    """Slices must be numbered evenly, or one is missing."""
    steps = [later - earlier for earlier, later in pairwise(slice_numbers(files))]
    if not steps and len(files) > 1:
        raise InputError(f"{folder}: the pictures are not one run of numbered slices.")
    if len(set(steps)) > 1:
        gap = steps.index(max(steps))
        raise InputError(
            f"{folder}: a slice is missing between {files[gap].name} and {files[gap + 1].name}. If each picture is a "
            "case of its own, name the folder images."
        )
