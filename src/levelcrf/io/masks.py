"""Reading masks onto a scan's grid, and writing them back on the grid of its files."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from levelcrf.case import Source
from levelcrf.errors import InputError
from levelcrf.io.atomic import atomic
from levelcrf.io.formats import COLOUR_NAMES, PICTURES, Image, extension, format_of, listing, reading, reversed_axes
from levelcrf.io.images import read_stored
from levelcrf.io.nrrd_header import nrrd_fields
from levelcrf.volume import Array, Grid, Volume

if TYPE_CHECKING:
    from levelcrf.structure import Structure

MASK_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".tif", ".tiff", ".png", ".dcm")


def read_mask(path: str | Path, grid: Grid, *sources: Source) -> Array:
    """A mask's whole numbers on `grid`, whatever its format and stored order.

    `sources` are the scans that it may have been drawn on, the likeliest first. They tell how to lay a mask that has
    no position of its own, such as a PNG; without them it is laid on `grid` as stored.
    """
    path = Path(path)
    image = read_stored(path, labels=True)
    mask = Volume(_label_values(path, image), image.grid)
    scans = sources or (Source(grid, "", ()),)
    for scan in scans:
        if (laid := _voxel_for_voxel(mask, image, scan)) is not None:
            return laid.on(grid, labels=True, fill=0).data
    if image.placed and any(_nested(mask.grid, scan.grid) for scan in scans):
        labels = mask.on(grid, labels=True, fill=0).data
        if labels.any() or not mask.data.any():
            return labels
    raise InputError(
        f"{path}: the mask is in another space than its image. The mask has {_describe(mask.grid, image.placed)}; "
        f"the image has {_describe(scans[0].grid, image.placed)}."
    )


def segment_names(path: str | Path) -> dict[int, str]:
    """The name of each label value in a 3D Slicer NRRD or a DICOM SEG. A bad file is left to fail when it is read."""
    path, names = Path(path), {}
    with suppress(InputError), reading(path):
        if format_of(path) == "nrrd":
            fields = nrrd_fields(path)
            for key, name in fields.items():
                if found := re.fullmatch(r"Segment(\d+)_Name", key):
                    names[int(fields.get(f"Segment{found[1]}_LabelValue", int(found[1]) + 1))] = name
        for file in listing(path, outputs=True) if path.is_dir() else [path]:
            if format_of(file) == "dicom":
                from levelcrf.io.dicom_frames import header_of

                for segment in header_of(file).get("SegmentSequence") or ():
                    names[int(segment.SegmentNumber)] = str(segment.get("SegmentLabel") or "")
    return {value: name for value, name in names.items() if value and name}


def mask_suffix(source: Source | None) -> str:
    """The extension that a scan's mask gets by default: pictures stay pictures."""
    if source is None or source.format not in PICTURES:
        return ".nii.gz"
    return ".png" if source.format == "png" and source.grid.planar else ".tif"


def write_mask(path: str | Path, labels: Volume, source: Source | None, structures: Sequence[Structure] = ()) -> None:
    """Write a label map on its source's own grid, in the format that the extension names. No input is replaced."""
    path = Path(path)
    suffix = ".tif" if extension(path).startswith(".ome") else extension(path)
    if suffix not in MASK_SUFFIXES:
        raise InputError(f"{path}: a mask is saved as one of {', '.join(MASK_SUFFIXES)}.")
    source = source or Source(labels.grid, "", ())
    if path.exists() and any(
        own.exists() and (own.samefile(path) or own.samefile(path.parent)) for own in (*source.inputs, *source.files)
    ):
        raise InputError(f"{path}: this is one of the case's own files, and is not overwritten. Choose another name.")
    labels = Volume(_smallest_type(labels.data), labels.grid).on(source.grid, labels=True, fill=0)
    stack = reversed_axes(labels) if source.format == "nifti" else labels
    if suffix == ".png" and not stack.grid.planar:
        raise InputError(f"{path}: a PNG holds one slice. Save a volume as .tif, .nii.gz or .nrrd.")
    if suffix == ".dcm" and source.format != "dicom":
        raise InputError(f"{path}: a DICOM SEG refers to DICOM slices, and this scan was not read from DICOM.")
    with atomic(path) as draft:
        if suffix in (".nii", ".nii.gz"):
            from levelcrf.io.nifti import write_nifti

            like = source.files[0] if source.format == "nifti" and source.files else None
            write_nifti(draft, reversed_axes(stack) if source.format else labels, like)
        elif suffix == ".nrrd":
            from levelcrf.io.itk import write_nrrd

            write_nrrd(draft, stack, structures)
        elif suffix == ".dcm":
            from levelcrf.io.dicom_seg import write_seg

            write_seg(draft, labels, source.files, structures)
        elif suffix == ".png":
            from levelcrf.io.pictures import write_png

            write_png(draft, stack.data.squeeze(stack.grid.shape.index(1)))
        else:
            from levelcrf.io.pictures import write_tiff

            write_tiff(draft, stack, placed=source.placed and source.grid.measured)


