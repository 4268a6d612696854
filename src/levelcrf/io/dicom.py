"""DICOM: finding the series in a folder, and stacking its frames where they lie."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from levelcrf.errors import InputError
from levelcrf.io.formats import Image, check_size, format_of, listing, name_channels, reading, stem
from levelcrf.volume import Array

if TYPE_CHECKING:
    from levelcrf.io.dicom_frames import Frame

AIR_HU = -1000
REAL_HU = (-1024, 3000)
NOBODY = re.compile(
    r"(anon(ym(ous|i[sz]ed)?)?|none|null|unknown|na|no|removed|redacted|deidentified|patient|name|id|x+|0+)*"
)
"""What anonymisers write for every patient, less its punctuation."""


class SeveralSeries(InputError):
    """The user must choose a series. Each line of `series` is a valid choice."""

    def __init__(self, message: str, series: Sequence[str]) -> None:
        super().__init__(message)
        self.series = list(series)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.series)


def list_series(folder: Path) -> list[str]:
    """The image series in a folder, each as its number and description."""
    return list(_series([file for file in listing(folder) if format_of(file) == "dicom"], labels=False))


def patient_id(path: Path) -> str:
    """What tells the patient of a DICOM file or folder from others, or "". It is never to be shown."""
    header = first_header(path)
    return "" if header is None else patient_of(header)


def patient_of(header: Any) -> str:
    """The patient's ID with its issuer, or else the name."""
    for keyword in ("PatientID", "PatientName"):
        value = str(header.get(keyword) or "").strip(" ^")
        if not NOBODY.fullmatch(re.sub(r"[\W_]", "", value.casefold())):
            issuer = header.get("IssuerOfPatientID") if keyword == "PatientID" else None
            return f"{value}\\{issuer}" if issuer else value
    return ""


def first_header(path: Path) -> Any:
    """The header of a DICOM file, or of a folder's first. None if there is none that can be read."""
    try:
        files = listing(path) if path.is_dir() else [path]
        file = next((file for file in files if format_of(file) == "dicom"), None)
        if file is None:
            return None
        from levelcrf.io.dicom_frames import header_of

        return header_of(file)
    except InputError:
        return None


def read_dicom(path: Path, files: Sequence[Path], series: str | None, *, labels: bool = False) -> Image:
    """Read the one series among `files`, or the one chosen. Repeats of the same slices become channels."""
    from levelcrf.io.dicom_frames import stack

    frames = _choose(path, _series(files, labels), series)
    first = frames[0]
    if "MOSAIC" in first.image_type:
        raise InputError(f"{path}: the slices are packed as a Siemens mosaic. Convert them to NIfTI with dcm2niix.")
    grid, places, placed = stack(path, frames)
    layers: defaultdict[int, int] = defaultdict(int)
    slots = []
    for place in places:
        slots.append((0 if first.segment else layers[place], place))
        layers[place] += 1
    if not first.segment and len(set(layers.values())) > 1:
        raise InputError(f"{path}: some slices occur more often than others, so some are missing or repeated.")
    shape = (1 if first.segment else layers[0], *grid.shape)
    check_size(path, shape if shape[0] > 1 else grid.shape)
    data = _pixels(frames, slots, shape)
    colour = data.ndim == 5
    if first.header.get("PhotometricInterpretation") == "MONOCHROME1" and not labels:
        data = data.max() - (data - data.min())
    planes = list(np.moveaxis(data[0], 3, 0) if colour else data)
    name = stem(path) if series is None else first.description or series
    in_order = dict.fromkeys(frame.path for slot, frame in sorted(zip(slots, frames, strict=True), key=lambda x: x[0]))
    return Image(
        name_channels(name, planes, colour=colour),
        grid,
        "dicom",
        tuple(in_order),
        placed=placed,
        modality=str(first.header.get("Modality") or "").lower(),
        hounsfield=not colour and all(frame.hounsfield for frame in frames),
    )


