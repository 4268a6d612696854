"""The superpixel CRF of Hutt, Everson and Meakin (2015), with evidence for the level set to refine its outline."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Literal, Self

import numpy as np
from scipy.special import expit

from levelcrf.energy import Regions
from levelcrf.features.contour_match import Match, Templates, drawn
from levelcrf.features.scan import Example, Scan
from levelcrf.features.superpixels import COLUMN_GROUPS, GROUPS, Superpixels, side
from levelcrf.features.tone import Tone, compressed
from levelcrf.models.learner import CERTAIN, HeldOut, Learner, Weights, bounded
from levelcrf.models.network import Network, fit_network
from levelcrf.models.pseudolikelihood import edge_weights
from levelcrf.models.superpixel_potentials import Lesson, Potentials, fit_potentials
from levelcrf.models.superpixel_refiner import Surroundings
from levelcrf.models.superpixel_slabs import Slab, draw_slabs, slice_folds, trimmed
from levelcrf.scene import Evidence
from levelcrf.settings import TrainSettings
from levelcrf.stored import StoredArray
from levelcrf.volume import Array, Floats, Mask
from levelcrf.work import Progress, in_parallel, part

TEMPLATE_SLICES = 80
MARGIN = 15.0  # mm that the window reaches beyond the training labels
VOXELS, HIDDEN, STEPS = 200_000, (64, 32), 1500  # for the refining network


class SuperpixelCRF(Learner):
    """`window` is the box in which structures are looked for: two corners, in mm from the matched region's centroid."""

    kind: Literal["superpixels"] = "superpixels"
    tone: Tone
    templates: Templates
    window: StoredArray
    potentials: Potentials
    refiner: Network

    @classmethod
    def fit(
        cls,
        examples: Sequence[Example],
        structures: int,
        folds: Sequence[Sequence[int]],
        settings: TrainSettings,
        progress: Progress,
    ) -> tuple[Self, HeldOut]:
        """Each stage learns from the last one's held-out results, so that it knows the mistakes to expect."""
        rng = np.random.default_rng(settings.seed)
        examples = [trimmed(example) if settings.stretch else example for example in examples]
        tone, homes = Tone.of(examples), slice_folds(examples, folds)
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

        def lessons_of(index: int) -> list[Lesson]:
            slab = slabs[index]
            found = (
                Superpixels.of(slab.tones[0], matches[index], n, window, slab.spacing) for n in range(len(slab.target))
            )
            return [
                Lesson(
                    superpixels,
                    superpixels.counts(target, structures + 1),
                    slab.spacing[1] * slab.spacing[2],
                    slab.fold,
                )
                for superpixels, target in zip(found, slab.target, strict=True)
            ]

        lessons = in_parallel(lessons_of, range(len(slabs)), part(progress, 0.1, 0.35), "Describing superpixels")
        flat = [lesson for some in lessons for lesson in some]
        potentials, odds = fit_potentials(flat, structures, taught, rng, part(progress, 0.35, 0.75))
        starts = np.cumsum([0, *map(len, lessons)])

        def voxels_of(index: int) -> tuple[Floats, Array]:
            slab, own = slabs[index], slice(starts[index], starts[index + 1])
            painted = [
                _painted(l.superpixels, o, slab.target.shape[1:]) for l, o in zip(flat[own], odds[own], strict=True)
            ]
            around = Surroundings(slab.tones, np.stack(painted, axis=1), matches[index].centroids(), slab.spacing)
            return around.draw(
                slab.target, VOXELS * len(painted) // len(flat), np.random.default_rng([settings.seed, index])
            )

        voxels = in_parallel(voxels_of, range(len(slabs)), part(progress, 0.75, 0.8), "Learning the boundary")
        rows, classes = map(np.concatenate, zip(*voxels, strict=True))
        owners = np.repeat([slab.fold for slab in slabs], [len(some) for _, some in voxels])

        def finish(index: int) -> Self:
            chosen = np.flatnonzero(taught[index][owners])
            steps = STEPS if index == len(taught) - 1 else STEPS // 3
            refiner = fit_network(rows, classes, chosen, structures + 1, HIDDEN, steps, [settings.seed, index])
            return cls(
                tone=tone, templates=templates[index], window=window, potentials=potentials[index], refiner=refiner
            )

        *partial_models, whole = in_parallel(
            finish, range(len(taught)), part(progress, 0.8, 1), "Learning the boundary"
        )
        return whole, lambda index: _held_out(partial_models, examples[index].scan, homes[index])

    def evidence(self, scan: Scan) -> list[Evidence]:
        reading = Reading(self, scan.image, scan.spacing)
        return [
            replace(found, regions=reading.regions(k, found.node, scan))
            for k, found in enumerate(_voxel_evidence(reading.refined(), scan))
        ]

    def weights(self, channels: Sequence[str]) -> list[Weights]:
        """A kernel has no weights, so each group of features shows how far apart it puts the support vectors."""

        def by_group(squares: Array) -> dict[str, float]:
            return dict(zip(GROUPS, np.sqrt(np.bincount(COLUMN_GROUPS, squares)).tolist(), strict=True))

        edge = by_group((self.potentials.metric**2).sum(axis=1))
        return [Weights(by_group((svm.weights @ svm.vectors) ** 2), edge) for svm in self.potentials.machines]

    def features(self, scan: Scan) -> dict[str, Callable[[], Array]]:
        reading = cache(lambda: Reading(self, scan.image, scan.spacing))
        count = len(self.potentials.machines)
        names = ["SVM probability"] if count == 1 else [f"SVM probability, structure {k + 1}" for k in range(count)]
        return {
            "superpixels": lambda: reading().numbers,
            "matched contour": lambda: reading().contours(),
            **{name: partial(lambda k: expit(reading().odds[k]), k) for k, name in enumerate(names)},
        }


