"""Reading masks onto a scan's grid, and writing them back on the grid of its files."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np

from levelcrf.core.case import Source
from levelcrf.core.errors import UNLIKE_TRAINING, InputError
from levelcrf.core.segment import Segment
from levelcrf.core.volume import Array, Grid, Volume
from levelcrf.io.atomic import atomic
from levelcrf.io.formats.common import (
    PICTURES,
    Image,
    extension,
    format_of,
    listing,
    nrrd_fields,
    reading,
    reversed_axes,
)
from levelcrf.io.formats.dicom import check_same_study
from levelcrf.io.images import read_stored
from levelcrf.io.mask_order import arranged
from levelcrf.io.mask_values import label_values, smallest_type
from levelcrf.io.placement import as_filed, in_itk, squared

CAUTION = f"WARNING: the scan is {UNLIKE_TRAINING}"
MASK_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".tif", ".tiff", ".png", ".dcm")


def read_mask(path: str | Path, grid: Grid, *sources: Source) -> Array:
    """A mask's whole numbers on `grid`, whatever its format and stored order.

    `sources` are the scans that it may have been drawn on, the likeliest first. They tell how to lay a mask that has
    no position of its own, such as a PNG; without them it is laid on `grid` as stored.
    """
    return read_labels(path, grid, *sources)[0]


def read_labels(path: str | Path, grid: Grid, *sources: Source) -> tuple[Array, tuple[str, ...]]:
    """What `read_mask` gives, and the notes on it that the user should hear."""
    path = Path(path)
    image = read_stored(path, labels=True)
    mask = Volume(label_values(path, image), image.grid)
    scans = sources or (Source(grid, "", ()),)
    if image.format == "dicom":
        check_same_study(image.files[0], [file for scan in scans if scan.format == "dicom" for file in scan.files[:1]])
    for scan in scans:
        if (data := _voxel_for_voxel(path, mask, image, scan)) is not None:
            return Volume(data, scan.grid).resample_to(grid, labels=True, fill=0).data, image.notes
    for scan in scans if image.placed else ():
        # A mask that shares its scan's placeholder takes the spacing that the user gave for the scan.
        filed, part = as_filed(scan), mask
        if not filed.matches(scan.grid) and np.allclose(sorted(mask.grid.spacing), sorted(filed.spacing)):
            part = Volume(mask.data, Grid(mask.grid.shape, scan.grid.affine @ mask.grid.to(filed)))
        if _nested(part.grid, scan.grid):
            labels = part.resample_to(grid, labels=True, fill=0).data
            if labels.any() or not mask.data.any():
                return labels, image.notes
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
                from levelcrf.io.formats.dicom_frames import header_of

                for segment in header_of(file).get("SegmentSequence") or ():
                    names[int(segment.SegmentNumber)] = str(segment.get("SegmentLabel") or "")
    return {value: name for value, name in names.items() if value and name}


def mask_suffix(source: Source | None) -> str:
    """The extension that a scan's mask gets by default. Pictures stay pictures; ITK reads a tilt only from NRRD."""
    if source is not None and source.format != "nifti" and squared(source.grid) is None:
        return ".nrrd"
    if source is None or source.format not in PICTURES:
        return ".nii.gz"
    return ".png" if source.format == "png" and source.grid.planar else ".tif"