def _series(files: Sequence[Path], labels: bool) -> dict[str, list[Frame]]:
    """Frames that can stack, in the order they were acquired, under a line that the user can choose them by."""
    from levelcrf.io.dicom_frames import frames_of

    frames = {frame.identity: frame for file in files for frame in frames_of(file)}.values()
    # Masks may lie among the slices of their scan, and a series may begin with the view that it was planned on.
    frames_wanted = [frame for frame in frames if bool(frame.segment) == labels] or list(frames)
    scanned = {frame.series for frame in frames_wanted if "LOCALIZER" not in frame.image_type}
    groups: list[list[Frame]] = []
    for frame in sorted(frames_wanted, key=lambda frame: frame.order):
        if "LOCALIZER" not in frame.image_type or frame.series not in scanned:
            group = next((group for group in groups if group[0].stacks_with(frame)), None)
            if group is None:
                groups.append(group := [])
            group.append(frame)
    titles = [f"{group[0].header.get('SeriesNumber') or 0}: {group[0].description or 'unnamed'}" for group in groups]
    return {
        title if titles.count(title) == 1 else f"{title} (part {titles[: index + 1].count(title)})": group
        for index, (title, group) in enumerate(zip(titles, groups, strict=True))
    }


def _choose(path: Path, found: dict[str, list[Frame]], series: str | None) -> list[Frame]:
    if not found:
        raise InputError(f"{path}: holds no DICOM image; reports, plans and RT structure sets are not read.")
    matches = [
        frames
        for title, frames in found.items()
        if series is None
        or series.strip().casefold()
        in (title.casefold(), title.partition(":")[0], frames[0].description.casefold(), frames[0].series)
    ]
    if len(matches) == 1:
        return matches[0]
    cause = "holds several series" if matches else f"has no series {series!r}"
    lines = "; ".join(f'"{title}" ({len(frames)} images)' for title, frames in found.items())
    raise SeveralSeries(f"{path}: {cause}. Choose from {lines}.", list(found))


def _pixels(frames: Sequence[Frame], slots: Sequence[tuple[int, int]], shape: tuple[int, ...]) -> Array:
    """Decode each file once, and put its frames in their (channel, slice) slots in real units."""
    from levelcrf.io.dicom_frames import decode

    by_file = defaultdict(list)
    for frame, slot in zip(frames, slots, strict=True):
        by_file[frame.path].append((frame, slot))
    samples = frames[0].header.get("SamplesPerPixel", 1)
    data = np.zeros(shape if samples == 1 else (*shape, samples), np.int16)
    for path, own in by_file.items():
        with reading(path):
            stored = decode(path).reshape(-1, *data.shape[2:])
            for frame, slot in own:
                values = _real_values(frame, stored[frame.index])
                if frame.segment:
                    values = np.where(values != 0, values, data[slot])
                if data.dtype == np.int16 and not np.array_equal(values.astype(np.int16), values):
                    data = data.astype(np.float32)
                data[slot] = values
    return data


def _real_values(frame: Frame, stored: Array) -> Array:
    header = frame.header
    if frame.segment:
        if header.SegmentationType == "LABELMAP":
            return stored
        return (stored > header.get("MaximumFractionalValue", 1) / 2) * np.int16(frame.segment)
    values = stored * np.float32(frame.slope) + np.float32(frame.intercept)
    if isinstance(padding := header.get("PixelPaddingValue"), int):
        limit = header.get("PixelPaddingRangeLimit")
        ends = np.array([padding, limit if isinstance(limit, int) else padding]).astype(stored.dtype)
        padded = (stored >= ends.min()) & (stored <= ends.max())
        if header.get("Modality") == "CT":
            # Some headers name a value that real tissue has too.
            values[padded & ((values < REAL_HU[0]) | (values > REAL_HU[1]))] = AIR_HU
        else:
            values[padded] = 0
    return values
