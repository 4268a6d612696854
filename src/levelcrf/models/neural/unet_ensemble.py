"""Fine-tuned U-Nets as a model file holds them. PyTorch is imported only when they run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field, PositiveFloat

from levelcrf.augmentation.settings import CropAugmentation
from levelcrf.core.parallel import Progress, in_parallel
from levelcrf.core.stored import Stored, StoredArray
from levelcrf.core.volume import Floats, Mask
from levelcrf.io.formats.common import COLOUR_NAMES
from levelcrf.models.base import TrainingSet
from levelcrf.models.hyperparameters import UNetHyperparameters
from levelcrf.models.neural.mlp import one_vs_best_logits
from levelcrf.preprocessing.labels import thickness
from levelcrf.preprocessing.scan import Example, Scan

if TYPE_CHECKING:
    from levelcrf.models.neural.unet import UNet

FEWEST_PIXELS = 128  # along a slice; a shorter one is magnified, by up to two


class Member(Stored):
    """One network's weights by name, and the axis that its slices lie across."""

    axis: int = Field(ge=0, le=2)
    weights: dict[str, StoredArray]


class UNetEnsemble(Stored):
    """`pixel` is the spacing that the networks see."""

    pixel: PositiveFloat
    members: tuple[Member, ...] = Field(min_length=1)

    @classmethod
    def fit(
        cls,
        training_set: TrainingSet,
        originals: int,
        lesions: bool,
        pretrained: Path,
        progress: Progress,
    ) -> tuple[Self, dict[int, Floats]]:
        """Each member begins without one fold, whose logits are returned. Examples past `originals` are copies."""
        from levelcrf.models.neural.slices import SliceStack
        from levelcrf.models.neural.unet import using_threads
        from levelcrf.models.neural.unet_training import LabelledStack, fit_unet

        examples, settings, classes = training_set.examples, training_set.settings, training_set.classes
        own, scan = UNetHyperparameters().scaled(settings.effort), examples[0].scan
        pixel = _pixel_for(examples[:originals], len(classes), own)
        # Where no plane was acquired, each member reads another.
        isotropic = not scan.grid.planar and max(scan.spacing) < 1.5 * min(scan.spacing) and min(scan.grid.shape) > 15
        axes = [number % 3 * isotropic for number in range(own.members)]

        def labelled(example: Example, axis: int) -> LabelledStack:
            return LabelledStack.of(SliceStack.of(example.scan, inputs(example.scan), axis, pixel), example)

        stacks = {axis: [labelled(example, axis) for example in examples] for axis in set(axes)}
        held_out: dict[int, Floats] = {}
        done = [0.0] * own.members

        def fit(number: int) -> Member:
            every, fold = stacks[axes[number]], number % len(training_set.folds)

            def validate(unet: UNet) -> Sequence[LabelledStack]:
                for index in training_set.folds[fold] if number == fold else ():
                    if index < originals:
                        held_out[index] = one_vs_best_logits(every[index].stack.scores(unet), classes.members)
                return every

            def tell(share: float, message: str) -> None:
                done[number] = share
                progress(sum(done) / len(done), message)

            first, rng = (
                [every[i] for i in training_set.train_indices[fold]],
                np.random.default_rng([settings.seed, number]),
            )
            ranges = CropAugmentation.of(examples[:originals], axes[number], lesions, settings.oriented)
            with using_threads(_threads_each(own.members)):
                unet = fit_unet(first, validate, len(classes), _is_colour(scan), pretrained, own, ranges, rng, tell)
            state = {name: values.cpu().numpy() for name, values in unet.state_dict().items() if values.ndim}
            return Member(
                axis=axes[number], weights={n: v.astype("f2" if v.ndim > 1 else "f4") for n, v in state.items()}
            )

        return cls(pixel=pixel, members=tuple(in_parallel(fit, range(own.members)))), dict(sorted(held_out.items()))

    def logits(self, scan: Scan, members: Mask | None) -> Floats:
        """From the mean of the networks' probabilities, so that one sure network cannot veto what another finds."""
        from levelcrf.models.neural.slices import SliceStack
        from levelcrf.models.neural.unet import using_threads

        maps, unets = inputs(scan), self._unets

        def scores(number: int) -> Floats:
            with using_threads(_threads_each(len(unets))):
                return SliceStack.of(scan, maps, self.members[number].axis, self.pixel).scores(unets[number])

        return one_vs_best_logits(np.logaddexp.reduce(in_parallel(scores, range(len(unets)))), members)

    @cached_property
    def _unets(self) -> list[UNet]:
        from levelcrf.models.neural.unet import UNet

        return [UNet.of(member.weights) for member in self.members]


def inputs(scan: Scan) -> Floats:
    """A picture keeps its own colours, as in pretraining. Other channels have their long tails drawn in."""
    if not _is_colour(scan):
        return np.arcsinh(scan.image)
    colours = np.stack(
        [scan.image[k] * scan.scales[k][1] + scan.scales[k][0] for k in map(scan.names.index, COLOUR_NAMES)]
    )
    white = next((top for top in (1.01, 256, 4096) if colours.max() <= top), 65536)
    return (colours / white - 0.45) / 0.225


def _is_colour(scan: Scan) -> bool:
    return scan.grid.planar and set(scan.names) == set(COLOUR_NAMES)


def _threads_each(members: int) -> int:
    return int(np.clip((os.cpu_count() or 1) // members, 1, 4))


def _pixel_for(examples: Sequence[Example], classes: int, own: UNetHyperparameters) -> float:
    """Coarse, so that a network sees far, unless a structure is thin. At most twice as fine as the working grid."""
    scan = examples[0].scan
    length = np.median([np.multiply(one.scan.grid.shape, one.scan.spacing)[1:].max() for one in examples])
    usual, finest, most = length / own.length[0], min(scan.spacing[1:]), own.length[1 + scan.grid.planar]
    within = (np.inf, *scan.spacing[1:])
    sheets = (
        [thickness(mask.view(np.int8), within) for one in examples if (mask := one.target == k).any()]
        for k in range(1, classes)
    )
    thin = min(np.median(some or [np.inf]) for some in sheets)
    # A scan that is already this coarse gains nothing from more pixels, unless it is too short to fill the network.
    usual = max(usual, min(finest, length / FEWEST_PIXELS))
    return float(max(np.clip(thin / own.through, length / most, usual), finest / 2))
