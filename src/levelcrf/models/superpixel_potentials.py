"""The two potentials of the superpixel CRF, and choosing their parameters by cross-validation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from levelcrf.energy import Energy, Regions
from levelcrf.features.superpixels import COLUMN_GROUPS, GROUPS, Superpixels
from levelcrf.models.superpixel_metric import learn_metric
from levelcrf.models.superpixel_svm import Svm, choose_kernel, platt
from levelcrf.solvers.graph_cut import graph_cut
from levelcrf.stored import Stored, StoredArray
from levelcrf.volume import Array, Floats, Mask
from levelcrf.work import Progress, in_parallel, part

SVM_ROWS, SEARCH_ROWS, METRIC_ROWS = 5000, 2000, 1200
EASY = 0.15  # how often a superpixel of background far from any structure is drawn, beside one that is near
POTTS = (0.0, 1.0, 2.0, 4.0, 8.0, 16.0)  # λ, in log-odds times mm
CONTRASTS = (0.25, 1.0, 4.0)  # how fast that cost falls with the squared distance, over its mean between neighbours


class Potentials(Stored):
    """The data term and the contrast-sensitive Potts term.

    Attributes
    ----------
    mean, scale
        They standardise the features. Each group of Table 1 gets the same variance, however many columns it has.
    machines
        For each structure, an SVM whose values are log-odds.
    metric
        Takes standardised features to where the distance between superpixels is Euclidean.
    potts
        For each structure, λ and α of the cost `λ exp(-α distance²)` for a unit of boundary.
    """

    mean: StoredArray
    scale: StoredArray
    machines: tuple[Svm, ...]
    metric: StoredArray
    potts: tuple[tuple[float, float], ...]

    def odds(self, superpixels: Superpixels) -> Floats:
        """Log-odds, shape (structures, superpixels)."""
        rows = (superpixels.rows - self.mean) * self.scale
        return np.stack([machine.values(rows) for machine in self.machines])

    def distances(self, superpixels: Superpixels) -> Floats:
        """Squared, for each touching pair."""
        one, other = ((superpixels.rows * self.scale) @ self.metric)[superpixels.pairs.T]
        return ((one - other) ** 2).sum(axis=1)

    def costs(self, superpixels: Superpixels) -> Array:
        """Of parting each pair in a slice 1 mm thick, shape (structures, pairs)."""
        distances = self.distances(superpixels)
        return np.stack([_potts(superpixels.lengths, distances, *potts) for potts in self.potts])


@dataclass(frozen=True, eq=False)
class Lesson:
    """A training slice. `counts` are those of `Superpixels.counts`, and `pixel` is one pixel's area."""

    superpixels: Superpixels
    counts: Array
    pixel: float
    fold: int

    @property
    def labels(self) -> Array:
        """The majority vote of the known pixels, or -1 where there are none."""
        return np.where(self.counts[:, 1:].any(axis=1), self.counts[:, 1:].argmax(axis=1), -1)

    def interest(self) -> Array:
        """How much each superpixel is worth drawing: the structures and their neighbours most."""
        labels, pairs = self.labels, self.superpixels.pairs
        near = labels > 0
        near[pairs[near[pairs].any(axis=1)]] = True
        return np.where(near, 1, EASY) * (labels >= 0)


