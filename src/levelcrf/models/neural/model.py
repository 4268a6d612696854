"""The default model: an associative CRF whose node potential w · f weighs a cascade's logits and a U-Net's."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Literal, Self

import numpy as np
from pydantic import Field

from levelcrf.augmentation.lesions import are_lesions, random_lesions
from levelcrf.augmentation.pseudo_labels import is_scribbled, propagated
from levelcrf.augmentation.settings import AugmentationSettings
from levelcrf.core.metrics import dice
from levelcrf.core.parallel import Progress, in_parallel, part
from levelcrf.core.stored import StoredArray
from levelcrf.core.volume import Array, Floats
from levelcrf.models.base import HeldOut, TrainingSet
from levelcrf.models.hyperparameters import CascadeHyperparameters
from levelcrf.models.neural.base import Neural, learn_edges
from levelcrf.models.neural.cascade import cascade_logits, fit_cascade
from levelcrf.models.neural.mlp import MLP, RULED_OUT
from levelcrf.models.neural.stage_features import FeatureConfig, StageFeatures
from levelcrf.models.neural.unet_ensemble import UNetEnsemble
from levelcrf.preprocessing.scan import Example, Scan
from levelcrf.samples.weights import encoder_weights

SHARES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)  # of the U-Nets in the node potential
USUAL_SHARE = 0.6
CAUTION = 0.03  # the Dice that a share is expected to lose, times its squared distance from the usual
REAL_GAIN = 0.015  # how much one share really beats another by, as a standard deviation over tasks
HEALTHY = 3  # one copy in so many has no lesion


class NeuralCRF(Neural):
    """`w` weighs the cascade's `stages` and the `unets`. A part with none is not kept. `members` is of `Classes`."""

    kind: Literal["cascade"] = "cascade"
    config: FeatureConfig = Field(alias="style")
    stages: tuple[tuple[MLP, ...], ...]
    unets: UNetEnsemble | None = None
    w: tuple[float, float] = (1.0, 0.0)
    members: StoredArray | None = None

    @classmethod
    def fit(cls, training_set: TrainingSet, progress: Progress) -> tuple[Self, HeldOut]:
        examples, settings, first = training_set.examples, training_set.settings, training_set.examples[0]
        pretrained = None if settings.quick else encoder_weights(part(progress, 0, 0))
        lesions = are_lesions(examples) or (settings.brain and not first.sparse and not first.scan.fills_view)
        varied = _with_lesion_copies(training_set, part(progress, 0, 0)) if lesions else training_set
        scribbled = [is_scribbled(example) for example in examples]
        if len(training_set.folds) > 1 and np.mean(scribbled) > 0.5:
            filled = in_parallel(
                lambda i: propagated(examples[i]) if scribbled[i] else examples[i], range(len(examples))
            )
            varied = replace(training_set, examples=filled)
        trainer, by_cascade = fit_cascade(varied, len(examples), part(progress, 0, 0.25 if pretrained else 1))
        held_out, unets, share = dict(enumerate(by_cascade)), None, 0.0
        if pretrained:
            # A picture gives one slice, so few sizes of the structure are seen without the cascade's warped copies.
            varied = replace(varied, examples=trainer.training_set.examples) if first.scan.grid.planar else varied
            unets, by_unet = UNetEnsemble.fit(varied, len(examples), lesions, pretrained, part(progress, 0.25, 1))
            share = _choose_share(varied, held_out, by_unet) if len(training_set.folds) > 1 else USUAL_SHARE
            if share:
                held_out = {index: _weighed(held_out[index], logits, share) for index, logits in by_unet.items()}
        influence = {name: (1 - share) * weight for name, weight in trainer.influence.items()} | {"U-Net": share}
        self = cls(
            config=trainer.config,
            stages=tuple(trainer.stages) if share < 1 else (),
            unets=unets if share else None,
            w=(1 - share, share),
            members=training_set.classes.members,
            lesions=lesions,
            influence={name: weight for name, weight in influence.items() if weight},
            v=learn_edges(training_set, held_out),
        )
        return self, {i: partial(self.potentials_from, logits, examples[i].scan) for i, logits in held_out.items()}

    def logits(self, scan: Scan) -> Floats:
        if self.unets is None:
            return cascade_logits(self.stages, self.config, scan, self.members)
        by_unet = self.unets.logits(scan, self.members)
        by_cascade = cascade_logits(self.stages, self.config, scan, self.members) if self.stages else by_unet
        return _weighed(by_cascade, by_unet, self.w[1])

    def features(self, scan: Scan) -> dict[str, Callable[[], Array]]:
        bank = StageFeatures(scan, self.config).appearance
        maps: dict[str, Callable[[], Array]] = {}
        if (unets := self.unets) is not None:
            maps["U-Net"] = lambda: unets.logits(scan, self.members).max(axis=0)
        return maps | {name: partial(np.array, values) for name, values in zip(bank.names, bank.maps, strict=True)}

    def describe(self) -> str:
        parts = zip(("the cascade", "the pretrained U-Net"), self.w, strict=True)
        said = " and ".join(f"{weight:.0%} {name}" for name, weight in parts if weight)
        return f"The node potential is {said}." + " A scan may have no lesion, or several." * self.lesions


def _weighed(by_cascade: Floats, by_unet: Floats, share: float) -> Floats:
    """Neither part may be surer than the cascade is where it has not looked."""
    one, other = (logits.clip(RULED_OUT, -RULED_OUT) for logits in (by_cascade, by_unet))
    return np.float32(1 - share) * one + np.float32(share) * other


def _choose_share(training_set: TrainingSet, by_cascade: Mapping[int, Floats], by_unet: Mapping[int, Floats]) -> float:
    """By held-out Dice. A few patients measure that roughly, so each gain is shrunk by its standard error."""

    def scores(index: int) -> list[list[float]]:
        example, rows = training_set.examples[index], []
        for k in range(training_set.structures):
            truth, one, other = training_set.truth(index, k), by_cascade[index][k], by_unet[index][k]
            at = (truth | (one > 0) | (other > 0)) & (example.target >= 0) & example.scan.roi
            rows.append([dice(_weighed(one[at], other[at], share) > 0, truth[at]) for share in SHARES])
        return rows

    by_scan = np.mean(in_parallel(scores, by_unet), axis=1)
    gains = by_scan - by_scan[:, [SHARES.index(USUAL_SHARE)]]
    variance = gains.var(axis=0) / max(len({training_set.examples[index].patient for index in by_unet}) - 1, 1)
    expected = gains.mean(axis=0) * REAL_GAIN**2 / (REAL_GAIN**2 + variance)
    return SHARES[int(np.argmax(expected - CAUTION * (np.array(SHARES) - USUAL_SHARE) ** 2))]


def _with_lesion_copies(training_set: TrainingSet, progress: Progress) -> TrainingSet:
    """One or two copies of each example, as far as memory allows, each in its patient's fold."""
    examples, settings = training_set.examples, training_set.settings
    ranges = AugmentationSettings.of(examples, settings.oriented)
    count = min(
        (1 if settings.quick else 2) * len(examples), CascadeHyperparameters().lesion_voxels // examples[0].target.size
    )
    chosen = np.arange(count) * len(examples) // max(count, 1)

    def copy(number: int) -> Example:
        rng = np.random.default_rng([settings.seed, number])
        return random_lesions(examples[chosen[number]], number % HEALTHY == 0, ranges, rng)

    return replace(training_set, examples=[*examples, *in_parallel(copy, range(count), progress, "Varying the scans")])
