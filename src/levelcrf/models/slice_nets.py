"""The default model for outlined slices: its node potential comes from very small U-Nets.

There is one for each fold of the patients, so every training slice gets a guess from a U-Net that never saw it. The
edge weights and the balance learn from those. On a new slice the U-Nets vote.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat
from scipy import ndimage
from scipy.special import expit, logit

from levelcrf.features.scan import Example, Scan
from levelcrf.models.crops import Source, look_names, looks
from levelcrf.models.frame import thickness
from levelcrf.models.learner import HeldOut, Syllabus
from levelcrf.models.network import RULED_OUT, against_rivals
from levelcrf.models.neural import Neural, learn_edges
from levelcrf.models.reading import Variety
from levelcrf.models.unet import MULTIPLE, UNet, fit_unet
from levelcrf.volume import Array, Floats
from levelcrf.work import Progress, in_parallel

ACROSS = (128, 384)  # a slice's usual and greatest length, in the U-Nets' pixels
THROUGH = 10  # of those pixels, through the structure
STEPS = 1400
BATCH = 4
SURE = 12.0  # log-odds; beyond this, single precision cannot tell a probability from 1


class SliceNets(Neural):
    """`pixel` is the spacing that the U-Nets see."""

    kind: Literal["slice-nets"] = "slice-nets"
    pixel: PositiveFloat
    unets: tuple[UNet, ...] = Field(min_length=1)

    @staticmethod
    def suit(syllabus: Syllabus) -> bool:
        """They learn from outlines, not strokes. With volumes, or only one patient, the cascade does as well sooner."""
        examples = syllabus.examples
        whole = np.mean([not example.sparse for example in examples]) >= 0.5
        return bool(examples[0].scan.grid.planar and syllabus.settings.landmarks and whole and len(syllabus.folds) > 1)

    @classmethod
    def fit(cls, syllabus: Syllabus, progress: Progress) -> tuple[Self, HeldOut]:
        examples, lessons = syllabus.examples, syllabus.lessons
        pixel, variety = _pixel_for(examples), Variety.of(examples, syllabus.settings.oriented)
        sources = in_parallel(lambda example: Source.of(example, pixel), examples)
        names, done = look_names(examples[0].scan), [0.0] * len(lessons)

        def fit(voter: int) -> UNet:
            rng = np.random.default_rng([syllabus.settings.seed, voter])

            def batch() -> tuple[Floats, Array]:
                crops = [sources[index].crop(variety, rng) for index in rng.choice(lessons[voter], BATCH)]
                return np.stack([image for image, _ in crops]), np.stack([classes for _, classes in crops])

            def tell(share: float, message: str) -> None:
                done[voter] = share
                progress(sum(done) / len(done), message)

            return fit_unet(batch, len(names), syllabus.structures + 1, STEPS, rng, tell)

        unets = tuple(in_parallel(fit, range(len(lessons))))
        guesses = in_parallel(lambda i: _vote([unets[syllabus.home[i]]], examples[i].scan, pixel), range(len(examples)))
        pull = sum((unet.layers[0][:-1].reshape(9, len(names), -1) ** 2).sum(axis=(0, 2)) for unet in unets)
        influence = dict(zip(names, np.divide(pull, np.sum(pull)).tolist(), strict=True))
        self = cls(pixel=pixel, unets=unets, influence=influence, v=learn_edges(syllabus, guesses))
        return self, lambda index: self.evidence_from(guesses[index], examples[index].scan)

    def odds(self, scan: Scan) -> Floats:
        return _vote(self.unets, scan, self.pixel)

    def features(self, scan: Scan) -> dict[str, Callable[[], Array]]:
        return {
            name: partial(np.array, values)
            for name, values in zip(look_names(scan), looks(scan, self.pixel), strict=True)
        }


def _pixel_for(examples: Sequence[Example]) -> float:
    """Coarse, so that a U-Net sees far, unless the structure is thin. Never finer than the working grid."""
    scans = [example.scan for example in examples]
    length = np.median([np.multiply(scan.grid.shape, scan.spacing)[1:].max() for scan in scans])
    thick = np.median(
        [thickness(example.target, example.scan.spacing) for example in examples if example.target.max() > 0]
    )
    return float(max(np.clip(thick / THROUGH, length / ACROSS[1], length / ACROSS[0]), min(scans[0].spacing[1:])))


def _vote(unets: Sequence[UNet], scan: Scan, pixel: float) -> Floats:
    """Log-odds from the mean of the probabilities, so that one sure U-Net cannot veto what the others find."""
    shape, steps = np.array(scan.grid.shape[1:]), pixel / np.array(scan.spacing[1:])
    size = np.ceil(shape / steps / MULTIPLE).astype(int) * MULTIPLE
    corner = (shape - 1 - (size - 1) * steps) / 2
    read = partial(ndimage.affine_transform, order=1, mode="nearest")
    image = np.stack([read(values[0], steps, corner, size) for values in looks(scan, pixel)], axis=2)
    votes = [against_rivals(unet.scores(image[None]).reshape(size.prod(), -1)) for unet in unets]
    odds = logit(expit(np.clip(votes, RULED_OUT - 1, SURE)).mean(axis=0)).reshape(-1, *size)
    fine = np.stack([read(values, 1 / steps, -corner / steps, shape) for values in odds])
    return np.where(scan.reach, fine[:, None], np.float32(RULED_OUT))
