"""PNG and TIFF: single pictures, stacks, and folders of slices."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import tifffile

from levelcrf.errors import InputError
from levelcrf.io.formats import Image, check_size, format_of, name_channels, reading, stem
from levelcrf.io.names import slice_numbers
from levelcrf.volume import Array, Grid, Volume

MILLIMETRES = {"m": 1000, "cm": 10, "mm": 1, "inch": 25.4, "nm": 1e-6} | dict.fromkeys(
    ("um", "µm", "μm", "micron", "microns", "\\u00B5m"), 1e-3
)
PRINT_RESOLUTIONS = (1, 72, 96, 100, 120, 144, 150, 200, 300, 600, 1200)  # dots an inch that describe paper or a screen


def read_picture(path: Path, *, labels: bool = False) -> Image:
    """Read one file. With `labels`, a palette picture gives its indices and not its colours."""
    if format_of(path) == "tiff":
        return _read_tiff(path)
    with PIL.Image.open(path) as picture:
        check_size(path, picture.size)
        plain = picture.mode not in ("P", "PA", "CMYK") or (labels and picture.mode == "P")
        data = np.atleast_3d(np.array(picture if plain else picture.convert("RGB")))
    channels = name_channels(stem(path), list(np.moveaxis(data[None], 3, 0)), colour=True)
    return Image(channels, Grid.regular(data.shape[:2]), "png", (path,), placed=False)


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
    return replace(first, channels=channels, grid=grid, files=tuple(files), placed=False)


def is_stack(path: Path) -> bool:
    """Whether a picture file holds several slices. One that cannot be read is left to fail when it is loaded."""
    try:
        with reading(path), tifffile.TiffFile(path) as tiff:
            return len(tiff.pages) > 1
    except InputError:
        return False


def write_png(path: Path, labels: Array) -> None:
    PIL.Image.fromarray(labels).save(path, "PNG")


def write_tiff(path: Path, labels: Volume, *, placed: bool) -> None:
    """Write an ImageJ stack with its voxel size. TIFF has no field for a position, so that goes in the description."""
    grid = labels.grid
    metadata: dict[str, Any] = {"axes": "ZYX"}
    if grid.measured:
        metadata |= {"unit": "mm", "spacing": grid.spacing[0]}
    if placed:
        metadata["ras_affine"] = " ".join(map(repr, grid.affine.ravel().tolist()))
    resolution = (1 / grid.spacing[2], 1 / grid.spacing[1])
    tifffile.imwrite(path, labels.data, imagej=True, resolution=resolution, metadata=metadata, compression="zlib")


def _read_tiff(path: Path) -> Image:
    with tifffile.TiffFile(path) as tiff:
        series, imagej = tiff.series[0], tiff.imagej_metadata or {}
        # A stack that was written a page at a time can look like one series a page.
        paged = len(tiff.series) > 1 and all(part.shape == tiff.pages.first.shape for part in tiff.series)
        shape, axes = ((len(tiff.series), *series.shape), "Z" + series.axes) if paged else (series.shape, series.axes)
        check_size(path, shape)
        data = np.stack([part.asarray() for part in tiff.series]) if paged else series.asarray()
        # tifffile returns the pages that it can reach. The last page of a whole file points to no next one.
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if tiff.filehandle.read(4) != bytes(4) or imagej.get("images", 1) > data.size // tiff.pages.first.size:
            raise InputError(f"{path}: the file is truncated; some of its pages are missing.")
        colour = "S" in axes and "C" not in axes and tiff.pages.first.photometric in (2, 6)
        across, step = _voxel_size(tiff)
    data, axes = data.squeeze(tuple(_idle(axes, shape))), "".join(np.delete(list(axes), _idle(axes, shape)))
    data = _channels_first(path, data, axes)
    measured = across is not None and (step is not None or data.shape[1] == 1)
    grid = Grid.regular(data.shape[1:], (step or 1.0, *across) if across and measured else None)
    if placed := "ras_affine" in imagej:
        grid = replace(grid, affine=np.array(imagej["ras_affine"].split(), float).reshape(4, 4))
    channels = name_channels(stem(path), list(data), colour=colour)
    hounsfield = imagej.get("vunit") == "HU"
    return Image(channels, grid, "tiff", (path,), placed=placed, hounsfield=hounsfield)


def _idle(axes: str, shape: Sequence[int]) -> list[int]:
    return [place for place, (axis, size) in enumerate(zip(axes, shape, strict=True)) if size == 1 and axis not in "YX"]


def _channels_first(path: Path, data: Array, axes: str) -> Array:
    """Bring a TIFF's axes to (channel, slice, row, column)."""
    if axes in ("QQYX", "QYXQ") and data.shape[-1] <= 4:
        axes = "ZYXC"  # a bare array with its channels last
    elif axes == "QQYX":
        axes = "CZYX" if data.shape[0] <= data.shape[1] else "ZCYX"
    channel = [place for place, axis in enumerate(axes) if axis in "CS"]
    depth = [place for place, axis in enumerate(axes) if axis not in "CSYX"]
    if len(depth) > 1:
        raise InputError(f"{path}: has the axes {axes}; save one time point as a stack of slices.")
    data = data.transpose(*channel, *depth, axes.index("Y"), axes.index("X"))
    return data.reshape(-1, data.shape[-3] if depth else 1, *data.shape[-2:])


def _voxel_size(tiff: Any) -> tuple[tuple[float, float] | None, float | None]:
    """Millimetres between rows and columns, and between slices, as far as the file gives them."""
    if tiff.is_ome:
        image = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
        pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
        z, y, x = (
            pixels.get(f"PhysicalSize{axis}", 0) * MILLIMETRES.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
            for axis in "ZYX"
        )
        return (y, x) if y and x else None, z or None
    page, imagej = tiff.pages.first, tiff.imagej_metadata or {}
    x, y = page.resolution
    if not x or not y:
        return None, None
    if unit := MILLIMETRES.get(imagej.get("unit", "")):
        return (unit / y, unit / x), abs(imagej.get("spacing", 1)) * unit or None
    unit = {2: 25.4, 3: 10, 4: 1, 5: 1e-3}.get(page.resolutionunit)
    if unit is None or np.isclose(x * 25.4 / unit, PRINT_RESOLUTIONS, rtol=1e-3).any():
        return None, None
    return (unit / y, unit / x), None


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
