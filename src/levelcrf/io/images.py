"""Reading a scan of any format. Each format's library is imported only when a file needs it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array, Grid, Volume
from levelcrf.io.atomic import atomic
from levelcrf.io.formats.common import FORMATS, PICTURES, Image, extension, format_of, listing, name_channels, reading
from levelcrf.io.layouts.names import is_label, numbered

__all__ = ["Image", "colour_channels", "finite", "read_image", "read_stored", "write_image"]


def read_image(path: str | Path, *, series: str | None = None, spacing: Sequence[float] | None = None) -> Image:
    """Read a file, a DICOM folder or a folder of slices. Whole numbers keep their type; the rest is finite float32.

    Parameters
    ----------
    series
        Which series of a DICOM folder: its number, its description, or a line of `SeveralSeries.series`.
    spacing
        Millimetres between slices, rows and columns (or the last two), for a file that gives none or only a
        placeholder.
    """
    path = Path(path)
    image = read_stored(path, series=series)
    grid, notes = image.grid, image.notes
    if spacing is not None:
        grid, note = _choose_spacing(path, image, spacing)
        notes += (note,) if note else ()
    elif not grid.measured:
        notes += (f"{path.name} gives no spacing, so lengths are in pixels.",)
    if any(data.dtype.kind == "f" and not np.isfinite(data).any() for data in image.channels.values()):
        raise InputError(f"{path}: the image holds no numbers, only NaN.")
    return replace(
        image, channels={name: finite(data) for name, data in image.channels.items()}, grid=grid, notes=notes
    )


def read_stored(path: Path, *, series: str | None = None, labels: bool = False) -> Image:
    """The values as the file has them, in this machine's byte order."""
    with reading(path):
        image = _read(path, series, labels)
    if not np.isfinite(image.grid.affine).all() or image.grid.voxel_volume == 0:
        raise InputError(f"{path}: the header's spacing or orientation is not valid.")
    channels = {}
    for name, data in image.channels.items():
        if data.dtype.kind not in "buif":
            raise InputError(f"{path}: the voxels are {data.dtype.name}, not real numbers.")
        channels[name] = data.astype({"b": "u1", "f": "f4"}.get(data.dtype.kind, data.dtype.name), copy=False)
    return replace(image, channels=channels)


def write_image(path: str | Path, volume: Volume) -> None:
    """Write values of any type as NIfTI."""
    from levelcrf.io.formats.nifti import write_nifti

    path = Path(path)
    if extension(path) not in (".nii", ".nii.gz"):
        raise InputError(f"{path}: an image is saved as .nii or .nii.gz.")
    with atomic(path) as draft:
        write_nifti(draft, volume)


def colour_channels(data: Array, name: str) -> dict[str, Array]:
    """The channels that a file would give for an array with its colours on the last axis."""
    return name_channels(name, list(np.moveaxis(data, -1, 0)), colour=True)


def finite(data: Array) -> Array:
    """The array with NaN and infinities made background: zero, or the lowest value of a CT or a z-scored scan."""
    if data.dtype.kind != "f" or (good := np.isfinite(data)).all():
        return data
    return np.where(good, data, data.min(where=good, initial=0))


def _read(path: Path, series: str | None, labels: bool) -> Image:
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder.")
    kind, files = _folder_contents(path, labels) if path.is_dir() else (format_of(path), [path])
    if kind == "nifti":
        from levelcrf.io.formats.nifti import read_nifti

        return read_nifti(path)
    if kind == "dicom":
        from levelcrf.io.formats.dicom import read_dicom

        return read_dicom(path, files, series, labels=labels)
    if kind in PICTURES:
        from levelcrf.io.formats.pictures import read_picture, read_slices

        return read_slices(path, files, labels=labels) if path.is_dir() else read_picture(path, labels=labels)
    if kind is not None:
        from levelcrf.io.formats.itk import read_itk

        return read_itk(path)
    raise InputError(f"{path}: not an image in a known format ({', '.join(FORMATS)}).")


def _folder_contents(folder: Path, labels: bool) -> tuple[str, list[Path]]:
    kinds = {file: format_of(file) for file in listing(folder, outputs=labels) if file.is_file()}

    def of_kind(*wanted: str) -> list[Path]:
        """Slices and their masks may share a folder."""
        files = [file for file, kind in kinds.items() if kind in wanted]
        return [file for file in files if is_label(file) == labels] or files

    if dicom := of_kind("dicom"):
        return "dicom", dicom
    if slices := numbered(of_kind(*PICTURES)):
        return "png", slices
    raise InputError(f"{folder}: the folder holds neither DICOM files nor numbered slices.")


def _choose_spacing(path: Path, image: Image, spacing: Sequence[float]) -> tuple[Grid, str]:
    """The grid, and a note if the header and the user disagree."""
    grid = image.grid
    obeyed = not grid.measured or image.nominal or _placeholder(image)
    own = (grid.spacing[::-1] if image.format == "nifti" else grid.spacing)[1 if grid.planar else 0 :]
    given = tuple(spacing)[-len(own) :]
    if grid.measured and len(given) == len(own) and np.allclose(given, own, rtol=1e-3, atol=0):
        return grid, ""
    header, option = (" x ".join(f"{step:.4g}" for step in steps) for steps in (own, given))
    if not obeyed:
        return grid, f"{path.name} gives its own spacing of {header} mm, so {option} mm is not used."
    note = f"{path.name} is read at {option} mm, in place of its header's {header} mm." if grid.measured else ""
    return _with_spacing(path, image, spacing), note


def _placeholder(image: Image) -> bool:
    """Whether the header is what a program writes for a bare array: steps of 1 mm, not turned, at the origin."""
    grid = image.grid
    if (image.format == "dicom" and image.placed) or np.count_nonzero(grid.affine[:3, :3].round(6)) > 3:
        return False
    centre = grid.affine[:3] @ [*(np.subtract(grid.shape, 1) / 2), 1]
    ones = np.isclose(grid.spacing, 1)
    unset = ones.all() if grid.planar else ones[2 if image.format == "nifti" else 0]
    # nibabel puts the origin at the centre where the header has none.
    return bool(unset and (not grid.affine[:3, 3].any() or np.abs(centre).max() < 1e-3))


def _with_spacing(path: Path, image: Image, spacing: Sequence[float]) -> Grid:
    needed = (2, 3) if image.grid.planar else (3,)
    if len(spacing) not in needed or not all(0 < step < np.inf for step in spacing):
        raise InputError(f"{path}: the spacing must be positive millimetres between slices, rows and columns.")
    steps = [1.0, *spacing][-3:]
    zoom = np.divide(steps[::-1] if image.format == "nifti" else steps, image.grid.spacing)
    return Grid(image.grid.shape, image.grid.affine * [*zoom, 1])