def _label_values(path: Path, image: Image) -> Array:
    planes = list(image.channels.values())
    if tuple(image.channels) == COLOUR_NAMES:
        painted = np.any(planes, axis=0)
        if any(np.ptp(plane[painted]) for plane in planes):
            raise InputError(f"{path}: the mask is in several colours. Save it with one whole number for each label.")
        return painted.view(np.uint8)
    if len(planes) > 1:
        raise InputError(f"{path}: the mask has {len(planes)} channels. Save it as one label map.")
    data = planes[0]
    if data.dtype.kind == "f":
        data = np.nan_to_num(data, posinf=0, neginf=0)
        whole = np.rint(data)
        # NIfTI's scale factors leave whole numbers a little off.
        if (error := np.abs(data - whole)).max() > 0.02:
            example = data.flat[error.argmax()]
            raise InputError(f"{path}: a mask holds whole numbers, but this has values such as {example:.3g}.")
        data = whole
    return _smallest_type(data)


def _smallest_type(labels: Array) -> Array:
    if labels.dtype == np.uint8:
        return labels
    kind = np.result_type(np.min_scalar_type(int(labels.min())), np.min_scalar_type(int(labels.max())))
    return labels.astype(kind, copy=False)


def _voxel_for_voxel(mask: Volume, image: Image, scan: Source) -> Volume | None:
    """The mask on the scan's grid, if it has one voxel for each of the scan's."""
    if image.placed:
        # Tools round a header, or square up a slightly sheared one, which moves no voxel into another's place.
        matrix = scan.grid.to(mask.grid)
        snapped = Grid(scan.grid.shape, mask.grid.affine @ np.rint(matrix))
        drift = np.abs((matrix - np.rint(matrix)) @ _corners(scan.grid)).max()
        if drift < 0.5 and snapped.voxel_volume > 0 and _same_voxels(snapped, mask.grid):
            return Volume(mask.on(snapped, labels=True).data, scan.grid)
        if scan.placed and scan.grid.measured:
            return None
    orders = [mask.data.T if (image.format == "nifti") != (scan.format == "nifti") else mask.data]
    if not scan.format:
        orders.append(orders[0].T)
    for data in orders:
        if data.shape == scan.grid.shape:
            return Volume(data, scan.grid)
    return None


def _same_voxels(one: Grid, other: Grid) -> bool:
    ends = [np.sort(corners, axis=1) for corners in (one.to(other) @ _corners(one), _corners(other))]
    return sorted(one.shape) == sorted(other.shape) and np.allclose(ends[0], ends[1], atol=1e-3)


def _nested(mask: Grid, scan: Grid) -> bool:
    """Whether one lies within the other, as after cropping or resampling.

    A mask with the scan's shape but another position is no such thing: its header was lost or belongs elsewhere.
    """
    slack = max(*mask.spacing, *scan.spacing)

    def within(inner: Grid, outer: Grid) -> bool:
        places = (inner.to(outer) @ _corners(inner))[:3].T
        beyond = np.maximum(-places, places - np.subtract(outer.shape, 1))
        return bool((beyond * outer.spacing <= slack).all())

    return sorted(mask.shape) != sorted(scan.shape) and (within(mask, scan) or within(scan, mask))


def _corners(grid: Grid) -> Array:
    """The indices of the eight corner voxels, as homogeneous columns."""
    return np.array(list(product(*((0, size - 1) for size in grid.shape), [1]))).T


def _describe(grid: Grid, placed: bool) -> str:
    text = f"{' x '.join(map(str, grid.shape))} voxels"
    if not placed:
        return text
    centre = (grid.affine @ _corners(grid)).mean(axis=1)[:3]
    steps = " x ".join(f"{step:.3g}" for step in grid.spacing)
    return f"{text} of {steps} mm, centred at ({', '.join(f'{place:.1f}' for place in centre)})"
