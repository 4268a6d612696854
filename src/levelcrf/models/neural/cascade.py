"""The cascade: stages of small networks that judge each voxel from multi-scale features and auto-context.

Each stage sees the scan and the last stage's logits. A stage is an ensemble with a member for each fold of the
patients, so the next stage, the edge weights and the tuning all learn from held-out predictions.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from levelcrf.augmentation.settings import AugmentationSettings
from levelcrf.augmentation.spatial import random_warp
from levelcrf.core.parallel import Progress, in_parallel, part
from levelcrf.core.volume import Array, Floats, Mask
from levelcrf.models.base import TrainingSet
from levelcrf.models.hyperparameters import CascadeHyperparameters
from levelcrf.models.neural.mlp import MLP, fit_mlp
from levelcrf.models.neural.stage_features import FeatureBatches, FeatureConfig, StageFeatures
from levelcrf.preprocessing.scan import Example, Scan

DOZEN = 12  # fewer scans than this are learned in fewer steps
KEPT_BYTES = 600 << 20  # of features kept while a stage learns, so as not to compute them twice
LARGE = 200_000  # voxels


class CascadeTrainer:
    """Between stages it need keep only each scan's prediction, so many scans fit in memory."""

    def __init__(self, training_set: TrainingSet, config: FeatureConfig, originals: int) -> None:
        self.training_set, self.config, self.seed = training_set, config, training_set.settings.seed
        self.augmentation = AugmentationSettings.of(training_set.examples[:originals], training_set.settings.oriented)
        own = self.hyperparameters = CascadeHyperparameters().scaled(training_set.settings.effort)
        # Landmarks give more features, and more to learn from them.
        hidden, steps = (own.hidden_with_landmarks, 2 * own.steps) if config.landmarks else (own.hidden, own.steps)
        self.widths, self.samples = (*hidden, len(training_set.classes)), own.samples
        self.steps = round(steps * np.clip(originals / DOZEN, 0.5, 1))
        self.stages: list[tuple[MLP, ...]] = []
        self.influence: dict[str, float] = {}
        self._held_out: dict[int, Floats] = {}
        self._batches: dict[int, FeatureBatches] = {}
        self._names: list[str] = []

    def augment(self, progress: Progress) -> None:
        """Add warped copies after the examples, before the first stage. Each stays in its patient's fold."""
        examples, own = self.training_set.examples, self.hyperparameters
        rounds = min(own.copies, own.warped_voxels // sum(example.target.size for example in examples))

        def copy(number: int) -> Example:
            rng = np.random.default_rng([self.seed, own.stages, number])
            return random_warp(examples[number % len(examples)], self.augmentation, rng)

        copies = in_parallel(copy, range(rounds * len(examples)), progress, "Varying the scans")
        self.training_set = replace(self.training_set, examples=[*examples, *copies])
        self.samples *= 2 if copies else 1

    def held_out_logits(self, index: int, members: Mask | None = None) -> Floats:
        """What the latest stage's network that did not see this example makes of it."""
        batches = self._batches.pop(index, None)
        if batches is None:
            features = StageFeatures(self.training_set.examples[index].scan, self.config, self._held_out.get(index))
            batches = features.batches(self.config.large and len(self.stages) < self.hyperparameters.stages)
        self._held_out[index] = previous = batches.predict([self.stages[-1][self.training_set.fold_of[index]]], members)
        return previous

    def fit_stage(self, progress: Progress) -> None:
        """Add a stage."""
        training_set, stage = self.training_set, f"stage {len(self.stages) + 1} of {self.hyperparameters.stages}"
        everyone = range(len(training_set.examples))
        drawn = in_parallel(self._sample, everyone, part(progress, 0, 0.5), f"Features, {stage}")
        labels = np.concatenate([labels for _, labels in drawn])
        owner = np.repeat(everyone, [len(labels) for _, labels in drawn])
        rows = np.empty((len(labels), drawn[0][0].shape[1]), np.float32)
        for first, count in zip(
            np.searchsorted(owner, everyone), np.bincount(owner, minlength=len(drawn)), strict=True
        ):
            rows[first : first + count] = drawn.pop(0)[0]  # each is freed as it is copied

        def fit(member: int) -> MLP:
            chosen = np.flatnonzero(np.isin(owner, training_set.member_indices[member]))
            chosen = chosen if len(chosen) else np.arange(len(rows))
            seed = (self.seed, len(self.stages), member)
            return fit_mlp(rows, labels, chosen, self.widths, self.steps, seed)

        networks = in_parallel(
            fit, range(len(training_set.member_indices)), part(progress, 0.5, 1), f"Learning, {stage}"
        )
        self.stages.append(tuple(networks))
        self.influence = _influence(networks, rows, self._names)

    def _sample(self, index: int) -> tuple[Floats, Array]:
        example, count = self.training_set.examples[index], len(self.training_set.examples)
        features = StageFeatures(example.scan, self.config, self.held_out_logits(index) if self.stages else None)
        self._names = features.names()
        rng = np.random.default_rng([self.seed, len(self.stages), index])
        rows, labels = features.sample(example, max(self.samples // count, 200), self.augmentation, rng)
        batches = features.batches(self.config.large and len(self.stages) + 1 < self.hyperparameters.stages)
        if batches.lattice.sum() * rows.shape[1] * rows.itemsize < KEPT_BYTES / count:
            self._batches[index] = replace(batches, chunks=list(batches.chunks))
        return rows, labels


def _influence(networks: list[MLP], rows: Floats, names: list[str]) -> dict[str, float]:
    """Each named feature's share of the variance that enters the first layer."""
    lengths = np.mean([np.linalg.norm(network.layers[0][:-1], axis=1) for network in networks], axis=0)
    pull = (lengths * rows[::50].std(axis=0)) ** 2
    shares: dict[str, float] = defaultdict(float)
    for name, share in zip(names, (pull / pull.sum()).tolist(), strict=False):
        shares[name] += share
    return dict(shares)


def fit_cascade(training_set: TrainingSet, originals: int, progress: Progress) -> tuple[CascadeTrainer, list[Floats]]:
    """The trained stages, and held-out logits for the `originals`. Later examples than those are copies."""
    examples, settings, scan = training_set.examples, training_set.settings, training_set.examples[0].scan
    # One scan with a few labels is about to be segmented itself, so where they lie is good evidence.
    own = len(training_set.folds) == 1 and examples[0].sparse and not settings.stretch
    if own:
        settings = settings.changed(landmarks=True, oriented=True)
    unit, large = min(scan.spacing[scan.grid.planar :]), not scan.grid.planar and scan.body.size > LARGE
    config = FeatureConfig(unit=unit, large=large, **settings.model_dump(include={"symmetry", "landmarks", "brain"}))
    trainer = CascadeTrainer(replace(training_set, settings=settings), config, originals)
    if config.landmarks and not (own or large or len(examples) > originals):
        trainer.augment(part(progress, 0, 0))
    stages = trainer.hyperparameters.stages
    for stage in range(stages):
        trainer.fit_stage(part(progress, stage / (stages + 0.5), (stage + 1) / (stages + 0.5)))
    last = partial(trainer.held_out_logits, members=training_set.classes.members)
    return trainer, in_parallel(last, range(originals), part(progress, stages / (stages + 0.5), 1), "Validating")


def cascade_logits(stages: Sequence[Sequence[MLP]], config: FeatureConfig, scan: Scan, members: Mask | None) -> Floats:
    features = StageFeatures(scan, config)
    for networks in stages[:-1]:
        features = StageFeatures(scan, config, features.batches(config.large).predict(networks), features)
    return features.batches().predict(stages[-1], members)
