"""The baseline that users would otherwise pick: a random forest on multi-scale features, as in ilastik."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

from levelcrf.core.case import Case, Dataset, Entry
from levelcrf.core.volume import Array, Box, Mask, bounding_box

VOXELS = 60_000


@dataclass(frozen=True)
class Features:
    """A row for each voxel of the head, which lies within `box`."""

    rows: Array
    head: Mask
    box: Box

    @classmethod
    def of(cls, case: Case) -> "Features":
        head = np.any([channel > channel.min() for channel in case.channels.values()], axis=0)
        box = bounding_box(head)
        head = head[box]
        columns = []
        for channel in case.channels.values():
            image = channel[box].astype(np.float32)
            low, middle, high = np.percentile(image[head], [25, 50, 75])
            scaled = np.squeeze((image - middle) / max(high - low, 1e-6)).astype(np.float32)
            columns.append(multiscale_basic_features(scaled, sigma_min=1, sigma_max=8)[np.squeeze(head)])
        return cls(np.concatenate(columns, axis=1), head, box)

    def at(self, array: Array) -> Array:
        """The values of an array on the case's grid, one for each row."""
        return array[self.box][self.head]


@dataclass(frozen=True)
class Forest:
    trees: RandomForestClassifier
    threshold: float

    @classmethod
    def fit(cls, rows: Array, inside: Mask) -> "Forest":
        """Grow the trees, and choose the threshold with the best Dice out of bag."""
        trees = RandomForestClassifier(50, max_depth=12, n_jobs=-1, oob_score=True, random_state=0).fit(rows, inside)
        probability = trees.oob_decision_function_[:, 1]
        cuts = np.linspace(0.1, 0.9, 17)
        scores = [((probability > cut) & inside).sum() / ((probability > cut).sum() + inside.sum()) for cut in cuts]
        return cls(trees, float(cuts[np.argmax(scores)]))

    @classmethod
    def train(cls, cases: Iterable[Entry], features_of: Callable[[Case], Features] = Features.of) -> "Forest":
        dataset, rng = Dataset(cases), np.random.default_rng(0)
        rows, inside = [], []
        for case in dataset:
            assert case.labels is not None
            features = features_of(case)
            known = np.arange(len(features.rows)) if case.known is None else np.flatnonzero(features.at(case.known))
            drawn = rng.choice(known, min(VOXELS // len(dataset), len(known)), replace=False)
            rows.append(features.rows[drawn])
            inside.append(features.at(case.labels)[drawn] != 0)
        return cls.fit(np.concatenate(rows), np.concatenate(inside))

    def segment(self, case: Case, features: Features | None = None) -> Mask:
        features = features or Features.of(case)
        mask = np.zeros(case.grid.shape, bool)
        mask[features.box][features.head] = self.trees.predict_proba(features.rows)[:, 1] > self.threshold
        return mask
