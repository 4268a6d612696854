"""What every reader shares: telling formats apart, the size limit, and the form of the result."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import numpy as np

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array, Grid, Volume

MAX_VOXELS = 1_000_000_000
"""In one file or series, over all its channels."""

FORMATS = {
    # nibabel reads the older research formats through the same interface as NIfTI.
    **dict.fromkeys((".nii.gz", ".nii", ".hdr", ".mgz", ".mgh", ".mnc", ".par", ".head"), "nifti"),
    **dict.fromkeys((".nrrd", ".nhdr"), "nrrd"),
    **dict.fromkeys((".mha", ".mhd"), "metaimage"),
    **dict.fromkeys((".dcm", ".dcm.gz", ".dicom", ".ima"), "dicom"),
    **dict.fromkeys((".ome.tif", ".ome.tiff", ".tif", ".tiff"), "tiff"),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp"), "png"),
}
PICTURES = ("png", "tiff")
COLOUR_NAMES = ("red", "green", "blue")
LPS = np.diag([-1.0, -1, 1, 1])
"""Turns an affine of DICOM or ITK into ours, and back."""
MILLIMETRES = {
    unit: length
    for length, units in {
        1000: "m meter meters metre metres",
        25.4: "in inch inches",
        10: "cm centimeter centimeters centimetre centimetres",
        1: "mm millimeter millimeters millimetre millimetres",
        1e-3: "um µm μm \\u00b5m micron microns micrometer micrometers micrometre micrometres",
        1e-6: "nm nanometer nanometers nanometre nanometres",
        1e-7: "å \\u00c5 angstrom",
    }.items()
    for unit in units.split()
}
"""In each unit of length, by its name in lower case."""


def nrrd_fields(path: Path) -> dict[str, str]:
    """Both the format's own fields and the key-value pairs."""
    with path.open("rb") as file:
        lines = [line.decode(errors="replace") for line in takewhile(bytes.strip, file)]
    pairs = (line.partition(":") for line in lines[1:] if not line.startswith("#"))
    return {key: value.removeprefix("=").strip() for key, _, value in pairs}


@dataclass(frozen=True, eq=False)
class Image:
    """What one file or series holds, in its stored axis order.

    Attributes
    ----------
    channels
        Colours are "red", "green" and "blue", and the steps of a fourth axis "0", "1" and so on. A lone channel
        bears the file's name.
    files
        A series is in slice order.
    placed
        Whether the file says where it lies in the patient. A picture does not.
    modality
        As in DICOM, in lower case: "ct", "mr", "pt", "us". Empty if the header does not say.
    hounsfield
        Whether the header makes it certain that the values are Hounsfield units.
    nominal
        Whether the spacing is one that a user may know better, such as dots an inch or a detector's pitch.
    lossy
        Whether compression has changed the values.
    """

    channels: dict[str, Array]
    grid: Grid
    format: str
    files: tuple[Path, ...]
    notes: tuple[str, ...] = ()
    placed: bool = True
    modality: str = ""
    hounsfield: bool = False
    nominal: bool = False
    lossy: bool = False


def extension(path: Path) -> str:
    """The image format's extension in lower case, or "" if it has none."""
    return next((suffix for suffix in FORMATS if path.name.lower().endswith(suffix)), "")


def stem(path: Path) -> str:
    """The name less its format's extension."""
    return path.name[: len(path.name) - len(extension(path))]


def format_of(path: Path) -> str | None:
    """The image format of a file, if any. DICOM often has no extension, and is known by its signature."""
    if suffix := extension(path):
        return FORMATS[suffix]
    if path.name.upper() == "DICOMDIR" or not path.is_file():
        return None
    with reading(path), path.open("rb") as file:
        return "dicom" if file.read(132)[128:] == b"DICM" else None


def in_number_order(paths: Iterable[Path]) -> list[Path]:
    """Sorted so that slice 2 comes before slice 10."""
    return sorted(paths, key=lambda path: (re.sub(r"\d+", lambda run: run[0].zfill(20), path.name.lower()), path))


