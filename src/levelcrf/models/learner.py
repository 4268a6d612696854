"""What each kind of model must provide."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from levelcrf.features.scan import Example, Scan
from levelcrf.scene import Evidence
from levelcrf.settings import TrainSettings
from levelcrf.stored import Stored
from levelcrf.volume import Array
from levelcrf.work import Progress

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

    def weights(self, channels: Sequence[str]) -> list[Weights]:
        raise NotImplementedError

    def features(self, scan: Scan) -> dict[str, Callable[[], Array]]:
        """What the model looks at, by name: each call gives an array on the working grid, integers for regions."""
        raise NotImplementedError
