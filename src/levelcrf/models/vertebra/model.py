"""The superpixel CRF of Hutt, Everson and Meakin (2015), with evidence for the level set to refine its outline."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field
from scipy.special import expit

from levelcrf.core.parallel import Progress, in_parallel, part
from levelcrf.core.stored import StoredArray
from levelcrf.core.volume import Array, Floats, Mask
from levelcrf.filters.gaussian import gaussian
from levelcrf.models.base import HeldOut, PotentialModel, TrainingSet, Weights, bounded
from levelcrf.models.crf import edge_weights
from levelcrf.models.hyperparameters import SuperpixelHyperparameters
from levelcrf.models.neural.mlp import MLP, fit_mlp
from levelcrf.models.prediction import Potentials
from levelcrf.models.vertebra.inference import Slices, painted
from levelcrf.models.vertebra.intensity import FisherProjection, compressed
from levelcrf.models.vertebra.localisation import Match, Templates
from levelcrf.models.vertebra.potentials import SuperpixelTerms, TrainingSlice, fit_potentials
from levelcrf.models.vertebra.refiner import Surroundings
from levelcrf.models.vertebra.sampling import Slab, draw_slabs, slice_folds
from levelcrf.models.vertebra.superpixels import COLUMN_GROUPS, DENOISE, GROUPS, Superpixels
from levelcrf.preprocessing.scan import Example, Scan

EDGE_GAIN = 8.0  # a slope of one over this, in tone a millimetre, halves the cost of boundary
TEMPLATE_SLICES = 80
MARGIN = 15.0  # mm that the window reaches beyond the training labels


class SuperpixelCRF(PotentialModel):
    """`window` is the box in which structures are looked for: two corners, in mm from the matched region's centroid."""

    any_depth: ClassVar[bool] = True

    kind: Literal["superpixels"] = "superpixels"
    tone: FisherProjection
    templates: Templates
    window: StoredArray
    terms: SuperpixelTerms = Field(alias="potentials")
    refiner: MLP

    @classmethod
    def fit(cls, training_set: TrainingSet, progress: Progress) -> tuple[Self, HeldOut]:
        """Each stage learns from the last one's held-out results, so that it knows the mistakes to expect."""
        examples, structures, settings = training_set.examples, training_set.structures, training_set.settings
        rng, sizes = np.random.default_rng(settings.seed), SuperpixelHyperparameters().scaled(settings.effort)
        tone, folds_of = FisherProjection.of(examples), slice_folds(training_set)
        slabs = draw_slabs(examples, folds_of, tone, sizes.slice_samples, rng)
        seen_folds = _seen_folds(slabs)
        templates = in_parallel(
            partial(_templates, examples, folds_of), seen_folds, part(progress, 0, 0.05), "Tracing contours"
        )
        matches = in_parallel(
            lambda slab: templates[slab.fold].match(slab.tones[0], slab.spacing),
            slabs,
            part(progress, 0.05, 0.1),
            "Matching contours",
        )
        window = _window(slabs, matches)

        slices = in_parallel(
            lambda index: _training_slices(slabs[index], matches[index], window, structures),
            range(len(slabs)),
            part(progress, 0.1, 0.35),
            "Describing superpixels",
        )
        terms, logits = fit_potentials(
            list(chain(*slices)), structures, seen_folds, sizes, rng, part(progress, 0.35, 0.75)
        )
        starts = np.cumsum([0, *map(len, slices)])

        def voxels(index: int) -> tuple[Floats, Array]:
            slab, own = slabs[index], logits[starts[index] : starts[index + 1]]
            pixels = [
                painted(one_slice.superpixels, values, slab.target.shape[1:])
                for one_slice, values in zip(slices[index], own, strict=True)
            ]
            around = Surroundings(slab.tones, np.stack(pixels, axis=1), matches[index].centroids(), slab.spacing)
            return around.draw(
                slab.target,
                sizes.refiner_samples * len(own) // len(logits),
                np.random.default_rng([settings.seed, index]),
            )

        samples = in_parallel(voxels, range(len(slabs)), part(progress, 0.75, 0.8), "Learning the boundary")
        refiners = _refiners(
            samples, [slab.fold for slab in slabs], seen_folds, structures, sizes, settings.seed, part(progress, 0.8, 1)
        )
        *by_fold, whole = (
            cls(tone=tone, templates=contours, window=window, terms=own, refiner=refiner)
            for contours, own, refiner in zip(templates, terms, refiners, strict=True)
        )
        return whole, {i: partial(_held_out, by_fold, one.scan, folds_of[i]) for i, one in enumerate(examples)}

    def potentials(self, scan: Scan) -> list[Potentials]:
        slices = Slices(self, scan.image, scan.spacing)
        return [
            replace(found, regions=slices.regions(k, found.node, scan))
            for k, found in enumerate(self.for_voxels(slices.refined(), scan))
        ]

    def for_voxels(self, nodes: Floats, scan: Scan) -> list[Potentials]:
        """The level set's terms. A boundary is cheapest where the image changes fastest."""
        calm = gaussian(compressed(self.tone.channels(scan.image)[:1]), DENOISE, scan.spacing)
        edge = edge_weights(EDGE_GAIN * calm, np.ones(1), scan.spacing)
        return [Potentials(bounded(node, scan), edge) for node in nodes]

    def weights(self, channels: Sequence[str]) -> list[Weights]:
        """A kernel has no weights, so each group of features shows how far apart it puts the support vectors."""

        def by_group(squares: Array) -> dict[str, float]:
            return dict(zip(GROUPS, np.sqrt(np.bincount(COLUMN_GROUPS, squares)).tolist(), strict=True))

        edge = by_group((self.terms.metric**2).sum(axis=1))
        return [Weights(by_group((svm.weights @ svm.vectors) ** 2), edge) for svm in self.terms.machines]

    def features(self, scan: Scan) -> dict[str, Callable[[], Array]]:
        slices = cache(lambda: Slices(self, scan.image, scan.spacing))
        count = len(self.terms.machines)
        names = ["SVM probability"] if count == 1 else [f"SVM probability, structure {k + 1}" for k in range(count)]
        return {
            "superpixels": lambda: slices().numbers,
            "matched contour": lambda: slices().contours(),
            **{name: partial(lambda k: expit(slices().logits[k]), k) for k, name in enumerate(names)},
        }


