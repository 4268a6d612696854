"""What the paper's experiments share: its three models in two folds, under each reading of what it leaves open.

Eq. 8's data term is twice Eq. 7's, which is the same as half the smoothness. And the paper does not say whether new
fronts may appear away from the contour.
"""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from levelcrf.cli.terminal import progress_bar, say, show_table, warn
from levelcrf.core.case import Entry
from levelcrf.io.tables import write_csv
from levelcrf.study.evaluation import ACTIVE_REGIONS, GRAPH_CUT, LEVEL_SET, Method, evaluate
from levelcrf.study.scores import Evaluation

SCALES = {"Eq. 7": 1.0, "Eq. 8": 0.5}
FRONTS = {"yes": True, "no": False}


def arguments(description: str | None, name: str, *, data: bool = True) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("data", type=Path, help="the folder of real scans")
    parser.add_argument("-o", "--output", type=Path, default=Path("results", name), help="for the tables and plots")
    return parser.parse_args()


def compare(title: str, cases: Iterable[Entry], folder: Path, *, no_prior: bool = False, **choices: Any) -> None:
    """Print and save each reading's mean Jaccards, and how often the continuous CRF beats both other models.

    `no_prior` adds the continuous CRF with β = 0.
    """
    readings = {
        (scale, fronts): _methods(SCALES[scale], FRONTS[fronts], no_prior) for scale, fronts in product(SCALES, FRONTS)
    }
    # Readings share some methods, which then run once under one name.
    names = {method: repr(method) for methods in readings.values() for method in methods}
    with progress_bar() as progress:
        methods = [replace(method, name=name) for method, name in names.items()]
        result = evaluate(cases, folds=2, methods=methods, paper=True, progress=progress, **choices)
    warn(result.errors)

    rows = []
    for (scale, fronts), chosen in readings.items():
        plain = {names[method]: method.name for method in chosen}
        scores = [replace(s, method=plain[s.method]) for name in plain for s in result.scores if s.method == name]
        reading = Evaluation(tuple(scores))
        reading.save(folder / f"eq{scale[-1]}-new-fronts-{fronts}")
        means = {row["method"]: f"{row['mean_jaccard']:.3f}" for row in reading.summary()}
        rows.append({"scale": scale, "new fronts": fronts, **means, "level set best": _wins(reading)})
    write_csv(folder / "comparison.csv", rows)
    say(f"\n{title}. Mean Jaccard; the plots are in {folder}.")
    show_table(rows)


def _methods(smoothness: float, new_fronts: bool, no_prior: bool) -> Sequence[Method]:
    level_set = replace(LEVEL_SET, smoothness=smoothness, new_fronts=new_fronts)
    without = [replace(level_set, name="level set, β = 0", beta=0.0)] if no_prior else []
    return [level_set, GRAPH_CUT, replace(ACTIVE_REGIONS, new_fronts=new_fronts), *without]


def _wins(reading: Evaluation) -> str:
    """A tie is no win."""
    (methods,) = reading.by_structure().values()
    cases = list(zip(*(methods[method.name] for method in (LEVEL_SET, GRAPH_CUT, ACTIVE_REGIONS)), strict=True))
    return f"{sum(ours.jaccard > max(cut.jaccard, regions.jaccard) for ours, cut, regions in cases)} of {len(cases)}"
