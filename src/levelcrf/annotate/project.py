"""The project folder: scans, strokes and accepted masks as plain files.

Each file is replaced atomically, and a scan's record is written after the files that it vouches for. So whenever the
process dies, the folder holds the last state that was saved.

Several windows may have it open. Each save takes the folder's lock, and changes what is on disk by what is new in it.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from levelcrf.core.case import Case, Entry, Source
from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array, Volume
from levelcrf.io.atomic import atomic, locked
from levelcrf.io.case_files import CaseFiles
from levelcrf.io.images import write_image
from levelcrf.io.layouts.project import (
    PLAN,
    UNLABELLED,
    Files,
    Part,
    Plan,
    ProjectFolder,
    Provenance,
    Record,
    Round,
    own_files,
)
from levelcrf.io.masks import read_mask
from levelcrf.models.structure import Structure

# On screen 0 is unpainted and 255 is outside. On disk it is the other way round, as `--unlabelled 255` reads it.
_SWAPPED = np.array([UNLABELLED, *range(1, UNLABELLED), 0], np.uint8)


class Project(ProjectFolder):
    """An open project. Opening it writes nothing, and its methods may be called from any thread."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        # Each scan's accepted mask and strokes as this window last read or saved them: a hash, and places with values.
        self._masks = {name: self._mask_hash(name) for name in self.records}
        self._painted: dict[str, tuple[Array, Array]] = {}
        self._warned: set[tuple[str, str | None]] = set()

    @classmethod
    def for_work(cls, folder: Path) -> Project:
        """Open a project that can be written to, or begin one in an empty or new folder."""
        try:
            if not (folder / PLAN).exists():
                if any(not entry.name.startswith(".") for entry in folder.glob("*")):
                    raise InputError(f"{folder}: this folder holds other files. A new project needs an empty one.")
                with locked(folder):
                    if not (folder / PLAN).exists():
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

    def revise(self, **changes: Any) -> None:
        """Change fields of the plan, unless another window has just changed the same ones."""
        with self._turn():
            self._revise(**changes)

    def add_round(self, latest: Round) -> None:
        with self._turn():
            self.plan = Plan.read(self.folder / PLAN)
            self._revise(rounds=(*self.plan.rounds, latest))

    def set_structures(self, parts: Sequence[Part]) -> None:
        if len({part.name for part in parts}) < len(parts):
            raise InputError("Each structure needs a name of its own.")
        with self._turn():
            self._read_records()
            begun = any(record.strokes or record.start for record in self.records.values())
            if len(parts) < len(self.plan.structures) and begun:
                raise InputError("A structure cannot be removed once work on a scan has been saved.")
            self._revise(structures=tuple(parts))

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
        with self._turn():
            self._read_records()
            return [self._add(entry) for entry in entries]

    def source(self, name: str) -> Source | None:
        """That of the user's own files, if they can still be read."""
        record = self.records[name]
        with suppress(InputError):
            return own_files(record, record.source).load().source if record.source else None
        return None

    def strokes(self, case: Case) -> Array | None:
        strokes = self._stored_strokes(case)
        self._remember(case.name, strokes)
        return strokes

    def start(self, case: Case) -> Array | None:
        """The mask that the strokes correct."""
        self._masks[case.name] = self._mask_hash(case.name)
        return self._read(case, "start") if self.records[case.name].start else None

    def save_start(self, case: Case, labels: Array | None, provenance: Provenance | None) -> None:
        """A mask that another window has accepted meanwhile stays the start."""
        with self._turn(case.name):
            if self._mask_hash(case.name) not in (None, self._masks.get(case.name)):
                return
            if labels is not None:
                self._write(case, "start", labels)
            self._note(case.name, start=provenance)

    def save_strokes(self, case: Case, strokes: Array | None) -> None:
        """Strokes that another window has saved meanwhile stay, where these do not cover them."""
        with self._turn(case.name):
            self._note(case.name, strokes=self._merge_strokes(case, strokes))
            self._remember(case.name, strokes)
            self._copy(case)

    def accept(self, case: Case, labels: Array, provenance: Provenance) -> None:
        """Put a mask into the training set. It takes in the strokes, and is where later corrections start from.

        It is refused once if another window has accepted a mask meanwhile. Asked again, it keeps a copy of that.
        """
        with self._turn(case.name):
            self._set_aside_other_mask(case.name)
            self._copy(case)
            self._write(case, "label", labels)
            self._masks[case.name] = self._mask_hash(case.name)
            self._write(case, "start", labels)
            others, count = self._merge_strokes(case, None), len(self.plan.structures)
            self._note(case.name, accepted=provenance, start=provenance, strokes=others, structures=count)
            self._remember(case.name, None)

    @contextmanager
    def _turn(self, name: str | None = None) -> Iterator[None]:
        """Be the only one to write. For work on the scan `name`, its record is read again."""
        with self._lock, locked(self.folder):
            if name is not None:
                self.records = self.records | {name: Record.read(self._record_path(name))}
                plan = Plan.read(self.folder / PLAN)
                if removed := self.plan.structures[len(plan.structures) :]:  # this window may have painted them
                    names = [part.name for part in plan.structures]
                    back = [part.model_copy(update={"name": _unused(part.name, names)}) for part in removed]
                    Plan(**dict(plan) | {"structures": (*plan.structures, *back)}).write(self.folder / PLAN)
            yield

    def _revise(self, **changes: Any) -> None:
        known, self.plan = self.plan, Plan.read(self.folder / PLAN)
        for field, value in changes.items():
            if getattr(self.plan, field) not in (getattr(known, field), value):
                raise InputError(
                    f"Another window has changed the project's {field}. Check, and make your change again."
                )
        plan = Plan(**dict(self.plan) | changes)
        plan.write(self.folder / PLAN)
        self.plan = plan

    def _stored_strokes(self, case: Case) -> Array | None:
        return _SWAPPED[self._read(case, "strokes")] if self.records[case.name].strokes else None

    def _remember(self, name: str, strokes: Array | None) -> None:
        if strokes is None:
            self._painted.pop(name, None)
        else:
            places = np.flatnonzero(strokes)
            self._painted[name] = places, strokes.flat[places]

    def _merge_strokes(self, case: Case, strokes: Array | None) -> bool:
        """Write what this window has painted or erased over the stored strokes, and say whether there are any."""
        merged = strokes
        if (stored := self._stored_strokes(case)) is not None:
            before = np.zeros(stored.shape, np.uint8)
            if case.name in self._painted:
                before.put(*self._painted[case.name])
            now = np.zeros_like(before) if strokes is None else strokes
            merged = np.where(now == before, stored, now)
            if strokes is None and not merged.any():
                return False
        if merged is not None:
            self._write(case, "strokes", _SWAPPED[merged])
        return merged is not None

    def _mask_hash(self, name: str) -> str | None:
        with suppress(OSError):
            return hashlib.sha256(self._path(name, "label").read_bytes()).hexdigest()
        return None

    def _set_aside_other_mask(self, name: str) -> None:
        there = self._mask_hash(name)
        if there is None or there == self._masks.get(name) or self.records[name].accepted is None:
            return
        aside = self._path(name, f"replaced-{there[:8]}")
        if (name, there) not in self._warned:
            self._warned.add((name, there))
            raise InputError(
                f"{name}: another window has accepted a mask of this scan meanwhile. Accept again to put yours in its "
                f"place. The other is then kept as {aside}."
            )
        with atomic(aside) as draft:
            draft.write_bytes(self._path(name, "label").read_bytes())

    def _is_scan(self, record: Record, source: Files) -> bool:
        own = record.source is not None and (record.source.channels, record.source.series)
        return own == (source.channels, source.series) or self.entry(record.name).channels == source.channels

    def _add(self, entry: Entry) -> str:
        source = None
        if isinstance(entry, CaseFiles):
            if entry.problem:
                raise InputError(entry.problem)
            source = Files(**{field: getattr(entry, field) for field in Files.model_fields})
        if known := [name for name, one in self.records.items() if source and self._is_scan(one, source)]:
            return known[0]
        name = _unused(entry.name, self.records)
        self._slugs[name] = _unused(_plain(name), self._slugs.values())
        record = Record(name=name, patient=entry.patient, source=source)
        self._keep(self._copied(record, entry.load()) if source is None else record)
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
        record.write(self._record_path(record.name))
        self.records = self.records | {record.name: record}  # a new dict, since another thread may be reading the old

    def _record_path(self, name: str) -> Path:
        return self.folder / "work" / self._slugs[name] / "record.json"

    def _read(self, case: Case, kind: str) -> Array:
        path = self._path(case.name, kind)
        labels = read_mask(path, case.grid)
        count = len(Plan.read(self.folder / PLAN).structures)  # another window may have added one
        if labels.dtype != np.uint8 or ((labels > count) & (labels != UNLABELLED)).any():
            raise InputError(f"{path}: this holds a label that is no structure of the project.")
        return np.ascontiguousarray(labels)

    def _write(self, case: Case, kind: str, labels: Array) -> None:
        write_image(self._path(case.name, kind), _as_stored(case, labels))


def _as_stored(case: Case, data: Array) -> Volume:
    """In the voxel order of the scan's own files, so that any viewer lays it over them."""
    volume = Volume(data, case.grid)
    same = case.source is not None and case.source.grid.upright().matches(case.grid.upright())
    return volume.resample_to(case.source.grid, labels=True) if case.source and same else volume


def _plain(name: str) -> str:
    """A name that is safe for a file."""
    return re.sub(r"[^\w.-]+", "_", name).strip("._-")[:60] or "scan"


def _unused(name: str, taken: Collection[str]) -> str:
    used = {other.casefold() for other in taken}
    names = (name if number == 1 else f"{name}_{number}" for number in count(1))
    return next(name for name in names if name.casefold() not in used)
