"""Tables for spreadsheets."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from levelcrf.io.atomic import atomic

_FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write a column for each key that any row has. None is an empty cell."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    # Without the byte order mark, Excel garbles accents.
    with atomic(Path(path)) as draft, draft.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: Any) -> Any:
    """An apostrophe stops a spreadsheet from running text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_MARKS) else value
