"""A case that is open for review: its scan, its review, and the numbers that follow from them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from levelcrf.core.case import Case
from levelcrf.core.segment import innermost
from levelcrf.core.volume import Array, Volume
from levelcrf.io.values import is_hounsfield
from levelcrf.preprocessing.registration import register_channels
from levelcrf.review.measurements import Measured, measure
from levelcrf.review.record import Review

if TYPE_CHECKING:
    from levelcrf.models.model import Model


@dataclass(frozen=True, eq=False)
class OpenCase:
    """Everything that the widget shows of a case, and that its report holds.

    Attributes
    ----------
    given
        The whole scan, upright, with the model's channels: what the model reads.
    case
        The same with its channels aligned, so that one outline lies right on them all.
    ct
        The channels that are in Hounsfield units.
    review
        None until a slice has been picked, for a model of single slices on a volume.
    """

    model: Model
    given: Case
    case: Case
    ct: tuple[str, ...]
    review: Review | None = None

    @classmethod
    def of(cls, model: Model, given: Case, review: Review | None) -> OpenCase:
        ct = [name for name in given.channels if is_hounsfield(given, name)]
        return cls(model, given, register_channels(given) if model.plan.aligned else given, tuple(ct), review)

    def reviewed(self, review: Review) -> OpenCase:
        return replace(self, review=review)

    def covered(self, case: Case) -> Case:
        """As much of `given` or `case` as the label maps cover."""
        return case.axial_slice(self.review.level or 0) if self.review and self.review.sliced else case

    @cached_property
    def labels(self) -> Volume:
        """The outline that counts, on the whole scan's grid."""
        if self.review is None:
            return Volume(np.zeros(self.case.grid.shape, np.uint8), self.case.grid)
        return Volume(self.review.labels.array(), self.covered(self.case).grid).resample_to(
            self.case.grid, labels=True, fill=0
        )

    @property
    def muscles(self) -> list[int]:
        """The labels of the structures called muscle, or else all those of a model trained for muscle."""
        structures = self.model.structures if self.ct else ()
        named = [structure for structure in structures if "muscle" in structure.name.casefold()]
        return list(innermost(named or (structures if self.model.settings.muscle else ())))

    @property
    def takes_slice(self) -> bool:
        """Whether there is a slice for the user to pick: the one to outline, or the one for the muscle figures."""
        return not self.case.grid.planar and (self.model.planar or bool(self.muscles))

    @cached_property
    def measurements(self) -> list[Measured]:
        if (review := self.review) is None:
            return []
        return measure(
            self.covered(self.case),
            review.labels.array(),
            self.model.structures,
            ct=self.ct,
            muscles=self.muscles,
            level=None if review.sliced else review.level,
            height=review.usable_height,
        )

    @cached_property
    def focus(self) -> Array:
        """The voxel to look at: inside the outline, near the middle of its longest diameter."""
        diameters = [found.diameter for found in self.measurements if found.diameter]
        longest = max(diameters, key=lambda diameter: diameter.length, default=None)
        level, *middle = np.array(self.case.grid.shape) // 2
        if longest is not None:
            level, middle = longest.level, list(longest.ends.mean(axis=0))
        if self.review and self.review.level is not None:
            level = self.review.level
        elif self.muscles and longest is not None:
            level = np.isin(self.labels.data, self.muscles).sum(axis=(1, 2)).argmax()
        inside = np.argwhere(self.labels.data[level])
        nearest = inside[np.square(inside - middle).sum(axis=1).argmin()] if len(inside) else np.round(middle)
        return np.array([level, *nearest], int)

    @property
    def cautions(self) -> list[str]:
        """What the reader assumed, and what the model warned of."""
        warnings = (one.removeprefix(f"{self.case.name}: ") for one in (self.review.warnings if self.review else ()))
        heights = self.review.height_cautions if self.review else ()
        return list(dict.fromkeys([*self.case.notes, *(f"From the model: {one}" for one in warnings), *heights]))
