"""What each kind of model learns from, and what it must provide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, Self, TypeVar

import numpy as np

from levelcrf.core.case import folds_by_patient
from levelcrf.core.parallel import Progress, in_parallel
from levelcrf.core.segment import Classes
from levelcrf.core.stored import Stored
from levelcrf.core.volume import Array, Floats, Mask
from levelcrf.models.prediction import Potentials
from levelcrf.preprocessing.scan import Example, Scan
from levelcrf.settings import TrainSettings

ENSEMBLE_SIZE = 4  # the fewest ensemble members for a new scan
CERTAIN = 30.0  # logits beyond this say nothing more

HeldOut = dict[int, Callable[[], list[Potentials]]]
"""For the positions of some or all training examples, the potentials from a fit that did not see their folds."""


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """What to learn from, and the classes to find in it."""

    examples: Sequence[Example]
    classes: Classes
    settings: TrainSettings

    @property
    def structures(self) -> int:
        return self.classes.members.shape[1]

    def truth(self, index: int, k: int) -> Mask:
        """The k-th structure in the example at a position."""
        return self.classes.inside(self.examples[index].target, k)

    @cached_property
    def folds(self) -> list[list[int]]:
        """The examples' positions, split by patient. With one fold nothing is held out."""
        return folds_by_patient([example.patient for example in self.examples], self.settings.folds)

    @cached_property
    def fold_of(self) -> dict[int, int]:
        """The fold of each position."""
        return {index: number for number, fold in enumerate(self.folds) for index in fold}

    @cached_property
    def train_indices(self) -> list[list[int]]:
        """For each fold, the positions to train on. A lone fold trains on itself."""
        return [sorted(self.fold_of.keys() - fold) or fold for fold in self.folds]

    @cached_property
    def member_indices(self) -> list[list[int]]:
        """`train_indices`, and then everyone for each ensemble member that is left without a fold."""
        return [*self.train_indices, *[sorted(self.fold_of)] * (ENSEMBLE_SIZE - len(self.folds))]


@dataclass(frozen=True)
class Weights:
    """One structure's learned weights by feature name, to show. An edge weight of 0 is a feature switched off."""

    node: dict[str, float]
    edge: dict[str, float]


class PotentialModel(Stored):
    """The learned node and edge potentials of one kind of model, for all its structures.

    Attributes
    ----------
    as_learned
        Whether the learned balance of the node and edge terms is kept, as in the paper, so that only β is chosen.
    memorises
        Whether it fits its own training scans too well for them to say anything about the balance.
    local
        Whether its node potential knows nothing of shape or place, so that the contour's start matters.
    any_depth
        Whether one model reads both single slices and volumes.
    likely_bias
        The bias that suits most tasks, if there is one.
    """

    as_learned: ClassVar[bool] = False
    memorises: ClassVar[bool] = False
    local: ClassVar[bool] = False
    any_depth: ClassVar[bool] = False
    likely_bias: ClassVar[float | None] = None

    @classmethod
    def fit(cls, training_set: TrainingSet, progress: Progress) -> tuple[Self, HeldOut]:
        raise NotImplementedError

    def potentials(self, scan: Scan) -> list[Potentials]:
        """The node and edge terms of each structure."""
        raise NotImplementedError

    def describe(self) -> str:
        """Where the node potential comes from, if training chose that."""
        return ""

    def alternatives(self) -> list[Self]:
        """This model with each other value of an edge setting that cross-validation should choose."""
        return []

    def adapted(self, potentials: Potentials, scan: Scan) -> Potentials:
        """Evidence from one of the alternatives, with this one's edge setting."""
        return potentials

    def weights(self, channels: Sequence[str]) -> list[Weights]:
        raise NotImplementedError

    def features(self, scan: Scan) -> dict[str, Callable[[], Array]]:
        """What the model looks at, by name: each call gives an array on the working grid, integers for regions."""
        raise NotImplementedError


L = TypeVar("L", bound=PotentialModel)


def bounded(node: Array, scan: Scan) -> Floats:
    """Logits kept finite, and certain that nothing lies outside the body or in a blank scan."""
    possible = scan.roi & (np.ptp(scan.image, axis=(1, 2, 3)).max() > 1e-3)
    return np.where(possible, node.clip(-CERTAIN, CERTAIN), -CERTAIN).astype(np.float32, order="C")


def refit_by_fold(
    fit: Callable[[Sequence[int]], L], training_set: TrainingSet, progress: Progress
) -> tuple[L, HeldOut]:
    """Fit on every example, and again without each fold."""
    subsets = [range(len(training_set.examples)), *(training_set.train_indices if len(training_set.folds) > 1 else [])]
    whole, *by_fold = in_parallel(fit, subsets, progress, "Learning")
    blind = by_fold or [whole]
    return whole, {
        index: partial(blind[training_set.fold_of[index]].potentials, example.scan)
        for index, example in enumerate(training_set.examples)
    }