def receipt_path(mask: Path) -> Path:
    """Where a batch keeps its record of a mask that it wrote."""
    return mask.parent / ".levelcrf" / f"{mask.name}.json"


def listing(folder: Path, *, outputs: bool = False) -> list[Path]:
    """A folder's contents, less what operating systems leave in it and, unless asked for, the masks that we wrote."""
    with reading(folder):
        paths = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX", "~$"))]
        if not outputs and paths and receipt_path(paths[0]).parent.is_dir():
            paths = [path for path in paths if not os.path.lexists(receipt_path(path))]
    return in_number_order(paths)


def check_size(path: Path, shape: Sequence[int]) -> None:
    """Refuse a scan by the shape in its header, before any memory is taken."""
    sizes = [int(size) for size in shape]
    if min(sizes, default=0) < 1:
        raise InputError(f"{path}: the image is empty.")
    if math.prod(sizes) > MAX_VOXELS:
        raise InputError(
            f"{path}: the scan is too large: {' x '.join(map(str, sizes))} is over the size limit of "
            f"{MAX_VOXELS:,} voxels. Crop it or lower its resolution."
        )


def name_channels(name: str, planes: Sequence[Array], *, colour: bool = False) -> dict[str, Array]:
    """Name the arrays of one file. Grey that was saved as colour is one channel, and what is transparent is black."""
    if colour and len(planes) in (2, 4) and is_alpha(planes[-1]):
        planes = opaque(planes)
    colour = colour and len(planes) == 3
    if colour and all(np.array_equal(planes[0], plane) for plane in planes[1:]):
        planes = planes[:1]
    if len(planes) == 1:
        return {name.lower(): planes[0]}
    return dict(zip(COLOUR_NAMES if colour else map(str, range(len(planes))), planes, strict=True))


def is_alpha(plane: Array) -> bool:
    """Whether a last sample is transparency. Libraries call any fourth sample so, and only its values can tell."""
    if plane.dtype.kind == "u" and plane.min() == plane.max():
        return True
    solid = np.count_nonzero(plane == 1) if plane.dtype.kind == "f" else np.count_nonzero(plane == plane.max())
    full = plane.max() == 1 if plane.dtype.kind == "f" else plane.max() in (255, 65535)
    return bool(full and solid + np.count_nonzero(plane == 0) > 0.9 * plane.size and solid > 0.01 * plane.size)


def opaque(planes: Sequence[Array], *, labels: bool = False) -> list[Array]:
    """The colours less their last plane, the alpha, and zero where they cannot be seen."""
    *colours, alpha = planes
    seen = alpha > 0
    if seen.all():
        return colours
    if not seen.any():
        # Some writers leave the alpha empty.
        return colours if any(np.ptp(plane) for plane in colours) else [plane * seen for plane in colours]
    if labels and not any(np.ptp(plane[seen]) for plane in colours):
        seen = alpha > alpha.max() / 2  # one brush, whose soft edge is in the alpha
        if not any(plane[seen].any() for plane in colours):
            return [seen * np.uint8(255)]
    return [plane * seen for plane in colours]


def reversed_axes(volume: Volume) -> Volume:
    """Swap between NIfTI's order of axes (column, row, slice) and that of all other formats (slice, row, column)."""
    grid = volume.grid
    return Volume(volume.data.T, Grid(grid.shape[::-1], grid.affine[:, [2, 1, 0, 3]], grid.measured))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a library raises on a bad file into one message that names the file."""
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{error.filename or path}: cannot be opened ({error.strerror or error}).") from error
    except ImportError as error:
        raise InputError(f"{path}: reading it needs a package that is not installed ({error}).") from error
    except MemoryError as error:
        raise InputError(f"{path}: there is not enough memory to read it.") from error
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[-1].strip()[:160]
        raise InputError(f"{path}: cannot be read; it may be truncated or damaged ({cause}).") from error
