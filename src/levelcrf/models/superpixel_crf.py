"""The superpixel CRF of Hutt, Everson and Meakin (2015), with evidence for the level set to refine its outline."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Literal, Self

import numpy as np
from scipy.special import expit

from levelcrf.features.contour_match import Match, Templates
from levelcrf.features.filters import smooth
from levelcrf.features.scan import Example, Scan
from levelcrf.features.superpixels import COLUMN_GROUPS, DENOISE, GROUPS, Superpixels
from levelcrf.features.tone import Tone, compressed
from levelcrf.models.learner import HeldOut, Learner, Syllabus, Weights, bounded
from levelcrf.models.network import Network, fit_network
from levelcrf.models.pseudolikelihood import edge_weights
from levelcrf.models.superpixel_potentials import Lesson, Potentials, fit_potentials
from levelcrf.models.superpixel_refiner import Surroundings
from levelcrf.models.superpixel_slabs import Slab, draw_slabs, slice_folds
from levelcrf.models.superpixel_slices import Slices, painted
from levelcrf.scene import Evidence
from levelcrf.stored import StoredArray
from levelcrf.volume import Array, Floats, Mask
from levelcrf.work import Progress, in_parallel, part

EDGE_GAIN = 8.0  # a slope of one over this, in tone a millimetre, halves the cost of boundary
TEMPLATE_SLICES = 80
MARGIN = 15.0  # mm that the window reaches beyond the training labels
VOXELS, HIDDEN, STEPS = 200_000, (64, 32), 2400  # for the refining network


class SuperpixelCRF(Learner):
    """`window` is the box in which structures are looked for: two corners, in mm from the matched region's centroid."""

    kind: Literal["superpixels"] = "superpixels"
    tone: Tone
    templates: Templates
    window: StoredArray
    potentials: Potentials
    refiner: Network

    @classmethod
    def fit(cls, syllabus: Syllabus, progress: Progress) -> tuple[Self, HeldOut]:
        """Each stage learns from the last one's held-out results, so that it knows the mistakes to expect."""
        examples, structures, settings = syllabus.examples, syllabus.structures, syllabus.settings
        rng = np.random.default_rng(settings.seed)
        tone, homes = Tone.of(examples), slice_folds(syllabus)
        slabs = draw_slabs(examples, homes, tone, rng)
        taught = _taught(slabs)
        templates = in_parallel(
            partial(_templates, examples, homes), taught, part(progress, 0, 0.05), "Tracing contours"
        )
        matches = in_parallel(
            lambda slab: templates[slab.fold].match(slab.tones[0], slab.spacing),
            slabs,
            part(progress, 0.05, 0.1),
            "Matching contours",
        )
        window = _window(slabs, matches)

        lessons = in_parallel(
            lambda index: _lessons(slabs[index], matches[index], window, structures),
            range(len(slabs)),
            part(progress, 0.1, 0.35),
            "Describing superpixels",
        )
        potentials, odds = fit_potentials(list(chain(*lessons)), structures, taught, rng, part(progress, 0.35, 0.75))
        starts = np.cumsum([0, *map(len, lessons)])

        def voxels(index: int) -> tuple[Floats, Array]:
            slab, own = slabs[index], odds[starts[index] : starts[index + 1]]
            pixels = [
                painted(lesson.superpixels, values, slab.target.shape[1:])
                for lesson, values in zip(lessons[index], own, strict=True)
            ]
            around = Surroundings(slab.tones, np.stack(pixels, axis=1), matches[index].centroids(), slab.spacing)
            return around.draw(
                slab.target, VOXELS * len(own) // len(odds), np.random.default_rng([settings.seed, index])
            )

        samples = in_parallel(voxels, range(len(slabs)), part(progress, 0.75, 0.8), "Learning the boundary")
        refiners = _refiners(
            samples, [slab.fold for slab in slabs], taught, structures, settings.seed, part(progress, 0.8, 1)
        )
        *by_fold, whole = (
            cls(tone=tone, templates=contours, window=window, potentials=terms, refiner=refiner)
            for contours, terms, refiner in zip(templates, potentials, refiners, strict=True)
        )
        return whole, lambda index: _held_out(by_fold, examples[index].scan, homes[index])

    def evidence(self, scan: Scan) -> list[Evidence]:
        slices = Slices(self, scan.image, scan.spacing)
        return [
            replace(found, regions=slices.regions(k, found.node, scan))
            for k, found in enumerate(self.for_voxels(slices.refined(), scan))
        ]

    def for_voxels(self, nodes: Floats, scan: Scan) -> list[Evidence]:
        """The level set's terms. A boundary is cheapest where the image changes fastest."""
        calm = smooth(compressed(self.tone.channels(scan.image)[:1]), DENOISE, scan.spacing)
        edge = edge_weights(EDGE_GAIN * calm, np.ones(1), scan.spacing)
        return [Evidence(bounded(node, scan), edge) for node in nodes]

    def weights(self, channels: Sequence[str]) -> list[Weights]:
        """A kernel has no weights, so each group of features shows how far apart it puts the support vectors."""

        def by_group(squares: Array) -> dict[str, float]:
            return dict(zip(GROUPS, np.sqrt(np.bincount(COLUMN_GROUPS, squares)).tolist(), strict=True))

        edge = by_group((self.potentials.metric**2).sum(axis=1))
        return [Weights(by_group((svm.weights @ svm.vectors) ** 2), edge) for svm in self.potentials.machines]

    def features(self, scan: Scan) -> dict[str, Callable[[], Array]]:
        slices = cache(lambda: Slices(self, scan.image, scan.spacing))
        count = len(self.potentials.machines)
        names = ["SVM probability"] if count == 1 else [f"SVM probability, structure {k + 1}" for k in range(count)]
        return {
            "superpixels": lambda: slices().numbers,
            "matched contour": lambda: slices().contours(),
            **{name: partial(lambda k: expit(slices().odds[k]), k) for k, name in enumerate(names)},
        }


