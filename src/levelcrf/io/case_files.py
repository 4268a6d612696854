"""One case on disk, and reading it onto one grid."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from levelcrf.core.case import Case, Source
from levelcrf.core.errors import InputError
from levelcrf.core.parallel import MAX_THREADS
from levelcrf.core.volume import Array, Grid, Volume
from levelcrf.io.channels import key_of, rename_channels
from levelcrf.io.formats.common import Image
from levelcrf.io.images import read_image
from levelcrf.io.masks import read_labels
from levelcrf.io.values import MODALITIES, looks_like_mask

LEAST_OVERLAP = 0.25  # of the case's grid; a channel that covers less is of another scan


@dataclass(frozen=True)
class CaseFiles:
    """Where a case is, and how to read it.

    Attributes
    ----------
    channels
        A file, DICOM folder or slice folder for each name. One that holds several channels gives them all.
    unlabelled
        The label value that means "not known".
    series
        The series to take from a DICOM folder that holds several. Each becomes a channel.
    axis_names
        Names for the steps of a fourth axis.
    spared
        Files of the case that are not read, and still must not be overwritten.
    rival_labels
        Other files that could as well be the labels. While there are any, the labels are not read.
    problem
        Why the case cannot be read, where that is plain from its files' names.
    sure
        Whether the label's name leaves no doubt, so that a mask among the channels is passed over and not refused.
    listed
        Whether the user listed each file's part, so that none is questioned.
    modalities, renamed
        What the user said that channels are, and are to be called, by their names in the files.
    renumbered
        Label values that change, so that each segment's name has one value in the whole data set.
    """

    name: str
    channels: Mapping[str, Path]
    label: Path | None = None
    patient: str = ""
    unlabelled: int | None = None
    spacing: Sequence[float] | None = None
    series: str | Sequence[str] | None = None
    axis_names: tuple[str, ...] = ()
    spared: tuple[Path, ...] = ()
    rival_labels: tuple[Path, ...] = ()
    problem: str = ""
    sure: bool = False
    listed: bool = False
    modalities: Mapping[str, str] = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)
    renumbered: Mapping[int, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "patient", self.patient or self.name)

    def load(self) -> Case:
        """Read the files. Channels come onto the finest of their grids, and the labels follow."""
        if self.problem or not self.channels:
            raise InputError(self.problem or f"{self.label or self.name}: the case has no image.")
        if self.label is not None and self.rival_labels:
            raise InputError(_either(self.label, self.rival_labels[0]))
        with ThreadPoolExecutor(MAX_THREADS) as pool:
            read = dict(zip(sorted(self.channels), pool.map(self._read, sorted(self.channels)), strict=True))
        masks = self._masks(read)
        parts = [image for name, images in read.items() if name not in masks for image in images]
        images = sorted(parts, key=lambda image: _rank(image.grid, parts))
        main = images[0]
        channels = {name: data for image in parts for name, data in _on_grid(image, main).items()}
        if len(channels) < sum(len(image.channels) for image in parts):
            raise InputError(f"{self.name}: two of its channels have the same name.")
        labels = known = None
        said: Sequence[str] = ()
        if self.label is not None:
            sources = [Source(image.grid, image.format, image.files, placed=image.placed) for image in images]
            labels, said = read_labels(self.label, main.grid, *sources)
            if self.renumbered:
                olds, news = zip(*self.renumbered.items(), strict=True)
                labels = np.select(
                    [labels == old for old in olds], np.array(news, np.min_scalar_type(max(news))), labels
                )
            if self.unlabelled is not None:
                known = labels != self.unlabelled
                labels = labels * known
        files = (file for images in read.values() for image in images for file in image.files)
        inputs = (*files, *filter(None, [self.label]), *self.spared)
        notes = (*(note for image in parts for note in image.notes), *said, *self.notes)
        notes += tuple(
            f"{self.name}: {self.channels[name].name} is a mask, so it is not used as a channel." for name in masks
        )
        modalities = {
            channel: modality
            for name, images in read.items()
            for image in images
            for channel in image.channels
            if (modality := self._said(channel) or self._said(name) or _modality(image))
        }
        native = tuple(name for image in parts if _same_voxels(image.grid, main.grid) for name in image.channels)
        source = Source(main.grid, main.format, main.files, inputs, native, main.placed)
        case = Case(self.name, channels, main.grid, labels, known, self.patient, source, notes, modalities)
        return rename_channels(case, self.renamed)

    def _said(self, channel: str) -> str:
        """The modality that the user gave. One under no name is for every channel."""
        said = {key_of(name): modality for name, modality in self.modalities.items()}
        new = next((new for old, new in self.renamed.items() if key_of(old) == key_of(channel)), channel)
        return said.get(key_of(channel)) or said.get(key_of(new)) or said.get("", "")

    def _masks(self, read: Mapping[str, Sequence[Image]]) -> list[str]:
        """The channels that are masks. Learning from one would leak the answer, and it may be the true label."""
        if not (self.label or self.sure) or self.listed or len(read) < 2:
            return []
        masks = [
            name
            for name, images in read.items()
            if key_of(name) not in map(key_of, self.modalities)
            and all(looks_like_mask(data) for image in images for data in image.channels.values())
        ]
        if len(masks) == len(read):  # a drawing
            return []
        if masks and self.label and not self.sure:
            raise InputError(_either(self.label, self.channels[masks[0]]))
        return masks

    def _read(self, name: str) -> list[Image]:
        """The images at one of the paths, with their channels named for this case."""
        path = self.channels[name]
        choices = [self.series] if isinstance(self.series, str) else list(self.series or ())
        if choices and _asks_for_series(path, alone=len(self.channels) == 1):
            return [read_image(path, series=choice, spacing=self.spacing) for choice in choices]
        image = read_image(path, spacing=self.spacing)
        if len(image.channels) == 1:
            names = [name]
        elif self.axis_names and len(self.axis_names) != len(image.channels):
            raise InputError(f"{path}: has {len(image.channels)} channels, but dataset.json names {self.axis_names}.")
        else:
            prefix = f"{name}_" if len(self.channels) > 1 else ""
            names = list(self.axis_names or (prefix + part for part in image.channels))
        return [replace(image, channels=dict(zip(names, image.channels.values(), strict=True)))]


def _either(label: Path, rival: Path) -> str:
    other = rival.name if rival.parent == label.parent else f"{rival.parent.name}/{rival.name}"
    return f"{label}: both this and {other} could be the labels. Say which with --label-file, or keep only one."


def _modality(image: Image) -> str:
    """A CT whose header leaves its unit open is judged by its values."""
    if image.hounsfield or image.modality in ("ct", "ot", ""):
        return "ct" if image.hounsfield else ""
    return image.modality if image.modality in MODALITIES else "xr" if image.modality in ("cr", "dx", "mg") else "other"


def _asks_for_series(path: Path, alone: bool) -> bool:
    """A choice of series applies to a case's only DICOM folder, and to any that holds several."""
    if not path.is_dir():
        return False
    from levelcrf.io.formats.dicom import list_series

    return len(list_series(path)) > (0 if alone else 1)


