"""Tuning the weights of the node, edge and shape terms by coordinate search, on held-out training patients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from levelcrf.core.parallel import Progress, in_parallel, part
from levelcrf.core.volume import Array, Mask
from levelcrf.models.base import PotentialModel
from levelcrf.models.prediction import Potentials
from levelcrf.preprocessing.scan import Scan
from levelcrf.settings import EvolveSettings, Tuning
from levelcrf.solvers.level_set import converge
from levelcrf.solvers.state import State

EDGES = (0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)  # the mean cost of a face, in logits of one voxel
BIASES = (-8.0, -6.0, -4.0, -3.0, -2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0, 4.0)
BETAS = {"signed": (0.0, 0.05, 0.15, 0.4, 1.0, 3.0), "squared": (0.0, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)}
WORTH = 0.001  # a smaller gain in mean Dice is taken for noise
ERRORS = 1.5  # and so is one within this many standard errors
SETTINGS = EvolveSettings(max_steps=400)


@dataclass(frozen=True, eq=False)
class Trial:
    """One structure in one scan. With no `start` the contour starts from the node potential."""

    scan: Scan
    potentials: Potentials
    start: Mask | None
    measure: Callable[[State], float]
    truth: Mask | None = None

    def score(self, tuning: Tuning, edge_scale: float, settings: EvolveSettings = SETTINGS) -> float:
        """Run the level set, and measure where it ends."""
        energy = self.potentials.energy(tuning, self.scan.spacing, edge_scale)
        return self.measure(converge(energy, energy.node > 0 if self.start is None else self.start, settings))

    def adapted(self, model: PotentialModel) -> Trial:
        return replace(self, potentials=model.adapted(self.potentials, self.scan))


@dataclass(frozen=True)
class Candidate:
    potential_model: PotentialModel
    edge_scale: float
    bias: float = 0.0
    beta: float = 0.0

    @property
    def tuning(self) -> Tuning:
        return Tuning(beta=self.beta, bias=self.bias)

    def scores(self, trials: Sequence[Trial], progress: Progress) -> Array:
        def one(trial: Trial) -> float:
            return trial.adapted(self.potential_model).score(self.tuning, self.edge_scale)

        return np.array(in_parallel(one, trials, progress, "Balancing the terms"))


def default_candidate(potential_model: PotentialModel, trials: Sequence[Trial]) -> Candidate:
    """A face costs on average as much as one voxel's unit of logits."""
    costs = [
        np.mean(
            [
                edge[trial.truth].mean() if np.any(trial.truth) else edge.mean()
                for edge in trial.adapted(potential_model).potentials.edge[1:]
            ]
        )
        / min(trial.scan.spacing[1:])
        for trial in trials
    ]
    return Candidate(potential_model, 1 / max(float(np.mean(costs)), 1e-6))


def tune(
    potential_model: PotentialModel, trials: Sequence[Trial], alternatives: Sequence[PotentialModel], progress: Progress
) -> tuple[Candidate, float]:
    """Search along each setting in turn, and then try the model's alternatives. Returns the best, with its score."""
    start = (
        Candidate(potential_model, 1.0) if potential_model.as_learned else default_candidate(potential_model, trials)
    )
    edges = tuple(start.edge_scale * edge for edge in EDGES)
    grids = {} if potential_model.as_learned else {"bias": BIASES, "edge_scale": edges}
    if (shape := trials[0].potentials.shape) is not None:
        grids["beta"] = BETAS[shape.form]
    search = _CoordinateSearch(replace(start, bias=potential_model.likely_bias or 0.0), trials, part(progress, 0, 0.1))
    for turn, (name, grid) in enumerate(grids.items(), 1):
        here, share = grid.index(getattr(search.best, name)), part(progress, turn / 5, turn / 5)
        if not search.line_search(name, grid[here + 1 :], share):
            search.line_search(name, grid[:here][::-1], share)
    # Each alternative gets edges that cost as much on average.
    strength = search.best.edge_scale / start.edge_scale
    for other in alternatives:
        scale = strength * default_candidate(other, trials).edge_scale
        search.offer(replace(search.best, potential_model=other, edge_scale=scale), part(progress, 0.9, 0.9))
    return search.best, float(search.top.mean())


class _CoordinateSearch:
    """The best balance so far, and its score in each trial."""

    def __init__(self, start: Candidate, trials: Sequence[Trial], progress: Progress) -> None:
        self.trials, self.best, self.top = trials, start, start.scores(trials, progress)

    def offer(self, candidate: Candidate, progress: Progress) -> bool:
        """Keep a balance if it is better, and say whether it was."""
        scores = candidate.scores(self.trials, progress)
        gains = scores - self.top
        # A start that is known to be good is left only for a clear gain.
        error = (
            0
            if candidate.potential_model.likely_bias is None
            else ERRORS * gains.std() / np.sqrt(max(len(gains) - 1, 1))
        )
        if better := bool(gains.mean() > WORTH + error):
            self.best, self.top = candidate, scores
        return better

    def line_search(self, name: str, values: Sequence[float], progress: Progress) -> bool:
        """Take one setting through `values` for as long as that helps, and say whether it did."""
        moved = False
        for value in values:
            change: dict[str, Any] = {name: value}
            if self.offer(replace(self.best, **change), progress):
                moved = True
            # An empty result says nothing of the way to go, and against the paper's edges a small β changes nothing.
            elif self.top.mean() > 0.05 and (moved or not self.best.potential_model.as_learned):
                break
        return moved
