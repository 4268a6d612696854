"""A cohort's reports, masks and table, written into one folder."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from levelcrf.case import Entry
from levelcrf.errors import InputError
from levelcrf.io.masks import mask_suffix, write_mask
from levelcrf.study.cohort import Outcome, loaded, run_cohort
from levelcrf.study.ledger import is_foreign, receipted
from levelcrf.study.measure import INDEX
from levelcrf.study.review.chart import Chart
from levelcrf.study.review.report import write_report
from levelcrf.study.review.worklist import Worklist
from levelcrf.study.tables import write_csv
from levelcrf.work import Progress, quiet

TABLE = "measurements.csv"
MASKS = "masks"

Row = dict[str, Any]


@dataclass(frozen=True)
class Reported:
    """A case's rows in the table, one for each structure, with the reader's notes and the model's warnings."""

    status: str
    rows: list[Row]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Export:
    """Each case is read again, so that a review is only ever reported for the scan that it was made on.

    Attributes
    ----------
    suffix
        The masks' extension. "" suits each case's own format, and None writes no masks.
    levels, heights
        By case, in place of the reviews' own.
    """

    worklist: Worklist
    folder: Path
    model_name: str
    suffix: str | None = None
    levels: Mapping[str, int] = field(default_factory=dict)
    heights: Mapping[str, float] = field(default_factory=dict)

    def run(self, progress: Progress = quiet) -> list[Outcome[Reported]]:
        """A case that fails is in the table too, so that nobody takes the rest for the whole cohort."""
        with _own(self.folder / TABLE) as table:
            outcomes = run_cohort(self._report, self.worklist.entries, progress, "Reporting")
            rows = [row for outcome in outcomes if outcome.result for row in outcome.result.rows]
            rows += [{"Case": one.name, "Status": "failed", "Warnings": one.error} for one in outcomes if one.error]
            write_csv(table, rows)
        return outcomes

    def _report(self, entry: Entry) -> Reported:
        path = self.folder / f"{entry.name}.html"
        if path.parent != self.folder:
            raise InputError(f"{entry.name}: a report cannot be named after this case, because its name holds a slash.")
        with loaded(entry) as case:
            chart = self.worklist.chart(case, self.levels.get(entry.name))
            if chart.review and entry.name in self.heights:
                chart = chart.reviewed(chart.review.changed(height=self.heights[entry.name]))
            with _own(path) as page:
                write_report(page, chart, self.model_name)
                if self.suffix is not None:
                    with _own(self.folder / MASKS / f"{case.name}{self.suffix or mask_suffix(case.source)}") as mask:
                        write_mask(mask, chart.labels, case.source, chart.model.structures)
            return self._reported(chart)

    def _reported(self, chart: Chart) -> Reported:
        review = chart.review
        assert review is not None
        status = "not reviewed" if review.status == "to review" else review.status
        about: Row = {"Status": status, "Edited": "yes" if review.edited else "no", "Note": review.note}
        about |= {"Warnings": " ".join(chart.cautions), "Doubt": round(review.doubt, 3)}
        about |= {"Model": self.model_name, "Model fingerprint": f"sha256:{review.model[:12]}"}
        about |= {"Slice": review.level} if review.sliced else {}
        about |= {"Height (cm)": review.height} if chart.muscles else {}
        rows = [
            {"Case": review.case, "Structure": found.name}
            | {one.heading: one.value and float(f"{one.value:.8g}") for one in found.quantities}
            | about
            for found in chart.measurements
        ]
        warnings = review.warnings
        if review.case in self.levels and not chart.takes_slice:
            warnings += (f"{review.case}: the slice was not used, since the whole scan is measured.",)
        if review.case in self.heights and not any(INDEX in column for row in rows for column in row):
            warnings += (f"{review.case}: there is no index. It takes muscle on CT, a voxel size and one slice.",)
        return Reported(status, rows, chart.case.notes, warnings)


@contextmanager
def _own(path: Path) -> Iterator[Path]:
    """Yield where to write a file. Our own earlier export is replaced, and never one that someone has added to."""
    try:
        if is_foreign(path):
            raise InputError(f"{path}: someone else made or edited this file, so it is kept. Give another folder.")
        with receipted(path, "review") as draft:
            yield draft
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror or error}).") from error
