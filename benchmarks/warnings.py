"""How often a faulty scan gets a warning or a refusal, and how often a sound one does.

    python -m benchmarks.warnings DATA [--only TASK ...]

The checks learn from each task's training scans, and judge its test scans as they are and with each fault.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.tasks import TASKS
from levelcrf import Case, InputError
from levelcrf.models.ood import TrainingStatistics
from levelcrf.preprocessing.pipeline import preprocess
from levelcrf.preprocessing.plan import PreprocessingPlan
from levelcrf.settings import train_settings
from levelcrf.training.labels import structures_of


def variants(case: Case, other: Case) -> Iterator[tuple[str, Case]]:
    case = replace(case, labels=None).upright()
    grid, (first, *rest) = case.grid, case.channels

    def changed(change) -> Case:
        channels = {name: change(data) for name, data in case.channels.items()}
        return replace(case, channels=channels, grid=replace(grid, shape=channels[first].shape))

    yield "sound", case
    if not grid.planar and max(grid.spacing) < 2:
        yield "sound, at 5 mm", case.resample_to(grid.with_spacing((5, *grid.spacing[1:])))
    for factor in (0.5, 2, 4):
        yield "spacing off by 2 or 4", replace(case, grid=replace(grid, affine=grid.affine * [*[factor] * 3, 1]))
    yield "front and back reversed", changed(lambda data: data[:, ::-1])
    yield "another axis order", changed(lambda data: data.swapaxes(1, 2) if grid.planar else data.T)
    if rest and not grid.planar:
        yield "one image twice", replace(case, channels=dict.fromkeys(case.channels, case.channels[first]))
        yield (
            "another patient's channel",
            replace(case, channels={**case.channels, first: other.resample_to(grid).channels[first]}),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(TASKS), default=list(TASKS)[:9])
    parser.add_argument("--within-training", action="store_true", help="Halve the training scans; use no test scan.")
    options = parser.parse_args()
    for name in options.only:
        settings, warned = train_settings(**TASKS[name].choices), defaultdict(list)
        for training, test in TASKS[name].splits(options.data, options.within_training):
            cases = list(training)
            plan = PreprocessingPlan.from_cases(cases, structures_of(settings), settings, len(cases))
            statistics = TrainingStatistics.of(
                [preprocess(case, plan) for case in cases], [case.patient for case in cases]
            )
            for index, case in enumerate(test):
                for fault, variant in variants(case, test[index - 1]):
                    try:
                        warned[fault].append(bool(statistics.warnings(preprocess(variant, plan), plan.extent)))
                    except InputError:
                        warned[fault].append(True)
        print(
            f"{name}:", "; ".join(f"{fault} {np.sum(some)}/{len(some)}" for fault, some in warned.items()), flush=True
        )


if __name__ == "__main__":
    main()
