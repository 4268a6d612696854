"""The project folder: scans, strokes and accepted masks as plain files.

Each file is replaced atomically, and a scan's record is written after the files that it vouches for. So whenever the
process dies, the folder holds the last state that was saved.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from levelcrf.annotate.records import Files, Part, Plan, Provenance, Record
from levelcrf.case import Case, Entry, Source
from levelcrf.errors import InputError
from levelcrf.io.case_files import CaseFiles
from levelcrf.io.images import write_image
from levelcrf.io.masks import read_mask
from levelcrf.structure import Structure
from levelcrf.volume import Array, Volume

PLAN = "levelcrf-project.json"
UNLABELLED = 255

# On screen 0 is unpainted and 255 is outside. On disk it is the other way round, as `--unlabelled 255` reads it.
_SWAPPED = np.array([UNLABELLED, *range(1, UNLABELLED), 0], np.uint8)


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


class Project:
    """An open project. Opening it writes nothing, and its methods may be called from any thread."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.plan = Plan.read(self.folder / PLAN)
        found = {path.parent.name: Record.read(path) for path in sorted(self.folder.glob("work/*/record.json"))}
        self.records = {record.name: record for record in found.values()}
        self._slugs = {record.name: slug for slug, record in found.items()}
        self._lock = threading.RLock()

    @classmethod
    def for_work(cls, folder: Path) -> Project:
        """Open a project that can be written to, or begin one in an empty or new folder."""
        try:
            if not (folder / PLAN).exists():
                if any(not entry.name.startswith(".") for entry in folder.glob("*")):
                    raise InputError(f"{folder}: this folder holds other files. A new project needs an empty one.")
                Plan().write(folder / PLAN)
            TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(f"{folder}: cannot be written ({error.strerror}).") from error
        return cls(folder)

    @property
    def structures(self) -> tuple[Structure, ...]:
        return tuple(
            Structure(name=part.name, colour=part.colour, label=label, values=(label,))
            for label, part in enumerate(self.plan.structures, 1)
        )

    @property
    def model_path(self) -> Path:
        return self.folder / "model.levelcrf"

    def choices(self) -> dict[str, Any]:
        """The keywords that make `levelcrf.train` learn this project's structures."""
        return {"preset": self.plan.preset, "structures": {one.name: one.values for one in self.structures}}

    def revise(self, **changes: Any) -> None:
        """Change fields of the plan."""
        with self._lock:
            plan = Plan(**dict(self.plan) | changes)
            plan.write(self.folder / PLAN)
            self.plan = plan

    def set_structures(self, parts: Sequence[Part]) -> None:
        if len({part.name for part in parts}) < len(parts):
            raise InputError("Each structure needs a name of its own.")
        begun = any(record.strokes or record.start for record in self.records.values())
        if len(parts) < len(self.plan.structures) and begun:
            raise InputError("A structure cannot be removed once work on a scan has been saved.")
        self.revise(structures=tuple(parts))

    def finished(self, record: Record) -> bool:
        """A mask that was accepted before a structure was added would call that structure background."""
        return record.accepted is not None and record.structures >= len(self.plan.structures)

    def state(self, name: str) -> str:
        """How far a scan has come, in a few words."""
        record = self.records[name]
        if record.accepted is None:
            return "begun" if record.strokes or record.start else ""
        if not self.finished(record):
            return "lacks a structure"
        return "changed since accepted" if record.strokes or record.start != record.accepted else record.accepted

    def add(self, entries: Iterable[Entry]) -> list[str]:
        """List scans, and return their names here. One that is not in files of its own is copied in at once."""
        names = []
        for entry in entries:
            source = None
            if isinstance(entry, CaseFiles):
                if entry.problem:
                    raise InputError(entry.problem)
                source = Files(**{field: getattr(entry, field) for field in Files.model_fields})
            known = [name for name, one in self.records.items() if source and self._is_scan(one, source)]
            names.append(known[0] if known else self._add(entry, source))
        return names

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
            return _own_files(record, record.source)
        home = self._path(name, "label").parent
        channels = {channel: home / file for channel, file in record.copies.items()}
        spared = tuple(self._path(name, kind) for kind in ("label", "strokes", "start"))
        return ProjectFiles(name, channels, patient=record.patient, spared=spared, measured=record.measured)

    def source(self, name: str) -> Source | None:
        """That of the user's own files, if they can still be read."""
        record = self.records[name]
        with suppress(InputError):
            return _own_files(record, record.source).load().source if record.source else None
        return None

    def strokes(self, case: Case) -> Array | None:
        return _SWAPPED[self._read(case, "strokes")] if self.records[case.name].strokes else None

    def start(self, case: Case) -> Array | None:
        """The mask that the strokes correct."""
        return self._read(case, "start") if self.records[case.name].start else None

    def save_start(self, case: Case, labels: Array | None, provenance: Provenance | None) -> None:
        with self._lock:
            if labels is not None:
                self._write(case, "start", labels)
            self._note(case.name, start=provenance)

    def save_strokes(self, case: Case, strokes: Array | None) -> None:
        with self._lock:
            if strokes is not None:
                self._write(case, "strokes", _SWAPPED[strokes])
            self._note(case.name, strokes=strokes is not None)
            self._copy(case)

    def accept(self, case: Case, labels: Array, provenance: Provenance) -> None:
        """Put a mask into the training set. It takes in the strokes, and is where later corrections start from."""
        with self._lock:
            self._copy(case)
            self._write(case, "label", labels)
            self._write(case, "start", labels)
            count = len(self.plan.structures)
            self._note(case.name, accepted=provenance, start=provenance, strokes=False, structures=count)

    def _is_scan(self, record: Record, source: Files) -> bool:
        own = record.source is not None and (record.source.channels, record.source.series)
        return own == (source.channels, source.series) or self.entry(record.name).channels == source.channels

    def _add(self, entry: Entry, source: Files | None) -> str:
        with self._lock:
            name = _unused(entry.name, self.records)
            self._slugs[name] = _unused(_plain(name), self._slugs.values())
            record = Record(name=name, patient=entry.patient, source=source)
            if source is None:
                record = self._copied(record, entry.load())
            self._keep(record)
        return name

    def _copy(self, case: Case) -> None:
        if not self.records[case.name].copies:
            self._keep(self._copied(self.records[case.name], case))

    def _copied(self, record: Record, case: Case) -> Record:
        stems = ["label"]
        for data, channel in zip(case.channels.values(), case.channels, strict=True):
            stems.append(_unused(_plain(channel), stems))
            write_image(self._path(record.name, "label").with_name(f"{stems[-1]}.nii.gz"), _as_stored(case, data))
        copies = {channel: f"{stem}.nii.gz" for channel, stem in zip(case.channels, stems[1:], strict=True)}
        return record.model_copy(update={"copies": copies, "measured": case.grid.measured})

    def _note(self, name: str, **changes: Any) -> None:
        self._keep(self.records[name].model_copy(update=changes))

    def _keep(self, record: Record) -> None:
        record.write(self.folder / "work" / self._slugs[record.name] / "record.json")
        self.records = self.records | {record.name: record}  # a new dict, since another thread may be reading the old

    def _path(self, name: str, kind: str) -> Path:
        return self.folder / ("cases" if kind == "label" else "work") / self._slugs[name] / f"{kind}.nii.gz"

    def _read(self, case: Case, kind: str) -> Array:
        path = self._path(case.name, kind)
        labels = read_mask(path, case.grid)
        if labels.dtype != np.uint8 or ((labels > len(self.plan.structures)) & (labels != UNLABELLED)).any():
            raise InputError(f"{path}: this holds a label that is no structure of the project.")
        return np.ascontiguousarray(labels)

    def _write(self, case: Case, kind: str, labels: Array) -> None:
        write_image(self._path(case.name, kind), _as_stored(case, labels))


def _own_files(record: Record, files: Files) -> CaseFiles:
    spared = (files.label,) if files.label else ()
    return replace(CaseFiles(record.name, **dict(files)), patient=record.patient, label=None, spared=spared)


def _as_stored(case: Case, data: Array) -> Volume:
    """In the voxel order of the scan's own files, so that any viewer lays it over them."""
    volume = Volume(data, case.grid)
    same = case.source is not None and case.source.grid.upright().matches(case.grid.upright())
    return volume.on(case.source.grid, labels=True) if case.source and same else volume


def _plain(name: str) -> str:
    """A name that is safe for a file."""
    return re.sub(r"[^\w.-]+", "_", name).strip("._-")[:60] or "scan"


def _unused(name: str, taken: Collection[str]) -> str:
    used = {other.casefold() for other in taken}
    names = (name if number == 1 else f"{name}_{number}" for number in count(1))
    return next(name for name in names if name.casefold() not in used)
