"""The live preview: from strokes to a label map, for one slice at once and then for the whole scan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from levelcrf.annotate.classifier import VOXELS, Fit, fit_scribbles, predict_logits
from levelcrf.annotate.feature_stack import FeatureStack
from levelcrf.core.case import Case
from levelcrf.core.energy import Energy
from levelcrf.core.parallel import Progress, quiet
from levelcrf.core.segment import Classes
from levelcrf.core.volume import Array, Box, Floats, Grid, Volume, bounding_box
from levelcrf.filters.gaussian import gaussian
from levelcrf.filters.geodesic import geodesic
from levelcrf.filters.min_max import min_max_filter
from levelcrf.interactive.corrections import SURE, apply_scribbles, longest_side, scribbles_on, sides_of
from levelcrf.io.layouts.project import Provenance
from levelcrf.models.crf import edge_weights
from levelcrf.models.prediction import BACKGROUND, Potentials, Prediction
from levelcrf.models.structure import Structure
from levelcrf.preprocessing.scan import Scan
from levelcrf.settings import EvolveSettings
from levelcrf.solvers.level_set import converge

# Strokes hold no boundary to learn the edge weights from. So they are not learned: a face costs this many logits
# where the image is flat, and less across an edge of the image.
FACE = 0.5
ECHO = 31.0  # the logits of a misjudged painted voxel, to share out round it and over the next few slices
INFLUENCE = 0.1  # of the scan's length: how far from a correction the classifier may overrule the starting mask
GIVEN = 3.0  # logits of a starting mask that comes with no evidence
SLAB = 3  # voxels on each side of a slice that are solved with it
SOLVING = EvolveSettings(new_fronts=False, max_steps=30)


@dataclass(frozen=True, eq=False)
class Start:
    """A mask that is the result until strokes say otherwise. A model's `prediction` tells where it is weak."""

    labels: Array
    provenance: Provenance
    prediction: Prediction | None = None


@dataclass(frozen=True, eq=False)
class Preview:
    """The labels of a box of the case, and how unsure they are, from 0 to 255, on the classifier's grid."""

    box: Box
    labels: Array
    uncertainty: Volume


class ScribbleClassifier:
    """Learns one upright case from strokes. Its structures are labelled from 1 up."""

    def __init__(self, case: Case, progress: Progress = quiet) -> None:
        self.case = case
        self.stack = FeatureStack.of(case, progress=progress)

    def learn(self, strokes: Array | None, structures: Sequence[Structure], start: Start | None = None) -> ScribbleFit:
        """The fit depends only on what is given here, so undoing a stroke brings back the result before it."""
        stack, fit = self.stack, None
        if strokes is None:
            painted = np.full(stack.scan.grid.shape, -1, np.int8)
        else:
            painted = scribbles_on(Volume(strokes, self.case.grid), stack.scan.grid, structures)
            if _beyond_body(strokes, painted, stack.scan):
                self.stack = FeatureStack.of(self.case, outlined=False)
                return self.learn(strokes, structures, start)
            given = Volume(start.labels, self.case.grid).resample_to(stack.lattice, labels=True).data if start else None
            fit = fit_scribbles(stack, painted, len(structures), given)
        return ScribbleFit(self.case, stack, tuple(structures), strokes, painted, start, fit)


