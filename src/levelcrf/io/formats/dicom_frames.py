"""The plans of DICOM files, single or enhanced, and the grid that they make."""

from __future__ import annotations

import gzip
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
import pydicom
from pydicom.uid import UID, ImplicitVRLittleEndian

from levelcrf.core.errors import InputError
from levelcrf.core.volume import UPRIGHT, Array, Grid
from levelcrf.io.formats.common import LPS, check_size, reading

SAME_SLICE = 0.01  # mm
ORDER = ("SeriesNumber", "EchoNumbers", "InstanceNumber")
NOT_ATTENUATION = re.compile(r"LOCALIZER|SCOUT|^MAT_|^EFF_ATOMIC|^ELECTRON_DENS|IODINE|Z_?EFF|PERFUSION")  # image types
CENTIMETRES = 3  # an ultrasound region's code for its unit
USUAL_VIEWS = (("LR", "PA"), ("LR", "FH"), ("PA", "FH"))
"""What lies to a picture's right and at its foot, in each plane: the usual side, and then its opposite."""
UNEVEN = 0.15  # of a step; positions are often rounded to a tenth of a millimetre


@dataclass(frozen=True, eq=False)
class DicomFrame:
    """One picture of a file. Geometry is in DICOM's LPS millimetres, and None where the file has none.

    Attributes
    ----------
    directions
        Shape (2, 3): the way that the row index runs, and then the column index.
    step
        What the header says lies between slices. It is believed only where positions cannot tell.
    segment
        In a DICOM SEG, the number of the segment that the frame shows. Otherwise 0.
    """

    path: Path
    header: Any
    index: int
    position: Array | None
    directions: Array | None
    spacing: Array | None
    step: float
    slope: float
    intercept: float
    segment: int
    series: str
    image_type: tuple[str, ...]

    @property
    def description(self) -> str:
        return str(self.header.get("SeriesDescription") or "").strip()

    @property
    def size(self) -> tuple[int, int]:
        return self.header.Rows, self.header.Columns

    @property
    def hounsfield(self) -> bool:
        """A CT names its unit unless it is HU."""
        header = self.header
        if header.get("Modality") != "CT" or "MONOCHROME" not in header.get("PhotometricInterpretation", ""):
            return False
        if any(NOT_ATTENUATION.search(word) for word in self.image_type):
            return False
        if tables := header.get("ModalityLUTSequence"):
            return tables[0].get("ModalityLUTType") == "HU"
        for holder in self.holders("PixelValueTransformationSequence"):
            if _numbers(holder.get("RescaleIntercept"), 1) is not None:
                unit = str(holder.get("RescaleType") or "").upper()
                return unit == "HU" if unit else "Secondary Capture" not in UID(header.get("SOPClassUID", "")).name
        return False

    @property
    def inverted(self) -> bool:
        """Whether high values are dark. A file that says so in both ways means it once."""
        header = self.header
        return (
            "MONOCHROME1" in header.get("PhotometricInterpretation", "")
            or header.get("PresentationLUTShape") == "INVERSE"
        )

    @property
    def at_detector(self) -> bool:
        """Whether the spacing is that of an X-ray's shadow, and not corrected to the patient."""
        corrected = self.header.get("PixelSpacing") or self.header.get("EstimatedRadiographicMagnificationFactor")
        return bool(self.header.get("ImagerPixelSpacing")) and not corrected

    def holders(self, sequence: str) -> list[Any]:
        return _holders(self.header, self.index, sequence)

    @property
    def identity(self) -> tuple[Any, ...]:
        """The same for two copies of a file. Some anonymisers give all slices one UID, so that is not enough."""
        place = self.path if self.position is None else tuple(self.position)
        return self.header.get("SOPInstanceUID"), self.order, place

    @property
    def order(self) -> tuple[Any, ...]:
        series, echo, instance = (_numbers(self.header.get(key), 1) for key in ORDER)
        return _first(series, 0), self.series, _first(echo, 0), _first(instance, 0), self.index

    def stacks_with(self, other: DicomFrame) -> bool:
        def alike(one: Array | None, two: Array | None) -> bool:
            return one is two if one is None or two is None else bool(np.abs(one - two).max() < 1e-3)

        same_kind = (self.series, self.size) == (other.series, other.size)
        return same_kind and alike(self.directions, other.directions) and alike(self.spacing, other.spacing)


