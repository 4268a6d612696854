"""What each kind of model must provide."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from levelcrf.features.scan import Example, Scan
from levelcrf.scene import Evidence
from levelcrf.settings import TrainSettings
from levelcrf.stored import Stored
from levelcrf.volume import Array, Floats
from levelcrf.work import Progress, in_parallel

CERTAIN = 30.0  # log-odds beyond this say nothing more

HeldOut = Callable[[int], list[Evidence]]
"""The evidence for the training example at a position, from a fit that did not see its fold."""


@dataclass(frozen=True)
class Weights:
    """One structure's learned weights by feature name, to show. An edge weight of 0 is a feature switched off."""

    node: dict[str, float]
    edge: dict[str, float]


class Learner(Stored):
    """The learned node and edge potentials of one kind of model, for all its structures."""

    @classmethod
    def fit(
        cls,
        examples: Sequence[Example],
        structures: int,
        folds: Sequence[Sequence[int]],
        settings: TrainSettings,
        progress: Progress,
    ) -> tuple[Self, HeldOut]:
        """Learn from the examples. `folds` splits their positions by patient; with one fold nothing is held out."""
        raise NotImplementedError

    def evidence(self, scan: Scan) -> list[Evidence]:
        """The node and edge terms of each structure."""
        raise NotImplementedError

    def alternatives(self) -> list[Self]:
        """This learner with each value of an edge setting that cross-validation should choose."""
        return [self]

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


def others(folds: Sequence[Sequence[int]]) -> list[list[int]]:
    """For each fold, the examples to train on. A lone fold trains on itself."""
    return [sorted(i for other in folds if other is not fold for i in other) or list(fold) for fold in folds]


def fold_of(folds: Sequence[Sequence[int]]) -> dict[int, int]:
    return {index: number for number, fold in enumerate(folds) for index in fold}


def refit_by_fold(
    fit: Callable[[Sequence[int]], L], examples: Sequence[Example], folds: Sequence[Sequence[int]], progress: Progress
) -> tuple[L, HeldOut]:
    """Fit on every example, and again without each fold."""
    subsets = [range(len(examples)), *(others(folds) if len(folds) > 1 else [])]
    whole, *partial = in_parallel(fit, subsets, progress, "Learning")
    home = fold_of(folds)
    return whole, lambda index: (partial[home[index]] if partial else whole).evidence(examples[index].scan)
