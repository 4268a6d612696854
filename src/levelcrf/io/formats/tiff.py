"""TIFF, with what ImageJ and OME add to it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array, Grid, Volume
from levelcrf.io.formats.common import MILLIMETRES, Image, check_size, is_alpha, name_channels, opaque, stem
from levelcrf.io.formats.orientation import ORIENTATION, as_shown

PRINT_RESOLUTIONS = (1, 72, 96, 100, 120, 144, 150, 200, 300, 600, 1200)  # dots an inch that describe paper or a screen
JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
CALIBRATIONS: dict[int, Callable[..., Array]] = {
    **dict.fromkeys(range(4), lambda x, *terms: np.polyval(terms[::-1], x)),
    4: lambda x, a, b: a * np.exp(b * x),
    5: lambda x, a, b: a * x**b,
    6: lambda x, a, b: a * np.log(b * np.maximum(x, 0.5)),
    7: lambda x, a, b, c, d: d + (a - d) / (1 + (x / c) ** b),
    11: lambda x, a, b, c: a * np.exp(-b * x) + c,
    21: lambda x: np.log10(255 / np.maximum(x, 0.5)),
}
"""ImageJ's functions from a stored value to a real one, by their numbers."""
UNCALIBRATED = 20
SIGNED = [-32768, 1]  # the straight line by which ImageJ stores signed values


def read_tiff(path: Path, *, labels: bool = False) -> Image:
    with tifffile.TiffFile(path) as tiff:
        series, page, imagej = tiff.series[0], tiff.pages.first, tiff.imagej_metadata or {}
        # A stack that was written a page at a time can look like one series a page.
        paged = len(tiff.series) > 1 and all(part.shape == page.shape for part in tiff.series)
        shape, axes = ((len(tiff.series), *series.shape), "Z" + series.axes) if paged else (series.shape, series.axes)
        check_size(path, shape)
        data = np.stack([part.asarray() for part in tiff.series]) if paged else series.asarray()
        # tifffile returns the pages that it can reach. The last page of a whole file points to no next one.
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if tiff.filehandle.read(4) != bytes(4) or imagej.get("images", 1) > data.size // page.size:
            raise InputError(f"{path}: the file is truncated; some of its pages are missing.")
        across, step, nominal = _voxel_size(tiff)
        orientation = page.tags.valueof(ORIENTATION)
        data, axes = data.squeeze(tuple(_idle(axes, shape))), "".join(np.delete(list(axes), _idle(axes, shape)))
        data, colour = as_shown(_channels_first(path, data, axes), orientation), False
        if imagej.get("cf", UNCALIBRATED) != UNCALIBRATED and data.dtype.kind == "u":
            data = _calibrated(path, data, imagej, labels)
        elif page.photometric != PHOTOMETRIC.PALETTE or not (labels or imagej):  # ImageJ's palette is for display
            data, colour = _grey_or_rgb(path, data, page, labels)
    if across and orientation in (5, 6, 7, 8):
        across = across[::-1]
    measured = across is not None and (step is not None or data.shape[1] == 1)
    grid = Grid.regular(data.shape[1:], (step or 1.0, *across) if across and measured else None)
    if placed := "ras_affine" in imagej:
        grid = replace(grid, affine=np.array(imagej["ras_affine"].split(), float).reshape(4, 4))
    return Image(
        name_channels(stem(path), list(data), colour=colour),
        grid,
        "tiff",
        (path,),
        placed=placed,
        hounsfield=str(imagej.get("vunit")).lower() in ("hu", "hounsfield", "hounsfield units"),
        nominal=nominal,
        lossy=page.compression in JPEG,
    )


def write_tiff(path: Path, labels: Volume, about: str = "", *, placed: bool) -> None:
    """Write an ImageJ stack with its voxel size. TIFF has no field for a position, so that goes in the description."""
    grid = labels.grid
    metadata: dict[str, Any] = {"axes": "ZYX"} | ({"warning": about} if about else {})
    if grid.measured:
        metadata |= {"unit": "mm", "spacing": grid.spacing[0]}
    if placed:
        metadata["ras_affine"] = " ".join(map(repr, grid.affine.ravel().tolist()))
    resolution = (1 / grid.spacing[2], 1 / grid.spacing[1])
    tags = [(ORIENTATION, "H", 1, 1, False)]
    tifffile.imwrite(
        path, labels.data, imagej=True, resolution=resolution, metadata=metadata, compression="zlib", extratags=tags
    )


