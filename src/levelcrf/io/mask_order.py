"""Which way round a mask with no position lies on its scan."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from levelcrf.core.case import Source
from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array
from levelcrf.io.formats.common import PICTURES, Image, stem
from levelcrf.io.formats.orientation import as_shown, orientation_of
from levelcrf.io.layouts.names import LABEL_WORD, SEPARATORS, slice_numbers


def arranged(path: Path, data: Array, mask: Image, scan: Source) -> Array:
    """The mask's slices, rows and columns in the order that the scan's were read in."""
    if scan.format in PICTURES and scan.files:
        return _turned(path, data, mask, scan)
    if scan.format == "dicom" and scan.files and data.shape == scan.grid.shape and len(data) > 1:
        options = [data[np.argsort(places)] for places in _slice_orders(mask, scan)]
        if not options or any(not np.array_equal(options[0], other) for other in options[1:]):
            raise InputError(
                f"{path}: the mask has no positions, and the names, instance numbers and positions of the slices in "
                f"{scan.files[0].parent} give different orders. Save a picture for each slice under its DICOM file's "
                "name, or save the mask as NIfTI or NRRD."
            )
        return options[0]
    return data


def _turned(path: Path, data: Array, mask: Image, scan: Source) -> Array:
    """A mask with no orientation of its own may have been drawn on the scan as it is shown or as it is stored."""
    orientation = orientation_of(scan.files[0])
    if orientation in (None, 1) or (mask.format in PICTURES and orientation_of(mask.files[0])):
        return data
    turned = as_shown(data, orientation)
    if turned.shape == data.shape == scan.grid.shape and not np.array_equal(turned, data):
        raise InputError(
            f"{path}: {scan.files[0].name} is turned or mirrored by its orientation tag and the mask has no such tag, "
            "so it could lie either way. Give the mask the same tag, or save both without one."
        )
    return data if data.shape == scan.grid.shape else turned


def _slice_orders(mask: Image, scan: Source) -> list[list[int]]:
    """Each plausible pairing, as the scan's slice for each of the mask's."""
    from levelcrf.io.formats.dicom_frames import frames_of, stack_frames

    count = scan.grid.shape[0]
    by_position, files = list(range(count)), scan.files[:count]  # repeats of the slices come after
    frames = [frame for file in files for frame in frames_of(file)]
    if len(frames) > len(files):
        as_stored = list(dict.fromkeys(stack_frames(files[0], frames)[1]))
        return [as_stored, by_position] if len(as_stored) == count else []
    instances = [int(frame.order[3]) for frame in frames]
    numberings = [numbers for numbers in (instances, slice_numbers(files)) if len(set(numbers)) == count]
    ranked = [np.argsort(numbers).tolist() for numbers in numberings]
    if len(mask.files) != count:
        return [by_position, *ranked[:1]]
    names, own = _bare_names(files), _bare_names(mask.files)
    if len(set(names)) == count and set(names) == set(own):
        return [[names.index(name) for name in own]]
    wanted = set(slice_numbers(mask.files))
    same = [order for order, numbers in zip(ranked, numberings, strict=True) if set(numbers) == wanted]
    return same or (ranked if len(ranked) > 1 else [by_position, *ranked])


def _bare_names(files: Sequence[Path]) -> list[str]:
    """`IM1` for `IM1.dcm`, `IM1_mask.png` and `IM1.dcm.png`."""
    return [stem(Path(LABEL_WORD.sub("", stem(file)).strip(SEPARATORS))).lower() for file in files]
