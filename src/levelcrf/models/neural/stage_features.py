"""One scan on its way through the cascade of networks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat
from scipy.special import expit

from levelcrf.augmentation.intensity import random_gain
from levelcrf.augmentation.settings import AugmentationSettings
from levelcrf.augmentation.spatial import random_affine
from levelcrf.core.stored import Stored
from levelcrf.core.volume import Array, Floats, Grid, Mask, Volume, bounding_box
from levelcrf.features.auto_context import AutoContext
from levelcrf.features.multiscale import MultiscaleFeatures
from levelcrf.filters.gaussian import gaussian
from levelcrf.filters.min_max import min_max_filter
from levelcrf.models.neural.mlp import MLP, RULED_OUT, one_vs_best_logits
from levelcrf.preprocessing.bias_field import correct_bias_field
from levelcrf.preprocessing.scan import Example, Scan

CHUNK = 4096
IDENTITY = np.eye(3)[None]
EMPHASIS = 0.2  # the share of samples that are taken there
FAINT = 0.02  # where the prediction nearby is less likely than this, later stages do not look
SURE = 2.0  # logits at which a prediction is left out of the estimate of shading
MARGIN = 6  # voxels round the open ones that the prediction's features are computed on


class FeatureConfig(Stored):
    """Which features a cascade uses.

    `unit` is the finest working spacing. On `large` scans only the last stage judges every voxel. See `TrainSettings`
    for the rest.
    """

    unit: PositiveFloat
    symmetry: bool
    landmarks: bool
    brain: bool
    large: bool


@dataclass(frozen=True)
class FeatureBatches:
    """Rows of features, in chunks, for the true voxels of a lattice that takes every `step`-th voxel of a scan."""

    shape: tuple[int, ...]
    step: int
    lattice: Mask
    chunks: Iterable[Floats]

    def predict(self, networks: Sequence[MLP], members: Mask | None = None) -> Floats:
        """Each structure's logits against the likeliest other class, at every voxel."""
        scores = [np.mean([network.scores(rows) for network in networks], axis=0) for rows in self.chunks]
        judged = one_vs_best_logits(np.concatenate(scores).T, members)
        logits = np.full((len(judged), *self.lattice.shape), RULED_OUT, np.float32)
        logits[:, self.lattice] = judged
        coarse, fine = Grid(self.lattice.shape, np.diag([*[self.step] * 3, 1.0])), Grid(self.shape, np.eye(4))
        return np.stack([Volume(values, coarse).resample_to(fine).data for values in logits])


class StageFeatures:
    """The features of a scan, given the last stage's logits `previous`, shape (structures, z, y, x)."""

    def __init__(
        self, scan: Scan, config: FeatureConfig, previous: Floats | None = None, earlier: StageFeatures | None = None
    ) -> None:
        self.config, self.previous, self.open = config, previous, scan.roi
        if config.brain and not scan.ct:
            scan, earlier = correct_bias_field(scan, None if previous is None else previous.max(axis=0) > SURE), None
        self.scan = scan
        self.appearance: MultiscaleFeatures = (
            earlier.appearance if earlier else MultiscaleFeatures(scan, config.unit, config.symmetry, config.landmarks)
        )
        self.context = None
        if previous is not None:
            probability = expit(previous).sum(axis=0)
            near = gaussian(probability, 2 * config.unit, scan.spacing)
            self.open = self.open & (np.maximum(near, probability) >= FAINT * min(1, 2 * near.max()))
            box = bounding_box(self.open, np.ceil(MARGIN * config.unit / np.array(scan.spacing)).astype(int).tolist())
            self._corner = np.array([span.start for span in box])
            self.context = AutoContext(scan.crop(box), config.unit, previous[:, *box])

    def names(self) -> list[str]:
        """What each column of the rows was made from."""
        banks = [bank for bank in (self.appearance, self.context) if bank]
        return [bank.names[index] for bank in banks for index in bank.columns]

    def batches(self, rough: bool = False) -> FeatureBatches:
        """The voxels that the next stage must judge. With `rough`, and in the first stage, every other one."""
        step = 2 if rough or self.previous is None else 1
        lattice = self.open[::step, ::step, ::step]
        points = np.argwhere(lattice) * step
        chunks = (self._rows(points[at : at + CHUNK]) for at in range(0, max(len(points), 1), CHUNK))
        return FeatureBatches(self.open.shape, step, lattice, chunks)

    def sample(
        self, example: Example, count: int, augmentation: AugmentationSettings, rng: np.random.Generator
    ) -> tuple[Floats, Array]:
        """Rows to train on, and their classes."""
        target, emphasis = example.target, example.emphasis[self.open[*example.emphasis.T]]
        extra = rng.choice(emphasis, round(EMPHASIS * count)) if len(emphasis) else emphasis
        points = np.transpose(np.unravel_index(np.sort(self._draw(target, count - len(extra), rng)), target.shape))
        points = np.concatenate([points, extra[target[*extra.T] >= 0]])
        return self._rows(points, augmentation, rng), target[*points.T]

    def _draw(self, target: Array, count: int, rng: np.random.Generator) -> Array:
        inside = target > 0
        if self.previous is None:  # the first stage must miss nothing, so it sees more than its share of the structure
            outside = (target == 0) & self.open
            beside = min_max_filter(inside, 4 * self.config.unit, self.scan.spacing)[1] & outside
            pools = [(np.flatnonzero(inside), 0.2), (np.flatnonzero(beside), 0.25), (np.flatnonzero(outside), 0.55)]
            return np.concatenate([rng.choice(pool, int(count * share) * bool(len(pool))) for pool, share in pools])
        pool = np.flatnonzero(self.open & (target >= 0))
        probability = expit(self.previous.max(axis=0).ravel()[pool].astype(float))
        uncertainty = 0.05 + probability * (1 - probability)
        return rng.choice(pool, count, p=uncertainty / uncertainty.sum()) if len(pool) else pool

    def _rows(
        self, points: Array, augmentation: AugmentationSettings | None = None, rng: np.random.Generator | None = None
    ) -> Floats:
        transforms, planar = IDENTITY, self.scan.grid.planar
        if augmentation and rng:
            transforms = random_affine(rng, 128, planar, augmentation.degrees, augmentation.zoom, augmentation.mirror)
        appearance, place = self.appearance.rows(points, transforms), self.scan.place(points)
        if augmentation and rng:
            channel, shifted = self.appearance.column_channels
            random_gain(appearance[:, :-1], channel, shifted, augmentation.gain, augmentation.shift, rng)
            place[:, int(planar) :] += rng.normal(0, augmentation.translation, (len(points), 3 - planar))
        columns = [appearance]
        if self.context:
            columns.append(self.context.rows(points - self._corner, transforms))
        if self.config.landmarks:
            columns.append(place)
        return np.concatenate([*columns, self.appearance.ranked(appearance)], axis=1, dtype=np.float32)
