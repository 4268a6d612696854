"""From the numbers that DICOM files store to the values that they stand for."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array
from levelcrf.io.formats.common import reading
from levelcrf.io.formats.dicom_frames import DicomFrame, decode

AIR_HU = -1000
REAL_HU = (-1024, 3000)


def pixels(
    frames: Sequence[DicomFrame], slots: Sequence[tuple[int, int]], shape: tuple[int, ...], *, labels: bool
) -> Array:
    """The plans in their (channel, slice) slots, in real units. Colours add a last axis."""
    header = frames[0].header
    palette = header.get("PhotometricInterpretation") == "PALETTE COLOR" and not labels
    samples = 3 if palette else header.get("SamplesPerPixel", 1)
    data = np.zeros(shape if samples == 1 else (*shape, samples), np.int16)
    for index, stored in _decoded(frames):
        frame = frames[index]
        with reading(frame.path), np.errstate(invalid="ignore"):
            values = _colours(frame.header, stored) if palette else _real_values(frame, stored)
            if data.dtype == np.int16 and not np.array_equal(values.astype(np.int16), values):
                data = data.astype(np.float32)
            data[slots[index]] = values
    return data


def segments(
    path: Path, frames: Sequence[DicomFrame], places: Sequence[int], shape: tuple[int, ...]
) -> tuple[Array, list[str]]:
    """A SEG as one channel of segment numbers, and notes on its overlaps. There the smaller segment is kept."""
    parts, sizes = defaultdict(list), Counter[int]()
    for index, stored in _decoded(frames):
        frame = frames[index]
        inside = stored > frame.header.get("MaximumFractionalValue", 1) / 2
        parts[frame.segment].append((places[index], np.packbits(inside)))
        sizes[frame.segment] += int(np.count_nonzero(inside))
    data, lost = np.zeros(shape, np.int16), Counter[tuple[int, int]]()
    for number in sorted(parts, key=lambda number: (-sizes[number], number)):
        for place, packed in parts[number]:
            inside = np.unpackbits(packed, count=data[place].size).view(bool).reshape(shape[1:])
            for other, count in zip(*np.unique(data[place][inside], return_counts=True), strict=True):
                if other not in (0, number):
                    lost[int(other), number] += int(count)
            data[place][inside] = number
    for number in {loser for loser, _ in lost}:
        if not (data == number).any():
            raise InputError(
                f"{path}: other segments cover all of segment {number}, so one label map cannot hold them. Export "
                "only the segments that you need."
            )
    return data[None], [
        f"{path.name}: segments {loser} and {winner} overlap. The smaller, {winner}, gets {count:,} shared voxels."
        for (loser, winner), count in lost.items()
    ]


def _decoded(frames: Sequence[DicomFrame]) -> Iterator[tuple[int, Array]]:
    """Each frame's place in `frames` and its stored values. A file is decoded once."""
    by_file = defaultdict(list)
    for index, frame in enumerate(frames):
        by_file[frame.path].append(index)
    for path, own in by_file.items():
        first = frames[own[0]]
        with reading(path):
            samples = first.header.get("SamplesPerPixel", 1)
            stored = decode(path).reshape(-1, *first.size, *([samples] if samples > 1 else []))
            found = [(index, stored[frames[index].index]) for index in own]
        yield from found


def _colours(header: Any, stored: Array) -> Array:
    """A palette's colours in eight bits, as RGB pictures have them."""
    table = apply_color_lut(np.arange(2**header.BitsStored).astype(stored.dtype), header)[:, :3]
    return (table >> 8 if table.max() > 255 else table)[stored]


def _real_values(frame: DicomFrame, stored: Array) -> Array:
    header = frame.header
    if frame.segment:
        return stored
    if (mapping := _real_world_mapping(frame)) is None:
        if header.get("ModalityLUTSequence"):
            values = apply_modality_lut(stored.astype(np.int32), header).astype(np.float32)
        else:
            values = stored * np.float32(frame.slope) + np.float32(frame.intercept)
    elif "RealWorldValueLUTData" in mapping:
        table = np.array(mapping.RealWorldValueLUTData, np.float32, ndmin=1)
        values = table.take(stored.astype(int) - mapping.RealWorldValueFirstValueMapped, mode="clip")
    else:
        values = stored * np.float32(mapping.RealWorldValueSlope) + np.float32(mapping.RealWorldValueIntercept)
    if scaling := header.get("DoseGridScaling"):
        values = values * np.float32(scaling)
    for prefix in ("", "Float", "DoubleFloat"):
        if isinstance(padding := header.get(f"{prefix}PixelPaddingValue"), int | float):
            limit = header.get(f"{prefix}PixelPaddingRangeLimit")
            ends = np.array([padding, limit if isinstance(limit, int | float) else padding]).astype(stored.dtype)
            padded = (stored >= ends.min()) & (stored <= ends.max())
            if header.get("Modality") == "CT":
                # Some headers name a value that real tissue has too.
                values[padded & ((values < REAL_HU[0]) | (values > REAL_HU[1]))] = AIR_HU
            else:
                values[padded] = values.max() if frame.inverted else 0
    return values


def _real_world_mapping(frame: DicomFrame) -> Any:
    """The mapping that takes the place of the rescale tags, unless they give Hounsfield units or it is one of many."""
    *items, header = frame.holders("RealWorldValueMappingSequence")
    items = items or list(header.get("RealWorldValueMappingSequence") or ())
    if not items or frame.hounsfield:
        return None
    keywords = ("RealWorldValueSlope", "RealWorldValueIntercept", "RealWorldValueLUTData")
    if all(item.get(keyword) == items[0].get(keyword) for item in items for keyword in keywords):
        return items[0]
    if any("RescaleSlope" in holder for holder in frame.holders("PixelValueTransformationSequence")):
        return None
    raise InputError(f"{frame.path}: maps its values to several units. Convert it to NIfTI in the one that you need.")