def _lessons(slab: Slab, match: Match, window: Array, structures: int) -> list[Lesson]:
    lessons = []
    for number, target in enumerate(slab.target):
        found = Superpixels.of(slab.tones[0], match, number, window, slab.spacing)
        lessons.append(
            Lesson(found, found.counts(target, structures + 1), slab.spacing[1] * slab.spacing[2], slab.fold)
        )
    return lessons


def _refiners(
    samples: Sequence[tuple[Floats, Array]],
    folds: Sequence[int],
    taught: Mask,
    structures: int,
    seed: int,
    progress: Progress,
) -> list[Network]:
    """A network for each row of `taught`, from each slab's voxels. All but the last only choose the balance."""
    rows, classes = map(np.concatenate, zip(*samples, strict=True))
    owners = np.repeat(folds, [len(some) for _, some in samples])

    def fit(index: int) -> Network:
        steps = STEPS if index == len(taught) - 1 else STEPS // 4
        chosen = np.flatnonzero(taught[index][owners])
        return fit_network(rows, classes, chosen, (*HIDDEN, structures + 1), steps, [seed, index])

    return in_parallel(fit, range(len(taught)), progress, "Learning the boundary")


def _held_out(models: Sequence[SuperpixelCRF], scan: Scan, home: Array) -> list[Evidence]:
    """Each block of slices as the model that never saw it reads it. Only the level set is balanced, so no regions."""
    blocks = [Slices(models[fold], scan.image[:, home == fold], scan.spacing).refined() for fold in np.unique(home)]
    return models[0].for_voxels(np.concatenate(blocks, axis=1), scan)


def _taught(slabs: Sequence[Slab]) -> Mask:
    """The folds that each model learns from: all but one in turn, and then all. A fold with the only labels stays."""
    count = max(slab.fold for slab in slabs) + 1
    labelled = np.bincount([slab.fold for slab in slabs], [(slab.target > 0).any() for slab in slabs]) > 0
    taught = ~np.eye(count + 1, count, dtype=bool)
    taught[~(taught & labelled).any(axis=1)] = True
    return taught


def _templates(examples: Sequence[Example], homes: Sequence[Array], seen: Mask) -> Templates:
    slices = [
        (example, number)
        for example, home in zip(examples, homes, strict=True)
        for number in np.flatnonzero(seen[home] & (example.target > 0).any(axis=(1, 2)))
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
