"""NRRD and MetaImage, through SimpleITK."""

import gzip
import re
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from levelcrf.core.segment import Segment
from levelcrf.core.volume import Grid, Volume
from levelcrf.io.formats.common import (
    FORMATS,
    LPS,
    MILLIMETRES,
    Image,
    check_size,
    extension,
    name_channels,
    nrrd_fields,
    stem,
)

MODALITIES = {"MET_MOD_CT": "ct", "MET_MOD_MR": "mr", "MET_MOD_NM": "nm", "MET_MOD_US": "us"}

_turn = threading.RLock()


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """For every use of ITK. It makes its globals on first use, with no lock, and two threads doing so crash."""
    with _turn:
        yield


@one_at_a_time()
def read_itk(path: Path) -> Image:
    reader = _reader(path)
    size, components = reader.GetSize(), reader.GetNumberOfComponents()
    check_size(path, (*size, components) if components > 1 else size)
    grid, placed = header_grid(path)
    data = sitk.GetArrayFromImage(reader.Execute()).reshape(-1, *grid.shape, components)
    planes = [step[..., component] for step in data for component in range(components)]
    # 3D Slicer keeps segments that overlap in layers, and three of those are not colours.
    colour = len(planes) == components == 3 and data.dtype == np.uint8 and not reader.HasMetaDataKey("Segment0_ID")
    stated = reader.GetMetaData("Modality") if reader.HasMetaDataKey("Modality") else ""
    channels, kind = name_channels(stem(path), planes, colour=colour), FORMATS[extension(path)]
    return Image(channels, grid, kind, (path,), placed=placed, modality=MODALITIES.get(stated, ""))


@one_at_a_time()
def header_grid(path: Path) -> tuple[Grid, bool]:
    """The grid in millimetres, and whether the header gave a position. ITK makes both up for a bare array."""
    reader = _reader(path)
    grid = _grid(reader)
    bare = np.array_equal(grid.affine, LPS[:, [2, 1, 0, 3]])
    if FORMATS[extension(path)] == "nrrd":
        fields = nrrd_fields(path)
        placed = measured = "space" in fields or not bare
        units = re.findall(r'"([^"]+)"', fields.get("space units") or fields.get("units", ""))
    else:
        with path.open("rb") as file:
            measured = re.search(rb"^\s*Element(Spacing|Size)\s*=", file.read(65536), re.MULTILINE) is not None
        placed = measured or not bare
        units = [reader.GetMetaData("ITK_VoxelUnits")] if reader.HasMetaDataKey("ITK_VoxelUnits") else []
    lengths = [MILLIMETRES[unit.lower()] for unit in units if unit.lower() in MILLIMETRES]
    if any(unit.lower().startswith(("pixel", "voxel", "px")) for unit in units):
        measured = False
    scale = [*lengths, *(lengths[-1:] or [1]) * 3][:3]
    return Grid(grid.shape, np.diag([*scale, 1.0]) @ grid.affine, measured), placed


@one_at_a_time()
def itk_grid(path: Path) -> Grid | None:
    """Where ITK puts a file of any format, in the order of slices, rows and columns. None if it cannot open it."""
    shown = sitk.ProcessObject.GetGlobalWarningDisplay()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        return _grid(_reader(path))
    except RuntimeError:
        return None
    finally:
        sitk.ProcessObject.SetGlobalWarningDisplay(shown)


def _reader(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _grid(reader: sitk.ImageFileReader) -> Grid:
    size = reader.GetSize()
    axes = min(len(size), 3)
    affine = np.eye(4)
    affine[:axes, :axes] = (np.reshape(reader.GetDirection(), (len(size), -1)) * reader.GetSpacing())[:axes, :axes]
    affine[:axes, 3] = reader.GetOrigin()[:axes]
    return Grid((*size, 1)[2::-1], (LPS @ affine)[:, [2, 1, 0, 3]])


@one_at_a_time()
def to_itk(volume: Volume) -> sitk.Image:
    """The same voxels in the same place. ITK counts the axes from the last."""
    affine = LPS @ volume.grid.affine[:, [2, 1, 0, 3]]
    spacing = volume.grid.spacing[::-1]
    image = sitk.GetImageFromArray(volume.data, isVector=False)
    image.SetSpacing(spacing)
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    return image


@one_at_a_time()
def write_nrrd(path: Path, labels: Volume, structures: Sequence[Segment], about: str = "") -> None:
    """Write a label map, with names and colours in the fields that 3D Slicer reads. Overlaps get a layer each."""
    layered = any(structure.shared for structure in structures)
    layers = [one.inside(labels.data) * np.uint8(one.label) for one in structures] if layered else [labels.data]
    images = [to_itk(Volume(layer, labels.grid)) for layer in layers]
    image = sitk.Compose(images) if layered else images[0]
    if about:
        image.SetMetaData("Description", about)
    for index, structure in enumerate(structures):
        fields = {
            "ID": f"Segment_{index + 1 if layered else structure.label}",
            "Name": " ".join(structure.name.split()),
            "Color": " ".join(f"{part / 255:.4f}" for part in bytes.fromhex(structure.colour[1:])),
            "LabelValue": str(structure.label),
            "Layer": str(index * layered),
        }
        for key, value in fields.items():
            image.SetMetaData(f"Segment{index}_{key}", value)
    try:
        sitk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
    except RuntimeError as error:
        raise OSError(str(error).splitlines()[-1]) from error
    # ITK does not report a write that fails part of the way.
    with suppress(EOFError, zlib.error):
        if len(gzip.decompress(path.read_bytes().partition(b"\n\n")[2])) == sum(layer.nbytes for layer in layers):
            return
    raise OSError("the file was cut short; the disk may be full")
