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
    warped_voxels: int = 5_000_000  # in all the copies
    lesion_voxels: int = 14_000_000


@dataclass(frozen=True)
class SuperpixelHyperparameters(Hyperparameters):
    slice_samples: int = 400  # in all the slabs together, which bounds the work however many scans there are
    svm_samples: int = 5000
    search_samples: int = 2000
    metric_samples: int = 1200
    refiner_samples: int = 200_000
    refiner_steps: int = 2400
    refiner_hidden: tuple[int, ...] = (64, 32)


@dataclass(frozen=True)
class UNetHyperparameters(Hyperparameters):
    members: int = 2
    steps: int = 800
    batch: int = 6  # crops of the largest size; smaller ones are more
    crop: int = 128
    rate: float = 8e-3  # the encoder's is half
    decay: float = 0.05
    at_structure: float = 0.6  # the share of crops that are taken there
    held_out: float = 0.6  # the share of the steps in which a member does not see its fold
    length: tuple[int, int, int] = (160, 256, 640)  # of a slice, in pixels: usually, and at most in a volume and alone
    through: float = 9  # pixels through the thinnest structure