def _training_slices(slab: Slab, match: Match, window: Array, structures: int) -> list[TrainingSlice]:
    slices = []
    for number, target in enumerate(slab.target):
        found = Superpixels.of(slab.tones[0], match, number, window, slab.spacing)
        slices.append(
            TrainingSlice(found, found.counts(target, structures + 1), slab.spacing[1] * slab.spacing[2], slab.fold)
        )
    return slices


def _refiners(
    samples: Sequence[tuple[Floats, Array]],
    folds: Sequence[int],
    seen_folds: Mask,
    structures: int,
    sizes: SuperpixelHyperparameters,
    seed: int,
    progress: Progress,
) -> list[MLP]:
    """A network for each row of `seen_folds`, from each slab's voxels. All but the last only choose the balance."""
    rows, classes = map(np.concatenate, zip(*samples, strict=True))
    owners = np.repeat(folds, [len(some) for _, some in samples])

    def fit(index: int) -> MLP:
        steps = sizes.refiner_steps // (1 if index == len(seen_folds) - 1 else 4)
        chosen = np.flatnonzero(seen_folds[index][owners])
        return fit_mlp(rows, classes, chosen, (*sizes.refiner_hidden, structures + 1), steps, [seed, index])

    return in_parallel(fit, range(len(seen_folds)), progress, "Learning the boundary")


def _held_out(models: Sequence[SuperpixelCRF], scan: Scan, fold_of: Array) -> list[Potentials]:
    """Each block of slices as the model that never saw it reads it. Only the level set is balanced, so no regions."""
    blocks = [
        Slices(models[fold], scan.image[:, fold_of == fold], scan.spacing).refined() for fold in np.unique(fold_of)
    ]
    return models[0].for_voxels(np.concatenate(blocks, axis=1), scan)


def _seen_folds(slabs: Sequence[Slab]) -> Mask:
    """The folds that each model learns from: all but one in turn, and then all. A fold with the only labels stays."""
    count = max(slab.fold for slab in slabs) + 1
    labelled = np.bincount([slab.fold for slab in slabs], [(slab.target > 0).any() for slab in slabs]) > 0
    seen_folds = ~np.eye(count + 1, count, dtype=bool)
    seen_folds[~(seen_folds & labelled).any(axis=1)] = True
    return seen_folds


def _templates(examples: Sequence[Example], folds_of: Sequence[Array], seen: Mask) -> Templates:
    slices = [
        (example, number)
        for example, fold_of in zip(examples, folds_of, strict=True)
        for number in np.flatnonzero(seen[fold_of] & (example.target > 0).any(axis=(1, 2)))
    ]
    slices = slices[:: len(slices) // TEMPLATE_SLICES + 1]
    return Templates.of([e.target[number] > 0 for e, number in slices], [e.scan.spacing for e, _ in slices])


def _window(slabs: Sequence[Slab], matches: Sequence[Match]) -> Array:
    """It holds nearly all the labels, as they lie round matches that are themselves not always right."""
    offsets = []
    for slab, match in zip(slabs, matches, strict=True):
        points = np.argwhere(slab.target > 0)
        offsets.append(points[:, 1:] * slab.spacing[1:] - match.centroids()[points[:, 0]])
    return np.percentile(np.concatenate(offsets), [0.1, 99.9], axis=0) + np.array([[-MARGIN], [MARGIN]])
