"""The default model for outlined slices: its node potential comes from very small U-Nets.

They are an ensemble with a member for each fold, so the edges and the tuning learn from held-out predictions.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat
from scipy import ndimage
from scipy.special import expit, logit

from levelcrf.augmentation.settings import AugmentationSettings
from levelcrf.core.parallel import Progress, in_parallel
from levelcrf.core.volume import Array, Floats
from levelcrf.models.base import HeldOut, TrainingSet
from levelcrf.models.neural.base import Neural, learn_edges
from levelcrf.models.neural.crops import CropSource, input_channels, input_names
from levelcrf.models.neural.mlp import RULED_OUT, one_vs_best_logits
from levelcrf.models.neural.unet import MULTIPLE, UNet, fit_unet
from levelcrf.preprocessing.labels import thickness
from levelcrf.preprocessing.scan import Example, Scan

ACROSS = (128, 384)  # a slice's usual and greatest length, in the U-Nets' pixels
THROUGH = 10  # of those pixels, through the structure
STEPS = 1400
BATCH = 4
SURE = 12.0  # logits; beyond this, single precision cannot tell a probability from 1


class SliceNets(Neural):
    """`pixel` is the spacing that the U-Nets see."""

    kind: Literal["slice-nets"] = "slice-nets"
    pixel: PositiveFloat
    unets: tuple[UNet, ...] = Field(min_length=1)

    @staticmethod
    def suit(training_set: TrainingSet) -> bool:
        """They learn from outlines, not strokes. With volumes, or only one patient, the cascade does as well sooner."""
        examples = training_set.examples
        whole = np.mean([not example.sparse for example in examples]) >= 0.5
        return bool(
            examples[0].scan.grid.planar and training_set.settings.landmarks and whole and len(training_set.folds) > 1
        )

    @classmethod
    def fit(cls, training_set: TrainingSet, progress: Progress) -> tuple[Self, HeldOut]:
        examples, members = training_set.examples, training_set.member_indices
        pixel, augmentation = _pixel_for(examples), AugmentationSettings.of(examples, training_set.settings.oriented)
        sources = in_parallel(lambda example: CropSource.of(example, pixel), examples)
        names, done = input_names(examples[0].scan), [0.0] * len(members)

        def fit(member: int) -> UNet:
            rng = np.random.default_rng([training_set.settings.seed, member])

            def batch() -> tuple[Floats, Array]:
                crops = [sources[index].crop(augmentation, rng) for index in rng.choice(members[member], BATCH)]
                return np.stack([image for image, _ in crops]), np.stack([classes for _, classes in crops])

            def tell(share: float, message: str) -> None:
                done[member] = share
                progress(sum(done) / len(done), message)

            return fit_unet(
                batch, len(names), training_set.structures + 1, round(STEPS * training_set.settings.effort), rng, tell
            )

        unets = tuple(in_parallel(fit, range(len(members))))
        held_out = in_parallel(
            lambda i: _ensemble_mean([unets[training_set.fold_of[i]]], examples[i].scan, pixel), range(len(examples))
        )
        pull = sum((unet.layers[0][:-1].reshape(9, len(names), -1) ** 2).sum(axis=(0, 2)) for unet in unets)
        influence = dict(zip(names, np.divide(pull, np.sum(pull)).tolist(), strict=True))
        self = cls(pixel=pixel, unets=unets, influence=influence, v=learn_edges(training_set, held_out))
        return self, lambda index: self.potentials_from(held_out[index], examples[index].scan)

    def logits(self, scan: Scan) -> Floats:
        return _ensemble_mean(self.unets, scan, self.pixel)

    def features(self, scan: Scan) -> dict[str, Callable[[], Array]]:
        return {
            name: partial(np.array, values)
            for name, values in zip(input_names(scan), input_channels(scan, self.pixel), strict=True)
        }


def _pixel_for(examples: Sequence[Example]) -> float:
    """Coarse, so that a U-Net sees far, unless the structure is thin. Never finer than the working grid."""
    scans = [example.scan for example in examples]
    length = np.median([np.multiply(scan.grid.shape, scan.spacing)[1:].max() for scan in scans])
    thick = np.median(
        [thickness(example.target, example.scan.spacing) for example in examples if example.target.max() > 0]
    )
    return float(max(np.clip(thick / THROUGH, length / ACROSS[1], length / ACROSS[0]), min(scans[0].spacing[1:])))


def _ensemble_mean(unets: Sequence[UNet], scan: Scan, pixel: float) -> Floats:
    """Logits from the mean of the probabilities, so that one sure U-Net cannot veto what the others find."""
    shape, steps = np.array(scan.grid.shape[1:]), pixel / np.array(scan.spacing[1:])
    size = np.ceil(shape / steps / MULTIPLE).astype(int) * MULTIPLE
    corner = (shape - 1 - (size - 1) * steps) / 2
    read = partial(ndimage.affine_transform, order=1, mode="nearest")
    image = np.stack([read(values[0], steps, corner, size) for values in input_channels(scan, pixel)], axis=2)
    votes = [one_vs_best_logits(unet.scores(image[None]).reshape(size.prod(), -1)) for unet in unets]
    logits = logit(expit(np.clip(votes, RULED_OUT - 1, SURE)).mean(axis=0)).reshape(-1, *size)
    fine = np.stack([read(values, 1 / steps, -corner / steps, shape) for values in logits])
    return np.where(scan.roi, fine[:, None], np.float32(RULED_OUT))