def _calibrated(path: Path, data: Array, imagej: dict[str, Any], labels: bool) -> Array:
    terms = [float(imagej[key]) for key in ("c0", "c1", "c2", "c3", "c4") if key in imagej]
    if imagej["cf"] == 0 and terms == SIGNED and data.dtype.itemsize == 2:
        return (data.astype(np.int32) - 32768).astype(np.int16)
    if labels:
        return data
    if imagej["cf"] not in CALIBRATIONS:
        raise InputError(f"{path}: its ImageJ calibration is not supported. Convert it to 32-bit in ImageJ.")
    return CALIBRATIONS[imagej["cf"]](np.arange(int(data.max()) + 1.0), *terms).astype(np.float32)[data]


def _grey_or_rgb(path: Path, data: Array, page: Any, labels: bool) -> tuple[Array, bool]:
    """The channels with zero as black and no alpha, and whether they are colours."""
    kind, own = page.photometric, len(data) == page.samplesperpixel
    white = 2**page.bitspersample - 1 if data.dtype.kind == "u" else data.max()
    if own and len(data) in (2, 4) and any(page.extrasamples) and (labels or is_alpha(data[-1])):
        data = np.stack(opaque(list(data), labels=labels))
    if kind == PHOTOMETRIC.MINISWHITE:
        # ImageJ and tifffile mark masks so without meaning it. Their background is still 0.
        rim = np.concatenate([data[..., [0, -1], :].ravel(), data[..., [0, -1]].ravel()])
        if not labels or (rim == white).mean() > 0.5:
            return (~data if data.dtype == bool else white - data), False
    if kind in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MASK) or not own:
        return data, False
    if kind == PHOTOMETRIC.PALETTE and page.colormap is not None:
        colours = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
        return colours.astype(np.uint8)[:, data[0].astype(np.uint16)], True
    if kind == PHOTOMETRIC.RGB or (kind == PHOTOMETRIC.YCBCR and page.compression in JPEG):
        return data, True
    if kind == PHOTOMETRIC.SEPARATED and len(data) == 4 and data.dtype.kind == "u":
        return np.rint((white - data[:3]) * ((white - data[3]) / np.float32(white))).astype(data.dtype), True
    if kind == PHOTOMETRIC.YCBCR and len(data) == 3 and data.dtype == np.uint8:
        picture = PIL.Image.merge("YCbCr", [PIL.Image.fromarray(np.vstack(plane)) for plane in data])
        return np.moveaxis(np.array(picture.convert("RGB")), 2, 0).reshape(data.shape), True
    raise InputError(f"{path}: its colour space ({getattr(kind, 'name', kind)}) is not read. Save it as grey or RGB.")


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


def _voxel_size(tiff: Any) -> tuple[tuple[float, float] | None, float | None, bool]:
    """Millimetres between rows and columns, and between slices, as far as given; and whether they are nominal."""

    def length(unit: object) -> float:
        return MILLIMETRES.get(str(unit).lower(), 0)

    if tiff.is_ome:
        image = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
        pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
        z, y, x = (
            pixels.get(f"PhysicalSize{axis}", 0) * length(pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in "ZYX"
        )
        return (y, x) if y and x else None, z or None, False
    page, imagej = tiff.pages.first, tiff.imagej_metadata or {}
    x, y = page.resolution
    if not x or not y:
        return None, None, False
    if unit := length(imagej.get("unit")):
        down, deep = (length(imagej.get(key, imagej["unit"])) for key in ("yunit", "zunit"))
        step = abs(imagej.get("spacing", 1)) * deep or None
        return (down / y, unit / x) if down else None, step, "spacing" not in imagej and imagej.get("images", 1) > 1
    unit = {2: 25.4, 3: 10, 4: 1, 5: 1e-3}.get(page.resolutionunit, 0)
    if not unit or np.isclose(x * 25.4 / unit, PRINT_RESOLUTIONS, rtol=1e-3).any():
        return None, None, False
    return (unit / y, unit / x), None, True
