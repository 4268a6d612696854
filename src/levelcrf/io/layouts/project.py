"""An annotation project's two kinds of JSON file, and reading it as a data set."""

import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from levelcrf.core.case import Case
from levelcrf.core.errors import InputError
from levelcrf.core.segment import COLOURS
from levelcrf.core.stored import Stored
from levelcrf.io.atomic import atomic
from levelcrf.io.case_files import CaseFiles
from levelcrf.io.versioned import NewerFormat, parse
from levelcrf.settings import UNNAMED, Preset

VERSION = 1

Provenance = Literal["drawn", "proposed", "proposed and corrected", "imported", "imported and corrected"]
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
PLAN = "levelcrf-project.json"
UNLABELLED = 255


class Document(Stored):
    """A file of its own, with a format version."""

    version: Literal[1] = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(parse(path.read_bytes(), "version", VERSION, path))
        except NewerFormat:
            raise
        except OSError as error:
            raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
        except ValueError as error:
            raise InputError(f"{path}: this file of the project is damaged.") from error

    def write(self, path: Path) -> None:
        with atomic(path) as draft:
            draft.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")


class Part(Stored):
    """A structure. Its label is its place in the project's list, from 1."""

    name: str = Field(min_length=1)
    colour: str = Field(pattern="^#[0-9a-fA-F]{6}$")


class Round(Stored):
    """One training: how many masks had been accepted, and the mean Dice on held-out patients if there were any."""

    masks: int
    score: float | None


class Plan(Document):
    """What is being outlined, and how training has gone."""

    structures: tuple[Part, ...] = Field((Part(name=UNNAMED, colour=COLOURS[0]),), min_length=1, max_length=100)
    preset: Preset = "generic"
    rounds: tuple[Round, ...] = ()

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len({part.name for part in self.structures}) < len(self.structures):
            raise ValueError("two structures have one name")
        return self


class Files(Stored):
    """The user's own files of a scan, which are only ever read. The fields are those of `CaseFiles`."""

    channels: dict[str, Path]
    label: Path | None = None
    spacing: tuple[PositiveFloat, ...] | None = None
    series: str | tuple[str, ...] | None = None
    axis_names: tuple[str, ...] = ()


class Record(Document):
    """One scan, and how far it has come. A file beside it counts only once this says so.

    Attributes
    ----------
    source
        None for a scan that came from layers.
    copies
        Each channel's file in the project, once it has been copied there.
    start
        Where the mask that the strokes correct came from, if there is one.
    accepted, structures
        How the accepted mask was made, and how many structures the project had then.
    """

    name: str
    patient: str
    source: Files | None = None
    copies: dict[str, FileName] = Field(default_factory=dict)
    measured: bool = True
    strokes: bool = False
    start: Provenance | None = None
    accepted: Provenance | None = None
    structures: int = 0


@dataclass(frozen=True)
class ProjectFiles(CaseFiles):
    """A scan of a project. NIfTI always has a voxel size, so `measured` remembers whether the source had one."""

    measured: bool = True

    def load(self) -> Case:
        case = super().load()
        if self.measured or not case.grid.measured:
            return case
        grid = replace(case.grid, measured=False)
        return replace(case, grid=grid, source=case.source and replace(case.source, grid=grid))


class ProjectFolder:
    """Reads a project, and writes nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.records: dict[str, Record] = {}
        self._slugs: dict[str, str] = {}
        self._lock = threading.RLock()
        self.refresh()

    def choices(self) -> dict[str, Any]:
        """The keywords that make `levelcrf.train` learn this project's structures.

        A lone structure is every label, so that its model is scored rightly against other people's label values.
        """
        parts = self.plan.structures
        structures = {part.name: (label,) if parts[1:] else () for label, part in enumerate(parts, 1)}
        return {"preset": self.plan.preset, "structures": structures}

    def refresh(self) -> None:
        """Take in what other windows have saved."""
        with self._lock:
            self.plan = Plan.read(self.folder / PLAN)
            self._read_records()

    def finished(self, record: Record) -> bool:
        """A mask that was accepted before a structure was added would call that structure background."""
        return record.accepted is not None and record.structures >= len(self.plan.structures)

    def entries(self, labelled: bool) -> list[CaseFiles]:
        """Every scan without labels, or else those with an accepted mask or strokes, which leave the rest unknown."""
        if not labelled:
            return [self.entry(name) for name in self.records]
        entries = [
            replace(self.entry(name), label=self._path(name, kind), unlabelled=UNLABELLED)
            for name, record in self.records.items()
            if (kind := "label" if self.finished(record) else "strokes" if record.strokes else None)
        ]
        if not entries:
            raise InputError(f"{self.folder}: the project has no accepted mask and no strokes yet.")
        return entries

    def entry(self, name: str) -> CaseFiles:
        """A scan without labels: the project's copy if there is one, since the masks were made on that."""
        record = self.records[name]
        if record.source is not None and not record.copies:
            return own_files(record, record.source)
        home = self._path(name, "label").parent
        channels = {channel: home / file for channel, file in record.copies.items()}
        spared = tuple(self._path(name, kind) for kind in ("label", "strokes", "start"))
        return ProjectFiles(name, channels, patient=record.patient, spared=spared, measured=record.measured)

    def _read_records(self) -> None:
        found = {path.parent.name: Record.read(path) for path in sorted(self.folder.glob("work/*/record.json"))}
        self._slugs = self._slugs | {record.name: slug for slug, record in found.items()}
        self.records = self.records | {record.name: record for record in found.values()}

    def _path(self, name: str, kind: str) -> Path:
        return self.folder / ("cases" if kind == "label" else "work") / self._slugs[name] / f"{kind}.nii.gz"


def own_files(record: Record, files: Files) -> CaseFiles:
    spared = (files.label,) if files.label else ()
    return replace(
        CaseFiles(record.name, **dict(files)), patient=record.patient, label=None, spared=spared, sure=bool(spared)
    )
