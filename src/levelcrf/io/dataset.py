"""Opening a data set in any of the layouts that users keep them in."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from levelcrf.case import Dataset
from levelcrf.errors import InputError
from levelcrf.io.case_files import CaseFiles
from levelcrf.io.folders import cases_in, one_case
from levelcrf.io.formats import format_of, in_number_order, stem
from levelcrf.io.names import is_label, shared_prefix

__all__ = ["CaseFiles", "case_from_files", "load_dataset", "patient_in"]


def load_dataset(
    path: str | Path,
    *,
    unlabelled: int | None = None,
    patient: str | None = None,
    labels: bool = True,
    spacing: Sequence[float] | None = None,
    series: str | Sequence[str] | None = None,
) -> Dataset:
    """Find the cases in a folder, a CSV or an annotation project, or take a single scan.

    No voxel is read until a case is asked for.

    Parameters
    ----------
    unlabelled
        The label value of voxels that nobody has judged.
    patient
        A regular expression that finds the patient in a case's name: its first group, or else its whole match.
    labels
        If false, label files are never opened.
    spacing
        Millimetres between slices, rows and columns, for files that give none.
    series
        The number or description of the series to take from DICOM folders. Several become the case's channels.
    """
    path = _absolute(path)
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder.")
    if (path / "levelcrf-project.json").is_file():
        from levelcrf.annotate.project import Project

        cases = list(Project(path).entries(labelled=labels))
    elif path.is_dir() or path.name == "dataset.json":
        cases = cases_in(path if path.is_dir() else path.parent)
    elif path.suffix.lower() in (".csv", ".tsv"):
        from levelcrf.io.case_table import cases_in_table

        cases = cases_in_table(path)
    else:
        cases = [CaseFiles(stem(path), {stem(path).lower(): path})]
    if not cases:
        raise InputError(f"{path}: no scans were found. Give a folder for each case, images/ and labels/, or a CSV.")
    return Dataset(
        replace(
            case,
            name=name,
            patient=case.patient if patient is None else patient_in(patient, case.name),
            label=case.label if labels else None,
            spared=(*case.spared, *filter(None, [case.label])),
            unlabelled=case.unlabelled if unlabelled is None else unlabelled,
            spacing=case.spacing if spacing is None else spacing,
            series=series or case.series,
        )
        for case, name in zip(cases, _distinct_names(cases, path), strict=True)
    )


def case_from_files(paths: Iterable[str | Path]) -> CaseFiles:
    """One case from loose files or folders: its channels, and its labels if a name says so."""
    files = in_number_order(map(_absolute, paths))
    if not files:
        raise InputError("No files were chosen.")
    images = [file for file in files if not is_label(file)] or files
    folder = images[0].parent
    if len(images) > 1 and all(file.parent == folder and format_of(file) == "dicom" for file in images):
        return CaseFiles(folder.name, {"image": folder}, next((file for file in files if file not in images), None))
    if len(files) == 1:
        return CaseFiles(stem(files[0]), {stem(files[0]).lower(): files[0]})
    if len(files) == 2 and len(labels := [file for file in files if is_label(file.parent)]) == 1:
        image = next(file for file in files if file not in labels)
        return CaseFiles(stem(image), {"image": image}, labels[0])
    return one_case(shared_prefix(files) or folder.name, files)


def _absolute(path: str | Path) -> Path:
    """Links are not followed, since a link's own name is what tells its case and channel."""
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def patient_in(pattern: str, name: str) -> str:
    """The pattern's first group in a case's name, or else its whole match."""
    try:
        match = re.search(pattern, name)
    except re.error as error:
        raise InputError(f"The patient pattern {pattern!r} is not a regular expression: {error}.") from None
    found = match and match[min(match.re.groups, 1)]
    if not found:
        raise InputError(f"{name}: the patient pattern {pattern!r} matches nothing in this case's name.")
    return found


def _distinct_names(cases: Sequence[CaseFiles], root: Path) -> list[str]:
    """Names become files, so no two may be alike even in letter case. Twins take the names of their folders."""
    counts = Counter(case.name.casefold() for case in cases)
    taken = {name for name, count in counts.items() if count == 1}
    names = []
    for case in cases:
        name = case.name
        if counts[name.casefold()] > 1:
            first = next(iter(case.channels.values()), root)
            above = first.relative_to(root).parts[:-1] if first.is_relative_to(root) else first.parts[-2:-1]
            name = base = "_".join([*(part for part in above if part not in (name, "images")), name])
            number = 1
            while name.casefold() in taken:
                number += 1
                name = f"{base}_{number}"
            taken.add(name.casefold())
        names.append(name)
    return names
