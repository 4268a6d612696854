"""One patient's scan, and collections of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, overload

import numpy as np

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array, Grid, Mask, Volume


@dataclass(frozen=True)
class Source:
    """Where a case came from, so that masks go back on the grid of its files."""

    grid: Grid
    format: str
    """Of the channel that gave the grid: "nifti", "nrrd", "metaimage", "dicom", "tiff" or "png"."""
    files: tuple[Path, ...]
    """The files of that channel. A series is in slice order."""
    inputs: tuple[Path, ...] = ()
    """Every file or folder that the case was read from, labels included. None may be overwritten."""
    native: tuple[str, ...] = ()
    """The channels that were stored on that grid. Others are aligned to the first of these."""
    placed: bool = True
    """Whether the files say how the patient lies."""


@dataclass(frozen=True, eq=False)
class Case:
    """Named channels on one grid, with labels where someone has drawn them.

    Attributes
    ----------
    labels
        Whole numbers, 0 for background.
    known
        Which voxels' labels can be trusted. None means all of them.
    patient
        Cases of one patient stay together in cross-validation. It defaults to the case's name.
    notes
        What the reader assumed and the user should hear, such as that the file gave no spacing.
    modalities
        By channel, where the header or the user has said: "ct" for Hounsfield units, "mr", "us" and so on.
    """

    name: str
    channels: Mapping[str, Array] = field(repr=False)
    grid: Grid = field(repr=False)
    labels: Array | None = field(default=None, repr=False)
    known: Mask | None = field(default=None, repr=False)
    patient: str = ""
    source: Source | None = field(default=None, repr=False)
    notes: tuple[str, ...] = ()
    modalities: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.channels:
            raise InputError(f"{self.name}: the case has no image.")
        for part, array in [*self.channels.items(), ("labels", self.labels), ("known", self.known)]:
            if array is not None and array.shape != self.grid.shape:
                raise InputError(f"{self.name}: {part} has shape {array.shape}, but the scan has {self.grid.shape}.")
        object.__setattr__(self, "patient", self.patient or self.name)

    @classmethod
    def from_arrays(
        cls,
        name: str,
        channels: Mapping[str, Array],
        spacing: Sequence[float] | None = None,
        labels: Array | None = None,
        known: Mask | None = None,
        patient: str = "",
        *,
        affine: Array | None = None,
        modalities: Mapping[str, str] | None = None,
    ) -> Case:
        """A case from arrays of two or three axes.

        They are upright, with `spacing` in millimetres, or else lie where `affine` puts them, as in nibabel.
        """
        grid = Grid.regular(np.shape(next(iter(channels.values()))), spacing)
        if affine is not None:
            affine = np.array(affine, float)
            if spacing is not None:
                raise InputError(f"{name}: an affine holds the spacing, so give only one of them.")
            if affine.shape != (4, 4) or not np.isfinite(affine).all() or not np.linalg.det(affine):
                raise InputError(f"{name}: the affine must be a 4x4 matrix that can be inverted.")
            flat = np.ndim(next(iter(channels.values()))) == 2
            grid = Grid(grid.shape, affine[:, [2, 0, 1, 3]] if flat else affine)

        def solid(array: Array) -> Array:
            return array[None] if array.ndim == 2 else array

        return cls(
            name,
            {key: solid(array) for key, array in channels.items()},
            grid,
            None if labels is None else solid(labels),
            None if known is None else solid(known),
            patient,
            modalities=modalities or {},
        )

    def with_channels(self, chosen: Mapping[str, str]) -> Case:
        """Only some channels, under new names. `chosen` gives the present name for each."""
        source = self.source
        if source is not None:
            source = replace(source, native=tuple(new for new, old in chosen.items() if old in source.native))
        return replace(
            self,
            channels={new: self.channels[old] for new, old in chosen.items()},
            modalities={new: self.modalities[old] for new, old in chosen.items() if old in self.modalities},
            source=source,
        )

    def resample_to(self, grid: Grid) -> Case:
        """The case on another grid in the same space. Reordering and cropping copy nothing."""

        def nearest(array: Array | None) -> Array | None:
            return None if array is None else Volume(array, self.grid).resample_to(grid, labels=True, fill=0).data

        channels = {name: Volume(array, self.grid).resample_to(grid).data for name, array in self.channels.items()}
        return replace(self, channels=channels, grid=grid, labels=nearest(self.labels), known=nearest(self.known))

    def upright(self) -> Case:
        return self.resample_to(self.grid.upright())

    def axial_slice(self, index: int) -> Case:
        """One axial slice, counted from the feet."""
        return self.resample_to(self.grid.upright().crop(np.s_[index : index + 1, :, :]))

    def load(self) -> Case:
        """Itself: a case in memory is an `Entry` too."""
        return self


class Entry(Protocol):
    """A case that may still be on disk."""

    @property
    def name(self) -> str: ...

    @property
    def patient(self) -> str: ...

    def load(self) -> Case: ...


class Dataset(Sequence[Case]):
    """Cases that are read each time they are asked for, so that a cohort need not fit in memory.

    `folder` is the one that was searched for them, if any.
    """

    def __init__(self, cases: Iterable[Entry], folder: Path | None = None) -> None:
        self.folder = folder
        self.entries: tuple[Entry, ...] = cases.entries if isinstance(cases, Dataset) else tuple(cases)

    def __len__(self) -> int:
        return len(self.entries)

    @overload
    def __getitem__(self, index: int) -> Case: ...

    @overload
    def __getitem__(self, index: slice) -> Dataset: ...

    def __getitem__(self, index: int | slice) -> Case | Dataset:
        return Dataset(self.entries[index]) if isinstance(index, slice) else self.entries[index].load()

    def __iter__(self) -> Iterator[Case]:
        return (entry.load() for entry in self.entries)

    def __add__(self, other: Iterable[Entry]) -> Dataset:
        return Dataset(self.entries + Dataset(other).entries)


def folds_by_patient(patients: Sequence[str], count: int) -> list[list[int]]:
    """Deal the cases' positions into at most `count` folds, keeping each patient's cases together."""
    turn = {patient: place % count for place, patient in enumerate(sorted(set(patients)))}
    folds = [[index for index, patient in enumerate(patients) if turn[patient] == fold] for fold in range(count)]
    return [fold for fold in folds if fold]
