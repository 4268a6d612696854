"""A model's potentials for one case, and the segmentation that solving them gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import get_args

import numpy as np
from scipy import ndimage
from scipy.special import expit

from levelcrf.core.case import Case
from levelcrf.core.energy import Energy, Regions, next_along
from levelcrf.core.errors import InputError
from levelcrf.core.parallel import in_parallel
from levelcrf.core.segment import Classes
from levelcrf.core.volume import Array, Floats, Grid, Mask, Volume, bounding_box
from levelcrf.models.structure import Structure
from levelcrf.preprocessing.scan import Scan
from levelcrf.preprocessing.upsampling import guided_upsample
from levelcrf.settings import EvolveSettings, ShapeForm, Solver, Start, Tuning
from levelcrf.shape.energy import ShapeEnergy
from levelcrf.shape.prior import ShapePrior
from levelcrf.solvers.distance import band, signed_distance
from levelcrf.solvers.graph_cut import graph_cut
from levelcrf.solvers.level_set import converge

BACKGROUND = 255
"""In strokes: painted as outside every structure. 0 is unpainted, and any other value is a structure's label."""


@dataclass(frozen=True, eq=False)
class Segmentation:
    """One label map, from which each structure's mask follows.

    Attributes
    ----------
    labels
        uint8 on the case's grid: 0, or one of a structure's `labels`.
    structures
        Each has the `tuning` that gave this result.
    warnings
        Plain sentences for the user, such as that the scan is unlike the training scans or the result is empty.
    doubt
        From 0 to 1: how unsure the model is of this outline, for putting a worklist in order.
    logits
        Gives the node potential of the structure at a position, on the case's grid.
    """

    labels: Volume
    structures: tuple[Structure, ...]
    warnings: tuple[str, ...] = ()
    doubt: float = 0.0
    logits: Callable[[int], Array] | None = field(default=None, repr=False)

    def checked(self, case: str) -> Segmentation:
        """With a warning for each structure that is empty, unless that is a finding: it may well be absent."""
        empty = [
            f"{case}: no {structure.name} was found; the result is empty."
            for structure in self.structures
            if not structure.optional and not structure.inside(self.labels.data).any()
        ]
        return replace(self, warnings=(*self.warnings, *empty), doubt=1.0) if empty else self

    @property
    def mask(self) -> Mask:
        """True inside any structure, in the case's axis order. A picture's mask has two axes."""
        return _flat(self.labels.data > 0)

    def mask_of(self, name: str) -> Mask:
        """As `mask`, for one structure."""
        return _flat(self.structures[self._index(name)].inside(self.labels.data))

    def probability(self, name: str) -> Floats:
        """What the node potential alone says of one structure, shaped like `mask`."""
        if self.logits is None:
            raise InputError("This result has no probabilities, since no model made it.")
        return _flat(expit(self.logits(self._index(name))))

    def _index(self, name: str) -> int:
        if name not in (names := [structure.name for structure in self.structures]):
            raise InputError(f"There is no structure called {name!r}: choose from {', '.join(names)}.")
        return names.index(name)


@dataclass(frozen=True, eq=False)
class Potentials:
    """One structure's terms on the working grid, before tuning. `node` is in logits; see `Energy` for the rest."""

    node: Floats
    edge: tuple[Floats, ...]
    regions: Regions | None = None
    shape: ShapeEnergy | None = None
    fixed: Array | None = None
    pieces: int | None = None

    def with_prior(self, prior: ShapePrior | None, scan: Scan, form: ShapeForm) -> Potentials:
        shape = None if prior is None else ShapeEnergy(prior, prior.place(scan.body, scan.spacing), form)
        return replace(self, shape=shape)

    def upright(self, scan: Scan) -> Potentials:
        """These potentials of a scan, for `scan.upright()`."""
        grid = scan.grid.upright()
        matrix = np.rint(grid.to(scan.grid))

        def reordered(array: Array) -> Floats:
            return np.ascontiguousarray(Volume(array, scan.grid).resample_to(grid).data)

        sources = np.abs(matrix[:3, :3]).argmax(axis=0)
        # Along a reversed axis, the face to the next voxel was that voxel's own.
        edge = tuple(
            next_along(reordered(self.edge[old]), new) if matrix[old, new] < 0 else reordered(self.edge[old])
            for new, old in enumerate(sources)
        )
        millimetres = np.diag([*scan.spacing, 1]) @ matrix / [*np.take(scan.spacing, sources), 1]
        shape = self.shape and replace(self.shape, pose=self.shape.pose @ millimetres)
        return replace(self, node=reordered(self.node), edge=edge, shape=shape)

    def start(self, scan: Scan, start: Start = "outline") -> Mask:
        """Inside the outline or the aligned prior. Where the body fills the view, the prior stands in for it."""
        if start not in ("outline", "prior"):
            raise InputError(f"There is no start called {start!r}: choose outline or prior.")
        if self.shape is not None and (start == "prior" or scan.fills_view):
            return self.shape.distance(scan.grid.shape, scan.spacing) > 0
        if start == "prior":
            raise InputError("This model has no shape prior to start from.")
        return scan.body

    def energy(self, tuning: Tuning, spacing: Sequence[float], edge_scale: float = 1.0) -> Energy:
        weight, regions = np.float32(tuning.smoothness * edge_scale), self.regions
        return Energy(
            self.node + np.float32(tuning.bias),
            [weight * edge for edge in self.edge],
            spacing,
            shape=None if self.shape is None else replace(self.shape, beta=tuning.beta),
            fixed=self.fixed,
            pieces=self.pieces,
            regions=None if regions is None else replace(regions, costs=tuning.smoothness * regions.costs),
        )


