"""The live preview: from strokes to a label map, for one slice at once and then for the whole scan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from levelcrf.annotate.fitting import VOXELS, Fit, fit_strokes, log_odds
from levelcrf.annotate.geodesic import geodesic
from levelcrf.annotate.looks import Looks
from levelcrf.annotate.records import Provenance
from levelcrf.case import Case
from levelcrf.corrections import SURE, longest_side, mend, sides_of, strokes_on
from levelcrf.energy import Energy
from levelcrf.features.filters import extremes, smooth
from levelcrf.features.scan import Scan
from levelcrf.models.network import fit_network
from levelcrf.models.pseudolikelihood import edge_weights
from levelcrf.scene import BACKGROUND, Evidence, Scene
from levelcrf.settings import EvolveSettings
from levelcrf.solvers.level_set import converge
from levelcrf.structure import Structure
from levelcrf.volume import Array, Box, Floats, Grid, Volume, bounding_box
from levelcrf.work import Progress, quiet

# Strokes hold no boundary to learn the edge weights from. So they are not learned: a face costs this many log-odds
# where the image is flat, and less across an edge of the image.
FACE = 0.5
ECHO = 31.0  # the log-odds of a misjudged painted voxel, to share out round it and over the next few slices
INFLUENCE = 0.1  # of the scan's length: how far from a correction the learner may overrule the starting mask
GIVEN = 3.0  # log-odds of a starting mask that comes with no evidence
SLAB = 3  # voxels on each side of a slice that are solved with it
SOLVING = EvolveSettings(new_fronts=False, max_steps=30)


@dataclass(frozen=True, eq=False)
class Start:
    """A mask that is the result until strokes say otherwise. A model's `scene` tells where it is weak."""

    labels: Array
    provenance: Provenance
    scene: Scene | None = None


@dataclass(frozen=True, eq=False)
class Preview:
    """The labels of a box of the case, and how unsure they are, from 0 to 255, on the learner's grid."""

    box: Box
    labels: Array
    doubt: Volume


class Learner:
    """Learns one upright case from strokes. Its structures are labelled from 1 up."""

    def __init__(self, case: Case, progress: Progress = quiet) -> None:
        self.case = case
        self.looks = Looks.of(case, progress=progress)

    def learn(self, strokes: Array | None, structures: Sequence[Structure], start: Start | None = None) -> Lesson:
        """The lesson depends only on what is given here, so undoing a stroke brings back the result before it."""
        looks, fit = self.looks, None
        if strokes is None:
            painted = np.full(looks.scan.grid.shape, -1, np.int8)
        else:
            painted = strokes_on(Volume(strokes, self.case.grid), looks.scan.grid, structures)
            if _beyond_body(strokes, painted, looks.scan):
                self.looks = Looks.of(self.case, outlined=False)
                return self.learn(strokes, structures, start)
            given = Volume(start.labels, self.case.grid).on(looks.lattice, labels=True).data if start else None
            fit = fit_strokes(looks, painted, len(structures), given)
        return Lesson(self.case, looks, tuple(structures), strokes, painted, start, fit)


@dataclass(frozen=True, eq=False)
class Lesson:
    """The learner after one set of strokes."""

    case: Case
    looks: Looks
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
        whole, part = self.looks.scan.grid, self.case.grid.crop(box)
        labels = np.zeros(part.shape, np.uint8) if self.start is None else self.start.labels[box].copy()
        doubt = np.zeros(whole.shape, np.uint8)
        if self.start is not None and part.shape == self.case.grid.shape:
            doubt = _doubt(self._given(self.start, whole))
        if self.fit is not None and (patch := self._patch(self.fit, part)):
            scan = _cropped(self.looks.scan, patch)
            given = self._given(self.start, scan.grid) if self.start else None
            scene = Scene(self.case.on(part), scan, self.structures, self._evidence(self.fit, scan, patch, given))
            phis = []
            for energy in map(scene.energy, range(len(self.structures))):
                progress(0, "")
                phis.append(_solve(energy))
            found = scene.segmentation(phis).labels.data
            odds = np.stack([evidence.node for evidence in scene.evidence])
            doubt[patch] = _doubt(odds)
            if given is None:
                labels = found
            else:  # the solver would round the starting mask's outline everywhere
                moved = extremes(((odds > 0) != (given > 0)).any(axis=0), self.looks.unit, scan.spacing)[1]
                np.copyto(labels, found, where=Volume(moved, scan.grid).on(part, labels=True, fill=0).data)
        if self.strokes is not None:
            drawn = self.strokes[box] > 0
            labels[drawn] = self.strokes[box][drawn] % BACKGROUND
            doubt[self.painted >= 0] = 0
        return Preview(box, labels, Volume(doubt, whole))

    def _given(self, start: Start, grid: Grid) -> Floats:
        """Each structure's log-odds by the starting mask."""
        near, scene = Volume(start.labels, self.case.grid).on(grid, labels=True).data, start.scene
        odds = np.empty((len(self.structures), *grid.shape), np.float32)
        for k, structure in enumerate(self.structures):
            sign = 2 * (near == structure.label).astype(np.float32) - 1
            if scene is not None and k < len(scene.structures):
                node = Volume(scene.evidence[k].node + scene.structures[k].tuning.bias, scene.grid).on(grid).data
            else:
                node = GIVEN * smooth(sign, self.looks.unit, self.looks.scan.spacing)
            odds[k] = sign * (sign * node).clip(0.5, SURE)
        return odds

    def _patch(self, fit: Fit, part: Grid) -> Box | None:
        """The learner's voxels that decide a part of the case."""
        grid = self.looks.scan.grid
        zone = grid.under(self.looks.lattice.crop(bounding_box(fit.zone)))
        patch = tuple(
            slice(max(one.start, other.start - SLAB), min(one.stop, other.stop + SLAB, size))
            for one, other, size in zip(zone, grid.under(part), grid.shape, strict=True)
        )
        return patch if all(run.start < run.stop for run in patch) else None

    def _evidence(self, fit: Fit, scan: Scan, patch: Box, given: Floats | None) -> tuple[Evidence, ...]:
        looks, side = self.looks, longest_side(self.looks.scan)
        judged = Volume(fit.zone, looks.lattice).on(scan.grid, labels=True).data & scan.body
        odds = np.full((len(self.structures), *judged.shape), -SURE, np.float32)
        odds[:, judged] = log_odds(fit.network, looks.features[patch][judged].astype(np.float32))
        tones = 4 * np.arcsinh(scan.image) * looks.unit
        edge = edge_weights(tones, np.full(len(tones), FACE * looks.unit / len(tones)), scan.spacing)
        evidence = []
        for k, structure in enumerate(self.structures):
            sides = sides_of(self.painted[patch], k + 1)
            node = odds[k] - Volume(fit.remoteness[k], looks.lattice).on(scan.grid).data
            node = smooth(node.clip(-SURE), 0.6 * looks.unit, scan.spacing)
            if given is not None:
                node = _overruling(looks, node, given[k], sides, patch)
            misjudged = np.where(sides, (sides > 0) - expit(node), 0)
            node += ECHO * smooth(misjudged, looks.unit, np.divide(scan.spacing, (2.5, 1, 1)).tolist())
            evidence.append(mend(Evidence(node, edge), sides, scan, structure, side))
        return tuple(evidence)


