"""The results of an evaluation, as tables and files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any

from levelcrf.study.tables import write_csv

FILES = ("scores.csv", "summary.csv", "scores.png")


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
        """A row for each structure and method. `best` counts the cases where no method had a higher Jaccard."""
        return [
            {"structure": structure, "method": method, **_summarise(scores, best_jaccard(methods))}
            for structure, methods in self.by_structure().items()
            for method, scores in methods.items()
        ]

    def overview(self) -> list[dict[str, str]]:
        """The summary, short enough to read."""
        several = len(self.by_structure()) > 1
        return [
            {
                "Method": f"{row['structure']}: {row['method']}" if several else row["method"],
                "Dice": f"{row['mean_dice']:.3f}",
                "Jaccard": f"{row['mean_jaccard']:.3f}",
                "HD95": "" if row["median_hd95"] is None else f"{row['median_hd95']:.1f} {row['hd95_unit']}",
                "Best in": f"{row['best']} of {row['cases']}",
            }
            for row in self.summary()
        ]

    def save(self, folder: Path | str) -> None:
        """Write `FILES` there."""
        from levelcrf.study.plots import save_figure, scores_figure

        scores, summary, plot = (Path(folder, name) for name in FILES)
        write_csv(scores, [asdict(score) for score in self.scores])
        write_csv(summary, self.summary())
        save_figure(plot, scores_figure(self))


def best_jaccard(methods: dict[str, list[Score]]) -> dict[str, float]:
    """Each case's highest Jaccard over the methods."""
    best: dict[str, float] = {}
    for scores in methods.values():
        for score in scores:
            best[score.case] = max(score.jaccard, best.get(score.case, 0))
    return best


def _summarise(scores: Sequence[Score], best: dict[str, float]) -> dict[str, Any]:
    units = {score.hd95_unit for score in scores}
    distances = [score.hd95 for score in scores if score.hd95 is not None] if len(units) == 1 else []
    errors = [abs(score.volume_error_percent) for score in scores if score.volume_error_percent is not None]
    return {
        "cases": len(scores),
        "mean_dice": fmean(score.dice for score in scores),
        "median_dice": median(score.dice for score in scores),
        "mean_jaccard": fmean(score.jaccard for score in scores),
        "median_hd95": median(distances) if distances else None,
        "hd95_unit": units.pop() if distances else None,
        "mean_absolute_volume_error_percent": fmean(errors) if errors else None,
        "missed": sum(score.dice == 0 for score in scores),
        "best": sum(0 < score.jaccard == best[score.case] for score in scores),
    }
