"""The results of an evaluation, as tables and files."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any

from levelcrf.core.errors import InputError
from levelcrf.io.receipts import is_foreign, own_file, receipt_of
from levelcrf.io.tables import write_csv

FILES = ("scores.csv", "summary.csv", "scores.png")
FALSE_FINDINGS = "False findings"

# Release 0.1.0 left no receipts, so its tables are known by their first lines.
_FIRST_HEADINGS = {
    "scores.csv": b"case,patient,fold,structure,method,dice,jaccard,hd95,hd95_unit,volume_error_percent",
    "summary.csv": b"structure,method,cases,mean_dice,median_dice,mean_jaccard,median_hd95,hd95_unit,"
    b"mean_absolute_volume_error_percent,missed,best",
}


@dataclass(frozen=True)
class Score:
    """One method on one structure of one case. A measure that is undefined, as for an empty mask, is None."""

    case: str
    patient: str
    fold: int
    structure: str
    method: str
    dice: float
    jaccard: float
    hd95: float | None
    hd95_unit: str
    volume_error_percent: float | None

    @property
    def absent(self) -> bool:
        """Whether the case lacks the structure. Its Dice then only says whether the mask is empty too."""
        return self.volume_error_percent is None and self.dice in (0, 1)


@dataclass(frozen=True)
class Evaluation:
    """The scores of the cases that could be scored, and a message in `errors` for each that could not."""

    scores: tuple[Score, ...]
    warnings: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def by_structure(self) -> dict[str, dict[str, list[Score]]]:
        """The scores of each structure, by method."""
        groups: dict[str, dict[str, list[Score]]] = {}
        for score in self.scores:
            groups.setdefault(score.structure, {}).setdefault(score.method, []).append(score)
        return groups

    def summary(self) -> list[dict[str, Any]]:
        """A row for each structure and method. `best` counts the cases where no method had a higher Jaccard.

        Only `cases_without_structure` and `false_findings` count the cases that lack the structure.
        """
        return [
            {"structure": structure, "method": method, **_summarise(scores, best_jaccard(methods))}
            for structure, methods in self.by_structure().items()
            for method, scores in methods.items()
        ]

    def overview(self) -> list[dict[str, str]]:
        """The summary, short enough to read."""
        several, rows = len(self.by_structure()) > 1, self.summary()
        absent = any(row["cases_without_structure"] for row in rows)
        return [
            {
                "Method": f"{row['structure']}: {row['method']}" if several else row["method"],
                "Dice": f"{row['mean_dice']:.3f}" if row["cases"] else "",
                "Jaccard": f"{row['mean_jaccard']:.3f}" if row["cases"] else "",
                "HD95": "" if row["median_hd95"] is None else f"{row['median_hd95']:.1f} {row['hd95_unit']}",
                "Best in": f"{row['best']} of {row['cases']}",
            }
            | ({FALSE_FINDINGS: f"{row['false_findings']} of {row['cases_without_structure']}"} if absent else {})
            for row in rows
        ]

    def save(self, folder: Path | str, overwrite: bool = False) -> None:
        """Write `FILES` there. They replace an earlier evaluation's, and anyone else's only with `overwrite`."""
        from levelcrf.study.plots import save_figure, scores_figure

        if not overwrite:
            check_free(Path(folder))
        scores, summary, plot = (own_file(Path(folder, name), "evaluation", overwrite=True) for name in FILES)
        with scores as scores_draft, summary as summary_draft, plot as plot_draft:
            write_csv(scores_draft, [asdict(score) for score in self.scores])
            write_csv(summary_draft, self.summary())
            save_figure(plot_draft, scores_figure(self))


def check_free(folder: Path) -> None:
    """Refuse a folder in which saving an evaluation would replace someone's file."""
    for path in (folder / name for name in FILES):
        try:
            foreign = is_foreign(path) and not _from_first_release(path)
        except OSError as error:
            raise InputError(f"{path}: cannot be written ({error.strerror or error}).") from error
        if foreign:
            raise InputError(f"{path}: someone else made or edited this file, so it is kept. Give another folder.")


def _from_first_release(path: Path) -> bool:
    if not path.is_file() or receipt_of(path):
        return False
    with path.open("rb") as file:
        start = file.read(512)
    if path.name in _FIRST_HEADINGS:
        return start.removeprefix(BOM_UTF8).splitlines()[:1] == [_FIRST_HEADINGS[path.name]]
    return b"Matplotlib" in start and any(_from_first_release(path.with_name(name)) for name in _FIRST_HEADINGS)


def best_jaccard(methods: dict[str, list[Score]]) -> dict[str, float]:
    """The highest Jaccard over the methods, of each case that has the structure."""
    best: dict[str, float] = {}
    for scores in methods.values():
        for score in scores:
            if not score.absent:
                best[score.case] = max(score.jaccard, best.get(score.case, 0))
    return best


def _summarise(scores: Sequence[Score], best: dict[str, float]) -> dict[str, Any]:
    absent, scores = [score for score in scores if score.absent], [score for score in scores if not score.absent]
    units = {score.hd95_unit for score in scores}
    distances = [score.hd95 for score in scores if score.hd95 is not None] if len(units) == 1 else []
    errors = [abs(score.volume_error_percent) for score in scores if score.volume_error_percent is not None]
    return {
        "cases": len(scores),
        "mean_dice": fmean(score.dice for score in scores) if scores else None,
        "median_dice": median(score.dice for score in scores) if scores else None,
        "mean_jaccard": fmean(score.jaccard for score in scores) if scores else None,
        "median_hd95": median(distances) if distances else None,
        "hd95_unit": units.pop() if distances else None,
        "mean_absolute_volume_error_percent": fmean(errors) if errors else None,
        "missed": sum(score.dice == 0 for score in scores),
        "best": sum(0 < score.jaccard == best[score.case] for score in scores),
        "cases_without_structure": len(absent),
        "false_findings": sum(score.dice == 0 for score in absent),
    }
