"""One model's cases to review, the most doubtful first."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib import metadata
from typing import TYPE_CHECKING

import numpy as np

from levelcrf.batch.cohort import loaded, run_cohort
from levelcrf.core.case import Case, Entry
from levelcrf.core.errors import InputError
from levelcrf.core.parallel import Progress, quiet
from levelcrf.core.segment import innermost
from levelcrf.io.channels import match_channels
from levelcrf.review.open_case import OpenCase
from levelcrf.review.record import Review, RunLengthMask
from levelcrf.review.store import Store

if TYPE_CHECKING:
    from levelcrf.models.model import Model


@dataclass(frozen=True)
class Line:
    """A case in the worklist. With neither a review nor an error, it waits for the user to pick a slice."""

    name: str
    review: Review | None = None
    error: str = ""

    @property
    def status(self) -> str:
        return self.review.status if self.review else "failed" if self.error else "pick a slice"

    @property
    def urgency(self) -> tuple[bool, bool, float]:
        """A warning outranks any doubt: a model can be sure of itself on a scan unlike any that it has seen."""
        review = self.review
        return not self.error, bool(review and review.warnings), review.doubt if review else 1.0


class Worklist:
    """Finds each case's saved review, or else has the model outline it. Only `fill` and `record` save anything."""

    def __init__(self, model: Model, entries: Sequence[Entry], store: Store) -> None:
        self.model, self.entries, self.store = model, tuple(entries), store
        self.fingerprint = model.fingerprint
        self._lines: dict[str, Line] = {}

    def lines(self) -> list[Line]:
        """The cases that are ready, the most doubtful first, and then those that failed."""
        ready = [line for entry in self.entries if (line := self._lines.get(entry.name))]
        return sorted(ready, key=lambda line: line.urgency, reverse=True)

    def fill(self, progress: Progress = quiet) -> None:
        """Get every case ready, going on past a bad one. Each is in `lines` as soon as it is done."""

        def prepare(entry: Entry) -> None:
            with loaded(entry) as case:
                review = self._review(self._given(case))
            if review is not None:
                self.store.add(review)
            self._lines.setdefault(entry.name, Line(entry.name, review))

        for outcome in run_cohort(prepare, self.entries, progress, "Outlining"):
            if outcome.error:
                self.record(outcome.name, None, outcome.error)

    def open_case(self, case: Case, level: int | None = None) -> OpenCase:
        """Open a case as it is now, at the axial slice `level` if it takes one. It changes no line."""
        given = self._given(case)
        if level is not None and not given.grid.planar and not 0 <= level < given.grid.shape[0]:
            raise InputError(f"{case.name}: there is no slice {level}; they run from 0 to {given.grid.shape[0] - 1}.")
        open_case = OpenCase.of(self.model, given, self._review(given, level))
        if open_case.review and open_case.takes_slice and level is not None:
            return open_case.reviewed(open_case.review.but(level=level))
        return open_case

    def record(self, name: str, review: Review | None, error: str = "") -> None:
        """Take a case's line as it now stands. `store.flush` then writes its review."""
        self._lines[name] = Line(name, review, error)
        if review is not None:
            self.store.put(review)

    def _given(self, case: Case) -> Case:
        return match_channels(replace(case, labels=None, known=None), self.model.channels).upright()

    def _lists(self, name: str, scan: str) -> bool:
        """Whether a case of that name is in this list, and has that scan."""
        with suppress(InputError):
            return any(_fingerprint(self._given(entry.load())) == scan for entry in self.entries if entry.name == name)
        return False

    def _review(self, given: Case, level: int | None = None) -> Review | None:
        sliced = self.model.planar and not given.grid.planar
        scan = _fingerprint(given)
        saved = self.store.find(given.name, scan, self.fingerprint, lambda name: self._lists(name, scan))
        latest = saved[0] if saved else None
        if (sliced and level is None) or (latest and not sliced):
            return latest
        for review in saved:
            if latest and review.level == level:  # a slice that the user comes back to is the latest again
                return review if review is latest else review.but(height=latest.height, changed_at=datetime.now(UTC))
        result = self.model.segment(given.axial_slice(level or 0) if sliced else given)
        labels = RunLengthMask.of(result.labels.data)
        return Review(
            case=given.name,
            scan=scan,
            model=self.fingerprint,
            version=metadata.version("napari-levelcrf"),
            structures={label: structure.name for label, structure in innermost(result.structures).items()},
            level=level if sliced else None,
            sliced=sliced,
            proposed=labels,
            labels=labels,
            warnings=result.warnings,
            doubt=result.doubt,
            # These are of the patient, and so hold for another slice too.
            height=latest.height if latest else None,
            note=latest.note if latest else "",
        )


def _fingerprint(case: Case) -> str:
    """A hash of an upright case's voxels, and then one of where they lie. A file's name or date could lie."""
    voxels = hashlib.sha256(ascii(case.grid.shape).encode())
    for channel in case.channels.values():
        for plane in channel:
            voxels.update(np.ascontiguousarray(plane, "<f4").data)
    place = ascii([case.grid.measured, np.rint(case.grid.affine * 1e4).astype(int).tolist()])
    return f"{voxels.hexdigest()}-{hashlib.sha256(place.encode()).hexdigest()}"
