"""Dice on unseen patients with default settings, for every task.

    python -m benchmarks.accuracy DATA [--only TASK ...] [--quick] [--forest] [--float32] [--seed N]

Tasks are trained on their `train` folders and scored on `test`. The abdomen has no `test`, and is scored in two folds.
"""

import argparse
import resource
import time
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np

import levelcrf
from benchmarks.forest import Features, Forest
from benchmarks.lesions import finds_second_lesion, healthy_volume
from benchmarks.scribbles import scribbled
from benchmarks.tasks import TASKS, Task
from levelcrf.batch.cohort import loaded
from levelcrf.core.parallel import in_parallel
from levelcrf.core.segment import Classes
from levelcrf.preprocessing.labels import target_of

COLUMNS = "Task", "Dice", "Graph cut", "Expected", "U-Net's share", "Training, s", "A scan, s", "Also"


def row(task: Task, options: argparse.Namespace) -> list[str]:
    found, also = defaultdict(list), []
    for training, test in task.splits(options.data):
        cases = [scribbled(case, seed) for seed, case in enumerate(training)] if task.scribbles else training
        began = time.perf_counter()
        model = levelcrf.train(cases, notify=lambda _: None, seed=options.seed, quick=options.quick, **task.choices)
        found["training"].append(time.perf_counter() - began)
        found["share"].append(getattr(model.potential_model, "w", (0, 0))[1] if not model.settings.paper else 0)
        found["expected"] += [np.nan if one.score is None else one.score for one in model.structures]

        def scores(entry, solver="level-set", model=model) -> list[float]:
            with loaded(entry) as case:
                labels, target = model.segment(case, solver=solver).labels.data, target_of(case, model.structures)
            classes = Classes.of(model.structures)
            return [
                levelcrf.dice(one.inside(labels), classes.inside(target, k)) for k, one in enumerate(model.structures)
            ]

        scores(test.entries[0])  # which loads the libraries
        began = time.perf_counter()
        found["dice"] += in_parallel(scores, test.entries)
        found["scan"].append((time.perf_counter() - began) / len(test))
        found["cut"] += in_parallel(lambda entry, scores=scores: scores(entry, "graph-cut"), test.entries)
        if options.forest and len(model.structures) == 1:
            forest = Forest.train(training)
            dices = [levelcrf.dice(forest.segment(case, Features.of(case)) > 0, case.labels > 0) for case in test]
            also.append(f"forest {np.mean(dices):.3f}")
        if task.lesions:
            volumes = [volume for case in test if (volume := healthy_volume(model, case)) is not None]
            also.append(f"{len(volumes)} healthy brains {np.mean(volumes):.2f} mL")
            also.append(f"second lesion in {sum(finds_second_lesion(model, case) for case in test)} of {len(test)}")
    if len(by_structure := np.mean(found["dice"], axis=0)) > 1:
        also.append(" ".join(f"{dice:.2f}" for dice in by_structure))
    digits = {"dice": 3, "cut": 3, "expected": 3, "share": 2, "training": 0, "scan": 2}
    return [
        *(f"{np.mean(found[name]):.{count}f}".replace("nan", "") for name, count in digits.items()),
        "; ".join(also),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    usual = [name for name, task in TASKS.items() if not task.choices.get("paper")]
    parser.add_argument("--only", nargs="+", choices=list(TASKS), default=usual)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--forest", action="store_true", help="Also score a random forest, on tasks of one structure.")
    parser.add_argument("--float32", action="store_true", help="Run as on a processor with no bfloat16.")
    parser.add_argument("--seed", type=int)
    options = parser.parse_args()
    if options.float32:
        patch("levelcrf.models.neural.unet.has_bfloat16", lambda: False).start()
    print(f"| {' | '.join(COLUMNS)} |\n" + "|---" * len(COLUMNS) + "|")
    for name in options.only:
        print(f"| {' | '.join([name, *row(TASKS[name], options)])} |", flush=True)
    print(f"\nMost memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")


if __name__ == "__main__":
    main()