def fit_potentials(
    lessons: Sequence[Lesson], structures: int, taught: Mask, rng: np.random.Generator, progress: Progress
) -> tuple[list[Potentials], list[Floats]]:
    """Learn one model for each row of `taught`, which marks the folds that it may see.

    Row f leaves out fold f, and the last row has them all. Also returns each lesson's held-out log-odds.
    """
    interest = np.concatenate([lesson.interest() for lesson in lessons])
    drawn = rng.choice(len(interest), min(SVM_ROWS, int((interest > 0).sum())), False, interest / interest.sum())
    rng.shuffle(drawn)
    rows = np.concatenate([lesson.superpixels.rows for lesson in lessons])[drawn]
    labels = np.concatenate([lesson.labels for lesson in lessons])[drawn]
    folds = np.concatenate([np.full(len(lesson.counts), lesson.fold) for lesson in lessons])[drawn]
    mean, scale = _standard(rows)
    rows = (rows - mean) * scale

    few = slice(SEARCH_ROWS)
    splits = [(seen[folds[few]], folds[few] == fold) for fold, seen in enumerate(taught[:-1])]
    kernels = in_parallel(
        lambda k: choose_kernel(rows[few], labels[few] == k + 1, splits),
        range(structures),
        part(progress, 0, 0.2),
        "Choosing the kernel",
    )

    def fit(seen: Mask) -> Potentials:
        some, classes = rows[seen[folds]], labels[seen[folds]]
        machines = tuple(Svm.fit(some, classes == k + 1, *kernel) for k, kernel in enumerate(kernels))
        metric = learn_metric(some[:METRIC_ROWS], classes[:METRIC_ROWS])
        raw = Potentials(mean=mean, scale=scale, machines=machines, metric=metric, potts=())
        usual = np.concatenate([[1e-6], *(raw.distances(lesson.superpixels) for lesson in lessons[::8])]).mean()
        return raw.model_copy(update={"metric": metric / np.float32(np.sqrt(usual))})

    models = in_parallel(fit, taught, part(progress, 0.2, 0.6), "Learning the SVM")
    values = in_parallel(
        lambda lesson: models[lesson.fold].odds(lesson.superpixels), lessons, part(progress, 0.6, 0.9), "Validating"
    )
    votes = np.concatenate([lesson.labels for lesson in lessons])
    lines = [platt(row[votes >= 0], votes[votes >= 0] == k + 1) for k, row in enumerate(np.concatenate(values, axis=1))]
    slopes, intercepts = np.array(lines, np.float32).T[..., None]
    odds = [slopes * value + intercepts for value in values]
    progress(0.9, "Choosing the smoothness")
    distances = [models[lesson.fold].distances(lesson.superpixels) for lesson in lessons[::3]]
    potts = tuple(_choose_potts(lessons[::3], odds[::3], distances, k) for k in range(structures))

    def finished(model: Potentials) -> Potentials:
        machines = tuple(machine.calibrated(*line) for machine, line in zip(model.machines, lines, strict=True))
        return model.model_copy(update={"machines": machines, "potts": potts})

    return [finished(model) for model in models], odds


def _standard(rows: Floats) -> tuple[Floats, Floats]:
    deviation = rows.std(axis=0)
    # A column that hardly varies, such as a histogram's end bin, is not blown up to the size of the rest.
    typical = np.bincount(COLUMN_GROUPS, deviation) / list(GROUPS.values())
    scale = 1 / np.maximum(deviation, 0.2 * typical[COLUMN_GROUPS] + 1e-4)
    shares = 1 / (len(GROUPS) * np.bincount(COLUMN_GROUPS)[COLUMN_GROUPS])
    return rows.mean(axis=0), (scale * np.sqrt(shares)).astype(np.float32)


def _potts(lengths: Array, distances: Array, weight: float, contrast: float) -> Array:
    return weight * lengths * np.exp(-contrast * distances)


def _choose_potts(
    lessons: Sequence[Lesson], odds: Sequence[Floats], distances: Sequence[Floats], k: int
) -> tuple[float, float]:
    """The λ and α whose cut gets the most held-out pixels right."""
    sizes = [len(lesson.counts) for lesson in lessons]
    starts = np.cumsum(sizes) - sizes
    pairs = np.concatenate([lesson.superpixels.pairs + start for lesson, start in zip(lessons, starts, strict=True)])
    lengths, apart = np.concatenate([lesson.superpixels.lengths for lesson in lessons]), np.concatenate(distances)
    counts = np.concatenate([lesson.counts * lesson.pixel for lesson in lessons])
    gains = np.concatenate(odds, axis=1)[k] * counts.sum(axis=1)
    worth = 2 * counts[:, k + 2] - counts[:, 1:].sum(axis=1)

    def right(potts: tuple[float, float]) -> float:
        regions = Regions(np.arange(len(gains))[None], pairs, _potts(lengths, apart, *potts))
        return worth[graph_cut(Energy(gains[None], 0, regions=regions)).mask[0]].sum()

    return max(((weight, contrast) for weight in POTTS for contrast in CONTRASTS), key=right)
