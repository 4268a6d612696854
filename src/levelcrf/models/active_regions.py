"""The paper's generative baseline: Parzen histograms of each region, and a gradient edge weight (Eq. 2)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from scipy.ndimage import gaussian_filter1d

from levelcrf.core.energy import next_along
from levelcrf.core.parallel import Progress, in_parallel, part
from levelcrf.core.stored import StoredArray
from levelcrf.core.volume import Array
from levelcrf.features.paper import paper_names
from levelcrf.filters.gaussian import gradient_magnitude
from levelcrf.models.base import HeldOut, TrainingSet, Weights, bounded, refit_by_fold
from levelcrf.models.linear import PaperFeatures
from levelcrf.models.prediction import Potentials
from levelcrf.preprocessing.scan import Example, Scan

BINS, SPAN = 128, 8.0  # the histograms reach SPAN standard deviations each way
WINDOW = 1.0  # the Parzen window's width, in bins
ALPHAS = (0.0, 1.0, 5.0, 25.0)


class ActiveRegions(PaperFeatures):
    """`log_ratio` is log p₁ − log p₂ by structure, feature and bin. Eq. 2's ν is the structure's `edge_scale`."""

    kind: Literal["active-regions"] = "active-regions"
    log_ratio: StoredArray
    alpha: float = 1.0

    @classmethod
    def fit(cls, training_set: TrainingSet, progress: Progress) -> tuple[Self, HeldOut]:
        examples, classes, settings = training_set.examples, training_set.classes, training_set.settings
        base = cls.standard(examples, settings.symmetry)

        def count(example: Example) -> Array:
            """Shape (classes, features, bins)."""
            known = (example.target >= 0) & example.scan.roi
            cells = example.target[known].astype(int) * BINS + _bins(base.maps(example.scan)[:, known])
            counts = [np.bincount(row, minlength=len(classes) * BINS).reshape(-1, BINS) for row in cells]
            return np.stack(counts, axis=1).astype(float)

        counts = in_parallel(count, examples, part(progress, 0, 0.8), "Computing features")

        def fit(chosen: Sequence[int]) -> Any:
            total = np.sum([counts[index] for index in chosen], axis=0)
            inside = np.tensordot(classes.members.T, total, 1)
            log_ratio = _log_density(inside) - _log_density(total.sum(axis=0) - inside)
            return cls(**dict(base), log_ratio=log_ratio.astype(np.float32))

        return refit_by_fold(fit, training_set, part(progress, 0.8, 1))

    def alternatives(self) -> list[Self]:
        return [self.model_copy(update={"alpha": alpha}) for alpha in ALPHAS if alpha != self.alpha]

    def adapted(self, potentials: Potentials, scan: Scan) -> Potentials:
        return replace(potentials, edge=self._edge(scan))

    def potentials(self, scan: Scan) -> list[Potentials]:
        bins, edge = _bins(self.maps(scan)), self._edge(scan)
        nodes = (np.sum([t[b] for t, b in zip(tables, bins, strict=True)], axis=0) for tables in self.log_ratio)
        return [Potentials(bounded(node, scan), edge) for node in nodes]

    def weights(self, channels: Sequence[str]) -> list[Weights]:
        """A histogram has no weight, so each feature shows how far its log-ratio ranges."""
        names = paper_names(channels, self.symmetry)
        edge = {"gradient (α)": self.alpha}
        return [Weights(dict(zip(names, np.ptp(t, axis=1).tolist(), strict=True)), edge) for t in self.log_ratio]

    def _edge(self, scan: Scan) -> tuple[Array, ...]:
        """Eq. 2's g, on the faces between voxels."""
        steepness = np.sqrt(np.sum([gradient_magnitude(channel, scan.spacing) ** 2 for channel in scan.image], axis=0))
        g = 1 / (1 + self.alpha * steepness)
        return tuple((g + next_along(g, axis)) / 2 for axis in range(3))


def _bins(values: Array) -> Array:
    return ((values / SPAN + 1) * (BINS / 2)).clip(0, BINS - 1).astype(np.uint8)


def _log_density(counts: Array) -> Array:
    density = gaussian_filter1d(counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1), WINDOW, mode="reflect")
    return np.log(density + 1e-5)
