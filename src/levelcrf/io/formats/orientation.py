"""The Orientation tag, which TIFF and EXIF share."""

from pathlib import Path

from levelcrf.core.volume import Array
from levelcrf.io.formats.common import format_of, reading

ORIENTATION = 274


def orientation_of(path: Path) -> int | None:
    """A picture's tag, if it has one."""
    import PIL.Image
    import tifffile

    with reading(path):
        if format_of(path) == "tiff":
            with tifffile.TiffFile(path) as tiff:
                value = tiff.pages.first.tags.valueof(ORIENTATION)
        else:
            with PIL.Image.open(path) as picture:
                value = picture.getexif().get(ORIENTATION)
    return int(value) if isinstance(value, int) and 1 <= value <= 8 else None


def as_shown(data: Array, orientation: int | None) -> Array:
    """Turn the last two axes as a viewer would."""
    if orientation in (5, 6, 7, 8):
        data = data.swapaxes(-1, -2)
    return data[..., :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