def _overruling(looks: Looks, node: Floats, given: Floats, sides: Array, patch: Box) -> Floats:
    """The starting mask, but that the learner may add near strokes that add, and take near those that take."""
    spacing, reach = (looks.steps * looks.scan.spacing).tolist(), INFLUENCE * longest_side(looks.scan)
    blend = given.copy()
    for way in (1, -1):
        wrong = np.argwhere((sides == way) & (way * given < 0)) + np.array([run.start for run in patch])
        if len(wrong):
            distance = geodesic(looks.marked(wrong), np.ones(looks.within.shape, np.float32), spacing)
            say = Volume((2 - distance / reach).clip(0, 1), looks.lattice).on(looks.scan.grid.crop(patch)).data
            blend += way * say * (way * (node - given)).clip(0)
    return blend


def _beyond_body(strokes: Array, painted: Array, scan: Scan) -> bool:
    """Whether the structures are mostly painted outside what was taken for a body, which then was none."""
    inside = painted > 0
    astray = not scan.fills_view and 2 * np.count_nonzero(inside & scan.reach) <= np.count_nonzero(inside)
    return bool(astray and ((strokes > 0) & (strokes < BACKGROUND)).any())


def ready_learner(case: Case, progress: Progress = quiet) -> Learner:
    """A learner whose kernels have run once on a corner of the scan, so that no stroke waits for the compiler."""
    learner = Learner(case, progress)
    progress(0, "Getting ready, which is slow only the first time")
    corner = _cropped(learner.looks.scan, np.s_[:4, :4, :4])
    ones, sides = np.ones(corner.grid.shape, np.float32), np.zeros(corner.grid.shape, np.int8)
    sides[0, 0, 0] = 1
    geodesic(sides > 0, ones, corner.spacing)
    fit_network(np.eye(2, dtype=np.float32), np.arange(2), np.arange(2), [2, 2], 1, [0])
    structure = Structure(name="any")
    evidence = mend(Evidence(-ones, (ones,) * 3), sides, corner, structure, longest_side(corner))
    _solve(evidence.energy(structure.tuning, corner.spacing))
    return learner


def most_useful_slice(doubt: Volume, grid: Grid, axis: int = 0) -> int:
    """The slice of an upright grid with the most doubt in and next to it, or the middle one while there is none."""
    totals = np.moveaxis(doubt.data, axis, 0).sum(axis=(1, 2), dtype=np.float32)
    if not totals.any():
        return grid.shape[axis] // 2
    best = (smooth(totals[:, None, None], 1.5, VOXELS).ravel() * (totals > 0)).argmax()
    step, first = doubt.grid.to(grid)[axis, [axis, 3]]
    return int(np.clip(round(first + step * best), 0, grid.shape[axis] - 1))


def _solve(energy: Energy) -> Floats:
    """By the level set, which unlike the cut lets the window's thread run meanwhile."""
    return converge(energy, energy.node > 0, SOLVING).phi


def _doubt(odds: Floats) -> Array:
    """255 where a structure is as likely as not, falling to 0 where each is as sure as a starting mask."""
    return (255 * (1 - np.abs(odds).min(axis=0) / GIVEN).clip(0)).astype(np.uint8)


def _cropped(scan: Scan, box: Box) -> Scan:
    return replace(scan.crop(box), body=scan.reach[box])
