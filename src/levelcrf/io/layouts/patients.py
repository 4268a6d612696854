"""Telling which cases are of one patient, so that no patient is on both sides of a fold."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import takewhile
from os.path import commonpath
from pathlib import Path

from levelcrf.core.errors import InputError
from levelcrf.io.case_files import CaseFiles
from levelcrf.io.formats.common import extension, format_of

BIDS = re.compile(r"(?<![a-zA-Z0-9])sub-[a-zA-Z0-9]+")
VISIT = re.compile(
    r"(?<![a-z])(baseline|screening|follow[ _-]?up[ _-]?\d*|(pre|post)([ _-]?(op|treatment))?|before|after"
    r"|(visit|ses|session|time[ _-]?point|tp|fu|week|month|frame|slice)[ _-]?\d+)(?![a-z])"
    r"|(?<=\d[ _/-])(19|20)\d\d-?[01]\d-?[0-3]\d(?!\d)",
    re.IGNORECASE,
)
SITE = re.compile(r"site|cent(er|re)|hospital|clinic|scanner|vendor|cohort", re.IGNORECASE)
GROUP = re.compile(SITE.pattern + r"|train|test|valid|^val$|batch|group|fold|images|[hl]gg", re.IGNORECASE)
"""Folders that hold many patients."""


def find_patients(cases: Sequence[CaseFiles], names: Sequence[str], root: Path) -> list[str]:
    """By BIDS, by the words for a visit, or by the folder that holds the visits. DICOM then joins any others."""
    places = [place_of(case, root) for case in cases]
    bare = [re.sub(r"[ _./-]+", "_", VISIT.sub("", "/".join(place.parts))).strip("_") or root.name for place in places]
    sharers, holders = Counter(bare), _visit_folders(places)
    patients = []
    for case, own, place, name in zip(cases, names, places, bare, strict=True):
        subject = BIDS.search("/".join([place.as_posix(), *(path.name for path in case.channels.values())]))
        if subject:  # each site may count its subjects from one
            above = takewhile(lambda part: not BIDS.search(part), place.parent.parts)
            patients.append("_".join([*(part for part in above if SITE.search(part)), subject[0]]))
        elif place.parent in holders:
            patients.append("_".join(place.parent.parts))
        else:
            patients.append(name if sharers[name] > 1 else own)
    return join_by_header(cases, patients)


def join_by_header(cases: Sequence[CaseFiles], patients: Sequence[str]) -> list[str]:
    """Patients whose DICOM has one ID take the first one's name. The ID itself is never shown."""
    joined, firsts = list(patients), dict[str, int]()
    for index, case in enumerate(cases):
        path = next(iter(case.channels.values()), None)
        if len(cases) > 1 and path and (path.is_dir() or not extension(path) or format_of(path) == "dicom"):
            from levelcrf.io.formats.dicom import patient_id

            if (identity := patient_id(path)) and (first := firsts.setdefault(identity, index)) != index:
                old, new = joined[index], joined[first]
                joined = [new if patient == old else patient for patient in joined]
    return joined


def patients_by_pattern(
    pattern: str, names: Sequence[str], paths: Sequence[Path | None], root: Path | None
) -> list[str]:
    """The pattern's first group, or else its whole match: in the cases' names, or else in the paths of their scans."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"The patient pattern {pattern!r} is not a regular expression: {error}.") from None
    whole = [path or Path(name) for name, path in zip(names, paths, strict=True)]
    within = [path.relative_to(root) if root and path.is_relative_to(root) else path for path in whole]
    texts = [names, [path.as_posix() for path in within], [path.as_posix() for path in whole]]
    for some in texts["/" in pattern :]:
        found = [(match := compiled.search(text)) and match[min(compiled.groups, 1)] for text in some]
        if all(found):
            return [str(patient) for patient in found]
    name = next(name for name, patient in zip(names, found, strict=True) if not patient)
    raise InputError(f"{name}: the patient pattern {pattern!r} matches nothing in this case's name or path.")


def place_of(case: CaseFiles, root: Path) -> Path:
    """The folders from the data set's down to the case, and its name."""
    paths = [path for path in case.channels.values() if path.is_relative_to(root)]
    parts = Path(commonpath(paths)).relative_to(root).parts if paths else ()
    if case.name in parts:
        return Path(*parts[: len(parts) - parts[::-1].index(case.name)])
    return Path(*parts[: len(parts) - (len(paths) == 1)], case.name)


def _visit_folders(places: Sequence[Path]) -> set[Path]:
    """Folders that each hold one patient's cases. Sites are few and hold many, and patients the other way round."""
    held = defaultdict(list)
    for place in places:
        if place.parent.name and not GROUP.search(place.parent.name) and not VISIT.fullmatch(place.parent.name):
            held[place.parent].append(place.name)
    most = max(map(len, held.values()), default=0)
    repeated = len({name for names in held.values() for name in names}) < sum(map(len, held.values()))
    few = len(held) > 1 and (most < len(held) or (repeated and most <= 4))
    return {
        folder
        for folder, names in held.items()
        if (few and most > 1)
        or all(VISIT.fullmatch(name) or re.fullmatch(r"[\d_.-]{8,10}", name) for name in names)
        or (folder.name[-1].isdigit() and len(held) > 1 and all(name.startswith(folder.name) for name in names))
    }