@dataclass(frozen=True, eq=False)
class Prediction:
    """The evidence for each structure, on the scan's working grid.

    Attributes
    ----------
    strokes
        The user's corrections on the case's grid, already folded into the evidence. See `BACKGROUND`.
    """

    case: Case
    scan: Scan
    structures: tuple[Structure, ...]
    potentials: tuple[Potentials, ...]
    warnings: tuple[str, ...] = ()
    strokes: Array | None = None

    @property
    def grid(self) -> Grid:
        """Upright, and parallel to the case's own grid."""
        return self.scan.grid

    def tuned(self, index: int, tuning: Tuning) -> Prediction:
        """This prediction with another balance for one structure."""
        structures = list(self.structures)
        structures[index] = structures[index].model_copy(update={"tuning": tuning})
        return replace(self, structures=tuple(structures))

    def energy(self, index: int = 0) -> Energy:
        structure = self.structures[index]
        return self.potentials[index].energy(structure.tuning, self.scan.spacing, structure.edge_scale)

    def start(self, index: int = 0, start: Start | Array = "outline") -> Mask:
        """Where a structure's contour begins: the outline, the aligned prior, or a painting on the case's grid."""
        if not isinstance(start, str):
            painted = start.reshape(self.case.grid.shape)
            painted = self.structures[index].inside(painted) if len(self.structures) > 1 else painted != 0
            share = Volume(painted, self.case.grid).resample_to(self.grid).data
            return share >= min(0.5, share.max()) if share.any() else np.zeros(self.grid.shape, bool)
        return self.potentials[index].start(self.scan, start)

    def solve(
        self, solver: Solver = "level-set", start: Start | Array = "outline", settings: EvolveSettings | None = None
    ) -> Segmentation:
        """Solve for every structure. From a painted start no new regions appear, unless `settings` say so."""
        if solver not in get_args(Solver):
            raise InputError(f"There is no solver called {solver!r}: choose from {', '.join(get_args(Solver))}.")
        settings = settings or EvolveSettings(new_fronts=isinstance(start, str))

        def solved(index: int) -> Floats:
            if solver == "threshold":
                inside, spacing = self.potentials[index].node > 0, self.scan.spacing
                return signed_distance(inside, spacing, band(spacing))
            energy = self.energy(index)
            if solver == "graph-cut":
                return graph_cut(energy).phi
            return converge(energy, self.start(index, start), settings).phi

        return self.segmentation(in_parallel(solved, range(len(self.structures))))

    def segmentation(self, phis: Sequence[Floats]) -> Segmentation:
        """Bring each structure's Φ to the case's grid, and make one label map of them."""
        upright = self.case.grid.upright()
        painted = np.zeros(upright.shape, np.uint8)
        box = upright.region_of(self._around(np.any([phi > 0 for phi in phis], axis=0)))
        patch = upright.crop(box)
        insides = np.zeros((len(phis), *patch.shape), bool)
        for inside, phi in zip(insides, phis, strict=True):
            if (phi > 0).any() and inside[own := patch.region_of(self._around(phi > 0))].size:
                inside[own] = guided_upsample(phi, self.scan, patch.crop(own)) > 0
        painted[box] = self._labels(insides, patch)
        labels = Volume(painted, upright).resample_to(self.case.grid, labels=True)
        if self.strokes is not None:
            drawn = self.strokes > 0
            labels.data[drawn] = np.where(self.strokes[drawn] == BACKGROUND, 0, self.strokes[drawn])
        doubt = max(map(_doubt, self.potentials, phis))
        logits = partial(_logits_on, self.case.grid, self.grid, [one.node for one in self.potentials])
        return Segmentation(labels, self.structures, self.warnings, doubt, logits).checked(self.case.name)

    def _around(self, mask: Mask) -> Grid:
        return self.grid.crop(bounding_box(mask, margin=1) if mask.any() else np.s_[:1, :1, :1])

    def _labels(self, insides: Mask, grid: Grid) -> Array:
        """Where the contours contradict each other, the class that overrules the weakest potentials wins."""
        classes = Classes.of(self.structures)
        labels, counts = np.zeros(grid.shape, np.uint8), insides.sum(axis=0, dtype=np.uint8)
        for label, members in zip(classes.labels[1:], classes.members[1:], strict=True):
            labels[(counts == members.sum()) & insides[members].all(axis=0)] = label
        if (at := np.nonzero((counts > 0) & (labels == 0)))[0].size:
            points, inside = (
                (grid.to(self.grid) @ np.array([*at, np.ones_like(at[0])]))[:3],
                insides[:, at[0], at[1], at[2]],
            )
            nodes = [
                ndimage.map_coordinates(potentials.node, points, order=1, mode="nearest") + structure.tuning.bias
                for potentials, structure in zip(self.potentials, self.structures, strict=True)
            ]
            firmness = np.logaddexp(0, np.where(inside, nodes, np.negative(nodes)))
            costs = [(firmness * (inside != members[:, None])).sum(axis=0) for members in classes.members]
            labels[at] = np.take(classes.labels, np.argmin(costs, axis=0))
        return labels


def _logits_on(grid: Grid, working: Grid, nodes: Sequence[Floats], index: int) -> Array:
    return Volume(nodes[index], working).resample_to(grid, fill=-np.inf).data


def _flat(array: Array) -> Array:
    return array[0] if len(array) == 1 else array


def _doubt(potentials: Potentials, phi: Floats) -> float:
    """One less the Dice that the model's own probabilities expect of this outline. With none, the highest of them."""
    probability, inside = expit(potentials.node), phi > 0
    if not inside.any():
        return float(probability.max())
    return float(1 - 2 * probability[inside].sum() / (probability.sum() + inside.sum()))
