"""Writing a label map as a DICOM Segmentation that refers to the slices of its scan."""

import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from levelcrf.core.errors import InputError
from levelcrf.core.segment import Segment, innermost
from levelcrf.core.volume import Volume
from levelcrf.io.formats.dicom_frames import DicomFrame, frames_of, stack_frames

TISSUE = Code("85756007", "SCT", "Tissue")
ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
# The standard wants these copied from the scan even when empty, and anonymisers often remove them.
COPIED = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("StudyID", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName"),
)


def write_seg(
    path: Path, labels: Volume, files: Sequence[Path], structures: Sequence[Segment], about: str = ""
) -> None:
    """Write one binary segment for each structure, and for any other value in `labels`, in order of value.

    Structures that overlap give segments that do.
    """
    frames = [frame for file in files for frame in frames_of(file)]
    grid, places, placed = stack_frames(files[0].parent, frames)
    if not placed:
        raise InputError(f"{files[0]}: the slices have no positions, so a DICOM SEG cannot refer to them.")
    if not grid.matches(labels.grid):
        raise InputError(f"{files[0].parent}: the DICOM files have changed since they were read.")
    if len(files) > 1:
        frames, places = frames[: grid.shape[0]], places[: grid.shape[0]]  # repeats of the slices come after
    others = {*np.unique(labels.data).tolist()} - {0, *innermost(structures)}
    parts = [*((one.label, one) for one in structures), *((value, None) for value in others)] or [(1, None)]
    parts.sort(key=lambda part: part[0])
    pixels = labels.data[places]
    if any(structure.shared for structure in structures):
        pixels = np.stack([one.inside(pixels) if one else pixels == value for value, one in parts], axis=-1)
    else:
        pixels = np.searchsorted([0, *(value for value, _ in parts)], np.arange(parts[-1][0] + 1)).astype(pixels.dtype)[
            pixels
        ]
    release = version("napari-levelcrf")
    try:
        with warnings.catch_warnings(action="ignore"):  # they are of the scan's own header, and may quote a name
            segmentation = highdicom.seg.Segmentation(
                source_images=_sources(frames),
                pixel_array=pixels,
                segmentation_type="BINARY",
                segment_descriptions=[_segment(number, *part, release) for number, part in enumerate(parts, 1)],
                series_instance_uid=generate_uid(),
                series_number=900,
                sop_instance_uid=generate_uid(),
                instance_number=1,
                manufacturer="napari-levelcrf",
                manufacturer_model_name="Level-set CRF",
                software_versions=release,
                device_serial_number="0",
                series_description=about or "Level-set CRF, for research only",
                pixel_measures=_measures(labels),
                specific_character_set="ISO_IR 192",
            )
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{files[0]}: a DICOM SEG cannot be made for this series ({error}).") from error
    segmentation.save_as(path)


def _sources(frames: Sequence[DicomFrame]) -> list[Any]:
    headers = list({frame.path: frame.header for frame in frames}.values())
    for header in headers:
        header.decode()
        for keyword in COPIED:
            header.setdefault(keyword, "")
        # Without one, the segmentation could state no positions.
        if not header.get("FrameOfReferenceUID"):
            header.FrameOfReferenceUID = generate_uid(entropy_srcs=[frames[0].series])
    return headers


def _measures(labels: Volume) -> Any:
    """The step comes from the slices' positions, which is what a reader needs to fill in the empty slices."""
    _, rows, columns = labels.grid.spacing
    step = round(labels.grid.voxel_volume / rows / columns, 6)
    return highdicom.PixelMeasuresSequence((rows, columns), slice_thickness=step, spacing_between_slices=step)


def _segment(number: int, value: int, structure: Segment | None, release: str) -> Any:
    name = f"label {value}" if structure is None else " ".join(structure.name.replace("\\", "/").split())
    colour = None if structure is None else highdicom.color.CIELabColor.from_rgb(*bytes.fromhex(structure.colour[1:]))
    return highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=name[:64],
        segmented_property_category=TISSUE,
        segmented_property_type=TISSUE,
        algorithm_type="SEMIAUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            "Level-set CRF", ARTIFICIAL_INTELLIGENCE, release
        ),
        display_color=colour,
    )
