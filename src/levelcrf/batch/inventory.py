"""What was understood of a data set: a row for each file, a summary, and a CSV that can be edited and read back."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from levelcrf.batch.cohort import loaded, run_cohort
from levelcrf.core.case import Case, Dataset, Entry
from levelcrf.core.errors import InputError
from levelcrf.core.parallel import Progress, quiet
from levelcrf.io.case_files import CaseFiles
from levelcrf.io.formats.common import format_of, listing, receipt_path
from levelcrf.io.layouts.folders import MAX_DEPTH
from levelcrf.io.layouts.names import is_label
from levelcrf.io.layouts.table import PASSED_OVER
from levelcrf.io.tables import write_csv
from levelcrf.io.values import modality_of

MOST_NAMED = 3


@dataclass(frozen=True)
class FileRow:
    """One file or folder of slices. `channel` is a channel's name, "label" or "passed over"."""

    case: str
    patient: str
    channel: str
    path: Path | None
    modality: str = ""
    values: str = ""
    unlabelled: int | None = None
    spacing: str = ""
    series: str = ""
    parts: str = ""
    note: str = ""


def inventory(dataset: Dataset, progress: Progress = quiet) -> tuple[list[FileRow], list[str]]:
    """The rows, and a message for each case that cannot be read. Every case is read."""

    def read(entry: Entry) -> list[FileRow]:
        with loaded(entry) as case:
            return rows_of(entry, case)

    rows, outcomes = [], run_cohort(read, dataset.entries, progress, "Reading")
    for entry, outcome in zip(dataset.entries, outcomes, strict=True):
        rows += outcome.result or [replace(row, note=outcome.error) for row in rows_of(entry)]
    listed = {row.path for row in rows}
    rows += [FileRow("", "", PASSED_OVER, path, note=why) for path, why in passed_over(dataset) if path not in listed]
    return rows, [outcome.error for outcome in outcomes if outcome.error]


def rows_of(entry: Entry, case: Case | None = None) -> list[FileRow]:
    """A case's files, with what reading it has shown if it has been read."""
    if not isinstance(entry, CaseFiles):
        return [FileRow(entry.name, entry.patient, name, None) for name in entry.load().channels]
    spacing, series = (
        _cell(entry.spacing or ()),
        _cell([entry.series] if isinstance(entry.series, str) else entry.series),
    )
    rows = []
    for name, path in entry.channels.items():
        row = FileRow(entry.name, entry.patient, entry.renamed.get(name, name), path, spacing=spacing, series=series)
        if case is not None:
            alone = len(entry.channels) == 1
            own = [one for one in case.channels if alone or one == row.channel or one.startswith(f"{name}_")]
            kinds = {modality_of(case, one) for one in own}
            if not own and any(path.name in note for note in case.notes):
                row = FileRow("", "", PASSED_OVER, path, note="a mask, but not the labels")
            elif len(own) > 1:
                row = replace(row, parts=_cell(entry.axis_names), values=f"channels {', '.join(own)}")
            row = replace(row, modality=kinds.pop() if len(kinds) == 1 else "")
        rows.append(row)
    for label in [entry.label, *entry.rival_labels] if entry.label else ():
        values = "" if case is None or case.labels is None else _cell(np.unique(case.labels).tolist())
        rows.append(FileRow(entry.name, entry.patient, "label", label, values=values, unlabelled=entry.unlabelled))
    if case is not None and rows:
        rows[0] = replace(rows[0], note=" ".join(filter(None, [rows[0].note, *case.notes])))
    return rows


def passed_over(dataset: Dataset) -> list[tuple[Path, str]]:
    """Each image under the data set's folder that is no case's channel or labels, and why."""
    files = [entry for entry in dataset.entries if isinstance(entry, CaseFiles)]
    used = {path for entry in files for path in (*entry.channels.values(), entry.label)}
    masks = {path for entry in files for path in entry.spared}

    def unused(folder: Path, depth: int) -> Iterator[Path]:
        with suppress(InputError):
            for path in listing(folder, outputs=True):
                if path.is_dir() and path not in used and depth <= MAX_DEPTH:
                    yield from unused(path, depth + 1)
                elif path not in used and format_of(path):
                    yield path

    def why(path: Path) -> str:
        if receipt_path(path).exists():
            return "written by levelcrf"
        if path in masks or path.parent in masks:
            return "not chosen"
        return "a mask of no case" if is_label(path) or is_label(path.parent) else "part of no case"

    root = dataset.folder
    return [(path, why(path)) for path in unused(root, 0)] if root and root not in used else []


def summary(dataset: Dataset, labels: bool = True) -> list[str]:
    """A few sentences, from the names alone."""
    entries = dataset.entries
    files = [entry for entry in entries if isinstance(entry, CaseFiles)]
    said = [f"Cases: {len(entries)}. Patients: {len({entry.patient for entry in entries})}."]
    forms = Counter(" + ".join(entry.renamed.get(name, name) for name in entry.channels) for entry in files)
    if forms:
        counted = [f"{form} ({count})" if len(forms) > 1 else form for form, count in forms.most_common()]
        said.append(f"Images: {_some(counted)}.")
    if labels and files:
        found = [_within(entry.label, dataset.folder) for entry in files if entry.label]
        said.append(f"Labelled: {len(found)}" + (f", as by {found[0]}." if found else "."))
    others = [path for path, why in passed_over(dataset) if labels or why == "part of no case"]
    if others:
        said.append(f"Passed over: {_some([_within(path, dataset.folder) for path in others])}.")
    return said


def save_inventory(path: Path, rows: Sequence[FileRow]) -> None:
    """Paths are written from the table's own folder, as `load_dataset` reads them."""
    if path.suffix.lower() != ".csv":
        raise InputError(f"{path}: the table is saved as .csv.")

    def located(file: Path | None) -> str:
        with suppress(ValueError):  # it is on another drive
            file = file and Path(os.path.relpath(file, path.absolute().parent.resolve()))
        return file.as_posix() if file else ""

    write_csv(path, [asdict(row) | {"path": located(row.path)} for row in rows])


def shown(rows: Sequence[FileRow], folder: Path | None) -> list[dict[str, str]]:
    """The rows as a reader wants them."""
    return [
        {"Case": row.case, "Patient": row.patient, "Read as": row.channel, "File": _within(row.path, folder)}
        | {"Holds": ", ".join(filter(None, [row.modality, row.values.replace("|", " ")])), "Note": row.note}
        for row in rows
    ]


def _cell(values: Sequence[object] | None) -> str:
    return "|".join(map(str, values or ()))


def _within(path: Path | None, folder: Path | None) -> str:
    if path is None:
        return ""
    return path.relative_to(folder).as_posix() if folder and folder in path.parents else path.name


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + (f" and {len(names) - MOST_NAMED} more" if names[MOST_NAMED:] else "")
