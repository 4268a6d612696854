"""Choosing the balance of the node, edge and shape terms on training patients that the potentials did not see."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from levelcrf.features.scan import Example
from levelcrf.models.learner import Learner
from levelcrf.scene import Evidence
from levelcrf.settings import EvolveSettings, Tuning
from levelcrf.solvers.level_set import converge
from levelcrf.study.metrics import dice
from levelcrf.volume import Array, Mask
from levelcrf.work import Progress, in_parallel, part

EDGES = (0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)  # the mean cost of a face, in log-odds of one voxel
BIASES = (-8.0, -6.0, -4.0, -3.0, -2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0, 4.0)
BETAS = {"signed": (0.0, 0.05, 0.15, 0.4, 1.0, 3.0), "squared": (0.0, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)}
WORTH = 0.001  # a smaller gain in mean Dice is taken for noise
SETTINGS = EvolveSettings(max_steps=400)


@dataclass(frozen=True)
class Trial:
    """One structure in one held-out scan. `start` is None where the contour may start from the evidence."""

    example: Example
    evidence: Evidence
    truth: Mask
    start: Mask | None


@dataclass(frozen=True)
class Balance:
    learner: Learner
    edge_scale: float
    bias: float = 0.0
    beta: float = 0.0

    @property
    def tuning(self) -> Tuning:
        return Tuning(beta=self.beta, bias=self.bias)

    def scores(self, trials: Sequence[Trial], progress: Progress) -> Array:
        """The level set's Dice in each trial, over the voxels whose label is known."""

        def one(trial: Trial) -> float:
            scan, known = trial.example.scan, trial.example.target >= 0
            energy = self.learner.adapted(trial.evidence, scan).energy(self.tuning, scan.spacing, self.edge_scale)
            start = energy.node > 0 if trial.start is None else trial.start
            return dice(converge(energy, start, SETTINGS).mask & known, trial.truth)

        return np.array(in_parallel(one, trials, progress, "Balancing the terms"))


def usual_balance(learner: Learner, trials: Sequence[Trial]) -> Balance:
    """A face costs on average as much as one voxel's unit of log-odds."""
    costs = [
        np.mean([edge[trial.truth].mean() for edge in learner.adapted(trial.evidence, trial.example.scan).edge[1:]])
        / min(trial.example.scan.spacing[1:])
        for trial in trials
    ]
    return Balance(learner, 1 / max(float(np.mean(costs)), 1e-6))


def choose_balance(
    learner: Learner, trials: Sequence[Trial], alternatives: Sequence[Learner], progress: Progress
) -> tuple[Balance, float]:
    """Climb each setting in turn, and then try the learner's alternatives. Returns the best, and its score."""
    start = Balance(learner, 1.0) if learner.as_learned else usual_balance(learner, trials)
    edges = tuple(start.edge_scale * edge for edge in EDGES)
    ladders = {} if learner.as_learned else {"bias": BIASES, "edge_scale": edges}
    if (shape := trials[0].evidence.shape) is not None:
        ladders["beta"] = BETAS[shape.form]
    search = _Search(replace(start, bias=learner.likely_bias or 0.0), trials, part(progress, 0, 0.1))
    for turn, (name, ladder) in enumerate(ladders.items(), 1):
        here, share = ladder.index(getattr(search.best, name)), part(progress, turn / 5, turn / 5)
        if not search.climb(name, ladder[here + 1 :], share):
            search.climb(name, ladder[:here][::-1], share)
    # Each alternative gets edges that cost as much on average.
    strength = search.best.edge_scale / start.edge_scale
    for other in alternatives:
        scale = strength * usual_balance(other, trials).edge_scale
        search.offer(replace(search.best, learner=other, edge_scale=scale), part(progress, 0.9, 0.9))
    return search.best, float(search.top.mean())


class _Search:
    """The best balance so far, and its score in each trial."""

    def __init__(self, start: Balance, trials: Sequence[Trial], progress: Progress) -> None:
        self.trials, self.best, self.top = trials, start, start.scores(trials, progress)

    def offer(self, candidate: Balance, progress: Progress) -> bool:
        """Keep a balance if it is better, and say whether it was."""
        scores = candidate.scores(self.trials, progress)
        gains = scores - self.top
        # A start that is known to be good is left only for a gain beyond its standard error.
        error = 0 if candidate.learner.likely_bias is None else gains.std() / np.sqrt(max(len(gains) - 1, 1))
        if better := bool(gains.mean() > WORTH + error):
            self.best, self.top = candidate, scores
        return better

    def climb(self, name: str, values: Sequence[float], progress: Progress) -> bool:
        """Take one setting through `values` for as long as that helps, and say whether it did."""
        moved = False
        for value in values:
            change: dict[str, Any] = {name: value}
            if self.offer(replace(self.best, **change), progress):
                moved = True
            # An empty result says nothing of the way to go, and against the paper's edges a small β changes nothing.
            elif self.top.mean() > 0.05 and (moved or not self.best.learner.as_learned):
                break
        return moved
