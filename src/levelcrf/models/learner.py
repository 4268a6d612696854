"""What each kind of model must provide."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self, TypeVar

import numpy as np

from levelcrf.case import folds_by_patient
from levelcrf.features.scan import Example, Scan
from levelcrf.scene import Evidence
from levelcrf.settings import TrainSettings
from levelcrf.stored import Stored
from levelcrf.volume import Array, Floats
from levelcrf.work import Progress, in_parallel

CERTAIN = 30.0  # log-odds beyond this say nothing more
VOTERS = 4  # the fewest networks that vote on a new scan

HeldOut = Callable[[int], list[Evidence]]
"""The evidence for the training example at a position, from a fit that did not see its fold."""


@dataclass(frozen=True)
class Weights:
    """One structure's learned weights by feature name, to show. An edge weight of 0 is a feature switched off."""

    node: dict[str, float]
    edge: dict[str, float]


@dataclass(frozen=True, eq=False)
class Syllabus:
    """What to learn from, and how many structures to find in it."""

    examples: Sequence[Example]
    structures: int
    settings: TrainSettings

    @cached_property
    def folds(self) -> list[list[int]]:
        """The examples' positions, split by patient. With one fold nothing is held out."""
        return folds_by_patient([example.patient for example in self.examples], self.settings.folds)

    @cached_property
    def home(self) -> dict[int, int]:
        """The fold of each position."""
        return {index: number for number, fold in enumerate(self.folds) for index in fold}

    @cached_property
    def others(self) -> list[list[int]]:
        """For each fold, the positions to train on. A lone fold trains on itself."""
        return [sorted(self.home.keys() - fold) or fold for fold in self.folds]

    @cached_property
    def lessons(self) -> list[list[int]]:
        """`others`, and then everyone for each voter that is left without a fold."""
        return [*self.others, *[sorted(self.home)] * (VOTERS - len(self.folds))]


class Learner(Stored):
    """The learned node and edge potentials of one kind of model, for all its structures.

    Attributes
    ----------
    as_learned
        Whether the learned balance of the node and edge terms is kept, as in the paper, so that only β is chosen.
    memorises
        Whether it fits its own training scans too well for them to say anything about the balance.
    local
        Whether its node potential knows nothing of shape or place, so that the contour's start matters.
    likely_bias
        The bias that suits most tasks, if there is one.
    """

    as_learned: ClassVar[bool] = False
    memorises: ClassVar[bool] = False
    local: ClassVar[bool] = False
    likely_bias: ClassVar[float | None] = None

    @classmethod
    def fit(cls, syllabus: Syllabus, progress: Progress) -> tuple[Self, HeldOut]:
        raise NotImplementedError

    def evidence(self, scan: Scan) -> list[Evidence]:
        """The node and edge terms of each structure."""
        raise NotImplementedError

    def alternatives(self) -> list[Self]:
        """This learner with each other value of an edge setting that cross-validation should choose."""
        return []

    def adapted(self, evidence: Evidence, scan: Scan) -> Evidence:
        """Evidence from one of the alternatives, with this one's edge setting."""
        return evidence

    def weights(self, channels: Sequence[str]) -> list[Weights]:
        raise NotImplementedError

    def features(self, scan: Scan) -> dict[str, Callable[[], Array]]:
        """What the model looks at, by name: each call gives an array on the working grid, integers for regions."""
        raise NotImplementedError


L = TypeVar("L", bound=Learner)


def bounded(node: Array, scan: Scan) -> Floats:
    """Log-odds kept finite, and certain that nothing lies outside the body or in a blank scan."""
    possible = scan.reach & (np.ptp(scan.image, axis=(1, 2, 3)).max() > 1e-3)
    return np.where(possible, node.clip(-CERTAIN, CERTAIN), -CERTAIN).astype(np.float32, order="C")


def refit_by_fold(fit: Callable[[Sequence[int]], L], syllabus: Syllabus, progress: Progress) -> tuple[L, HeldOut]:
    """Fit on every example, and again without each fold."""
    subsets = [range(len(syllabus.examples)), *(syllabus.others if len(syllabus.folds) > 1 else [])]
    whole, *partial = in_parallel(fit, subsets, progress, "Learning")
    blind = partial or [whole]
    return whole, lambda index: blind[syllabus.home[index]].evidence(syllabus.examples[index].scan)
