"""A CSV that lists cases, as a spreadsheet saves it."""

import csv
import io
import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from charset_normalizer import from_path

from levelcrf.core.errors import InputError
from levelcrf.io.case_files import CaseFiles
from levelcrf.io.formats.common import extension, reading
from levelcrf.io.layouts.names import LABEL_WORD
from levelcrf.io.values import MODALITIES

HEADINGS = {
    "case": re.compile(r"case[ _]?(id|name)?"),
    "patient": re.compile(r"(patient|subject)[ _]?(id)?"),
    "label": re.compile(LABEL_WORD.pattern + "[ _]?(file|path)?"),
    "path": re.compile("path|file"),
}
PASSED_OVER = "passed over"
Row = dict[str, str]


def cases_in_table(path: Path) -> list[CaseFiles]:
    """A row for each case with a column for each channel, or a row for each channel with `channel` and `path`."""
    rows = _rows(path)

    def located(cell: str) -> Path:
        return path.parent / cell.replace("\\", "/")

    def names_scan(cell: str) -> bool:
        return bool(extension(Path(cell))) or (bool(cell.strip("./\\")) and os.path.exists(located(cell)))  # noqa: PTH110

    # Columns of ages or remarks name no file, and are passed over.
    columns = {heading for row in rows.values() for heading, cell in row.items() if names_scan(cell)}
    columns -= {"case", "patient", "label", ""}
    if "path" in columns:
        columns -= {"channel", "modality", "values", "unlabelled", "spacing", "series", "parts", "note"}
    if not columns:
        raise InputError(f"{path}: no column names an image. Paths are taken from the folder that the table is in.")
    cases: dict[tuple[str, str], tuple[dict[str, Path], dict[str, Path]]] = {}
    told: defaultdict[tuple[str, str], dict[str, Any]] = defaultdict(lambda: {"modalities": {}})
    for line, row in rows.items():
        if row.get("channel", "").lower() == PASSED_OVER:
            continue
        files = {heading: located(row[heading]) for heading in sorted(columns | {"label"}) if row.get(heading)}
        if not files and not (row.get("case") and row.get("patient")):
            continue  # a remark or a total
        if not row.get("case"):
            raise InputError(f"{path}, line {line}: the case has no name.")
        key = row["case"], row.get("patient", "")
        if "path" in files:
            channel = row.get("channel", "").lower() or "image"
            files["label" if LABEL_WORD.fullmatch(channel) else channel] = files.pop("path")
            try:
                told[key] |= _reading(row)
            except ValueError as error:
                raise InputError(f"{path}, line {line}: {error}") from None
            if row.get("modality"):
                told[key]["modalities"][channel] = row["modality"].lower()
        channels, label = cases.setdefault(key, ({}, {}))
        for heading, file in files.items():
            if (label if heading == "label" else channels).setdefault(heading, file) != file:
                raise InputError(f"{path}, line {line}: the case {row['case']} has a second, different {heading}.")
    found = []
    for (name, patient), (channels, label) in cases.items():
        safe = re.sub(r"[/\\\x00-\x1f]|^\.", "_", name)  # it becomes the name of a file
        case = CaseFiles(safe, channels, label.get("label"), patient, spared=(path,), listed=True)
        found.append(replace(case, **told[name, patient]))
    return found


def _reading(row: Row) -> dict[str, Any]:
    """The fields of `CaseFiles` that a row of one file gives. Several values in a cell are parted by `|`."""
    cells = {name: [part.strip() for part in row[name].split("|")] for name in row if row[name]}
    if row.get("modality", "").lower() not in ("", *MODALITIES):
        raise ValueError(f"the modality is {row['modality']}, but must be one of {', '.join(MODALITIES)}.")
    fields: dict[str, Any] = {"series": cells.get("series"), "axis_names": tuple(cells.get("parts", ())) or None}
    try:
        fields["unlabelled"] = int(row["unlabelled"]) if "unlabelled" in cells else None
        fields["spacing"] = tuple(map(float, cells.get("spacing", ()))) or None
    except ValueError:
        raise ValueError("unlabelled is a whole number, and spacing is millimetres, as in 5|0.8|0.8.") from None
    return {name: value for name, value in fields.items() if value is not None}


def _rows(path: Path) -> dict[int, Row]:
    """The rows under the headings, by line number. Titles may stand above the headings."""
    with reading(path):
        text = str(from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best())
        for delimiter in ",;\t":
            reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
            for cells in reader:
                headings = [_heading(cell) for cell in cells]
                if "case" in headings and len(set(headings) - {""}) > 1:
                    if twice := next((name for name in headings if name and headings.count(name) > 1), None):
                        raise InputError(f"{path}: two columns are headed {twice}.")
                    lines = ((reader.line_num, row) for row in reader if row != cells)
                    return {line: dict(zip(headings, map(_text, row), strict=False)) for line, row in lines}
    raise InputError(f"{path}: no row of headings was found. It needs a column headed case, and one for each channel.")


def _text(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    return re.sub(r"^'(?= *[=+@-])", "", cell.strip())


def _heading(cell: str) -> str:
    name = cell.strip().lower()
    return next((heading for heading, pattern in HEADINGS.items() if pattern.fullmatch(name)), name)
