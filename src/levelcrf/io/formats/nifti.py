"""NIfTI, and the other formats that nibabel reads."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.openers import ImageOpener

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Grid, Volume
from levelcrf.io.formats.common import Image, check_size, name_channels, reading, stem
from levelcrf.io.placement import squared

MILLIMETRES = {1: 1000.0, 3: 0.001}  # by the header's code for metres and microns
PLACEMENT = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units"),
)


def read_nifti(path: Path) -> Image:
    image: Any = nibabel.load(path)
    if not hasattr(image, "affine"):
        raise InputError(f"{path}: holds a surface or a table, not a scan.")
    check_size(path, image.shape)
    grid, placed = _grid(image)
    if isinstance(image, nibabel.Nifti1Image):
        with ImageOpener(str(path)) as stream:
            data = np.asarray(type(image).from_stream(stream.fobj).dataobj)
            stream.read(1)  # gzip tests its checksum only at the end
        if isinstance(data.base, np.memmap):
            data = data.copy("K")  # a mapped file would stay locked, and could change under us
    else:
        data = np.asarray(image.dataobj).copy("K")
    if colours := data.dtype.names:
        planes = [data[colour].reshape(grid.shape) for colour in colours]
    else:
        planes = list(np.moveaxis(data.reshape(*grid.shape, -1, order="F"), 3, 0))
    return Image(name_channels(stem(path), planes, colour=bool(colours)), grid, "nifti", (path,), placed=placed)


def header_grid(path: Path) -> tuple[Grid, bool]:
    return _grid(nibabel.load(path))


def write_nifti(
    path: Path, volume: Volume, like: Path | None = None, for_itk: Grid | None = None, about: str = ""
) -> None:
    """Write a volume.

    Parameters
    ----------
    like
        A file on the same grid, whose own qform and sform are kept to the bit.
    for_itk
        Where ITK must find the voxels, if elsewhere. It reads the qform when the sform is only "aligned".
    """
    data = volume.data.view(np.uint8) if volume.data.dtype == bool else volume.data
    source: Any = None
    if like is not None and like.is_file():
        with reading(like):
            source = nibabel.load(like)
    if isinstance(source, nibabel.Nifti1Pair) and _grid(source)[0].matches(volume.grid):
        kind = nibabel.Nifti2Image if isinstance(source.header, nibabel.Nifti2Header) else nibabel.Nifti1Image
        image = kind(data.reshape(source.shape[:3]), None, dtype=data.dtype)
        for field in PLACEMENT:
            image.header[field] = source.header[field]
    else:
        image = nibabel.Nifti1Image(data, volume.grid.affine, dtype=data.dtype)
        # A qform cannot hold the shear of a tilted gantry, and readers that prefer it would misplace the voxels.
        square = squared(for_itk or volume.grid)
        image.set_qform(None if square is None else square.affine, 0 if square is None else "scanner")
        image.set_sform(volume.grid.affine, "scanner" if for_itk is None else "aligned")
        image.header.set_xyzt_units("mm" if volume.grid.measured else "unknown")
    image.header["descrip"] = about
    image.to_filename(path)


def _grid(image: Any) -> tuple[Grid, bool]:
    """The grid in millimetres, and whether the header gave a position."""
    affine, placed, measured = image.affine.copy(), True, True
    if isinstance(image, nibabel.Nifti1Pair):
        header: Any = image.header
        unit = int(header["xyzt_units"]) % 8
        affine[:3] *= MILLIMETRES.get(unit, 1)
        placed = bool(header["sform_code"] or header["qform_code"])
        measured = placed or unit > 0 or set(header.get_zooms()[:3]) != {1}
    return Grid((*map(int, image.shape), 1, 1)[:3], affine, measured), placed
