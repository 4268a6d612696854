"""Training the cascade's stages in turn."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from levelcrf.features.scan import Example
from levelcrf.models.copies import changed_copy, faded_copy
from levelcrf.models.learner import Syllabus
from levelcrf.models.network import Network, fit_network
from levelcrf.models.reading import Query, Reading, Style, Variety
from levelcrf.volume import Array, Floats
from levelcrf.work import Progress, in_parallel, part

STAGES = 3
SAMPLES = 180_000  # for each stage, over all scans
STEPS = 1600
HIDDEN = (64, 32)
WIDE = (96, 48)
DOZEN = 12  # fewer scans than this are learned in fewer steps
COPIES = 3  # of each scan, at most
COPIED_VOXELS = 14_000_000
KEPT_BYTES = 600 << 20  # of features kept while a stage learns, so as not to compute them twice


class School:
    """Between stages it need keep only each scan's guess, so many scans fit in memory."""

    def __init__(self, syllabus: Syllabus, style: Style) -> None:
        self.syllabus, self.style, self.seed = syllabus, style, syllabus.settings.seed
        self.variety = Variety.of(syllabus.examples, syllabus.settings.oriented)
        # Landmarks give more features, and more to learn from them.
        hidden, steps = (WIDE, 2 * STEPS) if style.landmarks else (HIDDEN, STEPS)
        self.widths, self.samples = (*hidden, syllabus.structures + 1), SAMPLES
        self.steps = round(steps * np.clip(len(syllabus.examples) / DOZEN, 0.5, 1))
        self.stages: list[tuple[Network, ...]] = []
        self.influence: dict[str, float] = {}
        self._guesses: dict[int, Floats] = {}
        self._queries: dict[int, Query] = {}
        self._names: list[str] = []

    def add_copies(self, progress: Progress) -> None:
        """Add changed copies after the examples, before the first stage. Each stays in its patient's fold.

        Small scans with landmarks are warped. Elsewhere that did not help, but fading a brain's lesion does.
        """
        examples, style = self.syllabus.examples, self.style
        warped = style.landmarks and not style.large
        faded = style.brain and not style.landmarks and not examples[0].scan.ct
        rounds = min(
            COPIES if warped else int(faded), COPIED_VOXELS // sum(example.target.size for example in examples)
        )

        def copy(number: int) -> Example:
            rng = np.random.default_rng([self.seed, STAGES, number])
            example = examples[number % len(examples)]
            return changed_copy(example, self.variety, rng) if warped else faded_copy(example, rng)

        copies = in_parallel(copy, range(rounds * len(examples)), progress, "Varying the scans")
        self.syllabus = replace(self.syllabus, examples=[*examples, *copies])
        self.samples = SAMPLES * (2 if copies and warped else 1)

    def guess(self, index: int) -> Floats:
        """What the latest stage's network that did not see this example makes of it."""
        query = self._queries.pop(index, None)
        if query is None:
            reading = Reading(self.syllabus.examples[index].scan, self.style, self._guesses.get(index))
            query = reading.query(self.style.large and len(self.stages) < STAGES)
        self._guesses[index] = guess = query.answer([self.stages[-1][self.syllabus.home[index]]])
        return guess

    def teach(self, progress: Progress) -> None:
        """Add a stage."""
        syllabus, stage = self.syllabus, f"stage {len(self.stages) + 1} of {STAGES}"
        everyone = range(len(syllabus.examples))
        drawn = in_parallel(self._sample, everyone, part(progress, 0, 0.5), f"Features, {stage}")
        labels = np.concatenate([labels for _, labels in drawn])
        owner = np.repeat(everyone, [len(labels) for _, labels in drawn])
        rows = np.empty((len(labels), drawn[0][0].shape[1]), np.float32)
        for first, count in zip(
            np.searchsorted(owner, everyone), np.bincount(owner, minlength=len(drawn)), strict=True
        ):
            rows[first : first + count] = drawn.pop(0)[0]  # each is freed as it is copied

        def fit(voter: int) -> Network:
            chosen = np.flatnonzero(np.isin(owner, syllabus.lessons[voter]))
            chosen = chosen if len(chosen) else np.arange(len(rows))
            seed = (self.seed, len(self.stages), voter)
            return fit_network(rows, labels, chosen, self.widths, self.steps, seed)

        networks = in_parallel(fit, range(len(syllabus.lessons)), part(progress, 0.5, 1), f"Learning, {stage}")
        self.stages.append(tuple(networks))
        self.influence = _influence(networks, rows, self._names)

    def _sample(self, index: int) -> tuple[Floats, Array]:
        example, count = self.syllabus.examples[index], len(self.syllabus.examples)
        reading = Reading(example.scan, self.style, self.guess(index) if self.stages else None)
        self._names = reading.names()
        rng = np.random.default_rng([self.seed, len(self.stages), index])
        rows, labels = reading.sample(example.target, max(self.samples // count, 200), self.variety, rng)
        query = reading.query(self.style.large and len(self.stages) + 1 < STAGES)
        if query.lattice.sum() * rows.shape[1] * rows.itemsize < KEPT_BYTES / count:
            self._queries[index] = replace(query, chunks=list(query.chunks))
        return rows, labels


def _influence(networks: list[Network], rows: Floats, names: list[str]) -> dict[str, float]:
    """Each named feature's share of the variance that enters the first layer."""
    lengths = np.mean([np.linalg.norm(network.layers[0][:-1], axis=1) for network in networks], axis=0)
    pull = (lengths * rows[::50].std(axis=0)) ** 2
    shares: dict[str, float] = defaultdict(float)
    for name, share in zip(names, (pull / pull.sum()).tolist(), strict=False):
        shares[name] += share
    return dict(shares)
