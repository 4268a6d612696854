"""A model's potentials for one case, and the segmentation that solving them gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from levelcrf.core.case import Case
from levelcrf.core.energy import Energy, Regions
from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array, Floats, Grid, Mask, Volume, bounding_box
from levelcrf.models.structure import Structure
from levelcrf.preprocessing.scan import Scan
from levelcrf.preprocessing.upsampling import guided_upsample
from levelcrf.settings import EvolveSettings, ShapeForm, Solver, Start, Tuning
from levelcrf.shape.energy import ShapeEnergy
from levelcrf.shape.prior import ShapePrior
from levelcrf.solvers.graph_cut import graph_cut
from levelcrf.solvers.level_set import converge

BACKGROUND = 255
"""In strokes: painted as outside every structure. 0 is unpainted, and any other value is a structure's label."""


@dataclass(frozen=True, eq=False)
class Segmentation:
    """One label map with no overlaps.

    Attributes
    ----------
    labels
        uint8 on the case's grid: 0, or a structure's `label`.
    structures
        Each has the `tuning` that gave this result.
    warnings
        Plain sentences for the user, such as that the scan is unlike the training scans or the result is empty.
    doubt
        From 0 to 1: how unsure the model is of this outline, for putting a worklist in order.
    """

    labels: Volume
    structures: tuple[Structure, ...]
    warnings: tuple[str, ...] = ()
    doubt: float = 0.0

    @classmethod
    def checked(
        cls, case: str, labels: Volume, structures: tuple[Structure, ...], warnings: Sequence[str], doubt: float
    ) -> Segmentation:
        """A result that names each structure that came out empty."""
        empty = [
            f"{case}: no {structure.name} was found; the result is empty."
            for structure in structures
            if not (labels.data == structure.label).any()
        ]
        return cls(labels, structures, (*warnings, *empty), 1.0 if empty else doubt)

    @property
    def mask(self) -> Mask:
        """True inside any structure, in the case's axis order. A picture's mask has two axes."""
        inside = self.labels.data > 0
        return inside[0] if len(inside) == 1 else inside


@dataclass(frozen=True, eq=False)
class Potentials:
    """One structure's terms on the working grid, before tuning. `node` is in logits; see `Energy` for the rest."""

    node: Floats
    edge: tuple[Floats, ...]
    regions: Regions | None = None
    shape: ShapeEnergy | None = None
    fixed: Array | None = None

    def with_prior(self, prior: ShapePrior | None, scan: Scan, form: ShapeForm) -> Potentials:
        shape = None if prior is None else ShapeEnergy(prior, prior.place(scan.body, scan.spacing), form)
        return replace(self, shape=shape)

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
            painted = painted == self.structures[index].label if len(self.structures) > 1 else painted != 0
            share = Volume(painted, self.case.grid).resample_to(self.grid).data
            return share >= min(0.5, share.max()) if share.any() else np.zeros(self.grid.shape, bool)
        return self.potentials[index].start(self.scan, start)

    def solve(
        self, solver: Solver = "level-set", start: Start | Array = "outline", settings: EvolveSettings | None = None
    ) -> Segmentation:
        """Solve for every structure. From a painted start no new regions appear, unless `settings` say so."""
        if solver not in ("level-set", "graph-cut"):
            raise InputError(f"There is no solver called {solver!r}: choose level-set or graph-cut.")
        settings = settings or EvolveSettings(new_fronts=isinstance(start, str))
        states = [
            graph_cut(self.energy(index))
            if solver == "graph-cut"
            else converge(self.energy(index), self.start(index, start), settings)
            for index in range(len(self.structures))
        ]
        return self.segmentation([state.phi for state in states])

    def segmentation(self, phis: Sequence[Floats]) -> Segmentation:
        """Bring each structure's Φ to the case's grid. Where two overlap, the stronger evidence wins."""
        upright = self.case.grid.upright()
        painted = np.zeros(upright.shape, np.uint8)
        near = self.grid.crop(bounding_box(np.any([phi > 0 for phi in phis], axis=0), margin=1))
        box = upright.region_of(near)
        patch, found = upright.crop(box), painted[box]
        strongest = np.full(patch.shape, -np.inf, np.float32)
        for structure, potentials, phi in zip(self.structures, self.potentials, phis, strict=True):
            inside = guided_upsample(phi, self.scan, patch) > 0
            if len(phis) > 1:
                strength = Volume(potentials.node + structure.tuning.bias, self.grid).resample_to(patch).data
                inside &= strength > strongest
                strongest[inside] = strength[inside]
            found[inside] = structure.label
        labels = Volume(painted, upright).resample_to(self.case.grid, labels=True)
        if self.strokes is not None:
            drawn = self.strokes > 0
            labels.data[drawn] = np.where(self.strokes[drawn] == BACKGROUND, 0, self.strokes[drawn])
        doubt = max(map(_doubt, self.potentials, phis))
        return Segmentation.checked(self.case.name, labels, self.structures, self.warnings, doubt)


def _doubt(potentials: Potentials, phi: Floats) -> float:
    """One less the Dice that the model's own probabilities expect of this outline."""
    probability, inside = expit(potentials.node), phi > 0
    return float(1 - 2 * probability[inside].sum() / max(probability.sum() + inside.sum(), 1e-6))
