"""NRRD and MetaImage, through SimpleITK."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from levelcrf.io.formats import FORMATS, LPS, Image, check_size, extension, name_channels, stem
from levelcrf.volume import Grid, Volume

if TYPE_CHECKING:
    from levelcrf.structure import Structure

_turn = threading.RLock()


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """For every use of ITK. It makes its globals on first use, with no lock, and two threads doing so crash."""
    with _turn:
        yield


@one_at_a_time()
def read_itk(path: Path) -> Image:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    size, components = reader.GetSize(), reader.GetNumberOfComponents()
    check_size(path, (*size, components) if components > 1 else size)
    axes = min(len(size), 3)
    affine = np.eye(4)
    affine[:axes, :axes] = (np.reshape(reader.GetDirection(), (len(size), -1)) * reader.GetSpacing())[:axes, :axes]
    affine[:axes, 3] = reader.GetOrigin()[:axes]
    # ITK makes up a position and a spacing for a file that has neither, such as a bare array saved as NRRD.
    kind = FORMATS[extension(path)]
    placed = kind != "nrrd" or reader.HasMetaDataKey("NRRD_space") or not np.array_equal(affine, np.eye(4))
    grid = Grid((*size, 1)[2::-1], (LPS @ affine)[:, [2, 1, 0, 3]], measured=placed)
    data = sitk.GetArrayFromImage(reader.Execute()).reshape(-1, *grid.shape, components)
    planes = [step[..., component] for step in data for component in range(components)]
    colour = components == 3 and data.dtype == np.uint8
    return Image(name_channels(stem(path), planes, colour=colour), grid, kind, (path,), placed=placed)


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
def write_nrrd(path: Path, labels: Volume, structures: Sequence["Structure"]) -> None:
    """Write a label map, with names and colours in the fields that 3D Slicer reads."""
    image = to_itk(labels)
    for index, structure in enumerate(structures):
        fields = {
            "ID": f"Segment_{structure.label}",
            "Name": " ".join(structure.name.split()),
            "Color": " ".join(f"{part / 255:.4f}" for part in bytes.fromhex(structure.colour[1:])),
            "LabelValue": str(structure.label),
            "Layer": "0",
        }
        for key, value in fields.items():
            image.SetMetaData(f"Segment{index}_{key}", value)
    try:
        sitk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
    except RuntimeError as error:
        raise OSError(str(error).splitlines()[-1]) from error
