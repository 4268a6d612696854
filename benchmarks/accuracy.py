"""Dice on unseen patients with default settings, beside the forest baseline.

    python -m benchmarks.accuracy DATA [--only TASK ...] [--no-forest] [--seed N]

Brains are scored in three folds over all their cases, and the other tasks on their test folders.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

import levelcrf
from benchmarks.forest import Features, Forest
from levelcrf.core.case import Case, Dataset, folds_by_patient
from levelcrf.core.metrics import dice, jaccard
from levelcrf.core.volume import Array
from levelcrf.models.model import Model
from levelcrf.preprocessing.labels import target_of


@dataclass(frozen=True)
class Task:
    folder: str
    choices: dict[str, Any] = field(default_factory=dict)
    patient: str | None = None
    in_folds: bool = False
    forest: bool = False
    thick: bool = False
    no_prior: bool = False

    def splits(self, data: Path) -> Iterator[tuple[Dataset, Dataset]]:
        parts = (levelcrf.load_dataset(data / self.folder / part, patient=self.patient) for part in ("train", "test"))
        training, test = parts
        if not self.in_folds:
            yield training, test
            return
        every = (training + test).entries
        for fold in folds_by_patient([entry.patient for entry in every], 3):
            yield Dataset(e for i, e in enumerate(every) if i not in fold), Dataset(every[i] for i in fold)


TASKS = {
    "brain": Task("brain-tumour", {"preset": "brain-tumour"}, in_folds=True, forest=True, thick=True),
    "hippocampus": Task("hippocampus", forest=True),
    "ventricle": Task("left-ventricle", patient="(.*)-IM", forest=True),
    "hippocampus-parts": Task("hippocampus", {"structures": {"anterior": (1,), "posterior": (2,)}}),
    "brain-paper": Task("brain-tumour", {"preset": "brain-tumour", "paper": True}, in_folds=True),
    "hippocampus-paper": Task("hippocampus", {"paper": True, "shape_term": "signed"}, no_prior=True),
    "brain-generic": Task("brain-tumour", in_folds=True),
}


_features: dict[str, Features] = {}


def features_of(case: Case) -> Features:
    """The forest's, kept because each fold uses every case."""
    if case.name not in _features:
        _features[case.name] = Features.of(case)
    return _features[case.name]


def answers(task: Task, model: Model, forest: Forest | None, case: Case) -> Iterator[tuple[str, Array]]:
    """Each method's label map, on the case's grid."""
    prediction = model.prepare(case)
    yield "level set", prediction.solve().labels.data
    yield "graph cut", prediction.solve("graph-cut").labels.data
    if task.no_prior:
        yield "level set, β = 0", model.segment(case, beta=0).labels.data
    if task.thick:
        upright = case.grid.upright()
        thick = replace(case, labels=None).resample_to(upright.with_spacing((5, *upright.spacing[1:])))
        yield "level set, from 5 mm slices", model.segment(thick).labels.resample_to(case.grid, labels=True).data
    if forest:
        yield "forest", forest.segment(case, features_of(case))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--no-forest", action="store_true")
    parser.add_argument("--seed", type=int)
    options = parser.parse_args()
    print("| Task | Method | Cases | Mean Dice | Median | Lowest | Mean Jaccard | Empty |\n" + "|---" * 8 + "|")
    for name in options.only:
        task, scores = TASKS[name], defaultdict(list)
        for training, test in task.splits(options.data):
            model = levelcrf.train(training, seed=options.seed, **task.choices)
            forest = Forest.train(training, features_of) if task.forest and not options.no_forest else None
            for case in test:
                truth = target_of(case, model.structures)
                for method, labels in answers(task, model, forest, case):
                    for k, structure in enumerate(model.structures, 1):
                        found = labels == structure.label
                        row = f"{method}, {structure.name}" if len(model.structures) > 1 else method
                        scores[row].append((dice(found, truth == k), jaccard(found, truth == k), not found.any()))
        for row, values in scores.items():
            dices, jaccards, empty = np.transpose(values)
            figures = " | ".join(f"{x:.3f}" for x in (dices.mean(), np.median(dices), dices.min(), jaccards.mean()))
            print(f"| {name} | {row} | {len(dices)} | {figures} | {empty.sum():.0f} |", flush=True)


if __name__ == "__main__":
    main()