def _same_voxels(one: Grid, other: Grid) -> bool:
    return one.upright().matches(other.upright())


def _rank(grid: Grid, images: Sequence[Image]) -> tuple[float, ...]:
    """The finest grid comes first; among equals, the one that most channels share, and then the least oblique."""
    sharers = sum(_same_voxels(grid, image.grid) for image in images)
    slant = 3 - np.abs(grid.affine[:3, :3] / grid.spacing).max(axis=0).sum()
    finest = min(image.grid.voxel_volume for image in images)
    return not grid.measured, round(grid.voxel_volume / finest, 2), -sharers, round(slant, 4)


def _on_grid(image: Image, main: Image) -> dict[str, Array]:
    grid = main.grid
    if not _same_voxels(image.grid, grid):
        coarse = grid.with_spacing((np.multiply(grid.spacing, grid.shape) / np.minimum(grid.shape, 16)).tolist())
        covered = Volume(np.broadcast_to(np.uint8(1), image.grid.shape), image.grid).resample_to(
            coarse, labels=True, fill=0
        )
        if not (image.placed and main.placed) or covered.data.mean() < LEAST_OVERLAP:
            raise InputError(
                f"{image.files[0]}: this channel is in another space than {main.files[0]}. Their shapes are "
                f"{image.grid.shape} and {grid.shape}, and their headers do not put them in the same place."
            )
    return {
        name: Volume(data, image.grid).resample_to(grid, fill=_air(data)).data for name, data in image.channels.items()
    }


def _air(data: Array) -> float:
    """What a scan has in its corners, which is the best guess at what lies beyond it."""
    return float(np.sort(data[np.ix_([0, -1], [0, -1], [0, -1])], axis=None)[3])
