"""The training set as the user assembles it. It needs no window."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from levelcrf.batch.cohort import loaded, run_cohort
from levelcrf.batch.inventory import FileRow, rows_of
from levelcrf.core.case import Case, Entry
from levelcrf.core.errors import InputError
from levelcrf.core.parallel import Progress
from levelcrf.io.case_files import CaseFiles
from levelcrf.io.channels import MissingChannel, match_channels
from levelcrf.settings import TrainSettings


@dataclass(frozen=True)
class Row:
    """An entry, with the patient and the unlabelled value that the user gave.

    Attributes
    ----------
    gist
        Once it has been read: the case with one voxel for each known label value, so that it can be judged against
        new settings at once. Or why it could not be read.
    files
        What each of its files was read as.
    """

    entry: Entry
    name: str
    patient: str
    unlabelled: int | None = None
    gist: Case | str | None = None
    files: tuple[FileRow, ...] = ()

    def load(self) -> Case:
        return self._as_chosen(self.entry.load())

    def reads(self, entry: Entry) -> bool:
        """Whether this is the same case: one from the same files, even if they are now to be read another way."""
        if isinstance(entry, CaseFiles) and isinstance(self.entry, CaseFiles):
            return (entry.channels, entry.label) == (self.entry.channels, self.entry.label)
        return entry == self.entry

    def read(self) -> Row:
        with loaded(self.entry) as case:
            values = None
            if case.labels is not None:
                values = np.unique(case.labels.ravel("K") if case.known is None else case.labels[case.known])
            blank = np.zeros((1, 1 if values is None else len(values)))
            labels = None if values is None or not len(values) else values[None]
            gist = Case.from_arrays(case.name, dict.fromkeys(case.channels, blank), labels=labels)
            return replace(self, gist=replace(gist, notes=case.notes), files=tuple(rows_of(self.entry, case)))

    def verdict(self, channels: Sequence[str], settings: TrainSettings) -> Verdict:
        if self.gist is None:
            return Verdict("Checking…")
        if isinstance(self.gist, str):
            return Verdict("Unreadable", self.gist, usable=False)
        from levelcrf.training.labels import problems, structures_of

        structures_of(settings)  # a mistyped structure is no fault of the case

        try:
            match_channels(self.gist, channels)
        except MissingChannel as error:
            return Verdict("Channels differ", str(error), usable=False)
        try:
            said = problems(self._as_chosen(self.gist), settings)
        except InputError as error:
            return Verdict("Label unclear", f"{error} Here those are Unlabelled value and Structures.", usable=False)
        if said:
            labelled = self.gist.labels is not None
            return Verdict("Label missing" if labelled else "No labels", " ".join(said), usable=labelled)
        return Verdict("See the note" if self.gist.notes else "", " ".join(self.gist.notes))

    def _as_chosen(self, case: Case) -> Case:
        case = replace(case, name=self.name, patient=self.patient)
        if self.unlabelled is None or case.labels is None:
            return case
        known = case.labels != self.unlabelled
        return replace(case, labels=case.labels * known, known=known if case.known is None else known & case.known)


@dataclass(frozen=True)
class Verdict:
    """What is wrong with a case, if anything, and whether it can be trained on all the same."""

    headline: str
    problem: str = ""
    usable: bool = True


def read_rows(rows: Sequence[Row], progress: Progress) -> list[Row]:
    """The rows, each with its gist."""
    # Judging a row on the window's thread needs this, and it is slow to import.
    import levelcrf.training.train  # noqa: F401

    unread = [row for row in rows if row.gist is None]
    found = iter(run_cohort(Row.read, unread, progress, "Checking cases"))
    return [row if row.gist else (outcome := next(found)).result or replace(row, gist=outcome.error) for row in rows]


def usual_channels(rows: Sequence[Row]) -> tuple[str, ...]:
    """The channels that most cases have. The others must have them too."""
    forms = Counter(tuple(row.gist.channels) for row in rows if isinstance(row.gist, Case))
    return max(forms, key=lambda form: (forms[form], len(form)), default=())


def verdicts(rows: Sequence[Row], settings: TrainSettings) -> list[Verdict]:
    usual = usual_channels(rows)
    return [row.verdict(usual, settings) for row in rows]


def usable_rows(rows: Sequence[Row], settings: TrainSettings, progress: Progress) -> list[Row]:
    rows = read_rows(rows, progress)
    judged = verdicts(rows, settings)
    if unclear := next((verdict for verdict in judged if verdict.headline == "Label unclear"), None):
        raise InputError(unclear.problem)
    usable = [row for row, verdict in zip(rows, judged, strict=True) if verdict.usable]
    if not usable:
        raise InputError(f"No case can be used. {rows[0].name}: {judged[0].problem}")
    return usable
