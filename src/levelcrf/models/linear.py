"""The paper's own model: node and edge potentials that are linear in its few features."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np

from levelcrf.core.parallel import Progress, in_parallel, part
from levelcrf.core.stored import StoredArray
from levelcrf.core.volume import Array
from levelcrf.features.paper import paper_features, paper_names
from levelcrf.models.base import HeldOut, PotentialModel, TrainingSet, Weights, bounded, refit_by_fold
from levelcrf.models.crf import ROWS, PseudoLikelihoodSamples, edge_weights, fit_weights
from levelcrf.models.prediction import Potentials
from levelcrf.preprocessing.scan import Example, Scan


class PaperFeatures(PotentialModel):
    """A model on the paper's features, standardised over the training bodies."""

    local: ClassVar[bool] = True

    symmetry: bool
    mean: StoredArray
    deviation: StoredArray

    @staticmethod
    def standard(examples: Sequence[Example], symmetry: bool) -> PaperFeatures:
        bodies = (paper_features(e.scan, symmetry)[:, e.scan.body].astype(float) for e in examples)
        mean, square = np.mean([(values.mean(axis=1), (values**2).mean(axis=1)) for values in bodies], axis=0)
        deviation = np.sqrt(np.maximum(square - mean**2, 1e-6))
        return PaperFeatures(symmetry=symmetry, mean=mean.astype(np.float32), deviation=deviation.astype(np.float32))

    def maps(self, scan: Scan) -> Array:
        return ((paper_features(scan, self.symmetry).T - self.mean) / self.deviation).T

    def features(self, scan: Scan) -> dict[str, Callable[[], Array]]:
        names = paper_names(scan.names, self.symmetry)
        return {name: partial(lambda k: self.maps(scan)[k], k) for k, name in enumerate(names)}


class LinearCRF(PaperFeatures):
    """Eq. 7. `w` and `v` have a row for each structure, and `w` ends with the bias."""

    as_learned: ClassVar[bool] = True

    kind: Literal["linear"] = "linear"
    w: StoredArray
    v: StoredArray

    @classmethod
    def fit(cls, training_set: TrainingSet, progress: Progress) -> tuple[Self, HeldOut]:
        examples, structures, settings = training_set.examples, training_set.structures, training_set.settings
        base = cls.standard(examples, settings.symmetry)

        def sample(index: int) -> list[PseudoLikelihoodSamples]:
            scan, target = examples[index].scan, examples[index].target
            maps, known = base.maps(scan), (target >= 0) & scan.roi
            rng = np.random.default_rng([settings.seed, index])
            count = max(ROWS // len(examples), 300)
            return [
                PseudoLikelihoodSamples.sample(
                    maps, maps, training_set.truth(index, k), known, scan.spacing, count, rng
                )
                for k in range(structures)
            ]

        rows = in_parallel(sample, range(len(examples)), part(progress, 0, 0.4), "Computing features")

        def fit(chosen: Sequence[int]) -> Any:
            w, v = zip(*(fit_weights([rows[index][k] for index in chosen]) for k in range(structures)), strict=True)
            return cls(**dict(base), w=np.array(w, np.float32), v=np.array(v, np.float32))

        return refit_by_fold(fit, training_set, part(progress, 0.4, 1))

    def potentials(self, scan: Scan) -> list[Potentials]:
        maps = self.maps(scan)
        return [
            Potentials(bounded(np.tensordot(w[:-1], maps, 1) + w[-1], scan), edge_weights(maps, v, scan.spacing))
            for w, v in zip(self.w, self.v, strict=True)
        ]

    def weights(self, channels: Sequence[str]) -> list[Weights]:
        names = paper_names(channels, self.symmetry)
        return [
            Weights(dict(zip([*names, "bias"], w, strict=True)), dict(zip(names, v, strict=True)))
            for w, v in zip(self.w.tolist(), self.v.tolist(), strict=True)
        ]
