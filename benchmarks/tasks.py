"""The public tasks that the benchmarks score on."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import levelcrf
from levelcrf.core.case import Dataset, folds_by_patient


@dataclass(frozen=True)
class Task:
    """A folder with `train` and `test`, and the keywords of `levelcrf.train`. With no `test`, it is scored in folds."""

    folder: str
    choices: dict[str, Any] = field(default_factory=dict)
    patient: str | None = None
    scribbles: bool = False
    lesions: bool = False

    def splits(self, data: Path, within_training: bool = False) -> Iterator[tuple[Dataset, Dataset]]:
        """`within_training` holds out half of the training patients, to try ideas on scans that are not reported."""
        folder = data / self.folder
        training = levelcrf.load_dataset(folder / "train", patient=self.patient)
        if (folder / "test").is_dir() and not within_training:
            yield training, levelcrf.load_dataset(folder / "test", patient=self.patient)
            return
        every = training.entries
        for fold in folds_by_patient([entry.patient for entry in every], 2)[: 1 if within_training else 2]:
            yield Dataset(e for i, e in enumerate(every) if i not in fold), Dataset(every[i] for i in fold)


def named(*names: str) -> dict[str, Any]:
    return {"structures": {name: (value,) for value, name in enumerate(names, 1)}}


HEART = named("right ventricle", "myocardium", "left ventricle")
TASKS = {
    "abdomen": Task("abdomen-mri", named("liver", "right kidney", "left kidney", "spleen")),
    "heart": Task("heart-cine", HEART),
    "lumbar": Task("lumbar-mri", named("1", "2", "3", "4", "5")),
    "fetal-head": Task("fetal-head"),
    "skin": Task("skin-lesion"),
    "glioma-slices": Task("glioma-slices"),
    "brain": Task("brain-tumour", {"preset": "brain-tumour"}, lesions=True),
    "hippocampus": Task("hippocampus"),
    "ventricle": Task("left-ventricle", patient="(.*)-IM"),
    "brain-nested": Task(
        "brain-tumour",
        {"preset": "brain-tumour", "structures": {"whole": (1, 2, 4), "core": (1, 4), "enhancing": (4,)}},
    ),
    "heart-scribbles": Task("heart-cine", HEART, scribbles=True),
    "brain-paper": Task("brain-tumour", {"preset": "brain-tumour", "paper": True}),
    "hippocampus-paper": Task("hippocampus", {"paper": True, "shape_term": "signed"}),
}
