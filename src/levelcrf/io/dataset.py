"""Opening a data set in any of the layouts that users keep them in."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from levelcrf.core.case import Dataset
from levelcrf.core.errors import InputError
from levelcrf.io.case_files import CaseFiles
from levelcrf.io.formats.common import format_of, in_number_order, stem
from levelcrf.io.layouts.folders import cases_in, one_case
from levelcrf.io.layouts.names import is_label, shared_prefix, without_prefix
from levelcrf.io.layouts.patients import find_patients, join_by_header, patients_by_pattern
from levelcrf.io.layouts.project import PLAN, ProjectFolder
from levelcrf.io.layouts.segments import numbered_alike
from levelcrf.io.values import MODALITIES

__all__ = ["CaseFiles", "case_from_files", "load_dataset"]


def load_dataset(
    path: str | Path,
    *,
    unlabelled: int | None = None,
    patient: str | None = None,
    labels: bool = True,
    spacing: Sequence[float] | None = None,
    series: str | Sequence[str] | None = None,
    modality: Mapping[str, str] | None = None,
    channel: Mapping[str, str] | None = None,
    label_file: str | None = None,
    ignore: str | Sequence[str] = (),
) -> Dataset:
    """Find the cases in a folder, a CSV or an annotation project, or take a single scan.

    No voxel is read until a case is asked for.

    Parameters
    ----------
    unlabelled
        The label value of voxels that nobody has judged.
    patient
        A regular expression that finds the patient in a case's name or path: its first group, or else its match.
    labels
        If false, label files are never opened.
    spacing
        Millimetres between slices, rows and columns, for files that give none.
    series
        The number or description of the series to take from DICOM folders. Several become the case's channels.
    modality
        What channels are, by name, as in `{"arterial": "ct"}`.
    channel
        New names for channels, as in `{"AX T2 FLAIR": "flair"}`.
    label_file, ignore
        The name of the file or folder that holds the labels, and of those to pass over. `*` stands for anything.
    """
    path = _absolute(path)
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder.")
    if unknown := set((modality or {}).values()) - set(MODALITIES):
        raise InputError(f"There is no modality called {min(unknown)!r}: choose from {', '.join(MODALITIES)}.")
    folder = None
    if (path / PLAN).is_file():
        cases = list(ProjectFolder(path).entries(labelled=labels))
    elif path.is_dir() or path.name == "dataset.json":
        cases = cases_in(folder := path if path.is_dir() else path.parent)
    elif path.suffix.lower() in (".csv", ".tsv"):
        from levelcrf.io.layouts.table import cases_in_table

        cases = cases_in_table(path)
    else:
        cases = [CaseFiles(stem(path), {stem(path).lower(): path})]
    patterns = [ignore] if isinstance(ignore, str) else ignore
    cases = [kept for case in cases if (kept := _as_told(case, label_file, patterns))]
    if not cases:
        raise InputError(f"{path}: no scans were found. Give a folder for each case, images/ and labels/, or a CSV.")
    if label_file and labels and not any(case.label for case in cases):
        raise InputError(f"{path}: no case has a file or folder called {label_file}.")

    names = _distinct_names(cases, path)
    if patient is not None:
        scans = [next(iter(case.channels.values()), None) for case in cases]
        patients = patients_by_pattern(patient, [case.name for case in cases], scans, folder or path.parent)
    elif folder is not None:
        patients = find_patients(cases, names, folder)
    else:
        patients = [case.patient for case in cases]
        if patients == [case.name for case in cases]:
            patients = join_by_header(cases, patients)
    cases = [
        replace(
            case,
            name=name,
            patient=who,
            label=case.label if labels else None,
            sure=case.sure and labels and case.label is not None,
            spared=(*case.spared, *filter(None, [case.label]), *case.rival_labels),
            unlabelled=case.unlabelled if unlabelled is None else unlabelled,
            spacing=case.spacing if spacing is None else spacing,
            series=series or case.series,
            modalities={**case.modalities, **(modality or {})},
            renamed=channel or {},
        )
        for case, name, who in zip(cases, names, patients, strict=True)
    ]
    return Dataset(numbered_alike(cases), folder)


def _as_told(case: CaseFiles, label_file: str | None, ignore: Sequence[str]) -> CaseFiles | None:
    """The case with the label that the user named, and without the files that they ruled out."""

    def called(path: Path, pattern: str) -> bool:
        names = path.name, stem(path), path.parent.name, f"{path.parent.name}/{path.name}"
        own = (name for name, file in case.channels.items() if file == path)
        short = without_prefix(stem(path), case.name)
        return any(fnmatchcase(name.casefold(), pattern.casefold()) for name in (*names, short, *own))

    if not label_file and not ignore:
        return case
    found = [*filter(None, [case.label]), *case.rival_labels]
    every = list(dict.fromkeys([*found, *case.spared, *case.channels.values()]))
    kept = [path for path in every if not any(called(path, pattern) for pattern in ignore)]
    labels = [path for path in kept if (called(path, label_file) if label_file else path in found)]
    channels = {
        name: path for name, path in case.channels.items() if path in kept and not (label_file and path in labels)
    }
    if case.channels and not channels:
        return None
    label, sure = next(iter(labels), None), case.sure or bool(label_file)
    return replace(case, channels=channels, label=label, rival_labels=(*labels[1:],), spared=(*every,), sure=sure)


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