def header_of(path: Path) -> Any:
    with reading(path):
        return _dataset(path, pixels=False)


def frames_of(path: Path) -> list[DicomFrame]:
    """A file's frames, from its header alone. A report or a plan has none."""
    with reading(path):
        header = _dataset(path, pixels=False)
        if not header.get("Rows") or not header.get("Columns"):
            kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
            if not kind or "Image Storage" in UID(kind).name:
                raise InputError(f"{path}: the DICOM file has no image in it; it may be truncated or damaged.")
            return []
        count = int(header.get("NumberOfFrames") or 1)
        check_size(path, (count, header.Rows, header.Columns))
        return [_frame(path, header, index) for index in range(count)]


def decode(path: Path) -> Array:
    """A file's stored values."""
    dataset = _dataset(path, pixels=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian  # the standard's default
    return dataset.pixel_array


def stack_frames(path: Path, frames: Sequence[DicomFrame]) -> tuple[Grid, list[int], bool]:
    """The plans' grid, each frame's slice in it, and whether the files said where it lies.

    The step between slices comes from their positions, so a tilted gantry gives a sheared grid. Only a DICOM SEG may
    leave slices out.
    """
    first = frames[0]
    if first.directions is None or first.spacing is None or any(frame.position is None for frame in frames):
        measured = first.spacing is not None and (first.step > 0 or len(frames) == 1)
        spacing = (first.step or 1.0, *first.spacing) if measured and first.spacing is not None else None
        numbers = np.diff([frame.order[3] for frame in frames])
        if len(set(numbers.tolist())) > 1:
            raise InputError(f"{path}: the slices have no positions, and their numbers show that some are missing.")
        return _unplaced(first, len(frames), spacing), list(range(len(frames))), False
    normal = np.cross(first.directions[1], first.directions[0])
    positions = np.array([frame.position for frame in frames])
    heights = positions @ normal
    levels = np.sort(heights)
    levels = levels[np.diff(levels, prepend=-np.inf) > SAME_SLICE]
    gaps = np.diff(levels)
    origin, step, count = positions[heights.argmin()], normal * (first.step or 1.0), 1
    if len(gaps):
        count = len(levels)
        if first.segment:
            whole = first.step > 0 and np.abs(gaps / first.step - np.rint(gaps / first.step)).max() < UNEVEN
            count = int(np.rint(gaps / (min(first.step, gaps.min()) if whole else gaps.min())).sum()) + 1
        step = (positions[heights.argmax()] - origin) / (count - 1)
    places = np.rint((heights - heights.min()) / (step @ normal)).astype(int)
    astray = np.linalg.norm(origin + places[:, None] * step - positions, axis=1).max()
    if astray > UNEVEN * np.linalg.norm(step) or len(set(places)) < len(levels):
        raise InputError(f"{path}: {_unevenness(levels)}")
    affine = np.eye(4)
    affine[:3] = np.column_stack([step, *(first.directions * first.spacing[:, None]), origin])
    return Grid((count, *first.size), LPS @ affine), places.tolist(), True


def _unplaced(frame: DicomFrame, count: int, spacing: Sequence[float] | None) -> Grid:
    """The grid of pictures with no positions: their pixels' shape, and the way round that the patient is in them."""
    grid = Grid.regular((count, *frame.size), spacing)
    affine = grid.affine.copy()
    aspect = frame.spacing if frame.spacing is not None else _numbers(frame.header.get("PixelAspectRatio"), 2)
    if spacing is None and aspect is not None and aspect.min() > 0:
        affine[:, 1:3] *= aspect / aspect.min()
    letters = [word[:1] for word in frame.header.get("PatientOrientation") or () if word]
    for usual in USUAL_VIEWS:
        for across, down in (letters, letters[::-1]) if len(letters) == 2 else ():
            if across in usual[0] and down in usual[1]:
                ways = UPRIGHT[:, 1:] * [1 if down == usual[1][0] else -1, 1 if across == usual[0][0] else -1]
                steps = np.linalg.norm(affine[:3, 1:3], axis=0)
                affine[:3, 1:3] = (ways if across == letters[0] else ways[:, ::-1]) * steps + 0.0
    return replace(grid, affine=affine)


def _other_spacing(header: Any, detector: Array | None) -> Array | None:
    """The spacing of a radiograph, a scanned film, a portal image or an ultrasound picture."""
    if detector is not None:
        return detector / (_first(_numbers(header.get("EstimatedRadiographicMagnificationFactor"), 1), 1) or 1)
    for keyword in ("NominalScannedPixelSpacing", "ImagePlanePixelSpacing"):
        if (spacing := _numbers(header.get(keyword), 2)) is not None:
            return spacing
    scales = {
        (round(abs(region.PhysicalDeltaY) * 10, 9), round(abs(region.PhysicalDeltaX) * 10, 9))
        for region in header.get("SequenceOfUltrasoundRegions") or ()
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == CENTIMETRES
    }
    return np.array(scales.pop()) if len(scales) == 1 else None


def _dataset(path: Path, *, pixels: bool) -> Any:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        return pydicom.dcmread(cast(BinaryIO, file), stop_before_pixels=not pixels, force=True)


def _unevenness(levels: Array) -> str:
    gaps = np.diff(levels)
    if len(gaps) == 0 or np.ptp(gaps) < UNEVEN * gaps.min():
        return "the slices do not lie in a straight line, so they cannot be stacked."
    widest = gaps.argmax()
    return (
        f"slices are missing or unevenly spaced: the step is {gaps.min():.3g} mm in places, but {gaps[widest]:.3g} mm "
        f"between the slices at {levels[widest]:.1f} and {levels[widest + 1]:.1f} mm. Export the whole series again."
    )


def _holders(header: Any, index: int, sequence: str) -> list[Any]:
    """An enhanced file keeps a value for the frame or for all frames; a classic one keeps it at the top."""
    own, shared = header.get("PerFrameFunctionalGroupsSequence"), header.get("SharedFunctionalGroupsSequence")
    groups = [*([own[index]] if own else []), *(shared or [])]
    return [*(item for group in groups for item in group.get(sequence) or ()), header]


def _frame(path: Path, header: Any, index: int) -> DicomFrame:
    own = header.get("PerFrameFunctionalGroupsSequence")

    def numbers(sequence: str, keyword: str, count: int = 1) -> Array | None:
        holders = _holders(header, index, sequence)
        return next((found for item in holders if (found := _numbers(item.get(keyword), count)) is not None), None)

    position = numbers("PlanePositionSequence", "ImagePositionPatient", 3)
    cosines = numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6)
    directions = cosines.reshape(2, 3)[::-1] if cosines is not None and cosines.any() else None
    spacing = numbers("PixelMeasuresSequence", "PixelSpacing", 2)
    if spacing is None or spacing.min() <= 0:
        spacing = _other_spacing(header, numbers("FramePixelDataPropertiesSequence", "ImagerPixelSpacing", 2))
    between = _first(numbers("PixelMeasuresSequence", "SpacingBetweenSlices"), 0)
    step = abs(between or _first(numbers("PixelMeasuresSequence", "SliceThickness"), 0))
    if index and not own and position is not None and directions is not None:
        # An older multi-frame file gives only its first frame's position.
        offsets = header.get("GridFrameOffsetVector")
        offset = float(offsets[index]) - float(offsets[0]) if offsets else index * (between or step)
        position = position + offset * np.cross(directions[1], directions[0]) if offset else None
    segment = _first(numbers("SegmentIdentificationSequence", "ReferencedSegmentNumber"), 1)
    return DicomFrame(
        path,
        header,
        index,
        position,
        directions,
        spacing if spacing is not None and spacing.min() > 0 else None,
        step,
        slope=_first(numbers("PixelValueTransformationSequence", "RescaleSlope"), 1) or 1,
        intercept=_first(numbers("PixelValueTransformationSequence", "RescaleIntercept"), 0),
        segment=int(segment) if "SegmentationType" in header else 0,
        series=str(header.get("SeriesInstanceUID", "")),
        image_type=tuple(header.get("ImageType") or ()),
    )


def _numbers(value: Any, count: int) -> Array | None:
    """An element's values, unless it is absent, empty or of the wrong length."""
    values = np.array([] if value is None or value == "" else value, float).ravel()
    return values if len(values) == count else None


def _first(values: Array | None, default: float) -> float:
    return default if values is None else float(values[0])