def write_mask(
    path: str | Path,
    labels: Volume,
    source: Source | None,
    structures: Sequence[Segment] = (),
    warnings: Sequence[str] = (),
) -> None:
    """Write a label map on its source's own grid, in the format that the extension names. No input is replaced.

    If the result's `warnings` say that its scan is unlike the training scans, so does the file's description.
    """
    about = CAUTION if any(UNLIKE_TRAINING in warning for warning in warnings) else ""
    path = Path(path)
    suffix = ".tif" if extension(path).startswith(".ome") else extension(path)
    if suffix not in MASK_SUFFIXES:
        raise InputError(f"{path}: a mask is saved as one of {', '.join(MASK_SUFFIXES)}.")
    source = source or Source(labels.grid, "", ())
    if path.exists() and any(
        own.exists() and (own.samefile(path) or own.samefile(path.parent)) for own in (*source.inputs, *source.files)
    ):
        raise InputError(f"{path}: this is one of the case's own files, and is not overwritten. Choose another name.")
    labels = Volume(smallest_type(labels.data), labels.grid).resample_to(source.grid, labels=True, fill=0)
    if suffix == ".nrrd":
        labels = Volume(labels.data, in_itk(source) or as_filed(source))
    elif source.placed or suffix in (".nii", ".nii.gz"):
        labels = Volume(labels.data, as_filed(source))
    stack = reversed_axes(labels) if source.format == "nifti" else labels
    if suffix == ".png" and not stack.grid.planar:
        raise InputError(f"{path}: a PNG holds one slice. Save a volume as .tif, .nii.gz or .nrrd.")
    if suffix == ".dcm" and source.format != "dicom":
        raise InputError(f"{path}: a DICOM SEG refers to DICOM slices, and this scan was not read from DICOM.")
    with atomic(path) as draft:
        if suffix in (".nii", ".nii.gz"):
            from levelcrf.io.formats.nifti import write_nifti

            like = source.files[0] if source.format == "nifti" and source.files else None
            for_itk = None if like and extension(like) != ".hdr" else in_itk(source)
            if for_itk is not None and source.format != "nifti":
                for_itk = reversed_axes(Volume(labels.data, for_itk)).grid
            write_nifti(draft, reversed_axes(stack) if source.format else labels, like, for_itk, about)
        elif suffix == ".nrrd":
            from levelcrf.io.formats.itk import write_nrrd

            write_nrrd(draft, stack, structures, about)
        elif suffix == ".dcm":
            from levelcrf.io.formats.dicom_seg import write_seg

            write_seg(draft, labels, source.files, structures, about)
        elif suffix == ".png":
            from levelcrf.io.formats.pictures import write_png

            write_png(draft, stack.data.squeeze(stack.grid.shape.index(1)), about)
        else:
            from levelcrf.io.formats.tiff import write_tiff

            write_tiff(draft, stack, about, placed=source.placed and source.grid.measured)


def _voxel_for_voxel(path: Path, mask: Volume, image: Image, scan: Source) -> Array | None:
    """The mask in the scan's order, if it has one voxel for each of the scan's."""
    stack = reversed_axes(mask) if image.format == "nifti" else mask
    if image.placed:
        alike = reversed_axes(stack) if scan.format == "nifti" else stack
        if alike.grid.matches(scan.grid):
            return alike.data
        # NRRD and MetaImage come from programs that see the scan as ITK does.
        if image.format in ("nrrd", "metaimage") and (seen := in_itk(scan)) and alike.grid.matches(seen):
            return alike.data
        for view in (lambda scan: scan.grid, as_filed, in_itk):
            if (seen := view(scan)) and (data := _snapped(mask, seen)) is not None:
                return data
        if scan.placed and scan.grid.measured:
            return None
    data = arranged(path, stack.data, image, scan)
    orders = [data.T if scan.format == "nifti" else data]
    if not scan.format:
        orders.append(data.T)
    return next((data for data in orders if data.shape == scan.grid.shape), None)


def _snapped(mask: Volume, grid: Grid) -> Array | None:
    """Tools round a header, or square up a slightly sheared one, which moves no voxel into another's place."""
    matrix = grid.to(mask.grid)
    snapped = Grid(grid.shape, mask.grid.affine @ np.rint(matrix))
    drift = np.abs((matrix - np.rint(matrix)) @ _corners(grid)).max()
    if drift < 0.5 and snapped.voxel_volume > 0 and _same_voxels(snapped, mask.grid):
        return mask.resample_to(snapped, labels=True).data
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
