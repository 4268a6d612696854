"""A cohort's reports, masks and table, written into one folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from levelcrf.batch.cohort import Outcome, loaded, run_cohort
from levelcrf.core.case import Entry
from levelcrf.core.errors import InputError
from levelcrf.core.parallel import Progress, quiet
from levelcrf.io.masks import mask_suffix, write_mask
from levelcrf.io.receipts import REVIEWED, ScanIdentity, copy_if_origin_unknown, is_of_another_scan, own_file
from levelcrf.io.tables import write_csv
from levelcrf.review.measurements import INDEX
from levelcrf.review.open_case import OpenCase
from levelcrf.review.report import write_report
from levelcrf.review.worklist import Worklist

TABLE = "measurements.csv"
MASKS = "masks"
RECIPE = REVIEWED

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
        taken: list[Path] = []
        with own_file(self.folder / TABLE, RECIPE) as table:
            outcomes = run_cohort(partial(self._report, taken), self.worklist.entries, progress, "Reporting")
            if taken:
                raise InputError(
                    f"{min(taken)}: this is of another scan with the same name, so it and {TABLE} are kept. "
                    "Give another folder."
                )
            rows = [row for outcome in outcomes if outcome.result for row in outcome.result.rows]
            rows += [{"Case": one.name, "Status": "failed", "Warnings": one.error} for one in outcomes if one.error]
            write_csv(table, rows)
        return outcomes

    def _report(self, taken: list[Path], entry: Entry) -> Reported:
        path = self.folder / f"{entry.name}.html"
        if path.parent != self.folder:
            raise InputError(f"{entry.name}: a report cannot be named after this case, because its name holds a slash.")
        with loaded(entry) as case:
            origin, mask = (
                ScanIdentity.of(case),
                self.folder / MASKS / f"{case.name}{self.suffix or mask_suffix(case.source)}",
            )
            paths = [path] if self.suffix is None else [path, mask]
            if others := [one for one in paths if is_of_another_scan(one, origin)]:
                taken.extend(others)
                raise InputError(f"{others[0]}: this is of another scan with the same name.")
            open_case = self.worklist.open_case(case, self.levels.get(entry.name))
            if open_case.review and entry.name in self.heights:
                open_case = open_case.reviewed(open_case.review.changed(height=self.heights[entry.name]))
            copied = [warning for one in paths for warning in copy_if_origin_unknown(one)]
            with own_file(path, RECIPE, origin) as page:
                write_report(page, open_case, self.model_name)
                if self.suffix is not None:
                    with own_file(mask, RECIPE, origin) as draft:
                        write_mask(draft, open_case.labels, case.source, open_case.model.structures, open_case.cautions)
            reported = self._reported(open_case)
            return replace(reported, warnings=(*reported.warnings, *copied))

    def _reported(self, open_case: OpenCase) -> Reported:
        review = open_case.review
        assert review is not None
        status = "not reviewed" if review.status == "to review" else review.status
        about: Row = {"Status": status, "Edited": "yes" if review.edited else "no", "Note": review.note}
        about |= {"Warnings": " ".join(open_case.cautions), "Doubt": round(review.doubt, 3)}
        about |= {"Model": self.model_name, "Model fingerprint": f"sha256:{review.model[:12]}"}
        about |= {"Slice": review.level} if review.sliced else {}
        about |= {"Height (cm)": review.usable_height} if open_case.muscles else {}
        rows = [
            {"Case": review.case, "Structure": found.name}
            | {one.heading: one.value and float(f"{one.value:.8g}") for one in found.quantities}
            | about
            for found in open_case.measurements
        ]
        warnings = review.warnings + tuple(f"{review.case}: {caution}" for caution in review.height_cautions)
        if review.case in self.levels and not open_case.takes_slice:
            warnings += (f"{review.case}: the slice was not used, since the whole scan is measured.",)
        if review.case in self.heights and not any(INDEX in column for row in rows for column in row):
            warnings += (f"{review.case}: there is no index. It takes muscle on CT, a voxel size and one slice.",)
        return Reported(status, rows, open_case.case.notes, warnings)
