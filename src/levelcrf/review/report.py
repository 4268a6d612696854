"""One case's report: a page of HTML that needs no other file. Nothing in it comes from a DICOM header."""

from datetime import datetime
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from levelcrf.core.errors import InputError
from levelcrf.io.atomic import atomic
from levelcrf.review.key_slices import SIZE, key_slices
from levelcrf.review.open_case import OpenCase


def write_report(path: Path, open_case: OpenCase, model_name: str) -> None:
    if open_case.review is None:
        raise InputError(
            f"{open_case.case.name}: this model outlines single slices, and none has been picked. Pick one in the "
            "Review widget, or give --slice."
        )
    # A structure that is not muscle lacks the muscle figures, so the columns are those that any structure has.
    cells = [{quantity.heading: quantity.number for quantity in found.quantities} for found in open_case.measurements]
    page = _template().render(
        open_case=open_case,
        review=open_case.review,
        grid=open_case.case.grid,
        model=open_case.model,
        model_name=model_name,
        headings=list(dict.fromkeys(heading for row in cells for heading in row)),
        cells=cells,
        pictures=key_slices(open_case),
        size=SIZE,
        now=datetime.now(),
    )
    with atomic(path) as draft:
        draft.write_text(page, "utf-8", errors="replace")


@cache
def _template() -> Template:
    loader = PackageLoader(__package__, ".")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True).get_template(
        "report.html"
    )
