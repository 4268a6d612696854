"""What the default models share: an associative CRF round the logits that networks give."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
from scipy.special import expit, logit

from levelcrf.core.parallel import in_parallel
from levelcrf.core.stored import StoredArray
from levelcrf.core.volume import Array, Floats
from levelcrf.models.base import PotentialModel, TrainingSet, Weights, bounded
from levelcrf.models.crf import ROWS, PseudoLikelihoodSamples, edge_weights, fit_weights
from levelcrf.models.neural.mlp import RULED_OUT
from levelcrf.models.prediction import Potentials
from levelcrf.preprocessing.normalisation import compressed_intensities
from levelcrf.preprocessing.scan import Scan

LEAST_PROBABILITY = 0.2  # below this nothing is marked, so that a scan with nothing in it can come out empty


class Neural(PotentialModel):
    """`influence` tells how much the networks lean on each feature. `v` has a row for each structure.

    With `lesions` a scan may have none or several, so no threshold is lowered to find one.
    """

    memorises: ClassVar[bool] = True
    likely_bias: ClassVar[float | None] = 0.5

    influence: dict[str, float]
    v: StoredArray
    lesions: bool = False

    def logits(self, scan: Scan) -> Floats:
        """Each structure's logits against the likeliest other class."""
        raise NotImplementedError

    def potentials(self, scan: Scan) -> list[Potentials]:
        return self.potentials_from(self.logits(scan), scan)

    def potentials_from(self, logits: Floats, scan: Scan) -> list[Potentials]:
        return [
            Potentials(
                bounded(node if self.lesions else node + _dice_optimal_shift(node), scan),
                edge_weights(_edge_features(scan, node), v, scan.spacing),
            )
            for node, v in zip(logits, self.v, strict=True)
        ]

    def weights(self, channels: Sequence[str]) -> list[Weights]:
        names = [*channels, "node potential", "constant"]
        return [Weights(self.influence, dict(zip(names, v, strict=True))) for v in self.v.tolist()]


def learn_edges(training_set: TrainingSet, held_out: Mapping[int, Floats]) -> Floats:
    """`v`, from logits for some examples by networks that did not see them."""
    return np.array([_edge_weights(training_set, held_out, k) for k in range(training_set.structures)], np.float32)


def _dice_optimal_shift(node: Floats) -> float:
    """Logits to add so that zero gives the best expected Dice, which is at a probability of half that Dice."""
    probabilities = np.sort(expit(node[node > RULED_OUT].astype(float)))[::-1]
    dice = (2 * np.cumsum(probabilities) / (np.arange(1, len(probabilities) + 1) + probabilities.sum())).max(initial=0)
    return -float(logit(max(dice / 2, LEAST_PROBABILITY)))


def _edge_features(scan: Scan, node: Floats) -> Floats:
    """Scaled so that a clear edge halves Eq. 6. The constant gives a cost that is the same everywhere."""
    return np.concatenate([4 * compressed_intensities(scan), 8 * expit(node)[None], np.zeros_like(node)[None]])


def _edge_weights(training_set: TrainingSet, held_out: Mapping[int, Floats], k: int) -> Array:
    """v by pseudo-likelihood. Strokes that never touch hold no boundary, so then every edge feature counts alike."""
    examples, seed = training_set.examples, training_set.settings.seed

    def sample(index: int) -> PseudoLikelihoodSamples:
        scan, target, node = examples[index].scan, examples[index].target, held_out[index][k]
        count, rng = max(ROWS // len(held_out), 300), np.random.default_rng([seed, index])
        known = (target >= 0) & scan.roi
        return PseudoLikelihoodSamples.sample(
            node[None], _edge_features(scan, node), training_set.truth(index, k), known, scan.spacing, count, rng
        )

    samples = in_parallel(sample, held_out)
    if sum(rows.boundary for rows in samples) < 100 or not (v := fit_weights(samples)[1]).any():
        return np.ones(samples[0].neighbour_term.shape[1])
    return v
