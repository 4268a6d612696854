"""The default model: an associative CRF whose node potential comes from a cascade of small networks.

Each stage sees the scan and the stage before's guess. A stage has a network for each fold of the patients, so every
training scan gets a guess from a network that never saw it. That is what the next stage, the edge weights and the
balance learn from. On a new scan the networks vote.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, Self

import numpy as np
from scipy.special import expit, logit

from levelcrf.features.bank import tones
from levelcrf.features.scan import Example, Scan
from levelcrf.models.learner import HeldOut, Learner, Weights, bounded, fold_of, others
from levelcrf.models.network import Network, fit_network
from levelcrf.models.pseudolikelihood import ROWS, Rows, edge_weights, fit_weights
from levelcrf.models.reading import RULED_OUT, Query, Reading, Style, Variety
from levelcrf.scene import Evidence
from levelcrf.settings import TrainSettings
from levelcrf.stored import StoredArray
from levelcrf.volume import Array, Floats
from levelcrf.work import Progress, in_parallel, part

STAGES = 3
VOTERS = 4
LARGE = 200_000  # voxels
SAMPLES = 180_000  # for each stage, over all scans
KEPT_BYTES = 600 << 20  # of features kept while a stage learns, so as not to compute them twice
STEPS = 800
HIDDEN = (64, 32)
WIDE = (96, 48)
LEAST_CHANCE = 0.2  # below this nothing is marked, so that a scan with nothing in it can come out empty


class Cascade(Learner):
    """`influence` tells how much the last stage leans on each feature. `v` has a row for each structure."""

    kind: Literal["cascade"] = "cascade"
    style: Style
    stages: tuple[tuple[Network, ...], ...]
    influence: dict[str, float]
    v: StoredArray

    @classmethod
    def fit(
        cls,
        examples: Sequence[Example],
        structures: int,
        folds: Sequence[Sequence[int]],
        settings: TrainSettings,
        progress: Progress,
    ) -> tuple[Self, HeldOut]:
        scan = examples[0].scan
        if len(folds) == 1 and (examples[0].target[scan.body] < 0).mean() > 0.5 and not settings.stretch:
            # One scan with a few labels is about to be segmented itself, so where they lie is good evidence.
            settings = settings.changed(landmarks=True, oriented=True)
        unit = min(scan.spacing[scan.grid.planar :])
        large = not scan.grid.planar and scan.body.size > LARGE
        style = Style(unit=unit, large=large, **settings.model_dump(include={"symmetry", "landmarks", "brain"}))
        school = _School(examples, structures, folds, style, settings)
        for stage in range(STAGES):
            school.teach(part(progress, stage / (STAGES + 0.5), (stage + 1) / (STAGES + 0.5)))
        last = part(progress, STAGES / (STAGES + 0.5), 1)
        guesses = in_parallel(school.guess, range(len(examples)), last, "Learning the edges")
        v = [_edge_weights(examples, guesses, k, settings.seed) for k in range(structures)]
        self = cls(style=style, stages=tuple(school.stages), influence=school.influence, v=np.array(v, np.float32))
        return self, lambda index: self._evidence(examples[index].scan, guesses[index])

    def evidence(self, scan: Scan) -> list[Evidence]:
        reading = Reading(scan, self.style)
        for networks in self.stages[:-1]:
            reading = Reading(scan, self.style, reading.query(self.style.large).answer(networks), reading)
        return self._evidence(scan, reading.query().answer(self.stages[-1]))

    def weights(self, channels: Sequence[str]) -> list[Weights]:
        names = [*channels, "node potential", "constant"]
        return [Weights(self.influence, dict(zip(names, v, strict=True))) for v in self.v.tolist()]

    def features(self, scan: Scan) -> dict[str, Callable[[], Array]]:
        bank = Reading(scan, self.style).looks
        return {name: partial(np.array, values) for name, values in zip(bank.names, bank.maps, strict=True)}

    def _evidence(self, scan: Scan, odds: Floats) -> list[Evidence]:
        return [
            Evidence(
                bounded(node + _benefit_of_doubt(node), scan), edge_weights(_edge_features(scan, node), v, scan.spacing)
            )
            for node, v in zip(odds, self.v, strict=True)
        ]


class _School:
    """Trains the stages in turn. Between them it need keep only each scan's guess, so many scans fit in memory."""

    def __init__(
        self,
        examples: Sequence[Example],
        structures: int,
        folds: Sequence[Sequence[int]],
        style: Style,
        settings: TrainSettings,
    ) -> None:
        self.examples, self.classes, self.style, self.seed = examples, structures + 1, style, settings.seed
        self.variety = Variety.of(examples, settings.oriented)
        # Landmarks give more features, and more to learn from them.
        self.hidden, self.steps = (WIDE, 5 * STEPS // 2) if style.landmarks else (HIDDEN, STEPS)
        self.home = fold_of(folds)
        # With too few patients for a full vote, the spare networks learn from everyone.
        self.lessons = others(folds) + [list(range(len(examples)))] * (VOTERS - len(folds))
        self.stages: list[tuple[Network, ...]] = []
        self.influence: dict[str, float] = {}
        self._guesses: list[Floats | None] = [None] * len(examples)
        self._queries: dict[int, Query] = {}
        self._names: list[str] = []

    def guess(self, index: int) -> Floats:
        """What the latest stage's network that did not see this example makes of it."""
        query = self._queries.pop(index, None)
        if query is None:
            reading = Reading(self.examples[index].scan, self.style, self._guesses[index])
            query = reading.query(self.style.large and len(self.stages) < STAGES)
        self._guesses[index] = guess = query.answer([self.stages[-1][self.home[index]]])
        return guess

    def teach(self, progress: Progress) -> None:
        """Add a stage."""
        stage = f"stage {len(self.stages) + 1} of {STAGES}"
        drawn = in_parallel(self._sample, range(len(self.examples)), part(progress, 0, 0.5), f"Features, {stage}")
        rows, labels = np.concatenate([rows for rows, _ in drawn]), np.concatenate([labels for _, labels in drawn])
        owner = np.repeat(np.arange(len(drawn)), [len(labels) for _, labels in drawn])
        drawn.clear()

        def fit(voter: int) -> Network:
            chosen = np.flatnonzero(np.isin(owner, self.lessons[voter]))
            seed = (self.seed, len(self.stages), voter)
            return fit_network(
                rows,
                labels,
                chosen if len(chosen) else np.arange(len(rows)),
                self.classes,
                self.hidden,
                self.steps,
                seed,
            )

        networks = in_parallel(fit, range(len(self.lessons)), part(progress, 0.5, 1), f"Learning, {stage}")
        self.stages.append(tuple(networks))
        pull = np.mean([np.linalg.norm(net.layers[0][:-1], axis=1) for net in networks], axis=0) * rows[::50].std(
            axis=0
        )
        shares: dict[str, float] = defaultdict(float)
        for name, strength in zip(self._names, (pull**2 / (pull**2).sum()).tolist(), strict=False):
            shares[name] += strength
        self.influence = dict(shares)

    def _sample(self, index: int) -> tuple[Floats, Array]:
        example = self.examples[index]
        reading = Reading(example.scan, self.style, self.guess(index) if self.stages else None)
        self._names = reading.names()
        rng = np.random.default_rng([self.seed, len(self.stages), index])
        rows, labels = reading.sample(example.target, max(SAMPLES // len(self.examples), 200), self.variety, rng)
        query = reading.query(self.style.large and len(self.stages) + 1 < STAGES)
        if query.lattice.sum() * rows.shape[1] * rows.itemsize < KEPT_BYTES / len(self.examples):
            self._queries[index] = replace(query, chunks=list(query.chunks))
        return rows, labels


def _benefit_of_doubt(node: Floats) -> float:
    """Log-odds to add so that zero gives the best expected Dice, which is at a probability of half that Dice."""
    chances = np.sort(expit(node[node > RULED_OUT].astype(float)))[::-1]
    expected = 2 * np.cumsum(chances) / (np.arange(1, len(chances) + 1) + chances.sum())
    return -float(logit(max(expected.max(initial=0) / 2, LEAST_CHANCE)))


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
