"""What the default models share: an associative CRF round the log-odds that networks give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy.special import expit, logit

from levelcrf.features.bank import tones
from levelcrf.features.scan import Example, Scan
from levelcrf.models.learner import Learner, Syllabus, Weights, bounded
from levelcrf.models.network import RULED_OUT
from levelcrf.models.pseudolikelihood import ROWS, Rows, edge_weights, fit_weights
from levelcrf.scene import Evidence
from levelcrf.stored import StoredArray
from levelcrf.volume import Array, Floats
from levelcrf.work import in_parallel

LEAST_CHANCE = 0.2  # below this nothing is marked, so that a scan with nothing in it can come out empty


class Neural(Learner):
    """`influence` tells how much the networks lean on each feature. `v` has a row for each structure."""

    memorises: ClassVar[bool] = True
    likely_bias: ClassVar[float | None] = 0.5

    influence: dict[str, float]
    v: StoredArray

    def odds(self, scan: Scan) -> Floats:
        """Each structure's log-odds against the likeliest other class."""
        raise NotImplementedError

    def evidence(self, scan: Scan) -> list[Evidence]:
        return self.evidence_from(self.odds(scan), scan)

    def evidence_from(self, odds: Floats, scan: Scan) -> list[Evidence]:
        return [
            Evidence(
                bounded(node + _benefit_of_doubt(node), scan), edge_weights(_edge_features(scan, node), v, scan.spacing)
            )
            for node, v in zip(odds, self.v, strict=True)
        ]

    def weights(self, channels: Sequence[str]) -> list[Weights]:
        names = [*channels, "node potential", "constant"]
        return [Weights(self.influence, dict(zip(names, v, strict=True))) for v in self.v.tolist()]


def learn_edges(syllabus: Syllabus, guesses: Sequence[Floats]) -> Floats:
    """`v`, from log-odds for each example by a network that did not see it."""
    examples, seed = syllabus.examples, syllabus.settings.seed
    return np.array([_edge_weights(examples, guesses, k, seed) for k in range(syllabus.structures)], np.float32)


def _benefit_of_doubt(node: Floats) -> float:
    """Log-odds to add so that zero gives the best expected Dice, which is at a probability of half that Dice."""
    chances = np.sort(expit(node[node > RULED_OUT].astype(float)))[::-1]
    dice = (2 * np.cumsum(chances) / (np.arange(1, len(chances) + 1) + chances.sum())).max(initial=0)
    return -float(logit(max(dice / 2, LEAST_CHANCE)))


def _edge_features(scan: Scan, node: Floats) -> Floats:
    """Scaled so that a clear edge halves Eq. 6. The constant gives a cost that is the same everywhere."""
    return np.concatenate([4 * tones(scan), 8 * expit(node)[None], np.zeros_like(node)[None]])


def _edge_weights(examples: Sequence[Example], guesses: Sequence[Floats], k: int, seed: int) -> Array:
    """v by pseudo-likelihood. Strokes that never touch hold no boundary, so then every edge feature counts alike."""

    def sample(index: int) -> Rows:
        scan, target, node = examples[index].scan, examples[index].target, guesses[index][k]
        count, rng = max(ROWS // len(examples), 300), np.random.default_rng([seed, index])
        known = (target >= 0) & scan.reach
        return Rows.sample(node[None], _edge_features(scan, node), target == k + 1, known, scan.spacing, count, rng)

    samples = in_parallel(sample, range(len(examples)))
    if sum(rows.boundary for rows in samples) < 100 or not (v := fit_weights(samples)[1]).any():
        return np.ones(samples[0].votes.shape[1])
    return v