class Reading:
    """The paper's part of the work on one scan, a slice at a time.

    Attributes
    ----------
    numbers
        Each voxel's superpixel, from 1, or 0 beyond the window.
    odds
        The SVM's log-odds of each voxel's superpixel, for each structure.
    pairs, costs
        The touching superpixels by number, and for each structure the energy of parting them.
    """

    def __init__(self, model: SuperpixelCRF, image: Floats, spacing: Sequence[float]) -> None:
        self.model, self.spacing = model, spacing
        self.tones = compressed(model.tone.channels(image))
        self.match = model.templates.match(self.tones[0], spacing)
        self.numbers = np.zeros(image.shape[1:], np.int32)
        self.odds = np.empty((len(model.potentials.machines), *image.shape[1:]), np.float32)
        pairs, costs = zip(*in_parallel(self._read, range(image.shape[1])), strict=True)
        counts = self.numbers.max(axis=(1, 2))
        before = np.cumsum(counts, dtype=np.int32) - counts
        np.add(self.numbers, before[:, None, None], out=self.numbers, where=self.numbers > 0)
        self.pairs = np.concatenate([some + start + 1 for some, start in zip(pairs, before, strict=True)])
        self.costs = np.concatenate(costs, axis=1) * spacing[0]

    def _read(self, number: int) -> tuple[Array, Array]:
        found = Superpixels.of(self.tones[0], self.match, number, self.model.window, self.spacing)
        self.numbers[number][found.box] = found.index + 1
        self.odds[:, number] = _painted(found, self.model.potentials.odds(found), self.numbers.shape[1:])
        return found.pairs, self.model.potentials.costs(found)

    def refined(self) -> Floats:
        return Surroundings(self.tones, self.odds, self.match.centroids(), self.spacing).refined(self.model.refiner)

    def regions(self, k: int, node: Floats, scan: Scan) -> Regions:
        """The graph for the cut. Its offsets take each superpixel's node term from `node` back to the SVM's."""
        # Beyond the window the regions are squares, so that a stroke there takes no more than it would inside.
        cells = [
            np.arange(size) // max(round(side(self.spacing) / step), 1)
            for size, step in zip(node.shape, self.spacing, strict=True)
        ]
        squares = np.ravel_multi_index(
            np.ix_(np.arange(len(node)), *cells[1:]), (len(node), cells[1][-1] + 1, cells[2][-1] + 1)
        )
        index = np.where(self.numbers > 0, self.numbers, squares + self.numbers.max() + 1).astype(np.int32)
        offsets = np.bincount(index.ravel(), (bounded(self.odds[k], scan) - node).ravel()) * np.prod(self.spacing)
        return Regions(index, self.pairs, self.costs[k], offsets)

    def contours(self) -> Array:
        lines = [drawn(self.match.points(n), self.numbers.shape[1:], self.spacing) for n in range(len(self.numbers))]
        return np.array(lines, np.uint8)


def _painted(superpixels: Superpixels, odds: Floats, shape: Sequence[int]) -> Floats:
    """Each structure's log-odds at each pixel of a slice."""
    pixels = np.full((len(odds), *shape), -CERTAIN, np.float32)
    pixels[:, *superpixels.box] = odds[:, superpixels.index]
    return pixels


def _voxel_evidence(nodes: Floats, scan: Scan) -> list[Evidence]:
    """A boundary is cheapest where the refined probability changes fastest."""
    return [
        Evidence(bounded(node, scan), edge_weights(8 * expit(node)[None], np.ones(1), scan.spacing)) for node in nodes
    ]


def _held_out(models: Sequence[SuperpixelCRF], scan: Scan, home: Array) -> list[Evidence]:
    """Each block of slices as the model that never saw it reads it. Only the level set is balanced, so no regions."""
    blocks = [Reading(models[fold], scan.image[:, home == fold], scan.spacing).refined() for fold in np.unique(home)]
    return _voxel_evidence(np.concatenate(blocks, axis=1), scan)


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
    return np.percentile(np.concatenate(offsets), [0.1, 99.9], axis=0) + [[-MARGIN], [MARGIN]]