@dataclass(frozen=True, eq=False)
class ScribbleFit:
    """The classifier after one set of strokes."""

    case: Case
    stack: FeatureStack
    structures: tuple[Structure, ...]
    strokes: Array | None
    painted: Array
    start: Start | None
    fit: Fit | None

    def slice(self, axis: int, index: int) -> Preview:
        """One slice of the case, solved with only a few on each side."""
        box = tuple(slice(index, index + 1) if other == axis else slice(None) for other in range(3))
        return self._preview(box, quiet)

    def volume(self, progress: Progress = quiet) -> Preview:
        return self._preview(np.s_[:, :, :], progress)

    def _preview(self, box: Box, progress: Progress) -> Preview:
        whole, part = self.stack.scan.grid, self.case.grid.crop(box)
        labels = np.zeros(part.shape, np.uint8) if self.start is None else self.start.labels[box].copy()
        uncertainty = np.zeros(whole.shape, np.uint8)
        if self.start is not None and part.shape == self.case.grid.shape:
            uncertainty = _uncertainty(self._given(self.start, whole))
        if self.fit is not None and (patch := self._patch(self.fit, part)):
            scan = _cropped(self.stack.scan, patch)
            given = self._given(self.start, scan.grid) if self.start else None
            prediction = Prediction(
                self.case.resample_to(part), scan, self.structures, self._potentials(self.fit, scan, patch, given)
            )
            phis = []
            for energy in map(prediction.energy, range(len(self.structures))):
                progress(0, "")
                phis.append(_solve(energy))
            found = prediction.segmentation(phis).labels.data
            logits = np.stack([potentials.node for potentials in prediction.potentials])
            uncertainty[patch] = _uncertainty(logits)
            if given is None:
                labels = found
            else:  # the solver would round the starting mask's outline everywhere
                moved = min_max_filter(((logits > 0) != (given > 0)).any(axis=0), self.stack.unit, scan.spacing)[1]
                np.copyto(labels, found, where=Volume(moved, scan.grid).resample_to(part, labels=True, fill=0).data)
        if self.strokes is not None:
            drawn = self.strokes[box] > 0
            labels[drawn] = self.strokes[box][drawn] % BACKGROUND
            uncertainty[self.painted >= 0] = 0
        return Preview(box, labels, Volume(uncertainty, whole))

    def _given(self, start: Start, grid: Grid) -> Floats:
        """Each structure's logits by the starting mask."""
        near, prediction = Volume(start.labels, self.case.grid).resample_to(grid, labels=True).data, start.prediction
        logits = np.empty((len(self.structures), *grid.shape), np.float32)
        for k, structure in enumerate(self.structures):
            sign = 2 * (near == structure.label).astype(np.float32) - 1
            if prediction is not None and k < len(prediction.structures):
                node = (
                    Volume(prediction.potentials[k].node + prediction.structures[k].tuning.bias, prediction.grid)
                    .resample_to(grid)
                    .data
                )
            else:
                node = GIVEN * gaussian(sign, self.stack.unit, self.stack.scan.spacing)
            logits[k] = sign * (sign * node).clip(0.5, SURE)
        return logits

    def _patch(self, fit: Fit, part: Grid) -> Box | None:
        """The classifier's voxels that decide a part of the case."""
        grid = self.stack.scan.grid
        zone = grid.region_of(self.stack.lattice.crop(bounding_box(fit.zone)))
        patch = tuple(
            slice(max(one.start, other.start - SLAB), min(one.stop, other.stop + SLAB, size))
            for one, other, size in zip(zone, grid.region_of(part), grid.shape, strict=True)
        )
        return patch if all(run.start < run.stop for run in patch) else None

    def _potentials(self, fit: Fit, scan: Scan, patch: Box, given: Floats | None) -> tuple[Potentials, ...]:
        stack, side = self.stack, longest_side(self.stack.scan)
        judged = Volume(fit.zone, stack.lattice).resample_to(scan.grid, labels=True).data & scan.body
        logits = np.full((len(self.structures), *judged.shape), -SURE, np.float32)
        logits[:, judged] = predict_logits(fit.network, stack.features[patch][judged].astype(np.float32))
        tones = 4 * np.arcsinh(scan.image) * stack.unit
        edge = edge_weights(tones, np.full(len(tones), FACE * stack.unit / len(tones)), scan.spacing)
        potentials = []
        for k, structure in enumerate(self.structures):
            sides = sides_of(self.painted[patch], Classes.of(self.structures), k)
            node = logits[k] - Volume(fit.remoteness[k], stack.lattice).resample_to(scan.grid).data
            node = gaussian(node.clip(-SURE), 0.6 * stack.unit, scan.spacing)
            if given is not None:
                node = _overruling(stack, node, given[k], sides, patch)
            misjudged = np.where(sides, (sides > 0) - expit(node), 0)
            node += ECHO * gaussian(misjudged, stack.unit, np.divide(scan.spacing, (2.5, 1, 1)).tolist())
            potentials.append(apply_scribbles(Potentials(node, edge), sides, scan, structure, side))
        return tuple(potentials)


def _overruling(stack: FeatureStack, node: Floats, given: Floats, sides: Array, patch: Box) -> Floats:
    """The starting mask, but that the classifier may add near strokes that add, and take near those that take."""
    spacing, reach = (stack.steps * stack.scan.spacing).tolist(), INFLUENCE * longest_side(stack.scan)
    blend = given.copy()
    for way in (1, -1):
        wrong = np.argwhere((sides == way) & (way * given < 0)) + np.array([run.start for run in patch])
        if len(wrong):
            distance = geodesic(stack.marked(wrong), np.ones(stack.within.shape, np.float32), spacing)
            say = Volume((2 - distance / reach).clip(0, 1), stack.lattice).resample_to(stack.scan.grid.crop(patch)).data
            blend += way * say * (way * (node - given)).clip(0)
    return blend


def _beyond_body(strokes: Array, painted: Array, scan: Scan) -> bool:
    """Whether the structures are mostly painted outside what was taken for a body, which then was none."""
    inside = painted > 0
    astray = not scan.fills_view and 2 * np.count_nonzero(inside & scan.roi) <= np.count_nonzero(inside)
    return bool(astray and ((strokes > 0) & (strokes < BACKGROUND)).any())


def most_useful_slice(uncertainty: Volume, grid: Grid, axis: int = 0) -> int:
    """The slice of an upright grid with the most doubt in and next to it, or the middle one while there is none."""
    totals = np.moveaxis(uncertainty.data, axis, 0).sum(axis=(1, 2), dtype=np.float32)
    if not totals.any():
        return grid.shape[axis] // 2
    best = (gaussian(totals[:, None, None], 1.5, VOXELS).ravel() * (totals > 0)).argmax()
    step, first = uncertainty.grid.to(grid)[axis, [axis, 3]]
    return int(np.clip(round(first + step * best), 0, grid.shape[axis] - 1))


def _solve(energy: Energy) -> Floats:
    """By the level set, which unlike the cut lets the window's thread run meanwhile."""
    return converge(energy, energy.node > 0, SOLVING).phi


def _uncertainty(logits: Floats) -> Array:
    """255 where a structure is as likely as not, falling to 0 where each is as sure as a starting mask."""
    return (255 * (1 - np.abs(logits).min(axis=0) / GIVEN).clip(0)).astype(np.uint8)


def _cropped(scan: Scan, box: Box) -> Scan:
    return replace(scan.crop(box), body=scan.roi[box])
