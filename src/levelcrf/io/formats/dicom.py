"""DICOM: finding the series in a folder, and stacking its frames where they lie."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from levelcrf.core.errors import InputError
from levelcrf.io.formats.common import Image, check_size, format_of, listing, name_channels, stem

if TYPE_CHECKING:
    from levelcrf.io.formats.dicom_frames import DicomFrame

NOBODY = re.compile(
    r"(anon(ym(ous|i[sz]ed)?)?|none|null|unknown|na|no|removed|redacted|deidentified|patient|name|id|x|0)*"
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
    if not (number := _identifier(header, "PatientID")):
        return _identifier(header, "PatientName")
    return f"{number}\\{issuer}" if (issuer := header.get("IssuerOfPatientID")) else number


def check_same_study(mask: Path, scans: Sequence[Path]) -> None:
    """Refuse a DICOM SEG that by its header belongs to none of these DICOM files.

    Masks saved as plain image series pass, since the tools that write them make up a patient for each.
    """
    own = first_header(mask)
    if own is None or "SegmentationType" not in own:
        return
    causes = [_mismatch(own, header) for header in map(first_header, scans) if header is not None]
    if causes and all(causes):
        raise InputError(
            f"{mask}: the mask is of another {causes[0]} than the scan in {scans[0].parent}. Use the scan that it was "
            "drawn on, or convert the mask to NRRD if the two do belong together."
        )


def _mismatch(one: Any, other: Any) -> str:
    for keyword in ("PatientID", "PatientName"):
        if all(values := {_identifier(header, keyword).casefold() for header in (one, other)}):
            if len(values) > 1:
                return "patient"
            break
    frames = {header.get("FrameOfReferenceUID") for header in (one, other)}
    return "frame of reference" if all(frames) and len(frames) > 1 else ""


def _identifier(header: Any, keyword: str) -> str:
    value = str(header.get(keyword) or "").strip(" ^")
    return "" if NOBODY.fullmatch(re.sub(r"[\W_]", "", value.casefold())) else value


def first_header(path: Path) -> Any:
    """The header of a DICOM file, or of a folder's first. None if there is none that can be read."""
    try:
        files = listing(path) if path.is_dir() else [path]
        file = next((file for file in files if format_of(file) == "dicom"), None)
        if file is None:
            return None
        from levelcrf.io.formats.dicom_frames import header_of

        return header_of(file)
    except InputError:
        return None


def read_dicom(path: Path, files: Sequence[Path], series: str | None, *, labels: bool = False) -> Image:
    """Read the one series among `files`, or the one chosen. Repeats of the same slices become channels."""
    from levelcrf.io.formats.dicom_frames import stack_frames
    from levelcrf.io.formats.dicom_values import pixels, segments

    frames = _choose(path, _series(files, labels), series)
    first = frames[0]
    if first.segment and not labels and path.is_dir() and any(entry.is_dir() for entry in listing(path)):
        raise InputError(f"{path}: its only DICOM image is the segmentation {first.path.name}. Give the scan's folder.")
    if "MOSAIC" in first.image_type:
        raise InputError(f"{path}: the slices are packed as a Siemens mosaic. Convert them to NIfTI with dcm2niix.")
    grid, places, placed = stack_frames(path, frames)
    layers: defaultdict[int, int] = defaultdict(int)
    slots = []
    for place in places:
        slots.append((0 if first.segment else layers[place], place))
        layers[place] += 1
    if not first.segment and len(set(layers.values())) > 1:
        raise InputError(f"{path}: some slices occur more often than others, so some are missing or repeated.")
    shape = (1 if first.segment else layers[0], *grid.shape)
    check_size(path, shape if shape[0] > 1 else grid.shape)
    notes = (
        []
        if placed or not first.at_detector
        else [f"{path.name} gives its spacing at the detector, so lengths are magnified."]
    )
    if first.segment and first.header.SegmentationType != "LABELMAP":
        data, notes = segments(path, frames, places, grid.shape)
    else:
        data = pixels(frames, slots, shape, labels=labels)
    colour = data.ndim == 5
    if colour and len(data) > 1:
        raise InputError(f"{path}: holds several colour pictures of each slice. Export one run of them.")
    hounsfield = all(frame.hounsfield for frame in frames)
    if first.inverted and not (labels or colour or hounsfield):
        data = data.max() - (data - data.min())
    planes = list(np.moveaxis(data[0], 3, 0) if colour else data)
    name = stem(path) if series is None else first.description or series
    in_order = dict.fromkeys(frame.path for slot, frame in sorted(zip(slots, frames, strict=True), key=lambda x: x[0]))
    return Image(
        name_channels(name, planes, colour=colour),
        grid,
        "dicom",
        tuple(in_order),
        tuple(notes),
        placed=placed,
        modality=str(first.header.get("Modality") or "").lower(),
        hounsfield=hounsfield,
        nominal=not placed and "PixelSpacing" not in first.header,
        lossy=not first.segment and first.header.get("LossyImageCompression") == "01",
    )


def _series(files: Sequence[Path], labels: bool) -> dict[str, list[DicomFrame]]:
    """Frames that can stack_frames, in the order they were acquired, under a line that the user can choose them by."""
    from levelcrf.io.formats.dicom_frames import frames_of

    frames = {frame.identity: frame for file in files for frame in frames_of(file)}.values()
    # Masks may lie among the slices of their scan, and a series may begin with the view that it was planned on.
    frames_wanted = [frame for frame in frames if bool(frame.segment) == labels] or list(frames)
    scanned = {frame.series for frame in frames_wanted if "LOCALIZER" not in frame.image_type}
    groups: list[list[DicomFrame]] = []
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


def _choose(path: Path, found: dict[str, list[DicomFrame]], series: str | None) -> list[DicomFrame]:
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
