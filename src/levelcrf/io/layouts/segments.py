"""Giving each named segment one label value in a whole data set. Slicer numbers them in the order they were drawn."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from levelcrf.io.case_files import CaseFiles
from levelcrf.io.channels import key_of
from levelcrf.io.masks import segment_names

UNNAMED = re.compile(r"(segment|label)?\d*")


def numbered_alike(cases: Sequence[CaseFiles]) -> list[CaseFiles]:
    """The cases, each renumbered to the values that its segments' names have in most of the others."""
    files = [segment_names(case.label) if case.label and len(cases) > 1 else {} for case in cases]
    named = [
        {key: value for value, name in file.items() if not UNNAMED.fullmatch(key := key_of(name))} for file in files
    ]
    usual: dict[str, int] = {}
    spare = max((value for file in files for value in file), default=0) + 1
    for pairs, _ in Counter(tuple(sorted(names.items())) for names in named).most_common():
        for name, value in pairs:
            if name not in usual:
                # Two names that never meet in a file may be spellings of one, so they may share a value.
                rivals = {other for names in named if name in names for other in names}
                clash = any(usual.get(other) == value for other in rivals)
                usual[name], spare = (spare, spare + 1) if clash else (value, spare)

    def alike(case: CaseFiles, file: dict[int, str]) -> CaseFiles:
        changes = {old: new for old, name in file.items() if (new := usual.get(key_of(name), old)) != old}
        # An unnamed segment makes way for a named one.
        changes |= {
            old: spare + old for old, name in file.items() if old in changes.values() and key_of(name) not in usual
        }
        notes = [
            f"{case.name}: the segment {file[old]} is read as label {new}, to agree with the other cases."
            for old, new in changes.items()
        ]
        for old, name in file.items():
            first = next((other for other, value in usual.items() if value == changes.get(old, old)), "")
            if key_of(name) in usual and first != key_of(name):
                notes.append(
                    f"{case.name}: label {old} is called {name} here and {first} elsewhere. They count as one."
                )
        return replace(case, renumbered=changes, notes=(*case.notes, *notes))

    return [alike(case, file) for case, file in zip(cases, files, strict=True)]
