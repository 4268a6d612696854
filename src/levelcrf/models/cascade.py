"""The default model: an associative CRF whose node potential comes from a cascade of small networks.

Each stage sees the scan and the stage before's guess. A stage has a network for each fold of the patients, so every
training scan gets a guess from a network that never saw it. That is what the next stage, the edge weights and the
balance learn from. On a new scan the networks vote.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field
from scipy.special import expit, logit

from levelcrf.features.bank import tones
from levelcrf.features.scan import Example, Scan
from levelcrf.models.learner import HeldOut, Learner, Syllabus, Weights, bounded
from levelcrf.models.network import Network
from levelcrf.models.pseudolikelihood import ROWS, Rows, edge_weights, fit_weights
from levelcrf.models.reading import RULED_OUT, Reading, Style
from levelcrf.models.school import STAGES, School
from levelcrf.scene import Evidence
from levelcrf.stored import StoredArray
from levelcrf.volume import Array, Floats, Volume
from levelcrf.work import Progress, in_parallel, part

LARGE = 200_000  # voxels
VARIED = 0.2  # where the training structures' sizes vary less than this, no slice is magnified
SURE_ENOUGH = 0.95  # expected Dice
LEAST_CHANCE = 0.2  # below this nothing is marked, so that a scan with nothing in it can come out empty


class Cascade(Learner):
    """`influence` tells how much the last stage leans on each feature. `v` has a row for each structure.

    `zooms` are the magnifications that a doubtful scan is read at.
    """

    memorises: ClassVar[bool] = True
    likely_bias: ClassVar[float | None] = 0.5

    kind: Literal["cascade"] = "cascade"
    style: Style
    stages: tuple[tuple[Network, ...], ...]
    influence: dict[str, float]
    v: StoredArray
    zooms: tuple[Annotated[float, Field(ge=1, le=2)], ...] = Field((), max_length=2)

    @classmethod
    def fit(cls, syllabus: Syllabus, progress: Progress) -> tuple[Self, HeldOut]:
        examples, settings, scan = syllabus.examples, syllabus.settings, syllabus.examples[0].scan
        # One scan with a few labels is about to be segmented itself, so where they lie is good evidence.
        own = len(syllabus.folds) == 1 and (examples[0].target[scan.body] < 0).mean() > 0.5 and not settings.stretch
        if own:
            settings = settings.changed(landmarks=True, oriented=True)
        unit = min(scan.spacing[scan.grid.planar :])
        large = not scan.grid.planar and scan.body.size > LARGE
        style = Style(unit=unit, large=large, **settings.model_dump(include={"symmetry", "landmarks", "brain"}))
        school = School(replace(syllabus, settings=settings), style)
        if not own:
            school.add_copies(part(progress, 0, 0))
        for stage in range(STAGES):
            school.teach(part(progress, stage / (STAGES + 0.5), (stage + 1) / (STAGES + 0.5)))
        last = part(progress, STAGES / (STAGES + 0.5), 1)
        guesses = in_parallel(school.guess, range(len(examples)), last, "Learning the edges")
        v = [_edge_weights(examples, guesses, k, settings.seed) for k in range(syllabus.structures)]
        sizes = school.variety.sizes
        zooms = np.exp([0.8 * sizes, 1.6 * sizes]) if scan.grid.planar and style.landmarks and sizes > VARIED else ()
        stages, weights = tuple(school.stages), np.array(v, np.float32)
        self = cls(style=style, stages=stages, influence=school.influence, v=weights, zooms=tuple(map(float, zooms)))
        return self, lambda index: self._evidence(examples[index].scan, guesses[index])

    def evidence(self, scan: Scan) -> list[Evidence]:
        """A doubtful scan is read again magnified, since small structures are missed most. The surest reading wins."""
        best = self._odds(scan)
        for zoom in self.zooms:
            if (sureness := _sureness(best)) > SURE_ENOUGH:
                break
            near = scan.magnified(zoom)
            odds = np.stack([Volume(values, near.grid).on(scan.grid).data for values in self._odds(near)])
            best = odds if _sureness(odds) > sureness else best
        return self._evidence(scan, best)

    def weights(self, channels: Sequence[str]) -> list[Weights]:
        names = [*channels, "node potential", "constant"]
        return [Weights(self.influence, dict(zip(names, v, strict=True))) for v in self.v.tolist()]

    def features(self, scan: Scan) -> dict[str, Callable[[], Array]]:
        bank = Reading(scan, self.style).looks
        return {name: partial(np.array, values) for name, values in zip(bank.names, bank.maps, strict=True)}

    def _odds(self, scan: Scan) -> Floats:
        reading = Reading(scan, self.style)
        for networks in self.stages[:-1]:
            reading = Reading(scan, self.style, reading.query(self.style.large).answer(networks), reading)
        return reading.query().answer(self.stages[-1])

    def _evidence(self, scan: Scan, odds: Floats) -> list[Evidence]:
        return [
            Evidence(
                bounded(node + _benefit_of_doubt(node), scan), edge_weights(_edge_features(scan, node), v, scan.spacing)
            )
            for node, v in zip(odds, self.v, strict=True)
        ]


def _benefit_of_doubt(node: Floats) -> float:
    """Log-odds to add so that zero gives the best expected Dice, which is at a probability of half that Dice."""
    return -float(logit(max(_expected_dice(node) / 2, LEAST_CHANCE)))


def _expected_dice(node: Floats) -> float:
    """At the best threshold, if the log-odds are right."""
    chances = np.sort(expit(node[node > RULED_OUT].astype(float)))[::-1]
    return float((2 * np.cumsum(chances) / (np.arange(1, len(chances) + 1) + chances.sum())).max(initial=0))


def _sureness(odds: Floats) -> float:
    return float(np.mean([_expected_dice(node) for node in odds]))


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
