"""The two potentials of the superpixel CRF, and choosing their parameters by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from levelcrf.core.energy import Energy, Regions
from levelcrf.core.parallel import Progress, in_parallel, part
from levelcrf.core.stored import Stored, StoredArray
from levelcrf.core.volume import Array, Floats, Mask
from levelcrf.models.hyperparameters import SuperpixelHyperparameters
from levelcrf.models.vertebra.lmnn import learn_metric
from levelcrf.models.vertebra.superpixels import COLUMN_GROUPS, GROUPS, Superpixels
from levelcrf.models.vertebra.svm import Svm, choose_kernel, platt
from levelcrf.solvers.graph_cut import graph_cut

EASY = 0.15  # how often a superpixel of background far from any structure is drawn, beside one that is near
POTTS = (0.0, 1.0, 2.0, 4.0, 8.0, 16.0)  # λ, in logits times mm
CONTRASTS = (0.25, 1.0, 4.0)  # how fast that cost falls with the squared distance, over its mean between neighbours


class SuperpixelTerms(Stored):
    """The data term and the contrast-sensitive Potts term.

    Attributes
    ----------
    mean, scale
        They standardise the features. Each group of Table 1 gets the same variance, however many columns it has.
    machines
        For each structure, an SVM whose values are logits.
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

    def logits(self, superpixels: Superpixels) -> Floats:
        """Logits, shape (structures, superpixels)."""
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
class TrainingSlice:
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
    slices: Sequence[TrainingSlice],
    structures: int,
    seen_folds: Mask,
    own: SuperpixelHyperparameters,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[list[SuperpixelTerms], list[Floats]]:
    """Learn one model for each row of `seen_folds`, which marks the folds that it may see.

    Row f leaves out fold f, and the last row has them all. Also returns each slice's held-out logits.
    """
    interest = np.concatenate([one_slice.interest() for one_slice in slices])
    drawn = rng.choice(len(interest), min(own.svm_samples, int((interest > 0).sum())), False, interest / interest.sum())
    rng.shuffle(drawn)
    rows = np.concatenate([one_slice.superpixels.rows for one_slice in slices])[drawn]
    labels = np.concatenate([one_slice.labels for one_slice in slices])[drawn]
    folds = np.concatenate([np.full(len(one_slice.counts), one_slice.fold) for one_slice in slices])[drawn]
    mean, scale = _standard(rows)
    rows = (rows - mean) * scale

    few = slice(own.search_samples)
    splits = [(seen[folds[few]], folds[few] == fold) for fold, seen in enumerate(seen_folds[:-1])]
    kernels = in_parallel(
        lambda k: choose_kernel(rows[few], labels[few] == k + 1, splits),
        range(structures),
        part(progress, 0, 0.2),
        "Choosing the kernel",
    )

    def fit(seen: Mask) -> SuperpixelTerms:
        some, classes = rows[seen[folds]], labels[seen[folds]]
        machines = tuple(Svm.fit(some, classes == k + 1, *kernel) for k, kernel in enumerate(kernels))
        metric = learn_metric(some[: own.metric_samples], classes[: own.metric_samples])
        raw = SuperpixelTerms(mean=mean, scale=scale, machines=machines, metric=metric, potts=())
        usual = np.concatenate([[1e-6], *(raw.distances(one_slice.superpixels) for one_slice in slices[::8])]).mean()
        return raw.model_copy(update={"metric": metric / np.float32(np.sqrt(usual))})

    models = in_parallel(fit, seen_folds, part(progress, 0.2, 0.6), "Learning the SVM")
    values = in_parallel(
        lambda one_slice: models[one_slice.fold].logits(one_slice.superpixels),
        slices,
        part(progress, 0.6, 0.9),
        "Validating",
    )
    votes = np.concatenate([one_slice.labels for one_slice in slices])
    lines = [platt(row[votes >= 0], votes[votes >= 0] == k + 1) for k, row in enumerate(np.concatenate(values, axis=1))]
    slopes, intercepts = np.array(lines, np.float32).T[..., None]
    logits = [slopes * value + intercepts for value in values]
    progress(0.9, "Choosing the smoothness")
    distances = [models[one_slice.fold].distances(one_slice.superpixels) for one_slice in slices[::3]]
    potts = tuple(_choose_potts(slices[::3], logits[::3], distances, k) for k in range(structures))

    def finished(model: SuperpixelTerms) -> SuperpixelTerms:
        machines = tuple(machine.calibrated(*line) for machine, line in zip(model.machines, lines, strict=True))
        return model.model_copy(update={"machines": machines, "potts": potts})

    return [finished(model) for model in models], logits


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
    slices: Sequence[TrainingSlice], logits: Sequence[Floats], distances: Sequence[Floats], k: int
) -> tuple[float, float]:
    """The λ and α whose cut gets the most held-out pixels right."""
    sizes = [len(one_slice.counts) for one_slice in slices]
    starts = np.cumsum(sizes) - sizes
    pairs = np.concatenate(
        [one_slice.superpixels.pairs + start for one_slice, start in zip(slices, starts, strict=True)]
    )
    lengths, apart = np.concatenate([one_slice.superpixels.lengths for one_slice in slices]), np.concatenate(distances)
    counts = np.concatenate([one_slice.counts * one_slice.pixel for one_slice in slices])
    gains = np.concatenate(logits, axis=1)[k] * counts.sum(axis=1)
    worth = 2 * counts[:, k + 2] - counts[:, 1:].sum(axis=1)

    def right(potts: tuple[float, float]) -> float:
        regions = Regions(np.arange(len(gains))[None], pairs, _potts(lengths, apart, *potts))
        return worth[graph_cut(Energy(gains[None], 0, regions=regions)).mask[0]].sum()

    return max(((weight, contrast) for weight in POTTS for contrast in CONTRASTS), key=right)
