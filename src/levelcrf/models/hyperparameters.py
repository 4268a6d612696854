"""How large each kind of model is, and how long it trains. `TrainSettings.effort` scales the samples and steps."""

from dataclasses import dataclass, fields, replace
from typing import Self


@dataclass(frozen=True)
class Hyperparameters:
    def scaled(self, effort: float) -> Self:
        names = [field.name for field in fields(self) if field.name.endswith(("samples", "steps"))]
        return replace(self, **{name: max(round(getattr(self, name) * effort), 20) for name in names})


@dataclass(frozen=True)
class CascadeHyperparameters(Hyperparameters):
    stages: int = 3
    samples: int = 180_000  # for each stage, over all scans
    steps: int = 1600  # for a dozen scans or more
    hidden: tuple[int, ...] = (64, 32)
    hidden_with_landmarks: tuple[int, ...] = (96, 48)
    copies: int = 3  # augmented copies of each scan, at most
    copied_voxels: int = 14_000_000


@dataclass(frozen=True)
class SuperpixelHyperparameters(Hyperparameters):
    slice_samples: int = 400  # in all the slabs together, which bounds the work however many scans there are
    svm_samples: int = 5000
    search_samples: int = 2000
    metric_samples: int = 1200
    refiner_samples: int = 200_000
    refiner_steps: int = 2400
    refiner_hidden: tuple[int, ...] = (64, 32)
