"""Where a solver stands."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from levelcrf.core.energy import Energy, ShapeTerm
from levelcrf.core.volume import Array, Floats, Mask
from levelcrf.solvers.distance import band, spread
from levelcrf.solvers.scoring import score


@dataclass(frozen=True, eq=False)
class State:
    """A contour. While a level set runs this is a view, valid until the next step; `snapshot` keeps it.

    Attributes
    ----------
    front
        Φ at the voxels that touch the contour, and infinity with Φ's sign elsewhere. The rest follows from it.
    pose
        Where the shape prior now lies, if the energy has one.
    placed
        The shape term that `pose` was fitted from.
    """

    energy: Energy | None = field(repr=False)
    front: Floats = field(repr=False)
    spacing: tuple[float, ...]
    step: int = 0
    converged: bool = False
    pose: Array | None = field(default=None, repr=False)
    placed: ShapeTerm | None = field(default=None, repr=False)
    scored: dict[str, float] | None = field(default=None, repr=False)

    @cached_property
    def mask(self) -> Mask:
        return self.front > 0

    @cached_property
    def phi(self) -> Floats:
        """Positive inside, and the distance to the contour in millimetres as far as `band(spacing)`."""
        return spread(self.front, self.spacing, band(self.spacing))

    @property
    def volume(self) -> float:
        """Of the mask, in cubic millimetres; square ones for an energy with two axes."""
        return float(np.count_nonzero(self.mask) * np.prod(self.spacing))

    @cached_property
    def terms(self) -> dict[str, float]:
        """The mask's "node", "edge" and "shape" energy, as `score` gives them."""
        return dict(self.scored or {}) if self.energy is None else score(self.energy, self.mask, self.pose)

    def snapshot(self) -> State:
        """A copy that later steps leave alone."""
        return replace(self, front=self.front.copy())
